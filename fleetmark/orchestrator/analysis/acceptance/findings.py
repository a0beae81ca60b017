"""A finding is one reason for a verdict: its numbers, its sentence, its problem's name and its next step.

The rule that raises a finding fills in all of these. This module has what several rules share.
"""

import enum
from dataclasses import dataclass
from typing import NamedTuple

from fleetmark.orchestrator.model.status import TextEnum

# A device shows this many findings. More would add length, and not change what is done with it.
MAX_FINDINGS = 5
# The `kind` of a device's gap to its peers. It is the device's own, however many others have one.
GAP_TO_PEERS = "gap to peers"


class Verdict(TextEnum):
    """What `check` says of a device. The gravest comes first."""

    FAIL = "fail"
    NOT_MEASURED = "not_measured"
    WARN = "warn"
    PASS = "pass"

    @property
    def order(self) -> int:
        """Return the key that sorts the gravest first."""
        return list(Verdict).index(self)


class Basis(TextEnum):
    """What a verdict rests on."""

    PEERS = "peers"
    PUBLISHED = "published"
    REFERENCE = "reference"
    CRITERIA = "criteria"
    PORTS = "ports"  # the rate of the node's network ports
    FAULT = "fault"  # what needs no comparison, such as a wrong result or a health flag


class Doubt(enum.Enum):
    """Why a slow figure with no doubtful flag does not fail its device. Each completes `only_a_warning`."""

    SMALL_POOL = "the pool is too small to be sure"
    CHANCE = "with so many measurements, one this slow can occur by chance"
    LARGE_GROUP = "many devices are as slow, which cooling or the site's settings may explain"
    WIDE_SPREAD = "the pool's devices vary widely"
    ONE_NIGHT = "the gap is small, and only its newest run of this one case shows it"
    SOME_SIZES = "a faulty link would slow all the largest messages too"
    SPANS_NODES = "the case spans nodes, so the slowest of them sets its time"
    OTHER_SOFTWARE = "its peers were measured with other software"
    OTHER_LOAD = "its peers were measured with another load on their hosts"


class Gravity(enum.IntEnum):
    """Orders the problems that have one verdict. The gravest comes first."""

    WRONG_RESULT = enum.auto()
    HARDWARE = enum.auto()
    FAILED_CASE = enum.auto()
    HEAT = enum.auto()
    SPEED = enum.auto()
    # The next two affect a whole host, so a card with a fault of its own is listed under that fault.
    NETWORK = enum.auto()
    MULTI_GPU_SPEED = enum.auto()
    SETTING = enum.auto()
    MISSING_EVIDENCE = enum.auto()


class Problem(NamedTuple):
    """The short name under which findings are grouped, such as "Wrong result"."""

    gravity: Gravity
    name: str  # a heading: it starts with a capital, and has no full stop


WRONG_RESULT = Problem(Gravity.WRONG_RESULT, "Wrong result")
OUTPUTS_DIFFER = Problem(Gravity.WRONG_RESULT, "Outputs differ between devices")
MEMORY_FAULT = Problem(Gravity.HARDWARE, "GPU memory errors")
MISSING_DEVICE = Problem(Gravity.HARDWARE, "Missing device")
OTHER_FAULT = Problem(Gravity.HARDWARE, "Health fault")
MISSING_RESULT = Problem(Gravity.MISSING_EVIDENCE, "Missing result")
IN_USE = Problem(Gravity.MISSING_EVIDENCE, "In use by another program")
TOO_SLOW = Problem(Gravity.SPEED, "Too slow")
POSSIBLY_SLOW = Problem(Gravity.SPEED, "Possibly slow")
STRAGGLER = Problem(Gravity.SPEED, "Straggler")
POSSIBLE_STRAGGLER = Problem(Gravity.SPEED, "Possible straggler")
TOO_FAST = Problem(Gravity.SPEED, "Implausibly fast")
MISSES_CRITERIA = Problem(Gravity.SPEED, "Misses the criteria")
UNCHECKED_CRITERION = Problem(Gravity.MISSING_EVIDENCE, "Criterion could not be checked")
WRONG_TOGETHER = Problem(Gravity.WRONG_RESULT, "Wrong result in a multi-GPU case")
FAILED_TOGETHER = Problem(Gravity.FAILED_CASE, "Failed a multi-GPU case")
# What a problem of speed is called when its case ran on a group of devices, which share one time.
TOGETHER = {
    problem: Problem(Gravity.MULTI_GPU_SPEED, f"{problem.name} in a multi-GPU case")
    for problem in (TOO_SLOW, POSSIBLY_SLOW, MISSES_CRITERIA)
}
SLOWNESS = (
    TOO_SLOW,
    POSSIBLY_SLOW,
    STRAGGLER,
    POSSIBLE_STRAGGLER,
    TOGETHER[TOO_SLOW],
    TOGETHER[POSSIBLY_SLOW],
)
# Every device of a group has these, though a single one may be the cause.
MULTI_GPU_PROBLEMS = (*TOGETHER.values(), WRONG_TOGETHER, FAILED_TOGETHER)


