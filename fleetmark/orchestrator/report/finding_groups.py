"""Groups what `check` found by host and cause, so that a bad node is reported once, with one next step.

Each device that does not pass is in exactly one group: that of its gravest finding.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fleetmark.orchestrator.analysis.acceptance.assessment import Assessment, Judgement
from fleetmark.orchestrator.analysis.acceptance.basis import NOT_JUDGED
from fleetmark.orchestrator.analysis.acceptance.causes import COOLING
from fleetmark.orchestrator.analysis.acceptance.findings import (
    GAP_TO_PEERS,
    MISSES_CRITERIA,
    MULTI_GPU_PROBLEMS,
    SLOWNESS,
    Basis,
    Finding,
    Gravity,
    Problem,
    Verdict,
    problem_of,
)
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetDevice
from fleetmark.orchestrator.analysis.acceptance.notes import BASIS_NAMES
from fleetmark.orchestrator.analysis.acceptance.rules import traffic
from fleetmark.orchestrator.analysis.acceptance.rules.contract import LACKS_FIGURE
from fleetmark.orchestrator.analysis.acceptance.rules.pairs import LinkFinding, SlowGpuLink
from fleetmark.orchestrator.analysis.statistics.thresholds import MIN_RELIABLE
from fleetmark.orchestrator.model.formatting import count, joined, listed, natural_order
from fleetmark.orchestrator.report.wording import verdict_text

SOFTWARE_CAN_CAUSE = (Gravity.WRONG_RESULT, Gravity.FAILED_CASE, Gravity.SPEED, Gravity.MULTI_GPU_SPEED)
SITE_CAN_CAUSE = (Gravity.HEAT, Gravity.SPEED)


@dataclass(frozen=True, kw_only=True)
class GroupedDevice:
    """One device of a group, with what is its own."""

    device_id: str
    host: str | None
    serial: str | None
    pci_address: str | None
    measured_at: str | None
    verdict: Verdict  # the group's, except that the devices at the ends of a failed link only get a warning
    figure: str | None  # the speed of its gravest finding in a few words, such as "24.1% worse"
    findings: list[str]  # its sentences that the group does not share, the gravest first
    main_findings: list[str]  # the same, without further slow cases and without what `figure` says
    other_causes: list[str]  # the names of its other problems, the gravest first

    @property
    def labels(self) -> list[str]:
        """Return what identifies the card, and when it was last measured."""
        return verdict_text.labels(self.serial, self.pci_address, self.measured_at)


@dataclass(frozen=True, kw_only=True)
class FindingGroup:
    """The devices of one host that have the same gravest problem, or one finding about a link or a pool."""

    verdict: Verdict
    cause: str  # a short name, such as "Wrong result"
    pool: str | None
    host: str | None = None  # both ends of a link; None if it is not known, or for a pool
    link: str | None = None  # where a link is, as in "between node1 and node2"
    devices: list[GroupedDevice]  # none for a pool
    devices_on_host: int = 0  # all that the host has in this pool, whatever their verdict
    findings: list[str]  # the sentences that hold for every device of the group, the gravest first
    main_findings: list[str]  # the same, without further slow cases
    example: str | None = None  # the slowest device's sentence, if the devices have a `figure` each
    action: str | None = None  # completes "Next step: ". None if there is only a re-test to do
    basis: str | None = None  # a sentence on what slow devices were compared with
    other_suspect: str | None = None  # what is as likely a cause as the cards, as the start of a sentence
    worst_figure: str | None = None  # the `figure` of the slowest device, worded to stand alone
    is_shared: bool = False  # whether its cause is one that the whole pool shares
    retests: list[str]  # a command for each sweep; none for imported results

    @property
    def is_link(self) -> bool:
        return self.link is not None

    @property
    def is_whole_host(self) -> bool:
        """Say whether the group has every one of a host's several devices."""
        return bool(self.host) and not self.is_link and len(self.devices) == self.devices_on_host > 1

    @property
    def extent(self) -> str:
        """Say how much of the host is affected, as in "all 8 devices" or "1 of 8 devices"."""
        if self.is_link or not self.devices:
            return ""
        if self.is_whole_host:
            return "both devices" if self.devices_on_host == 2 else f"all {self.devices_on_host:,} devices"
        if not self.host or self.devices_on_host == 1:
            return count(len(self.devices), "device")
        return f"{len(self.devices):,} of {self.devices_on_host:,} devices"


