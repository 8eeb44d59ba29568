"""Images inside the graph: decoding them, and bringing them to a reconstructor's size and stain."""
