"""glibc hands large buffers back to the kernel, and a third of a CPU step then goes in page faults."""

import ctypes
import platform

ONE_ARENA = {"MALLOC_ARENA_MAX": "1"}
"""Only the main arena can keep buffers over 64 MB. A process that will compute in a thread which exists before
`keep_freed_memory` is called, as Ray Train's does, needs this in its environment."""

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for parameter, value in ((_MMAP_MAX, 0), (_TRIM_THRESHOLD, -1), (_ARENA_MAX, 1)):
            libc.mallopt(parameter, value)