def groups_of(assessment: Assessment) -> list[FindingGroup]:
    """Group all that does not pass: by verdict, then the gravest cause first, and then the slowest host."""
    grouper = _Grouper(assessment)
    return [grouper.describe(judgements) for judgements in grouper.members]


def gravest_first(assessment: Assessment) -> list[Judgement]:
    """List all that does not pass in the order of the groups, each with its gravest problem first."""
    return [judgement for judgements in _Grouper(assessment).members for judgement in judgements]


class _Grouper:
    """Sorts an assessment's judgements into groups, and describes each group."""

    def __init__(self, assessment: Assessment) -> None:
        fleet = assessment.fleet
        self._host_sizes = Counter((device.pool, device.host) for device in fleet.devices.values())
        self._pool_sizes = Counter(device.pool for device in fleet.devices.values())
        self._group_cases = set(fleet.judged.loc[fleet.judged["group_scope"].notna(), "case"].unique())

        by_key: dict[tuple[object, ...], list[Judgement]] = defaultdict(list)
        self._affected: Counter[tuple[str, Problem]] = Counter()  # failing devices, by pool and problem
        self._failing_alone: dict[str | None, list[str]] = defaultdict(list)  # by host
        for judgement in (self._ranked(one) for one in assessment.judgements if one.findings):
            by_key[self._key(judgement)].append(judgement)
            if (device := judgement.device) and judgement.verdict == Verdict.FAIL:
                problem = self._problem(judgement.findings[0])
                self._affected[device.pool, problem] += 1
                if problem not in MULTI_GPU_PROBLEMS:
                    self._failing_alone[device.host].append(device.device_id)
        # The assessment has the gravest verdict first, so each group's first judgement is its gravest.
        self.members = sorted(
            by_key.values(), key=lambda group: (group[0].verdict.order, self._problem(group[0].findings[0]))
        )

    def _problem(self, finding: Finding) -> Problem:
        return problem_of(finding, is_multi_gpu=finding.case in self._group_cases)

    def _ranked(self, judgement: Judgement) -> Judgement:
        """Put the gravest problem first. Of findings with one problem, one that names a cause leads."""

        def order(finding: Finding) -> tuple[int, bool, int, bool]:
            has_cause = finding.kind == GAP_TO_PEERS and bool(finding.likely_causes)
            is_secondary = finding.is_shared or finding.problem == NOT_JUDGED
            return finding.verdict.order, is_secondary, self._problem(finding).gravity, not has_cause

        return replace(judgement, findings=sorted(judgement.findings, key=order))

    def _key(self, judgement: Judgement) -> tuple[object, ...]:
        gravest, device = judgement.findings[0], judgement.device
        problem = self._problem(gravest)
        if isinstance(gravest, LinkFinding):
            return problem, gravest.nodes, gravest.gpus if isinstance(gravest, SlowGpuLink) else None
        if device is None or _is_of_pool(gravest):
            return problem, gravest.verdict, device.pool if device else gravest.pool
        return problem, gravest.verdict, device.pool, device.host

    def describe(self, judgements: Sequence[Judgement]) -> FindingGroup:
        """Word one group. What all its devices have in common is said once."""
        gravest, device = judgements[0].findings[0], judgements[0].device
        if _is_of_pool(gravest):
            return self._of_pool(judgements)
        problem, is_link = self._problem(gravest), isinstance(gravest, LinkFinding)
        pool = device.pool if device else gravest.pool
        host = device.host if device and not is_link else gravest.node_names or None
        devices_on_host = self._host_sizes[device.pool, device.host] if device else 0
        is_most_of_pool = self._is_most_of_pool(pool or "", problem)
        step = _next_step(
            problem,
            [one.findings[0] for one in judgements],
            is_whole_host=bool(host) and len(judgements) == devices_on_host > 1,
            is_most_of_pool=is_most_of_pool,
            failing_neighbours=self._failing_alone[host] if host else (),
        )

        # Slow devices that also miss the criteria would each repeat that they are slow.
        sums_up_criteria = problem in SLOWNESS and len(judgements) > 1
        full = [verdict_text.sentences(one.findings, step) for one in judgements]
        main = [
            verdict_text.sentences(self._main_findings(one, sums_up_criteria), step) for one in judgements
        ]
        shared, shared_main = _shared(judgements, full), _shared(judgements, main)
        members = [
            self._member(one, one.device, _without(own, shared), own_main, shared_main)
            for one, own, own_main in zip(judgements, full, main, strict=True)
            if one.device
        ]
        needs_example = gravest.figure and gravest.text() not in shared_main
        return FindingGroup(
            verdict=gravest.verdict,
            cause=problem.name,
            pool=pool,
            host=host,
            link=f"{'within' if isinstance(gravest, SlowGpuLink) else 'between'} {host}" if is_link else None,
            # Without a host there are no slots to go by, so the slowest stay first.
            devices=sorted(members, key=_slot_order) if members and members[0].host else members,
            devices_on_host=devices_on_host,
            findings=shared,
            main_findings=shared_main + (_criteria_summary(judgements) if sums_up_criteria else []),
            example=gravest.text(with_own_causes=False) if needs_example else None,
            action=step,
            basis=_compared_with(judgements) if problem in SLOWNESS else None,
            other_suspect=_other_suspect(problem, is_most_of_pool),
            worst_figure=gravest.short_text(stands_alone=True),
            retests=_retests(judgements),
        )

    def _of_pool(self, judgements: Sequence[Judgement]) -> FindingGroup:
        """Word a cause that a whole pool shares. Only one of its devices is described."""
        gravest, device = judgements[0].findings[0], judgements[0].device
        problem = self._problem(gravest)
        step = _next_step(problem, [gravest], is_most_of_pool=True)
        described = [one for one in judgements if one.device is None] or judgements[:1]
        sentences = verdict_text.sentences([one.findings[0] for one in described], step)
        members = []
        for one in judgements:
            if one.device:
                main = verdict_text.sentences(self._main_findings(one), step)
                members.append(
                    self._member(one, one.device, verdict_text.sentences(one.findings, step), main)
                )
        return FindingGroup(
            verdict=gravest.verdict,
            cause=problem.name,
            pool=device.pool if device else gravest.pool,
            devices=members,
            findings=sentences,
            main_findings=sentences,
            is_shared=True,
            other_suspect=_other_suspect(problem, is_most_of_pool=True),
            basis=_compared_with(judgements[:1]) if problem in SLOWNESS else None,
            action=step,
            retests=_retests(described),
        )

    def _is_most_of_pool(self, pool: str, problem: Problem) -> bool:
        """Say whether most of a pool has a problem. In a small pool, all of it must."""
        affected, size = self._affected[pool, problem], self._pool_sizes[pool]
        return affected == size > 0 or (affected >= MIN_RELIABLE and affected > size / 2)

    def _main_findings(self, judgement: Judgement, without_criteria: bool = False) -> list[Finding]:
        """Choose a device's findings, with only the first of its slow cases and none that another implies."""
        explained_cases = {one.case for one in judgement.findings if one.verdict != Verdict.WARN}
        first_of_kind: dict[object, Finding] = {}
        for number, finding in enumerate(judgement.findings):
            if finding.kind == LACKS_FIGURE and explained_cases.issuperset(finding.other_cases):
                continue
            if isinstance(finding, LinkFinding) and finding.nodes != judgement.findings[0].nodes:
                continue  # each link has a group of its own
            if without_criteria and finding.problem == MISSES_CRITERIA:
                continue
            problem = self._problem(finding)
            first_of_kind.setdefault(problem.gravity if problem in SLOWNESS else number, finding)
        return list(first_of_kind.values())

    def _member(
        self,
        judgement: Judgement,
        device: FleetDevice,
        findings: list[str],
        main: list[str],
        shared_main: Sequence[str] = (),
    ) -> GroupedDevice:
        figure = judgement.findings[0].short_text()
        return GroupedDevice(
            device_id=device.device_id,
            host=device.host,
            serial=device.serial,
            pci_address=device.pci_address,
            measured_at=verdict_text.time_of(device),
            verdict=judgement.verdict,
            figure=figure,
            findings=findings,
            main_findings=_without(main[1:] if figure else main, shared_main),
            other_causes=list(dict.fromkeys(self._problem(one).name for one in judgement.findings))[1:],
        )


