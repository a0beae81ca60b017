"""Says what to do about a group of devices that fail. Not every failure is a card to send back."""

from collections.abc import Sequence

from fleetmark.orchestrator.analysis.acceptance import findings as kinds
from fleetmark.orchestrator.analysis.acceptance.causes import OddDriver, OddReading, WholeHostSlow
from fleetmark.orchestrator.analysis.acceptance.findings import Finding, Verdict
from fleetmark.orchestrator.analysis.health.faults import HealthFault
from fleetmark.orchestrator.model.flags import REMEDIES
from fleetmark.orchestrator.report.formatting import listed
from fleetmark.orchestrator.report.wording.health_sentences import STEPS
from fleetmark.orchestrator.report.wording.problem_names import MULTI_GPU_PROBLEMS, Gravity, Problem

# What to check first, by the reading that stands out on a slow device.
CHECKS = {
    "temperature_c": "the cooling",
    "power_limit_w": "the power limit",
    "pcie_width": "the PCIe link",
    "pcie_gen": "the PCIe link",
}
MISSING_DEVICE_STEP = (
    "find out whether it was removed on purpose. If not, read the host's kernel log and reseat it."
)
SOFTWARE_CAN_CAUSE = (Gravity.WRONG_RESULT, Gravity.FAILED_CASE, Gravity.SPEED, Gravity.MULTI_GPU_SPEED)
SITE_CAN_CAUSE = (Gravity.HEAT, Gravity.SPEED)


def other_suspect(problem: Problem, is_most_of_pool: bool) -> str | None:
    """Name what is as likely to cause a problem as the cards are. Most of a pool is seldom broken."""
    if problem.gravity == Gravity.SETTING or (is_most_of_pool and problem.gravity in SOFTWARE_CAN_CAUSE):
        return "The software or a setting"
    if is_most_of_pool and problem.gravity == Gravity.HEAT:
        return "The site's cooling or power"
    return None


def own_step(finding: Finding) -> str | None:
    """Return the step that a finding's own sentence ends with, if it has one."""
    if isinstance(finding, HealthFault):
        return f"{STEPS[finding.step]}."
    if isinstance(finding, kinds.FlagRaised) and finding.message:
        return REMEDIES.get(finding.flag)
    return None


def next_step(
    problem: Problem,
    findings: Sequence[Finding],
    *,
    is_whole_host: bool,
    is_most_of_pool: bool,
    failing_neighbours: Sequence[str],
) -> str | None:
    """Write the step, or None if there is only a re-test to do or the findings give different steps.

    `findings` has each device's main finding. `failing_neighbours` are the host's devices that fail for a
    reason of their own.
    """
    gravest = findings[0]
    if isinstance(gravest, kinds.MissingGpu) and not gravest.temporary_id:
        return MISSING_DEVICE_STEP
    if isinstance(gravest, kinds.KeepsRelapsing):
        return "run the suite `burn-in` on its host, and replace it if the relapses go on."
    if gravest.is_shared and gravest.verdict == Verdict.FAIL and problem.gravity in SITE_CAN_CAUSE:
        return (
            "the whole pool has this problem, so check the site's cooling and power, and the software, first."
        )
    if own_step(gravest):
        steps = set(map(own_step, findings))
        return steps.pop() if len(steps) == 1 else None
    if gravest.verdict != Verdict.FAIL:
        return None
    match gravest:
        case kinds.TooFewDevices():
            return "ask the vendor for the missing devices."
        case kinds.Mismatch():
            return "have it changed to what the criteria require."
        case kinds.PoolGroupFailed():
            return "run the suite `network`, whose pairs of hosts can show which one is at fault."
        case kinds.WrongResultInPair():
            return "run the suite `burn-in` on both hosts. If they pass, check the cables between them."
        case kinds.SlowLink():
            return "check the cables and switch ports between these hosts."
        case kinds.SlowNode():
            return "check the host's network adapters, cables and switch ports."
        case kinds.SlowGpu() | kinds.SlowGpuLink():
            return "have the links between the host's GPUs inspected."
    if problem in MULTI_GPU_PROBLEMS and failing_neighbours:
        return f"deal with {listed(failing_neighbours)} first, as one bad GPU affects the rest. Then re-test."
    if is_most_of_pool and problem.gravity == Gravity.HEAT:
        return "most or all of the pool has this problem, so check the site's cooling and power first."
    if is_most_of_pool:
        return "most or all of the pool has this problem, so rule out the software and the settings first."
    if problem in MULTI_GPU_PROBLEMS:
        return "have the host inspected. The GPUs ran together, so one of them or a link may be the cause."
    checks = " and ".join(_checks(problem, findings))
    # The host's other devices may be in another group, with only a warning.
    causes = gravest.causes if isinstance(gravest, kinds.SlowDevice) else ()
    if is_whole_host or any(isinstance(cause, WholeHostSlow) for cause in causes):
        step = f"check {checks} of the host" if checks else "have the host repaired or replaced"
        return f"{step}, as all its devices are affected."
    them = "the device" if len(findings) == 1 else "these devices"
    if checks:
        return f"check {checks}, and send {them} back if a re-test still fails."
    if problem.gravity == Gravity.FAILED_CASE:
        return f"send {them} back if a re-test fails too."
    return f"send {them} back."


def _checks(problem: Problem, findings: Sequence[Finding]) -> list[str]:
    """List what the site can put right without the vendor."""
    checks = [CHECKS["temperature_c"]] if problem.gravity == Gravity.HEAT else []
    for finding in findings:
        for cause in finding.causes if isinstance(finding, kinds.SlowDevice) else ():
            if isinstance(cause, OddDriver):
                checks.append("the driver")
            elif isinstance(cause, OddReading) and cause.column in CHECKS:
                checks.append(CHECKS[cause.column])
    return list(dict.fromkeys(checks))
