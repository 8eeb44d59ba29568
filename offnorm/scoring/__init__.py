"""From an image's errors to its map and its score."""
