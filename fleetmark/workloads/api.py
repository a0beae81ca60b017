"""What a workload is written against."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, overload

from fleetmark.workloads import precision

if TYPE_CHECKING:
    import torch as pytorch


class Unsupported(Exception):
    """The device lacks a feature that the case needs. The row is N/A, not a failure."""


class WrongResult(Exception):
    """The output differs from the reference."""


class CannotRun(Exception):
    """The node's software keeps the case from running; the text says what to change."""


@dataclass(frozen=True, kw_only=True)
class Device:
    """The one device that a case may use."""

    kind: Literal["cpu", "gpu"] = "cpu"
    name: str = "cpu"
    threads: int = 1
    capability: tuple[int, int] | None = None

    @property
    def torch(self) -> pytorch.device:
        import torch

        return torch.device("cuda:0" if self.kind == "gpu" else "cpu")

    def dtype(self, name: str) -> pytorch.dtype:
        """The torch dtype for f64, f32, tf32, f16 or bf16; tf32 also turns torch's TF32 on.

        Raises `Unsupported` where the device would only emulate the type.
        """
        import torch

        dtypes = {"f64": "float64", "f32": "float32", "tf32": "float32", "f16": "float16", "bf16": "bfloat16"}
        if name not in dtypes:
            raise ValueError(f"unknown dtype {name!r}; use one of {', '.join(dtypes)}")
        if name == "tf32" and self.kind == "cpu":
            raise Unsupported("A CPU has no TF32.")
        if name in ("tf32", "bf16") and self.capability and self.capability < (8, 0):
            major, minor = self.capability
            raise Unsupported(f"{name} needs compute capability 8.0; {self.name} has {major}.{minor}.")
        if name == "tf32":
            precision.set_switches(tf32=True)
        return getattr(torch, dtypes[name])


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    """What to run and what one call costs. docs/writing-workloads.md describes each field."""

    run: Callable[[], Any]
    expected: Callable[[], Any] | None = None
    tolerance: float | None = None
    verify: Callable[[Any], Any] | None = None
    setup: Callable[[], Any] | None = None
    cache: Literal["warm", "cold"] = "warm"
    flops: float | None = None
    bytes: float | None = None
    items: float | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)
    implementation: str = "torch"

    def __post_init__(self) -> None:
        for name in ("run", "expected", "verify", "setup"):
            value = getattr(self, name)
            if not callable(value) and (value is not None or name == "run"):
                raise TypeError(f"Benchmark's {name} must be a function, such as {name}=lambda: ...")
        if self.cache not in ("warm", "cold"):
            raise ValueError(f"Benchmark's cache must be 'warm' or 'cold', not {self.cache!r}")
        for name in ("flops", "bytes", "items", "tolerance"):
            value = getattr(self, name)
            if value is not None and not 0 <= float(value) < float("inf"):
                raise ValueError(f"Benchmark's {name} must be a number from 0 up, not {value!r}")


Builder = Callable[..., Benchmark]
Axes = Mapping[str, Any]


@dataclass(frozen=True)
class Workload:
    build: Builder
    name: str
    version: int
    axes: Axes
    cpu_axes: Axes
    preload: tuple[str, ...]

    def __call__(self, device: Device, *args: Any, **params: Any) -> Benchmark:
        return self.build(device, *args, **params)


@overload
def workload(build: Builder, /) -> Workload: ...
@overload
def workload(
    *,
    version: int = 1,
    axes: Axes | None = None,
    cpu_axes: Axes | None = None,
    name: str | None = None,
    preload: Sequence[str] = (),
) -> Callable[[Builder], Workload]: ...
def workload(
    build: Builder | None = None,
    /,
    *,
    version: int = 1,
    axes: Axes | None = None,
    cpu_axes: Axes | None = None,
    name: str | None = None,
    preload: Sequence[str] = (),
) -> Workload | Callable[[Builder], Workload]:
    """Declare a function `(device, **parameters) -> Benchmark` as a workload.

    `axes` are the values swept by default, and `cpu_axes` replace them on a CPU.
    `preload` names slow imports to make once per device instead of once per case.
    """
    if not isinstance(version, int) or not 0 <= version < 2**31:
        raise TypeError(f"a workload's version must be a whole number, not {version!r}")
    modules = (preload,) if isinstance(preload, str) else tuple(preload)

    def declare(function: Builder) -> Workload:
        return Workload(function, name or function.__name__, version, axes or {}, cpu_axes or {}, modules)

    return declare(build) if build else declare
