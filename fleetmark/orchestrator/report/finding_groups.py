"""Groups what `check` found by host and cause, so that a bad node is reported once.

Each device that does not pass is in exactly one group: that of its gravest finding.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fleetmark.orchestrator.analysis.acceptance import findings as kinds
from fleetmark.orchestrator.analysis.acceptance.assessment import Assessment, Judgement
from fleetmark.orchestrator.analysis.acceptance.causes import OddDriver, OddReading
from fleetmark.orchestrator.analysis.acceptance.findings import Finding, Verdict
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetDevice
from fleetmark.orchestrator.analysis.acceptance.outliers import MIN_RELIABLE_POOL
from fleetmark.orchestrator.report.formatting import count, natural_order
from fleetmark.orchestrator.report.wording import (
    basis_sentences,
    finding_sentences,
    retest_commands,
    verdict_text,
)
from fleetmark.orchestrator.report.wording.next_steps import next_step, other_suspect
from fleetmark.orchestrator.report.wording.problem_names import (
    MULTI_GPU_PROBLEMS,
    SLOWNESS,
    Problem,
    problem_of,
)

# A finding about a link is made once for the link, and once for each device at its ends.
LINK_FINDINGS = (kinds.SlowLink, kinds.SlowGpuLink, kinds.WrongResultInPair, kinds.PairFailedOnce)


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
    host: str | None  # both ends of a link; None if it is not known, or for a pool
    link: str | None  # where a link is, as in "between node1 and node2"; None for any other group
    devices: list[GroupedDevice]  # none for a pool
    devices_on_host: int  # all that the host has in this pool, whatever their verdict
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
            has_cause = isinstance(finding, kinds.SlowDevice) and bool(finding.causes)
            return finding.verdict.order, finding.is_shared, self._problem(finding).gravity, not has_cause

        return replace(judgement, findings=sorted(judgement.findings, key=order))

    def _key(self, judgement: Judgement) -> tuple[object, ...]:
        gravest, device = judgement.findings[0], judgement.device
        problem = self._problem(gravest)
        if isinstance(gravest, LINK_FINDINGS):
            return problem, gravest.nodes, gravest.gpus if isinstance(gravest, kinds.SlowGpuLink) else None
        if device is None or _is_of_pool(gravest):
            return problem, gravest.verdict, device.pool if device else gravest.pool
        return problem, gravest.verdict, device.pool, device.host

    def describe(self, judgements: Sequence[Judgement]) -> FindingGroup:
        """Word one group. What all its devices have in common is said once."""
        gravest, device = judgements[0].findings[0], judgements[0].device
        if _is_of_pool(gravest):
            return self._of_pool(judgements)
        problem, is_link = self._problem(gravest), isinstance(gravest, LINK_FINDINGS)
        shared = _shared(judgements, [verdict_text.sentences(one.findings) for one in judgements])
        # Slow devices that also miss the criteria would each repeat that they are slow.
        sums_up_criteria = problem in SLOWNESS and len(judgements) > 1
        main = _shared(judgements, [self._main_sentences(one, sums_up_criteria) for one in judgements])
        if sums_up_criteria:
            main += _criteria_summary(judgements)
        members = [
            self._member(one, one.device, shared, main, sums_up_criteria) for one in judgements if one.device
        ]
        group = FindingGroup(
            verdict=gravest.verdict,
            cause=problem.name,
            pool=device.pool if device else gravest.pool,
            host=device.host if device and not is_link else finding_sentences.node_names(gravest) or None,
            link=_link_place(gravest) if is_link else None,
            # Without a host there are no slots to go by, so the slowest stay first.
            devices=sorted(members, key=_slot_order) if members and members[0].host else members,
            devices_on_host=self._host_sizes[device.pool, device.host] if device else 0,
            findings=shared,
            main_findings=main,
            retests=[],
        )
        text = finding_sentences.word(gravest)
        bases = (basis for one in judgements for basis in one.bases)
        is_most_of_pool = self._is_most_of_pool(group, problem)
        group = replace(
            group,
            worst_figure=_figure_alone(gravest),
            other_suspect=other_suspect(problem, is_most_of_pool),
            basis=basis_sentences.of_devices(bases) if problem in SLOWNESS else None,
            example=_example(gravest) if text.figure and text.sentence not in main else None,
            action=next_step(
                problem,
                [one.findings[0] for one in judgements],
                is_whole_host=group.is_whole_host,
                is_most_of_pool=is_most_of_pool,
                failing_neighbours=self._failing_alone[group.host] if group.host else (),
            ),
            retests=_retests(judgements),
        )
        return _with_step_said_once(group)

    def _of_pool(self, judgements: Sequence[Judgement]) -> FindingGroup:
        """Word a cause that a whole pool shares. Only one of its devices is described."""
        gravest, device = judgements[0].findings[0], judgements[0].device
        problem = self._problem(gravest)
        own = [one.findings[0] for one in judgements if one.device is None] or [gravest]
        return FindingGroup(
            verdict=gravest.verdict,
            cause=problem.name,
            pool=device.pool if device else gravest.pool,
            host=None,
            link=None,
            devices=[self._member(one, one.device, [], [], False) for one in judgements if one.device],
            devices_on_host=0,
            findings=verdict_text.sentences(own),
            main_findings=verdict_text.sentences(own),
            is_shared=True,
            other_suspect=other_suspect(problem, True),
            basis=basis_sentences.of_devices(judgements[0].bases) if problem in SLOWNESS else None,
            action=next_step(
                problem, [gravest], is_whole_host=False, is_most_of_pool=True, failing_neighbours=()
            ),
            retests=_retests([one for one in judgements if one.device is None] or judgements[:1]),
        )

    def _is_most_of_pool(self, group: FindingGroup, problem: Problem) -> bool:
        """Say whether most of a pool has a problem. In a small pool, all of it must."""
        affected, size = self._affected[group.pool or "", problem], self._pool_sizes[group.pool or ""]
        return affected == size > 0 or (affected >= MIN_RELIABLE_POOL and affected > size / 2)

    def _main_sentences(self, judgement: Judgement, without_criteria: bool) -> list[str]:
        """Word a device's findings, with only the first of its slow cases and none that another implies."""
        failed_cases = {one.case for one in judgement.findings if isinstance(one, kinds.CaseFailed)}
        first_of_kind: dict[object, Finding] = {}
        for number, finding in enumerate(judgement.findings):
            if isinstance(finding, kinds.LacksContractFigure) and finding.missing_case in failed_cases:
                continue
            if without_criteria and _misses_criteria(finding):
                continue
            problem = self._problem(finding)
            first_of_kind.setdefault(problem.gravity if problem in SLOWNESS else number, finding)
        return verdict_text.sentences(list(first_of_kind.values()))

    def _member(
        self,
        judgement: Judgement,
        device: FleetDevice,
        shared: list[str],
        shared_main: list[str],
        without_criteria: bool,
    ) -> GroupedDevice:
        gravest = judgement.findings[0]
        text = finding_sentences.word(gravest)
        main = self._main_sentences(judgement, without_criteria)[1 if text.figure else 0 :]
        return GroupedDevice(
            device_id=device.device_id,
            host=device.host,
            serial=device.serial,
            pci_address=device.pci_address,
            measured_at=verdict_text.time_of(device),
            verdict=judgement.verdict,
            figure=text.figure,
            findings=[one for one in verdict_text.sentences(judgement.findings) if one not in shared],
            main_findings=[one for one in main if one not in shared_main],
            other_causes=list(dict.fromkeys(self._problem(one).name for one in judgement.findings))[1:],
        )