def _next_step(
    problem: Problem,
    findings: Sequence[Finding],
    *,
    is_most_of_pool: bool,
    is_whole_host: bool = False,
    failing_neighbours: Sequence[str] = (),
) -> str | None:
    """Say what to do about a group, or None if there is only a re-test to do or its remedies differ.

    `findings` has each device's gravest. `failing_neighbours` fail for a reason of their own on its host.
    """
    gravest = findings[0]
    if _is_of_pool(gravest) and problem.gravity in SITE_CAN_CAUSE:
        return (
            "the whole pool has this problem, so check the site's cooling and power, and the software, first."
        )
    if gravest.remedy:
        return gravest.remedy if all(one.remedy == gravest.remedy for one in findings) else None
    if gravest.step or gravest.verdict != Verdict.FAIL:
        return gravest.step
    if problem in MULTI_GPU_PROBLEMS and failing_neighbours:
        return f"deal with {listed(failing_neighbours)} first, as one bad GPU affects the rest. Then re-test."
    if is_most_of_pool and problem.gravity == Gravity.HEAT:
        return "most or all of the pool has this problem, so check the site's cooling and power first."
    if is_most_of_pool:
        return "most or all of the pool has this problem, so rule out the software and the settings first."
    if problem in MULTI_GPU_PROBLEMS:
        return "have the host inspected. The GPUs ran together, so one of them or a link may be the cause."
    to_check = [COOLING] if problem.gravity == Gravity.HEAT else []
    to_check += [cause.check for one in findings for cause in one.likely_causes if cause.check]
    checks = " and ".join(dict.fromkeys(to_check))
    # The host's other devices may be in another group, with only a warning.
    if is_whole_host or any(cause.is_whole_host for cause in gravest.likely_causes):
        step = f"check {checks} of the host" if checks else "have the host repaired or replaced"
        return f"{step}, as all its devices are affected."
    them = "the device" if len(findings) == 1 else "these devices"
    if checks:
        return f"check {checks}, and send {them} back if a re-test still fails."
    if problem.gravity == Gravity.FAILED_CASE:
        return f"send {them} back if a re-test fails too."
    return f"send {them} back."


