"""What a workload is written against."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, overload

from fleetmark.workloads import precision

if TYPE_CHECKING:
    import torch as pytorch

GROUPS = ("device", "node", "gpu_pairs", "pairs", "pool", "growing")
NODES = re.compile(r"([2-9]|[1-9][0-9]{1,5})_nodes")  # the other groups: 2_nodes, 3_nodes and so on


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
    rank: int = 0
    world_size: int = 1

    @property
    def torch(self) -> pytorch.device:
        import torch

        return torch.device("cuda:0" if self.kind == "gpu" else "cpu")

    def dtype(self, name: str) -> pytorch.dtype:
        """The torch dtype for f64, f32, tf32, f16, bf16 or fp8 (E4M3); tf32 also turns torch's TF32 on.

        Raises `Unsupported` where the device would only emulate the type.
        """
        import torch

        if name not in precision.DTYPES:
            raise ValueError(f"unknown dtype {name!r}; use one of {', '.join(precision.DTYPES)}")
        if name == "tf32" and self.kind == "cpu":
            raise Unsupported("A CPU has no TF32.")
        needed = precision.CAPABILITIES.get(name)
        if needed and self.capability and self.capability < needed:
            least, actual = (f"{major}.{minor}" for major, minor in (needed, self.capability))
            raise Unsupported(f"{name} needs compute capability {least}; {self.name} has {actual}.")
        if name == "tf32":
            precision.set_switches(tf32=True)
        return getattr(torch, precision.DTYPES[name])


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
    item_name: str = "items"
    dtype: str | None = None
    repeats: int = 1
    layers: pytorch.nn.Module | None = None
    deterministic: bool = False
    bus_bytes: float | None = None

    def __post_init__(self) -> None:
        for name in ("run", "expected", "verify", "setup"):
            value = getattr(self, name)
            if not callable(value) and (value is not None or name == "run"):
                raise TypeError(f"Benchmark's {name} must be a function, such as {name}=lambda: ...")
        if self.cache not in ("warm", "cold"):
            raise ValueError(f"Benchmark's cache must be 'warm' or 'cold', not {self.cache!r}")
        for name in ("flops", "bytes", "bus_bytes", "items", "tolerance"):
            value = getattr(self, name)
            if value is not None and not 0 <= float(value) < float("inf"):
                raise ValueError(f"Benchmark's {name} must be a number from 0 up, not {value!r}")
        if not isinstance(self.repeats, int) or self.repeats < 1:
            raise ValueError(f"Benchmark's repeats must be a whole number from 1 up, not {self.repeats!r}")
        if self.dtype is not None and self.dtype not in precision.DTYPES:
            raise ValueError(f"Benchmark's dtype must be one of {', '.join(precision.DTYPES)}")
        if self.layers is not None and not hasattr(self.layers, "named_modules"):
            raise TypeError("Benchmark's layers must be the torch.nn.Module that run calls")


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
    cpu_preload: tuple[str, ...]
    limits: Mapping[str, float]  # for settings that the sweep leaves open
    groups: tuple[str, ...] = ()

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
    cpu_preload: Sequence[str] = (),
    threads: int | None = None,
    cpu_time_budget: float | None = None,
    group: str | Sequence[str] = (),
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
    cpu_preload: Sequence[str] = (),
    threads: int | None = None,
    cpu_time_budget: float | None = None,
    group: str | Sequence[str] = (),
) -> Workload | Callable[[Builder], Workload]:
    """Declare a function `(device, **parameters) -> Benchmark` as a workload.

    `axes` are the values swept by default, and `cpu_axes` replace them on a CPU.
    `preload` names slow imports to make once per device instead of once per case, and `cpu_preload`
    those that only a CPU needs. `threads` and `cpu_time_budget` hold unless the sweep sets them.
    With `group`, one or more of "node", "gpu_pairs", "pairs", "pool" and any "N_nodes", it runs on every
    device of such a group, with `torch.distributed` set up. "device" is one device, without that.
    "growing" stands for "device", "node", "2_nodes", "4_nodes" and so on, up to all of a pool's nodes.
    """
    if not isinstance(version, int) or not 0 <= version < 2**31:
        raise TypeError(f"a workload's version must be a whole number, not {version!r}")
    if threads is not None and (not isinstance(threads, int) or threads < 1):
        raise ValueError(f"a workload's threads must be a whole number from 1 up, not {threads!r}")
    if cpu_time_budget is not None and not 0 < cpu_time_budget < float("inf"):
        raise ValueError(f"a workload's cpu_time_budget must be above 0, not {cpu_time_budget!r}")
    groups = tuple(group) if isinstance(group, Sequence) and not isinstance(group, str) else (group,)
    if not all(name in GROUPS or NODES.fullmatch(str(name)) for name in groups):
        raise ValueError(f"a workload's group must be among {', '.join(GROUPS)} and N_nodes, not {group!r}")
    always, on_cpu = (
        (names,) if isinstance(names, str) else tuple(names) for names in (preload, cpu_preload)
    )
    limits = {key: value for key, value in (("threads", threads), ("time_budget", cpu_time_budget)) if value}

    def declare(function: Builder) -> Workload:
        called = name or function.__name__
        return Workload(function, called, version, axes or {}, cpu_axes or {}, always, on_cpu, limits, groups)

    return declare(build) if build else declare
