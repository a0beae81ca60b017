"""Words what `check` says: each device's row, the tally, and the notes."""

from collections.abc import Sequence
from dataclasses import dataclass

from fleetmark.orchestrator.analysis.acceptance.assessment import Assessment, Judgement
from fleetmark.orchestrator.analysis.acceptance.findings import MAX_FINDINGS, Finding, Numbers, Verdict
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetDevice
from fleetmark.orchestrator.analysis.acceptance.notes import notes_of
from fleetmark.orchestrator.model.formatting import count, listed

TALLY_WORDS = {
    Verdict.FAIL: "fail",
    Verdict.NOT_MEASURED: "not fully measured",
    Verdict.WARN: "with a warning",
    Verdict.PASS: "pass",
}


@dataclass(frozen=True, kw_only=True)
class VerdictRow:
    """A judgement in words. `case` and the figures are of its gravest finding."""

    device_id: str | None
    verdict: Verdict
    findings: list[str]
    pool: str | None
    host: str | None  # for a link, both of its ends
    serial: str | None
    pci_address: str | None
    case: str | None
    measured: str | None
    required: str | None
    cause: str | None
    retest: str | None  # one command, or several with semicolons between
    basis: str
    measured_value: float | None
    required_value: float | None
    unit: str | None
    measured_at: str | None  # in ISO 8601


def describe(judgement: Judgement) -> VerdictRow:
    """Word the findings about one device, pool or link."""
    device, findings = judgement.device, judgement.findings
    gravest = findings[0] if findings else None
    numbers = gravest.numbers if gravest else Numbers()
    return VerdictRow(
        device_id=device.device_id if device else None,
        verdict=judgement.verdict,
        findings=sentences(findings),
        pool=device.pool if device else findings[0].pool,
        host=device.host if device else findings[0].node_names or None,
        serial=device.serial if device else None,
        pci_address=device.pci_address if device else None,
        case=gravest.case if gravest else None,
        measured=gravest.measured if gravest else None,
        required=gravest.required if gravest else None,
        cause=next(filter(None, (finding.cause_text for finding in findings)), None),
        retest="; ".join(plan.command_line() for plan in judgement.retests) or None,
        basis=", ".join(judgement.bases) or "none",
        measured_value=numbers.measured,
        required_value=numbers.required,
        unit=numbers.unit,
        measured_at=time_of(device) if device else None,
    )


def sentences(findings: Sequence[Finding], given_step: str | None = None) -> list[str]:
    """Word a device's first few findings, and name the problems of the rest. None repeats `given_step`."""
    worded = [finding.text(with_remedy=finding.remedy != given_step) for finding in findings[:MAX_FINDINGS]]
    # The rules stop after a few slow cases of a device, so the rest can't be counted.
    if rest := dict.fromkeys(finding.problem.name for finding in findings[MAX_FINDINGS:]):
        names = "; ".join(map(mid_sentence, rest))
        worded.append(f"Findings after the first {MAX_FINDINGS} are not listed ({names}).")
    return worded


def mid_sentence(name: str) -> str:
    """Write a problem's name as it stands within a sentence: "wrong result", but "NVLink fault"."""
    return name if name.startswith(("GPU", "NVLink", "Xid")) else name[0].lower() + name[1:]


def time_of(device: FleetDevice) -> str | None:
    """Write when a device was last measured, in ISO 8601."""
    return device.measured_at.isoformat(timespec="seconds") if device.measured_at else None


def labels(serial: str | None, pci_address: str | None, measured_at: str | None = None) -> list[str]:
    """Label a card, as in "serial 1324021", "PCI 0000:17:00.0" and "measured 2026-03-01"."""
    facts = {"serial": serial, "PCI": pci_address, "measured": measured_at and measured_at.partition("T")[0]}
    return [f"{label} {value}" for label, value in facts.items() if value]


def tally(assessment: Assessment) -> str:
    """Count the devices by verdict and the links that fail, and say where a basis is weak."""
    counts = assessment.counts
    parts = ", ".join(f"{counts[verdict]:,} {TALLY_WORDS[verdict]}" for verdict in Verdict if counts[verdict])
    return " ".join([f"Of {count(counts.total(), 'device')}: {parts}.", *qualifications(assessment)])


def qualifications(assessment: Assessment) -> list[str]:
    """Say what the count of devices by verdict leaves out: faulty links, and weak or missing bases."""
    said = []
    if unjudged := assessment.unjudged_devices:
        said.append(f"Nothing could judge the speed of {count(unjudged, 'device')}.")
    if links := assessment.faulty_links:
        said.append(f"Faulty links: {links:,}.")
    if pools := assessment.self_judged_pools:
        said.append(self_judged(pools))
    return said


def self_judged(pools: list[str]) -> str:
    """Write the headline's warning about the pools whose only basis is their own devices."""
    subject = pools[0] if len(pools) == 1 else f"Each of {listed(pools)}"
    return (
        f"{subject} was judged only against itself, so it would pass if all its devices were equally slow. "
        "To rule that out, give `--reference` or `--criteria`."
    )


def notes(assessment: Assessment) -> list[str]:
    """Name the populations, say what could not be judged, and what the rest was judged against."""
    return notes_of(assessment.fleet, assessment.speed_bases)
