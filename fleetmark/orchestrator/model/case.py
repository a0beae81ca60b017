"""A case: one workload with one value for each of its parameters, and the limits that it runs under."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from fleetmark.orchestrator.model import identity
from fleetmark.orchestrator.model.device import DeviceInfo
from fleetmark.orchestrator.model.masking import Secrets
from fleetmark.orchestrator.model.serving import Server
from fleetmark.workloads.api import NODES

Address = tuple[str, int]  # host and port
Parser = Literal["wall-time", "regex", "json", "google-benchmark", "nccl-tests"]
# A folder that is too large to ship is read in place, and only a list of its files travels.
ShippedForm = Literal["file", "zipped folder", "folder in place"]


@dataclass(frozen=True)
class ShippedFile:
    """A file or folder that travels to the nodes. Its name and content identify it, and its path does not."""

    name: str
    digest: str  # SHA-256 of the content
    origin: str = field(compare=False)  # its path on the driver
    imports: bytes = field(default=b"", compare=False, repr=False)  # a zip of the modules beside it
    form: ShippedForm = "file"


@dataclass(frozen=True, kw_only=True)
class Command:
    """An outside program to run, and how to find its figure in its output."""

    argv: tuple[str, ...]
    cwd: str | None = None
    parser: Parser = "wall-time"
    regex: str | None = None
    json_key: str | None = None
    metrics: tuple[tuple[str, str], ...] = ()  # each other figure's name, and its regex or JSON key
    unit: str = "s"
    higher_is_better: bool = False
    fail: str | None = None  # a regex for output that means a wrong result
    item_count: float | None = None  # in the time that the figure gives
    item_name: str | None = None  # of those items, or of what a rate counts
    repeat: int = 1
    parameter_names: tuple[str, ...] = ()  # the case's parameters that were filled into the arguments


def value_group(pattern: re.Pattern[str]) -> int | None:
    """Return the group of a command's regex that holds the figure, or None if that is not clear.

    It is the only group, or else the only one that has no name or is named `value`.
    """
    if pattern.groups == 1:
        return 1
    named = {index for name, index in pattern.groupindex.items() if name != "value"}
    others = set(range(1, pattern.groups + 1)) - named
    return others.pop() if len(others) == 1 else None


@dataclass(frozen=True, kw_only=True)
class Limits:
    """How long and under which conditions a case runs. Times are in seconds."""

    time_budget: float = 5.0  # the longest that sampling goes on
    min_time: float = 0.0  # the shortest
    timeout: float = 600.0  # for the whole case process
    retries: int = 2
    threads: int | None = None
    node_load: str = "together"  # or alone: whether a node's devices run the case at the same time
    duration: float | None = None  # makes the case a burn-in
    pairing: str = "adaptive"  # or exhaustive: which pairs of nodes are measured


@dataclass(frozen=True, kw_only=True)
class Waits:
    """How many seconds a sweep waits for a device."""

    busy_wait: float = 60.0  # for another program to leave it, over the whole sweep
    reserve_timeout: float = 60.0  # for Ray to grant it
    lost_timeout: float = 120.0  # for an actor that has fallen silent


@dataclass(frozen=True)
class RankInfo:
    """A device's rank in a group."""

    rank: int
    size: int
    rendezvous: Address | None = None  # where rank 0 listens; None until every rank is ready
    devices: tuple[DeviceInfo, ...] = ()  # of all ranks, where one program is given them all


@dataclass(frozen=True, kw_only=True)
class Case:
    """Its id, label and `params` are masked. Never store `command`, `server` or `real_params`."""

    case_id: str
    label: str  # such as gemm[dtype=f16,n=8192]
    workload: str
    version: int
    params: dict[str, Any]
    defaults: frozenset[str] = frozenset()  # the parameters that are at their defaults, and so not in its id
    real_params: dict[str, Any] = field(default_factory=dict, repr=False)  # of those that are masked
    secrets: Secrets = field(default_factory=Secrets, compare=False, repr=False)
    overridden: frozenset[str] = field(default=frozenset(), compare=False)  # by `--set`, in lower case
    limits: Limits = Limits()
    inputs: dict[str, ShippedFile | None] = field(default_factory=dict)  # the parameters that are paths
    source: ShippedFile | None = None  # a user's workload file
    command: Command | None = None
    server: Server | None = None
    preload: tuple[str, ...] = ()  # modules to import once, before any case process is forked
    # For a case that spans devices: node, gpu_pairs, pairs, N_nodes or pool, or growing until it is planned.
    group: str | None = None
    skipped_pools: tuple[str, ...] | None = None  # for a size of a growing case: the pools that lack it
    rank_info: RankInfo | None = None  # set by the scheduler for each rank of a group

    @cached_property
    def canonical_params(self) -> str:
        return identity.canonical(self.params | identity.burn_in(self.limits.duration))

    @property
    def nodes(self) -> int | None:
        """Return N, if the group is `N_nodes`."""
        match = NODES.fullmatch(self.group or "")
        return int(match[1]) if match else None

    @property
    def needs_torch(self) -> bool:
        """Tell whether it runs in the node's torch. A command or a server brings its own libraries."""
        return self.command is None and self.server is None

    @property
    def is_one_program_per_node(self) -> bool:
        """Tell whether one server or command gets all of a node's devices."""
        return self.group is not None and not self.needs_torch

    def is_for(self, pool: str) -> bool:
        return pool not in (self.skipped_pools or ())

    def files(self) -> list[ShippedFile]:
        """List the files that a node needs to run this case."""
        return [file for file in (self.source, *self.inputs.values()) if file]
