"""The seam at which ONNX Runtime or TensorRT can take a network's chunk step from torch."""
