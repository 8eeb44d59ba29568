"""Scoring for as long as a line runs: over HTTP, or from a folder that a camera fills."""