def _is_of_pool(finding: Finding) -> bool:
    return finding.is_shared and finding.verdict == Verdict.FAIL


def _retests(judgements: Sequence[Judgement]) -> list[str]:
    plans = dict.fromkeys(plan for judgement in judgements for plan in judgement.retests)
    return list(map(retest_commands.command, plans))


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


def _with_step_said_once(group: FindingGroup) -> FindingGroup:
    """Take the group's next step off the end of the findings that give it too."""

    def trimmed(sentences: list[str]) -> list[str]:
        return [sentence.removesuffix(f" Next step: {group.action}") for sentence in sentences]

    devices = [
        replace(device, findings=trimmed(device.findings), main_findings=trimmed(device.main_findings))
        for device in group.devices
    ]
    return replace(
        group, devices=devices, findings=trimmed(group.findings), main_findings=trimmed(group.main_findings)
    )


def _misses_criteria(finding: Finding) -> bool:
    return isinstance(finding, kinds.BeyondLimit) and finding.is_contract and finding.verdict == Verdict.FAIL


def _criteria_summary(judgements: Sequence[Judgement]) -> list[str]:
    """Count the devices that miss the criteria, and give the first one's finding as an example."""
    first_misses = (next(filter(_misses_criteria, one.findings), None) for one in judgements)
    misses = [finding for finding in first_misses if finding]
    if not misses:
        return []
    verb = "misses" if len(misses) == 1 else "miss"
    example = finding_sentences.word(misses[0]).sentence
    return [f"{len(misses):,} of them also {verb} the criteria. On {misses[0].device_id}: {example}"]


def _example(finding: Finding) -> str:
    """Word the slowest device's finding, without the readings that its own row gives."""
    if isinstance(finding, kinds.SlowDevice):
        of_host = (cause for cause in finding.causes if not isinstance(cause, OddReading | OddDriver))
        finding = replace(finding, causes=tuple(of_host))
    return finding_sentences.word(finding).sentence


def _figure_alone(finding: Finding) -> str | None:
    """Word a finding's figure for a place where no sentence says what it is worse than."""
    if isinstance(finding, kinds.SlowDevice) and finding.worse is not None:
        figure = f"{finding.worse:.1%} worse than the rest of its pool"
        return finding_sentences.with_own_causes(figure, finding.causes)
    return finding_sentences.word(finding).figure


def _link_place(finding: Finding) -> str:
    names = finding_sentences.node_names(finding)
    return f"within {names}" if isinstance(finding, kinds.SlowGpuLink) else f"between {names}"


def _slot_order(device: GroupedDevice) -> tuple[str, str, str]:
    """Return a key that sorts devices as their host lists them, with gpu2 before gpu10."""
    return device.host or "", device.pci_address or "", natural_order(device.device_id)
