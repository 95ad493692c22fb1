"""Ways in besides the Python API: notebook cells, the command line and the ONNX backend."""
