"""Writes the conclusion of `check`: what to send back and why, or that nothing has to go."""

import itertools
from collections import Counter
from collections.abc import Sequence

from fleetmark.orchestrator.analysis.acceptance.assessment import Assessment
from fleetmark.orchestrator.analysis.acceptance.findings import Verdict
from fleetmark.orchestrator.model.formatting import count, listed
from fleetmark.orchestrator.report.finding_groups import FindingGroup
from fleetmark.orchestrator.report.wording.verdict_text import mid_sentence

# A cause names this many hosts, and otherwise counts them.
MAX_NAMED_HOSTS = 3


def headline(assessment: Assessment, groups: Sequence[FindingGroup], with_causes: bool = True) -> str:
    """Say what fails and what has no verdict, each with its causes. If nothing does, give the warnings."""
    counts = assessment.counts

    def devices(number: int, causes: str) -> str:
        return f"{_share(number, counts)}: {causes}" if with_causes else _share(number, counts)

    failing, unmeasured, warned = (
        [group for group in groups if group.verdict == verdict]
        for verdict in (Verdict.FAIL, Verdict.NOT_MEASURED, Verdict.WARN)
    )
    if not counts.total() and not groups:
        return "There is no device to judge."
    if not groups:
        verb = "passes" if counts.total() == 1 else "pass"
        return f"Nothing to send back: {_share(counts.total(), counts)} {verb}."

    sentences = []
    faulty = [group for group in failing if not group.other_suspect]
    if causes := _device_causes(faulty):
        sentences.append(f"Send back or repair {devices(_number(faulty), causes)}.")
    for suspect in dict.fromkeys(group.other_suspect for group in failing if group.other_suspect):
        unexplained = [group for group in failing if group.other_suspect == suspect]
        if causes := _device_causes(unexplained):
            sentences.append(f"Do not accept {devices(_number(unexplained), causes)}.")
            sentences.append(f"{suspect} may be the cause.")
    if links := [group for group in failing if group.is_link]:
        sentences.append(f"Inspect {_other_causes(links)}.")
    if pools := [group for group in failing if not group.is_link and not group.devices]:
        sentences.append(f"Do not accept {_other_causes(pools)}.")
    if causes := _device_causes(unmeasured):
        sentences.append(f"No verdict yet on {devices(counts[Verdict.NOT_MEASURED], causes)}.")
    if others := [group for group in unmeasured if not group.devices]:
        sentences.append(f"The check is incomplete for {_other_causes(others)}.")
    if sentences:
        return " ".join(sentences)

    sentences.append("No device fails.")
    if causes := _device_causes(warned):
        sentences.append(f"There is a warning on {devices(_number(warned), causes)}.")
    if others := [group for group in warned if group.is_link or not group.devices]:
        sentences.append(f"There is a warning on {_other_causes(others)}.")
    return " ".join(sentences)


def title(group: FindingGroup) -> str:
    """Name a group's cause and place, as in "Too slow: all 8 devices on node05 (A100)"."""
    if group.is_link or not group.devices:
        return f"{group.cause}: {group.link or _subject(group)}"
    if group.host:
        return f"{group.cause}: {group.extent} on {group.host} ({group.pool})"
    return f"{group.cause}: {group.extent} of {group.pool}"


def _number(groups: Sequence[FindingGroup]) -> int:
    """Count the devices of some groups. Those at the ends of a link are not at fault themselves."""
    return sum(len(group.devices) for group in groups if not group.is_link)


def _share(number: int, counts: Counter[Verdict]) -> str:
    total = counts.total()
    if number < total:
        return f"{number:,} of {total:,} devices"
    return {1: "the only device", 2: "both devices"}.get(total, f"all {total:,} devices")


def _device_causes(groups: Sequence[FindingGroup]) -> str:
    """List each cause with where it is, as in "wrong result (1 on node02); too slow (all 8 on node05)"."""
    of_devices = [group for group in groups if group.devices and not group.is_link]
    return "; ".join(
        f"{mid_sentence(cause)} ({_places(list(alike))})"
        for cause, alike in itertools.groupby(of_devices, lambda group: group.cause)
    )


def _places(groups: Sequence[FindingGroup]) -> str:
    hosts = [group.host for group in groups if group.host]
    if len(groups) <= MAX_NAMED_HOSTS and len(set(hosts)) == len(hosts):
        return ", ".join(map(_place, groups))
    devices = sum(len(group.devices) for group in groups)
    if all(group.host for group in groups):
        return f"{devices:,} on {count(len({group.host for group in groups}), 'host')}"
    return f"{devices:,} in {listed(str(group.pool) for group in groups)}"


def _place(group: FindingGroup) -> str:
    number = f"{len(group.devices):,}"
    if not group.host:
        return f"{number} in the pool {group.pool}"
    if group.is_whole_host:
        number = "both" if len(group.devices) == 2 else f"all {number}"
    return f"{number} on {group.host}"


def _other_causes(groups: Sequence[FindingGroup]) -> str:
    """List the links or pools of each cause."""
    return "; ".join(
        f"{listed(map(_subject, alike))} ({mid_sentence(cause)})"
        for cause, alike in itertools.groupby(groups, lambda group: group.cause)
    )


def _subject(group: FindingGroup) -> str:
    if group.is_link:
        return f"the link {group.link}"
    return f"the pool {group.pool}" if group.pool else "the fleet"
