"""Gives each finding a short, plain name, such as "Wrong result", and ranks the names by gravity."""

import enum
from typing import NamedTuple

from fleetmark.orchestrator.analysis.acceptance import findings as kinds
from fleetmark.orchestrator.analysis.acceptance.basis import SpeedNotJudged
from fleetmark.orchestrator.analysis.acceptance.findings import Finding, Verdict
from fleetmark.orchestrator.analysis.acceptance.rules import (
    few_leaders,
    one_way_copies,
    published_figures,
    reference_run,
)
from fleetmark.orchestrator.analysis.acceptance.shares import NothingToShare
from fleetmark.orchestrator.analysis.health.faults import HealthFault
from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.status import Status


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
    """The kind of thing that is wrong with a device, a link or a pool."""

    gravity: Gravity
    name: str  # a heading: it starts with a capital, and has no full stop


WRONG_RESULT = Problem(Gravity.WRONG_RESULT, "Wrong result")
MEMORY_FAULT = Problem(Gravity.HARDWARE, "GPU memory errors")
PORT_FAULT = Problem(Gravity.NETWORK, "Network port fault")
NVLINK_FAULT = Problem(Gravity.HARDWARE, "NVLink fault")
PCIE_FAULT = Problem(Gravity.HARDWARE, "Degraded PCIe link")
ODD_SETTING = Problem(Gravity.SETTING, "Version or setting differs from the pool's")
MISSING_RESULT = Problem(Gravity.MISSING_EVIDENCE, "Missing result")
MISSING_DEVICE = Problem(Gravity.HARDWARE, "Missing device")
NO_MEASUREMENT = Problem(Gravity.MISSING_EVIDENCE, "Not measured")
IN_USE = Problem(Gravity.MISSING_EVIDENCE, "In use by another program")
TOO_SLOW = Problem(Gravity.SPEED, "Too slow")
POSSIBLY_SLOW = Problem(Gravity.SPEED, "Possibly slow")
SLOW_TOGETHER = Problem(Gravity.MULTI_GPU_SPEED, "Too slow in a multi-GPU case")
POSSIBLY_SLOW_TOGETHER = Problem(Gravity.MULTI_GPU_SPEED, "Possibly slow in a multi-GPU case")
MISSES_CRITERIA_TOGETHER = Problem(Gravity.MULTI_GPU_SPEED, "Misses the criteria in a multi-GPU case")
WRONG_TOGETHER = Problem(Gravity.WRONG_RESULT, "Wrong result in a multi-GPU case")
FAILED_TOGETHER = Problem(Gravity.FAILED_CASE, "Failed a multi-GPU case")
SLOWNESS = (TOO_SLOW, POSSIBLY_SLOW, SLOW_TOGETHER, POSSIBLY_SLOW_TOGETHER)
# Every device of a group has these, though a single one may be the cause.
MULTI_GPU_PROBLEMS = (
    SLOW_TOGETHER,
    POSSIBLY_SLOW_TOGETHER,
    MISSES_CRITERIA_TOGETHER,
    WRONG_TOGETHER,
    FAILED_TOGETHER,
)

