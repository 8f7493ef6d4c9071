"""TensorRT: building plans, and handing a step to an engine."""
