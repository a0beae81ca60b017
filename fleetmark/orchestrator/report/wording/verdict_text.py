"""Words what `check` says: each device's row, the tally, and what could not be judged."""

from collections.abc import Sequence
from dataclasses import dataclass

from fleetmark.orchestrator.analysis.acceptance import blind_spots
from fleetmark.orchestrator.analysis.acceptance.assessment import Assessment, Judgement
from fleetmark.orchestrator.analysis.acceptance.findings import MAX_FINDINGS, Finding, Verdict
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetDevice
from fleetmark.orchestrator.analysis.acceptance.outliers import MIN_OUTLIER_GAP
from fleetmark.orchestrator.report.formatting import count, listed
from fleetmark.orchestrator.report.wording import (
    basis_sentences,
    expectation_sentences,
    finding_sentences,
    health_sentences,
    population_sentences,
    record_sentences,  # noqa: F401  (registers its sentences)
    retest_commands,
)
from fleetmark.orchestrator.report.wording.finding_figures import Figures, figures_of
from fleetmark.orchestrator.report.wording.problem_names import mid_sentence, problem_of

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
    texts = [finding_sentences.word(finding) for finding in findings]
    figures = figures_of(findings[0]) if findings else Figures()
    return VerdictRow(
        device_id=device.device_id if device else None,
        verdict=judgement.verdict,
        findings=sentences(findings),
        pool=device.pool if device else findings[0].pool,
        host=device.host if device else finding_sentences.node_names(findings[0]) or None,
        serial=device.serial if device else None,
        pci_address=device.pci_address if device else None,
        case=findings[0].case if findings else None,
        measured=texts[0].measured if texts else None,
        required=texts[0].required if texts else None,
        cause=next((text.cause for text in texts if text.cause), None),
        retest="; ".join(map(retest_commands.command, judgement.retests)) or None,
        basis=basis(judgement),
        measured_value=figures.measured,
        required_value=figures.required,
        unit=figures.unit,
        measured_at=time_of(device) if device else None,
    )


def sentences(findings: Sequence[Finding]) -> list[str]:
    """Word a device's first few findings, and name the problems that the rest are about."""
    worded = [finding_sentences.word(finding).sentence for finding in findings[:MAX_FINDINGS]]
    # The rules stop after a few slow cases of a device, so the rest can't be counted.
    if rest := dict.fromkeys(problem_of(finding).name for finding in findings[MAX_FINDINGS:]):
        names = "; ".join(map(mid_sentence, rest))
        worded.append(f"Findings after the first {MAX_FINDINGS} are not listed ({names}).")
    return worded


def basis(judgement: Judgement) -> str:
    """List what a verdict rests on, as the column `basis` does."""
    return ", ".join(judgement.bases) or "none"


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
        said.append(basis_sentences.self_judged(pools))
    return said


def notes(assessment: Assessment) -> list[str]:
    """Name the populations, say what could not be judged, and what the rest was judged against."""
    return [
        *map(population_sentences.split_pool, assessment.split_pools),
        *dict.fromkeys(map(_blind_spot, assessment.blind_spots)),
        *map(health_sentences.note, assessment.fleet.health.notes),
        *basis_sentences.of_pools(assessment.speed_bases),
        *map(expectation_sentences.weak_basis, assessment.weak_bases),
    ]


def _blind_spot(spot: blind_spots.BlindSpot) -> str:
    match spot:
        case blind_spots.NoLikePeers(pool, hosts):
            return (
                f"No other host of {pool} was measured with the same load and software as {listed(hosts)}. "
                "A gap to the other hosts is at most a warning there."
            )
        case blind_spots.SmallPool(pool, devices, can_have_outliers):
            if can_have_outliers:
                return f"{pool} has only {devices} devices, so only a very large gap fails one."
            return f"{pool} has {count(devices, 'device')}, too few to find an outlier."
        case blind_spots.ZeroMad(pool, cases):
            return (
                f"In {count(cases, 'case')}, most devices of {pool} have exactly the same value. "
                f"With no spread to go by, any gap over {MIN_OUTLIER_GAP:.0%} counts as an outlier."
            )
        case blind_spots.NoCleanPair(pool, case):
            return f"{case} on {pool} has no usable result for any pair, so no node is judged."
        case blind_spots.TooFewNodes(pool, case):
            return (
                f"{case} on {pool} has only two nodes, too few to tell which is slow. "
                "Give a minimum in `--criteria`."
            )
        case blind_spots.UnmeasuredLinks(pool, _, measured, links):
            return (
                f"The verdicts rest on {measured:,} of the {links:,} links between the hosts of {pool}. "
                "The others were not tested; a run with `--exhaustive` tests them all."
            )
