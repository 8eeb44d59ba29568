"""Reading images, and bringing them to a reconstructor's size."""