BY_STATUS: dict[str, Problem] = {
    Status.WRONG_RESULT: WRONG_RESULT,
    Status.LOST: Problem(Gravity.FAILED_CASE, "Lost during the run"),
    Status.CRASHED: Problem(Gravity.FAILED_CASE, "Crash"),
    Status.TIMEOUT: Problem(Gravity.FAILED_CASE, "Timeout"),
    Status.OOM: Problem(Gravity.FAILED_CASE, "Out of memory"),
    Status.BUSY: IN_USE,
    Status.UNAVAILABLE: Problem(Gravity.MISSING_EVIDENCE, "Unavailable"),
    Status.ABORTED: Problem(Gravity.MISSING_EVIDENCE, "Stopped by a failure on another device"),
    Status.NOT_RUN: Problem(Gravity.MISSING_EVIDENCE, "Not run"),
}
BY_FLAG = {
    Flag.ECC_ERRORS: MEMORY_FAULT,
    Flag.REMAPPED_ROWS: MEMORY_FAULT,
    Flag.CORRECTED_ECC: MEMORY_FAULT,
    Flag.FELL_OFF: Problem(Gravity.HARDWARE, "Stopped responding"),
    Flag.THROTTLED: Problem(Gravity.HEAT, "Throttling"),
    Flag.BRIEF_THROTTLE: Problem(Gravity.HEAT, "Brief throttling"),
    Flag.STRAY_OUTPUT: Problem(Gravity.WRONG_RESULT, "Output varies"),
    Flag.FAILED_TRIES: Problem(Gravity.FAILED_CASE, "Failed some tries"),
    Flag.UNCHECKED: Problem(Gravity.MISSING_EVIDENCE, "Output not checked"),
    Flag.LIGHT_BURN: Problem(Gravity.MISSING_EVIDENCE, "Burn-in below full load"),
    Flag.FAILED_REQUESTS: Problem(Gravity.FAILED_CASE, "Failed requests"),
}
# By how a health signal's name starts. The first that fits holds.
BY_SIGNAL: dict[str | tuple[str, ...], Problem] = {
    ("driver_version", "vbios", "gsp_firmware", "port_firmware", "ecc_mode", "compute_mode"): ODD_SETTING,
    ("remap", "retire", "sram", "uncorrected_ecc", "corrected_ecc"): MEMORY_FAULT,
    ("nvlink", "fabric", "sxid"): NVLINK_FAULT,
    "pcie": PCIE_FAULT,
    "port": PORT_FAULT,
    "xid": Problem(Gravity.HARDWARE, "Xid error"),
    "failed_starts": Problem(Gravity.HARDWARE, "Failed to start"),
    "power_limited": Problem(Gravity.SETTING, "Lowered power limit"),
    ("fan_alarm", "power_supply_alarm"): Problem(Gravity.HARDWARE, "Fan or power supply alarm"),
}
# The kinds of finding whose name depends on nothing else.
BY_KIND: dict[type[Finding], Problem] = {
    kinds.WrongResultInPair: WRONG_RESULT,
    kinds.NoMajorityDigest: Problem(Gravity.WRONG_RESULT, "Outputs differ between devices"),
    kinds.ImplausibleValue: Problem(Gravity.FAILED_CASE, "Impossible value"),
    kinds.PairFailedOnce: Problem(Gravity.NETWORK, "Intermittent link failure"),
    kinds.UnevenNetwork: Problem(Gravity.NETWORK, "Uneven network"),
    one_way_copies.OneWayCopy: Problem(Gravity.SPEED, "Host copy slow in one direction"),
    kinds.Sagged: Problem(Gravity.HEAT, "Slows down under sustained load"),
    kinds.Dipped: Problem(Gravity.HEAT, "Slowed for part of a burn-in"),
    kinds.TooFewDevices: Problem(Gravity.HARDWARE, "Too few devices"),
    kinds.GpusNeverCame: MISSING_DEVICE,
    kinds.MissingGpu: MISSING_DEVICE,
    kinds.KeepsRelapsing: Problem(Gravity.HARDWARE, "Keeps needing re-tests"),
    kinds.SlowAtTimes: Problem(Gravity.HARDWARE, "Slow at times"),
    kinds.NoLongerSupported: MISSING_RESULT,
    kinds.LacksFigure: MISSING_RESULT,
    kinds.StaleFigure: Problem(Gravity.MISSING_EVIDENCE, "Last measured too long ago"),
    kinds.OnlyLightLoad: Problem(Gravity.MISSING_EVIDENCE, "Measured only under a light load"),
    kinds.LacksContractFigure: MISSING_RESULT,
    kinds.NoGoodPartner: MISSING_RESULT,
    kinds.NoMeasurement: NO_MEASUREMENT,
    kinds.OnlyContended: IN_USE,
    kinds.LittleMemoryTested: Problem(Gravity.MISSING_EVIDENCE, "Memory only partly tested"),
    kinds.NoSuchPool: Problem(Gravity.MISSING_EVIDENCE, "Criterion matches no pool"),
    reference_run.PoolNotInReference: Problem(Gravity.MISSING_EVIDENCE, "Not in the reference"),
    NothingToShare: Problem(Gravity.MISSING_EVIDENCE, "Criterion could not be checked"),
    SpeedNotJudged: Problem(Gravity.MISSING_EVIDENCE, "Speed not judged"),
}


