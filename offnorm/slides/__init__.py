"""Whole-slide images: reading them, and outlining what is not normal in them."""
