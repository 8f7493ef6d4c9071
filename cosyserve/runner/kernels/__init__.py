"""Kernels, each with a torch twin. All but `host` need Triton, which not every platform has: import those late."""
