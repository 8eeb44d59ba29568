"""The ONNX copy of a model: the SavedModel's own graph, translated op by op."""
