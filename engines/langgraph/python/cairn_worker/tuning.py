"""Tunes the garbage collector and malloc for a process that keeps building and dropping large states."""

import contextlib
import gc
import os
import sys
from collections.abc import Iterator

YOUNG_OBJECTS = 10_000
# From glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


@contextlib.contextmanager
def importing_libraries() -> Iterator[None]:
    """Objects made while importing live as long as the process, so this hides them from the collector."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        # With the default threshold the collector starts several times while one state is decoded.
        gc.set_threshold(YOUNG_OBJECTS)
        gc.enable()


def freeze_loaded_objects() -> None:
    gc.collect()
    gc.freeze()


def keep_freed_buffers() -> None:
    """glibc gives a state's buffer back to the kernel, and faulting it in again costs more than filling it."""
    if sys.platform != "linux" or {"MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"} & os.environ.keys():
        return
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes  # some builds lack it

        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 16 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 32 << 20)
