"""Marks in millimetres. OpenCV is an extra, so it is imported where it is used."""
