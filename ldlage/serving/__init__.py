"""A model's answers for others: as a table, over HTTP, or as ONNX."""