class Numbers(NamedTuple):
    """What was measured and what was required, for the columns `measured_value` and `required_value`."""

    measured: float | None = None
    required: float | None = None
    unit: str | None = None


NO_NUMBERS = Numbers()


class Cause(NamedTuple):
    """A likely cause of a slow figure."""

    text: str
    is_own: bool = False  # whether it is a reading or a setting of the device itself
    is_whole_host: bool = False
    check: str | None = None  # what the site can put right without the vendor, such as "the cooling"


@dataclass(frozen=True)
class Finding:
    """One reason for the verdict on a device, a link or a pool."""

    verdict: Verdict
    problem: Problem
    sentence: str  # `text` adds the likely causes and the remedy

    # What it is about.
    device_id: str | None = None  # None for a whole pool, or a link
    case: str | None = None
    other_cases: tuple[str, ...] = ()  # that a re-test must cover too
    pool: str | None = None  # of a finding with no device
    nodes: tuple[str, ...] = ()  # the names of the node, or of the two ends of the link

    # The columns of a list of rejects.
    basis: Basis | None = None  # None if it rests on no more than its device's speed does
    measured: str | None = None
    required: str | None = None
    numbers: Numbers = NO_NUMBERS
    cause: str | None = None

    # For a slow device's row in a group.
    figure: str | None = None  # its result in a few words, such as "24.1% worse"
    figure_alone: str | None = None  # the same, if it needs more words where no sentence explains it
    likely_causes: tuple[Cause, ...] = ()

    # What to do. Both complete "Next step: ". With neither, `finding_groups` chooses the step.
    remedy: str | None = None  # for this one device
    step: str | None = None  # for the group that this finding leads
    retest_hosts: tuple[str, ...] = ()  # enough to re-test its cases, if they span hosts

    # For `shared_causes`.
    kind: str | None = None  # equal for findings with one cause. By default, those with one problem
    may_be_of_site: bool = False  # whether a warm room or the site's power can cause it
    is_shared: bool = False  # by the whole pool, so that no one host is to blame

    def text(self, with_remedy: bool = True, with_own_causes: bool = True) -> str:
        """Word the finding in full, or without the parts that its group gives elsewhere."""
        parts = [self.sentence]
        if causes := [cause.text for cause in self.likely_causes if with_own_causes or not cause.is_own]:
            parts.append(f"Likely cause: {'; '.join(causes)}.")
        if with_remedy and self.remedy and self.remedy not in self.sentence:
            parts.append(f"Next step: {self.remedy}")
        return " ".join(parts)

    def short_text(self, stands_alone: bool = False) -> str | None:
        """Word a slow device's result in a few words, with the causes that are its own."""
        figure = (stands_alone and self.figure_alone) or self.figure
        own = "; ".join(cause.text for cause in self.likely_causes if cause.is_own)
        return f"{figure}, with {own}" if own else figure

    @property
    def cause_text(self) -> str | None:
        """Return the column `cause`."""
        return self.cause or "; ".join(cause.text for cause in self.likely_causes) or None

    @property
    def node_names(self) -> str:
        return " and ".join(self.nodes)


def problem_of(finding: Finding, is_multi_gpu: bool = False) -> Problem:
    """Name a finding's problem. `is_multi_gpu` says that its case ran on a group of devices."""
    return TOGETHER.get(finding.problem, finding.problem) if is_multi_gpu else finding.problem


def only_a_warning(reason: str) -> str:
    """Say why a finding does not fail its device."""
    return f"This is only a warning, because {reason}."


def limit_sentence(limit: str, is_min: bool) -> str:
    """Give the value that a device needed to pass."""
    return f"The {'minimum' if is_min else 'maximum'} allowed is {limit}."