def _other_suspect(problem: Problem, is_most_of_pool: bool) -> str | None:
    """Name what is as likely to cause a problem as the cards are. Most of a pool is seldom broken."""
    if problem in traffic.PROBLEMS:
        return "The software, a setting or a link"
    if problem.gravity == Gravity.SETTING or (is_most_of_pool and problem.gravity in SOFTWARE_CAN_CAUSE):
        return "The software or a setting"
    if is_most_of_pool and problem.gravity == Gravity.HEAT:
        return "The site's cooling or power"
    return None


def _compared_with(judgements: Sequence[Judgement]) -> str | None:
    """Say what the devices' speed was compared with, if anything."""
    bases = dict.fromkeys(basis for one in judgements for basis in one.bases if basis != Basis.FAULT)
    names = ["the rest of the pool" if basis == Basis.PEERS else BASIS_NAMES[basis] for basis in bases]
    return f"Speed was compared with {joined(names)}." if names else None


def _is_of_pool(finding: Finding) -> bool:
    return finding.is_shared and (finding.verdict == Verdict.FAIL or finding.problem in traffic.PROBLEMS)


def _retests(judgements: Sequence[Judgement]) -> list[str]:
    plans = dict.fromkeys(plan for judgement in judgements for plan in judgement.retests)
    return [plan.command_line() for plan in plans]


def _shared(judgements: Sequence[Judgement], sentences: Sequence[list[str]]) -> list[str]:
    """Choose the sentences about a link or a pool, and those that every device has."""
    shared: list[str] = []
    of_devices = []
    for judgement, own in zip(judgements, sentences, strict=True):
        if judgement.device:
            of_devices.append(own)
        else:
            shared += own
    if of_devices:
        shared += [sentence for sentence in of_devices[0] if all(sentence in own for own in of_devices)]
    return list(dict.fromkeys(shared))


def _without(sentences: list[str], shared: Sequence[str]) -> list[str]:
    return [sentence for sentence in sentences if sentence not in shared]


def _criteria_summary(judgements: Sequence[Judgement]) -> list[str]:
    """Count the devices that miss the criteria, and give the first one's finding as an example."""
    by_device = ([one for one in each.findings if one.problem == MISSES_CRITERIA] for each in judgements)
    misses = [own[0] for own in by_device if own]
    if not misses:
        return []
    verb = "misses" if len(misses) == 1 else "miss"
    return [f"{len(misses):,} of them also {verb} the criteria. On {misses[0].device_id}: {misses[0].text()}"]


def _slot_order(device: GroupedDevice) -> tuple[str, str, str]:
    """Return a key that sorts devices as their host lists them, with gpu2 before gpu10."""
    return device.host or "", device.pci_address or "", natural_order(device.device_id)
