"""Compiles kernels with numba."""

from collections.abc import Callable
from typing import Any

import numba

Kernel = Callable[..., Any]


def kernel(signature: str) -> Callable[[Kernel], Kernel]:
    """Compile on import, so that the case server does it once for all the cases that it forks."""

    def compile_now(function: Kernel) -> Kernel:
        jit: Any = numba.njit
        try:
            return jit(signature, nogil=True, error_model="numpy", cache=True)(function)
        except Exception:  # no folder for the cache, a full disk or a torn file; any other fault comes again
            return jit(signature, nogil=True, error_model="numpy")(function)

    return compile_now


def inlined(function: Kernel) -> Kernel:
    """A part of a kernel. Each constant argument drops the branches that it rules out."""
    return numba.njit(forceinline=True, error_model="numpy", _nrt=False)(function)
