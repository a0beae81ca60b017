"""The choice between a compiled CPU kernel and torch's operators."""

from typing import Literal

from fleetmark.workloads.api import CannotRun, Device, Unsupported

Implementation = Literal["auto", "numba", "torch"]


def is_compiled(device: Device, implementation: str) -> bool:
    if device.kind == "gpu" and implementation == "numba":
        raise Unsupported("The numba kernels are for CPUs.")
    if device.kind == "gpu" or implementation == "torch":
        return False
    try:
        import numba  # noqa: F401
    except ImportError as error:
        raise CannotRun(
            f"numba can't be imported ({error}). Install it on this node, or choose implementation=torch."
        ) from error
    return True
