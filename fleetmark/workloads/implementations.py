"""The choice between a compiled CPU kernel, a CUDA kernel and torch's operators."""

from collections.abc import Callable
from typing import Literal, TypeVar

from fleetmark.workloads.api import CannotRun, Device, Unsupported

Implementation = Literal["auto", "numba", "cuda", "torch"]
T = TypeVar("T")


def uses_numba(device: Device, implementation: str) -> bool:
    """Tell whether the compiled CPU kernel runs. Raises if the device can't run what was asked for."""
    if device.kind == "gpu" and implementation == "numba":
        raise Unsupported("The numba kernels are for CPUs.")
    if device.kind == "cpu" and implementation == "cuda":
        raise Unsupported("The CUDA kernel is for GPUs.")
    if device.kind == "gpu" or implementation == "torch":
        return False
    try:
        import numba  # noqa: F401
    except ImportError as error:
        raise CannotRun(
            f"numba can't be imported ({error}). Install it on this node, or choose implementation=torch."
        ) from error
    return True


def cuda_or_torch(implementation: str, kernel: Callable[[], T], operators: Callable[[], T]) -> tuple[T, str]:
    """Build one of the two, and return it with its name. `auto` takes the CUDA kernel where that can run."""
    if implementation != "torch":
        try:
            return kernel(), "cuda"
        except (CannotRun, Unsupported):
            if implementation == "cuda":
                raise
    return operators(), "torch"
