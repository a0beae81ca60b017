"""The options of a run. The command line, `fleetmark.run`, `submit`, run.json and `--resume` all use these.

Each field declares its own flag and help, from which the command line and the Python function are built.
"""

import os
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Literal, TypeVar, get_args

from fleetmark.orchestrator.model import masking, name_matching, pool_matching
from fleetmark.orchestrator.model.errors import InputError, suggest
from fleetmark.orchestrator.model.manifest import Manifest

T = TypeVar("T")
Location = str | os.PathLike[str]  # a path or a URI
DeviceChoice = Literal["auto", "gpu", "cpu"]
OnBusy = Literal["wait", "skip", "run"]
# These say where one driver works, not what it measures, and a URI may hold a password.
NOT_IN_MANIFEST = ("address", "output", "resume")
PREFLIGHT_SUITE = "preflight"  # the one whose run ends with verdicts


def option(
    default: T,
    flag: str | None,
    help: str,
    metavar: str | None = None,
    *,
    keyword: str | None = None,
    also: object = None,
) -> T:
    """Declare a field with its command-line flag. One without a flag is a positional argument.

    In Python, `keyword` is its name if that is not the field's, and `also` is another type that it takes.
    """
    metadata = {"flag": flag, "help": help, "metavar": metavar, "keyword": keyword, "also": also}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which of a cluster's devices to use. A device must fit one pattern of each kind that is given."""

    pools: tuple[str, ...] = option((), "--pool", "Only these pools. Repeatable.", "GLOB", keyword="pool")
    hosts: tuple[str, ...] = option((), "--host", "Only these hosts. Repeatable.", "GLOB", keyword="host")
    device_ids: tuple[str, ...] = option(
        (),
        "--device-id",
        "Only this device. The start of its UUID is enough. Repeatable.",
        "ID",
        keyword="device_id",
    )
    max_per_pool: int | None = option(
        None, "--max-per-pool", "At most this many devices of a pool, spread over its nodes.", "N"
    )
    expect_gpus: int | None = option(
        None, "--expect-gpus", "Wait for this many GPUs, and report a shortfall.", "N"
    )
    expect_timeout: float = option(600, "--expect-timeout", "How long --expect-gpus waits.", "SECONDS")

    def __post_init__(self) -> None:
        for name, minimum in (("max_per_pool", 1), ("expect_gpus", 1), ("expect_timeout", 0)):
            value = getattr(self, name)
            if value is not None and not value >= minimum:  # `not >=` also refuses NaN
                raise InputError(f"--{name.replace('_', '-')} must be at least {minimum}, not {value}.")

    def fits(self, pool: str, host: str, device_id: str) -> bool:
        """Say whether a device fits the patterns."""
        kinds = (
            (self.pools, pool_matching.fits_pool, pool),
            (self.hosts, name_matching.matches, host),
            (self.device_ids, name_matching.fits_device_id, device_id),
        )
        return all(
            any(fits(pattern, value) for pattern in patterns) for patterns, fits, value in kinds if patterns
        )


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """What the user asked of `run` or `submit`."""

    sweep: str | None = option(
        None,
        None,
        "A YAML file, or a suite: quick (default), preflight, standard, network, training, burn-in, "
        "reference, spconv.",
        "[SWEEP]",
        also=Location,
    )
    workloads: tuple[str, ...] = option(
        (), "--workload", "A workload or .py file to run instead. Repeatable.", "NAME[:KEY=VALUE,...]"
    )
    overrides: tuple[str, ...] = option(
        (), "--set", "Set a parameter or a limit everywhere. Repeatable.", "KEY=VALUE"
    )
    duration: str | None = option(
        None, "--duration", "How long a burn-in lasts, such as 90s, 30m, 12h or 2d.", "TIME", also=float
    )
    exhaustive: bool = option(
        False, "--exhaustive", "Measure every pair of nodes, instead of a few rounds of them."
    )
    address: str | None = option(
        None,
        "--address",
        "The Ray cluster to join; 'auto' finds this machine's. Default: RAY_ADDRESS, or this machine alone.",
        "HOST:PORT",
    )
    output: str | None = option(
        None, "--output", "The run folder or its URI. Default: results/<time>-<id>.", "RUN", also=Location
    )
    resume: bool = option(False, "--resume", "Finish the interrupted run in --output.")
    replace_absent: bool = option(
        False, "--replace-absent", "On a resume, let new devices of a pool take the place of absent ones."
    )
    device: DeviceChoice = option(
        "auto", "--device", "auto takes the GPUs, or the CPUs where there is no NVIDIA GPU."
    )
    selection: Selection = field(default_factory=Selection)
    on_busy: OnBusy | None = option(
        None, "--on-busy", "What to do with a busy device. Default: wait a minute for a GPU, run on a CPU."
    )

    def __post_init__(self) -> None:
        for name, valid in (("device", get_args(DeviceChoice)), ("on_busy", get_args(OnBusy))):
            value = getattr(self, name)
            if value is not None and value not in valid:
                raise InputError(f"{name} can't be '{value}'. {suggest(str(value), valid)}")
        if self.resume and self.output is None:
            raise InputError("--resume needs the run to complete: add --output RUN.")

    def for_manifest(self) -> dict[str, Any]:
        """Return the options as run.json stores them, under `request`."""
        return {name: value for name, value in asdict(self).items() if name not in NOT_IN_MANIFEST}

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> "RunOptions":
        """Return the options that a run was started with. One that its release lacked has its default."""
        planned = manifest.get("sweep", {})
        # `sweep` has what these two came to, such as gpu for auto.
        resolved = {"device": planned.get("device", "auto"), "on_busy": planned.get("on_busy")}
        stored: dict[str, Any] = manifest.get("request", {}) | resolved
        stored["selection"] = Selection(**_known_fields(Selection, stored.get("selection", {})))
        return cls(**_known_fields(cls, stored))

    def resuming(self, manifest: Manifest) -> "RunOptions":
        """Fill in each option that a resume leaves at its default, from how the run was started."""
        original, defaults = RunOptions.from_manifest(manifest), RunOptions()
        # A resume's own selection only narrows the devices that the run has planned.
        not_inherited = {"selection", *NOT_IN_MANIFEST}
        if self.sweep is not None or self.workloads:
            not_inherited |= {"sweep", "workloads", "overrides"}
        inherited = {
            name: value
            for name, value in vars(original).items()
            if name not in not_inherited and getattr(self, name) == getattr(defaults, name)
        }
        # A secret is no part of a case's id, so nothing else would show that its `--set` is missing.
        if masked := tuple(option for option in original.overrides if masking.masked_keys([option])):
            kept = masked if "overrides" in not_inherited else original.overrides
            inherited["overrides"] = (*kept, *self.overrides)
        inherited["device"] = manifest.get("sweep", {}).get("device", self.device)  # it can't be changed
        return replace(self, **inherited)


def _known_fields(record: type, stored: dict[str, Any]) -> dict[str, Any]:
    """Keep the stored values that are fields of `record`, with JSON's lists as tuples."""
    names = {declared.name for declared in fields(record)}
    return {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in stored.items()
        if name in names
    }
