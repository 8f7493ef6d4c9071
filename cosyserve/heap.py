"""Giving freed memory back to the system."""

import ctypes
import sys


def trim_heap() -> None:
    """glibc keeps freed blocks of up to 32 MB, which is most of a network."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
