"""Finding and decoding image files, and the few numbers that describe an image."""
