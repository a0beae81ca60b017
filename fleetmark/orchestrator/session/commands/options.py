"""Each command's options, as a record from which both its flags and its Python function are made.

A field's name is its keyword in Python. Options that only change what a terminal shows, such as `--format`,
are in `cli/`. Those of `run` are `RunOptions`, which a run stores.
"""

import math
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Any, Literal

from fleetmark.orchestrator.inputs.importers.registry import IMPORTERS
from fleetmark.orchestrator.model.errors import InputError, suggest
from fleetmark.orchestrator.model.options import Location, RunOptions, option

REQUIRED: Any = MISSING
MAX_PRICE_PER_KWH = 1_000_000
PRICES_HELP = "Quotes as CSV or .xlsx, or a SkyPilot catalogue."
OUTPUT_HELP = "The run folder or its URI. Default: results/<time>-<id>."
RUNTIME_ENV_HELP = "The job's runtime environment, as for `ray job submit`."
# The options of `run` that say which devices to use.
DEVICE_CHOICE = ("address", "device", "pools", "hosts", "device_ids")


# Options that several commands share.


@dataclass(frozen=True, kw_only=True)
class Runs:
    runs: tuple[Location, ...] = option(
        REQUIRED,
        None,
        "Runs or folders of runs, as paths or URIs. LABEL=RUN keeps a run's pools apart.",
        "RUN...",
    )


@dataclass(frozen=True, kw_only=True)
class _Cases(Runs):
    case: tuple[str, ...] = option((), "--case", "Only these cases or workloads. Repeatable.", "GLOB")


@dataclass(frozen=True, kw_only=True)
class _Pools(Runs):
    pool: tuple[str, ...] = option((), "--pool", "Only these pools. Repeatable.", "NAME")


@dataclass(frozen=True, kw_only=True)
class _Baseline(_Cases):
    baseline: str | None = option(None, "--baseline", "The pool that speed-ups are measured against.", "POOL")


@dataclass(frozen=True, kw_only=True)
class Prices(_Pools, _Cases):
    prices: Path | None = option(None, "--prices", PRICES_HELP, "FILE")
    spot: bool = option(False, "--spot", "Take a catalogue's spot prices.")
    region: str | None = option(None, "--region", "Take a catalogue's prices of this region.", "NAME")
    electricity: float = option(
        0.15, "--electricity", "The price of a kWh, for pools that are bought.", "PRICE"
    )

    def __post_init__(self) -> None:
        if not 0 <= self.electricity <= MAX_PRICE_PER_KWH:
            raise InputError(
                f"--electricity must be from 0 to {MAX_PRICE_PER_KWH:,}, not {self.electricity:g}."
            )


