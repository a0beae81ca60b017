"""What every importer is given, and what it returns."""

import hashlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import cached_property
from pathlib import Path

from fleetmark.orchestrator.model import identity
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.measurement import PASS_UNIT
from fleetmark.orchestrator.model.status import Status

MAX_BYTES = 128 << 20  # of an imported file, whose rows are all held in memory


@dataclass(frozen=True)
class OutsideDevice:
    """What an outside result says of its device."""

    device_id: str
    pool: str
    host: str | None = None
    pci_address: str | None = None


@dataclass(frozen=True)
class OutsideGroup:
    """Devices of one pool that gave a result together. Each of them gets a row of it."""

    ranks: tuple[OutsideDevice, ...]  # node by node
    scope: str  # as the column `group_scope`

    def __hash__(self) -> int:
        return hash(self.group_id)  # far quicker than that of a thousand ranks

    @cached_property
    def group_id(self) -> str:
        return identity.group_id(rank.device_id for rank in self.ranks)

    @cached_property
    def as_device(self) -> OutsideDevice:
        """Return the device that stands for the group while its repeats are gathered."""
        pool = self.ranks[0].pool
        return OutsideDevice(f"{self.group_id} {self.scope} {pool}", pool)


@dataclass(frozen=True)
class ImportRequest:
    """A file to import, with the options that the registry allows for its format."""

    path: Path
    constants: Mapping[str, str]  # `--set`: a field's value in every result
    columns: Mapping[str, str]  # `--column`: the file's name for a field
    warn: Callable[[str], None] = lambda _: None
    metrics: Sequence[str] = ()  # `--metric`: the columns to keep beside each value

    @cached_property
    def stated_time(self) -> datetime | None:
        """Return the time that `--set` gives to every result."""
        return self.read_time(self.constants["time"], "--set") if "time" in self.constants else None

    @property
    def date_order(self) -> str | None:
        """Return the order of day, month and year that `--set` gives."""
        from fleetmark.orchestrator.inputs.importers.dates import ORDERS

        order = self.constants.get("date_order", "").lower() or None
        if order and order not in ORDERS:
            raise InputError(f"--set date_order takes {', '.join(ORDERS)}, not '{order}'.")
        return order

    def read_time(self, text: str, location: str) -> datetime:
        """Read one date, or refuse it."""
        from fleetmark.orchestrator.inputs.importers import dates  # `--help` must not load pandas

        try:
            return dates.read([text], self.date_order)[0].item().replace(tzinfo=timezone.utc)
        except dates.DateError as error:
            raise InputError(f"{location}: time '{text}' {error}") from None

    def read_log(self) -> str:
        """Read the file with plain spaces and line ends, which a log loses in an email or a ticket."""
        from fleetmark.orchestrator.inputs.text_file import read_text

        return re.sub(r"\r\n?", "\n", read_text(self.path, MAX_BYTES)).replace("\xa0", " ")

    def single_device(self) -> OutsideDevice:
        """Describe the device of a file that names none, from `--set` or else from the file's name."""
        pool = self.constants.get("pool", self.path.stem)
        device_id = self.constants.get("device_id", f"{pool}:{self.path_hash}")
        return OutsideDevice(device_id, pool, self.constants.get("host"))

    def numbered_device(self, number: int, model: str | None) -> OutsideDevice:
        """Describe one GPU of a file that covers one host, and doesn't name it."""
        host = self.constants.get("host")
        device_id = f"{host or f'{self.path.stem}:{self.path_hash}'}:gpu{number}"
        return OutsideDevice(device_id, self.constants.get("pool", model or self.path.stem), host)

    @property
    def path_hash(self) -> str:
        """Tell two files of one name apart, as they are of two devices."""
        return hashlib.sha256(os.fsencode(self.path.absolute())).hexdigest()[:6]


@dataclass(frozen=True)
class Figure:
    """One measured number."""

    value: float
    unit: str
    higher_is_better: bool = False
    metrics: Mapping[str, float] = field(default_factory=dict)  # other figures, such as a latency
    flag: Flag | None = None  # what the tool found wrong, though it gave a figure
    message: str | None = None


@dataclass(frozen=True)
class NoFigure:
    """Why a source has no number for a case."""

    status: Status
    message: str | None
    flag: Flag | None = None


@dataclass(frozen=True, kw_only=True)
class OutsideResult:
    """One result of one case on a device or a group. Its repeats are the samples of one measurement."""

    location: str  # the file and line, for messages
    device: OutsideDevice | OutsideGroup
    case: str  # the label
    workload: str | None = None  # by default, the label up to its `[`
    params: Mapping[str, str] = field(default_factory=dict)
    outcome: Figure | NoFigure
    time: datetime | None = None  # when it was measured
    bytes: int | None = None  # of one call


PASSED = Figure(1, PASS_UNIT, higher_is_better=True)
NOT_AVAILABLE = NoFigure(Status.UNSUPPORTED, "The source says N/A.")


def is_not_available(text: str) -> bool:
    """Say whether a text is N/A, as a person, Excel or nvidia-smi writes it."""
    return text.lower().strip("#[]") in ("n/a", "na", "n.a.", "not available", "not supported", "unsupported")


def is_blank(text: str) -> bool:
    """Say whether a text stands for an empty cell, or for a test that was not made."""
    spaced = text.lower().replace("_", " ").strip("-–—")
    return bool(re.fullmatch("|null|none|nat|skip(ped)?|pending|tbd|not (run|tested|measured)", spaced))
