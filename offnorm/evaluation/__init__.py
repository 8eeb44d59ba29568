"""Metrics, data checks and reports."""