def problem_of(finding: Finding, is_multi_gpu: bool = False) -> Problem:
    """Name a finding. `is_multi_gpu` says that its case ran on a group of devices, which share one time."""
    fails = finding.verdict == Verdict.FAIL
    match finding:
        case kinds.SharedCause(example=example):
            return problem_of(example, is_multi_gpu)
        case kinds.NodeGroupFailed(status=status) | kinds.PoolGroupFailed(status=status):
            return WRONG_TOGETHER if status == Status.WRONG_RESULT else FAILED_TOGETHER
        case kinds.CaseFailed(status=status):
            return BY_STATUS.get(status, Problem(Gravity.FAILED_CASE, "Benchmark error"))
        case kinds.FlagRaised(flag=flag):
            return BY_FLAG.get(flag, Problem(Gravity.HARDWARE, "Health fault"))
        case HealthFault(signal=signal):
            fitting = (problem for start, problem in BY_SIGNAL.items() if signal.startswith(start))
            return next(fitting, Problem(Gravity.HARDWARE, "Health fault"))
        case kinds.OddDigest():
            return WRONG_RESULT if fails else BY_KIND[kinds.NoMajorityDigest]
        case kinds.PairFinding():
            return _pair_problem(finding)
        case kinds.BeyondLimit() | kinds.Mismatch() if finding.verdict == Verdict.NOT_MEASURED:
            return BY_KIND[NothingToShare]
        case kinds.BeyondLimit(is_contract=True) if is_multi_gpu:
            return MISSES_CRITERIA_TOGETHER
        case kinds.BeyondLimit(is_contract=is_contract):
            return Problem(Gravity.SPEED, "Misses the criteria" if is_contract else "Beyond a limit")
        case kinds.Mismatch():
            return Problem(Gravity.SETTING, "Not configured as the criteria require")
        case few_leaders.TooFast() | published_figures.OverDatasheet() | reference_run.FasterThanReference():
            return Problem(Gravity.SPEED, "Implausibly fast")
        case (
            kinds.SlowDevice()
            | kinds.SlowHost()
            | few_leaders.BehindLeaders()
            | published_figures.UnderPublished()
            | reference_run.SlowerThanReference()
        ):
            if is_multi_gpu:
                return SLOW_TOGETHER if fails else POSSIBLY_SLOW_TOGETHER
            return TOO_SLOW if fails else POSSIBLY_SLOW
    return BY_KIND.get(type(finding), Problem(Gravity.HARDWARE, "Other fault"))


def mid_sentence(name: str) -> str:
    """Write a problem's name as it stands within a sentence: "wrong result", but "NVLink fault"."""
    return name if name.startswith(("GPU", "NVLink", "Xid")) else name[0].lower() + name[1:]


def _pair_problem(finding: kinds.PairFinding) -> Problem:
    if finding.fault == Status.WRONG_RESULT:
        return WRONG_RESULT
    if isinstance(finding, kinds.SlowLink | kinds.SlowGpuLink):
        is_proven = finding.is_proven  # the devices at its ends only get a warning
    else:
        is_proven = finding.verdict == Verdict.FAIL
    if isinstance(finding, kinds.SlowNode):
        part = "host network"
    elif isinstance(finding, kinds.SlowLink):
        part = "network link"
    else:
        part = "GPU-to-GPU link"
    state = "failing" if finding.fault else "slow"
    return Problem(
        Gravity.NETWORK, f"{state.capitalize()} {part}" if is_proven else f"Possibly {state} {part}"
    )