@dataclass(frozen=True, kw_only=True)
class Load(Prices):
    limit: tuple[str, ...] = option(
        (),
        "--limit",
        "Cost only the cases within this limit, such as ttft_p99_s=0.5, or 'METRIC>=MIN'. Repeatable.",
        "METRIC=MAX",
        also=Mapping[str, object],
    )
    demand: float | None = option(
        None, "--demand", "Work out the devices and the monthly bill for this load.", "ITEMS_PER_SECOND"
    )
    total: float | None = option(
        None, "--total", "Work out the cost and the time of a job this large.", "ITEMS"
    )
    within: str | None = option(
        None, "--within", "Finish --total in this time, such as 30d. Training needs a measured size.", "TIME"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for flag, number in (("--demand", self.demand), ("--total", self.total)):
            if number is not None and not 0 < number < math.inf:
                raise InputError(f"{flag} must be above 0, not {number:g}.")
        if self.demand and self.total:
            raise InputError("Give --demand for a steady load or --total for one job, not both.")
        if self.within is not None and not self.total:
            raise InputError("--within needs --total.")
        if (self.limit or self.demand or self.total) and self.prices is None:
            raise InputError("--limit, --demand and --total need --prices.")


@dataclass(frozen=True, kw_only=True)
class _Standards(_Pools):
    criteria: Path | None = option(None, "--criteria", "Contract terms that the devices must meet.", "FILE")
    reference: tuple[Location, ...] = option(
        (), "--reference", "An earlier good run that the devices must match. Repeatable.", "RUN"
    )
    max_age: str | None = option(
        None,
        "--max-age",
        "How long a device that can't be measured passes on its old figure. Default: 7d.",
        "TIME",
    )


# The commands.


@dataclass(frozen=True, kw_only=True)
class Compare(_Baseline):
    published: bool = option(False, "--published", "Add spconv's published figures.")


class Layers(_Baseline):
    """`layers` has no options of its own."""


@dataclass(frozen=True, kw_only=True)
class Rank(_Baseline, Prices):
    weights: Path | None = option(None, "--weights", "The weight of each workload or case.", "FILE")
    with_imported: bool = option(
        False, "--with-imported", "Rank imported figures beside measured ones of the same case."
    )
    equivalent_to: int = option(
        100, "--equivalent-to", "Say how many devices do the work of N of the baseline's.", "N"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.equivalent_to >= 1:
            raise InputError(f"--equivalent-to must be at least 1, not {self.equivalent_to}.")


@dataclass(frozen=True, kw_only=True)
class Cost(Load):
    prices: Path = option(REQUIRED, "--prices", PRICES_HELP, "FILE")


@dataclass(frozen=True, kw_only=True)
class Check(_Standards):
    rejects: bool = option(False, "--rejects", "List only the devices that fail.")
    fail_on: Literal["fail", "warn"] = option(
        "fail", "--fail-on", "With warn, a warning fails too: in the exit code, --hosts and JUnit."
    )
    evidence: Path | None = option(
        None, "--evidence", "Pack the evidence for a claim against the vendor.", "FILE.zip"
    )

    def __post_init__(self) -> None:
        if self.fail_on not in ("fail", "warn"):
            raise InputError(f"--fail-on must be fail or warn, not '{self.fail_on}'.")


@dataclass(frozen=True, kw_only=True)
class Diff(_Cases):
    runs: tuple[Location, ...] = option(REQUIRED, None, "The earlier run, and the later one.", "OLD NEW")

    def __post_init__(self) -> None:
        if len(self.runs) != 2:
            raise InputError(f"diff takes two runs, the old and the new, not {len(self.runs)}.")


@dataclass(frozen=True, kw_only=True)
class History(_Cases):
    since: str | None = option(
        None, "--since", "Leave out the runs before this date, as 2026-03-01.", "DATE", also=date
    )


@dataclass(frozen=True, kw_only=True)
class Report(_Standards, Load, Rank):
    output: str = option("report.html", "--output", "The HTML file to write.", "FILE", also=Location)


@dataclass(frozen=True, kw_only=True)
class Import:
    file: Path = option(REQUIRED, None, "Results that were measured elsewhere.", "FILE")
    source: str | None = option(
        None, "--from", f"{', '.join(IMPORTERS)}. Default: by the file's content or suffix.", "FORMAT"
    )
    output: str | None = option(None, "--output", OUTPUT_HELP, "RUN", also=Location)
    column: tuple[str, ...] = option(
        (),
        "--column",
        "The table's own name for a column. Repeatable.",
        "FIELD=NAME",
        also=Mapping[str, object],
    )
    constants: tuple[str, ...] = option(
        (), "--set", "A field's value in every row. Repeatable.", "FIELD=VALUE", also=Mapping[str, object]
    )
    metric: tuple[str, ...] = option(
        (), "--metric", "Keep this column beside each value, such as a latency. Repeatable.", "COLUMN"
    )

    def __post_init__(self) -> None:
        if self.source is not None and self.source not in IMPORTERS:
            raise InputError(f"There is no importer '{self.source}'. {suggest(self.source, IMPORTERS)}")


@dataclass(frozen=True, kw_only=True)
class Workloads:
    file: Path | None = option(
        None, None, "Show the parameters of this workload, or of those in this .py file.", "[NAME|FILE]"
    )


@dataclass(frozen=True, kw_only=True)
class Devices:
    run: RunOptions = field(metadata={"only": DEVICE_CHOICE})
    runtime_env: Path | None = option(None, "--runtime-env", RUNTIME_ENV_HELP, "FILE")


@dataclass(frozen=True, kw_only=True)
class Selftest:
    run: RunOptions = field(metadata={"only": (*DEVICE_CHOICE, "max_per_pool")})
    output: str | None = option(
        None, "--output", "Save the evidence in this new folder or URI.", "FOLDER", also=Location
    )


@dataclass(frozen=True, kw_only=True)
class Submit:
    run: RunOptions = field(metadata={"without": ("address", "output", "resume")})  # they differ here
    address: str | None = option(
        None, "--address", "The dashboard, such as http://head:8265. Default: RAY_ADDRESS.", "URL"
    )
    output: str | None = option(None, "--output", OUTPUT_HELP, "RUN", also=Location)
    remote_output: str | None = option(
        None,
        "--remote-output",
        "Where the cluster writes. Default: ~/fleetmark/results/<id> on the head.",
        "RUN",
        also=Location,
    )
    resume: bool = option(False, "--resume", "Finish the run in --remote-output.")
    attach: str | None = option(None, "--attach", "Follow and fetch an earlier job instead.", "JOB")
    reconnect: float = option(
        600, "--reconnect", "How long to try again when the connection drops.", "SECONDS"
    )
    runtime_env: Path | None = option(None, "--runtime-env", RUNTIME_ENV_HELP, "FILE")

    def __post_init__(self) -> None:
        run = self.run
        names_a_sweep = any((run.sweep, run.workloads, run.overrides, run.duration, run.exhaustive))
        if self.attach and (names_a_sweep or self.remote_output or self.resume):
            raise InputError("--attach follows a job that is already there, so it takes no sweep.")
        if self.resume and not self.remote_output:
            raise InputError(
                "--resume needs the run to complete: add --remote-output RUN, where the job saved it."
            )
        if not self.reconnect >= 0:  # also refuses NaN
            raise InputError(f"--reconnect must be at least 0, not {self.reconnect}.")

    @property
    def of_job(self) -> RunOptions:
        """Return the options that the job runs with on the cluster."""
        return replace(self.run, output=self.remote_output, resume=self.resume)
