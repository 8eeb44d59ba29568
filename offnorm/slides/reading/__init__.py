"""Reading whole-slide images: their tissue, their grid of tiles and their annotations."""
