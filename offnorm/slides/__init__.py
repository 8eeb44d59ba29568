"""Whole-slide images: tissue, tiles, outlines and their agreement with annotations."""
