"""Kernels, each with a torch twin. All but `host` and `native` need Triton, which may be missing: import those late."""
