"""Giving memory back to the system, which glibc would not do by itself."""

import ctypes
import gc


def release_memory() -> None:
    """Objects that refer to each other are freed only by a full collection."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(ctypes.c_size_t(0))
