"""Runs every acceptance rule, and gives each device the verdict of its gravest finding."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from fleetmark.orchestrator.analysis.acceptance import rules, shared_causes
from fleetmark.orchestrator.analysis.acceptance.basis import (
    NOT_JUDGED,
    SpeedNotJudged,
    bases_by_device,
    bases_by_pool,
)
from fleetmark.orchestrator.analysis.acceptance.findings import Basis, Finding, Gravity, Problem, Verdict
from fleetmark.orchestrator.analysis.acceptance.fleet_results import (
    DEFAULT_MAX_AGE,
    FleetDevice,
    FleetResults,
)
from fleetmark.orchestrator.analysis.acceptance.retest_plans import RetestPlan, RetestPlanner
from fleetmark.orchestrator.analysis.acceptance.rules import traffic
from fleetmark.orchestrator.analysis.acceptance.rules.faults import RELAPSING
from fleetmark.orchestrator.analysis.acceptance.rules.pairs import LinkFinding
from fleetmark.orchestrator.analysis.acceptance.rules.stragglers import name_stragglers
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.inputs.criteria import Criterion
from fleetmark.orchestrator.model.flags import Effect, with_effect


@dataclass(frozen=True)
class Judgement:
    """The findings about one device, or one finding about a whole pool or a link."""

    device: FleetDevice | None
    findings: list[Finding]  # the gravest first
    retests: list[RetestPlan]  # that settle them
    bases: list[Basis]  # what the verdict rests on

    @property
    def verdict(self) -> Verdict:
        return self.findings[0].verdict if self.findings else Verdict.PASS


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """What `check` says of a fleet."""

    fleet: FleetResults
    judgements: list[Judgement]  # the gravest first, and then the slowest
    speed_bases: dict[str, list[Basis]]  # what judged the speed of any of a pool's devices, by pool

    @property
    def counts(self) -> Counter[Verdict]:
        """Count the devices by verdict."""
        return Counter(judgement.verdict for judgement in self.judgements if judgement.device)

    @property
    def rejected_ids(self) -> set[str]:
        """Return the ids of the devices that fail."""
        failing = (judgement for judgement in self.judgements if judgement.verdict == Verdict.FAIL)
        return {judgement.device.device_id for judgement in failing if judgement.device}

    @property
    def unjudged_devices(self) -> int:
        """Count the measured devices whose speed nothing could judge."""
        findings = (finding for judgement in self.judgements for finding in judgement.findings)
        return sum(isinstance(finding, SpeedNotJudged) for finding in findings)

    @property
    def self_judged_pools(self) -> list[str]:
        """List the pools that were judged only against themselves, and so would pass if slow throughout."""
        return [pool for pool, bases in self.speed_bases.items() if bases == [Basis.PEERS]]

    @property
    def faulty_links(self) -> int:
        """Count the links that fail."""
        findings = (judgement.findings[0] for judgement in self.judgements if judgement.device is None)
        return sum(isinstance(finding, LinkFinding) and finding.is_proven for finding in findings)

    @property
    def has_findings(self) -> bool:
        """Say whether anything failed or was not measured."""
        return any(judgement.verdict in (Verdict.FAIL, Verdict.NOT_MEASURED) for judgement in self.judgements)


def check(
    record: Record,
    criteria: Sequence[Criterion] = (),
    reference: Record | None = None,
    max_age: timedelta = DEFAULT_MAX_AGE,
) -> Assessment:
    """Judge the device in each of the record's slots. `reference` is of an earlier good run."""
    fleet = FleetResults(record, criteria, reference, max_age)
    findings = _findings_by_device(fleet)
    bases = bases_by_device(fleet)
    for device_id in set(fleet.judged["device_id"].unique()) - bases.keys():
        if not any(finding.problem in traffic.SLOWNESS for finding in findings[device_id]):
            findings[device_id].append(SpeedNotJudged(device_id=device_id))
    shared_causes.mark(fleet, findings)
    planner, open_cases = RetestPlanner(fleet), _open_cases(fleet)

    judgements = []
    for device_id, device in fleet.devices.items():
        gravest_first = sorted(
            findings[device_id],
            key=lambda one: (one.verdict.order, one.is_shared or one.problem == NOT_JUDGED),
        )
        to_settle = _to_settle(gravest_first)
        retests = planner.plans(to_settle, device, open_cases.get(device_id, ())) if to_settle else []
        device_bases = _bases(gravest_first, bases.get(device_id, []))
        judgements.append(Judgement(device, gravest_first, retests, device_bases))
    judgements += [
        Judgement(None, [one], planner.plans([one], None), _bases([one])) for one in findings[None]
    ]

    worst_gaps = fleet.judged.groupby("device_id")["worse"].max().to_dict()

    def order(judgement: Judgement) -> tuple[int, float]:
        worst_gap = worst_gaps.get(judgement.device.device_id, 0) if judgement.device else 0
        return judgement.verdict.order, -worst_gap

    return Assessment(
        fleet=fleet, judgements=sorted(judgements, key=order), speed_bases=bases_by_pool(fleet, bases)
    )


def _bases(gravest_first: list[Finding], of_speed: Sequence[Basis] = ()) -> list[Basis]:
    """Put what the gravest finding rests on before what judged the speed."""
    first = [finding.basis for finding in gravest_first[:1] if finding.basis]
    return list(dict.fromkeys([*first, *of_speed]))


def _to_settle(gravest_first: list[Finding]) -> list[Finding]:
    """Choose the findings to re-test: all that keep the device from service, or else its first warning."""
    # Measuring again gives a device no basis, and one more pass does not mend a record of relapses.
    testable = [one for one in gravest_first if one.problem not in (NOT_JUDGED, RELAPSING)]
    return [one for one in testable if one.verdict != Verdict.WARN] or testable[:1]


def _open_cases(fleet: FleetResults) -> dict[str, list[str]]:
    """List each device's cases with a failure, a failing flag or a proven gap. Findings name only some."""
    record, flags = fleet.record, fleet.record.standing_flags
    failing_flags = flags.index[flags.isin(with_effect(Effect.FAILS))]
    slow = fleet.judged.index[fleet.judged["is_certain"]]
    rows = record.rows.loc[[*record.unresolved_failures.index, *failing_flags, *slow]]
    return rows.groupby("device_id")["case"].agg(list).to_dict()


def _findings_by_device(fleet: FleetResults) -> dict[str | None, list[Finding]]:
    """Run the rules. The findings about a pool or a link are under None."""
    # A rule that reads a run directly knows a device by its stored id, which several pools may share.
    by_stored_id: dict[str | None, list[str | None]] = defaultdict(list)
    for device in fleet.devices.values():
        by_stored_id[device.stored_id].append(device.device_id)

    findings: dict[str | None, list[Finding]] = defaultdict(list)
    for rule in rules.RULES:
        for finding in rule(fleet):
            for device_id in by_stored_id.get(finding.device_id, [finding.device_id]):
                findings[device_id].append(finding)
    name_stragglers(fleet, findings)
    # A pass needs a measurement. In a log's pairs, that of a good node is of all the GPUs that it used.
    measured = set(fleet.judged["device_id"].unique())
    for mesh in fleet.meshes:
        measured.update(rank.device_id for node in mesh.diagnosis.good for rank in mesh.devices[node])
    for device_id in fleet.devices.keys() - measured - findings.keys():
        problem = Problem(Gravity.MISSING_EVIDENCE, "Not measured")
        findings[device_id].append(
            Finding(Verdict.NOT_MEASURED, problem, "It has no measurement.", device_id)
        )
    return findings
