"""The forms in which a model leaves the pipeline: the SavedModel, and its ONNX and LiteRT copies."""
