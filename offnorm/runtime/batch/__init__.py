"""Scoring many files into tables, maps and overlays."""
