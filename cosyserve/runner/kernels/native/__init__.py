"""Kernels in C for CPUs, and the Python that calls them. The C is in `c/`, and `build.py` compiles it."""
