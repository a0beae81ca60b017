"""Lays out the groups of findings as blocks of text: a title, the devices, the evidence, and what to do."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fleetmark.orchestrator.analysis.acceptance.findings import Verdict
from fleetmark.orchestrator.model.formatting import count, device_name
from fleetmark.orchestrator.report.finding_groups import FindingGroup, GroupedDevice
from fleetmark.orchestrator.report.wording import verdict_summary
from fleetmark.orchestrator.report.wording.verdict_text import mid_sentence

# A cause gets a block for each of this many hosts. With more hosts, the last block lists all the rest.
MAX_BLOCKS_PER_CAUSE = 4
INDENT = "  "


@dataclass(frozen=True)
class Block:
    """A title, and the lines under it."""

    verdict: Verdict
    title: str
    lines: list[str]


def blocks_of(groups: Sequence[FindingGroup]) -> Iterator[Block]:
    """Yield the blocks, the gravest first. Each device is named, or is on a host that is named as a whole."""
    for _, of_cause in itertools.groupby(groups, lambda group: (group.verdict, group.cause)):
        alike = list(of_cause)
        of_hosts = [group for group in alike if group.host and not group.is_link]
        # What a whole pool has would read the same for each of its hosts.
        is_pool_wide = all(group.other_suspect and group.pool == alike[0].pool for group in alike)
        blocks = 2 if is_pool_wide else MAX_BLOCKS_PER_CAUSE
        rest = of_hosts[blocks - 1 :] if len(of_hosts) > blocks else []
        links = [group for group in alike if group.is_link]
        more_links = links[blocks - 1 :] if len(links) > blocks else []
        in_rest = set(map(id, [*rest, *more_links]))
        yield from (_block(group) for group in alike if id(group) not in in_rest)
        if rest:
            yield _block_of_many_hosts(rest)
        if more_links:
            lines = [f"The link {group.link}." for group in more_links]
            lines.append("`--details` gives each link's findings and re-test command.")
            yield Block(alike[0].verdict, f"{alike[0].cause}: {len(more_links):,} more links", lines)


def _block(group: FindingGroup) -> Block:
    lines = []
    if group.is_link:
        lines += _link_ends(group)
    elif group.is_shared:
        pass
    elif len(group.devices) == 1:
        lines += filter(None, [group.devices[0].device_id, ", ".join(group.devices[0].labels)])
    else:
        for device in group.devices:
            lines += _device_lines(device, device.device_id)
    if group.example:
        lines.append(f"The slowest: {group.example}")
    lines += group.main_findings
    if group.action:
        lines.append(f"Next step: {group.action}")
    lines += [f"Re-test: {command}" for command in group.retests]
    return Block(group.verdict, verdict_summary.title(group), lines)


def _device_lines(device: GroupedDevice, name: str) -> list[str]:
    """Write a device's row, and under it any finding of its own."""
    return [_device_row(device, name), *(INDENT + sentence for sentence in device.main_findings)]


def _device_row(device: GroupedDevice, name: str) -> str:
    """Write a device's name, its serial or else its PCI address, and its own figure."""
    return "  ".join(filter(None, [name, *device.labels[:1], device.figure]))


def _link_ends(group: FindingGroup) -> list[str]:
    """Count the devices at a link's ends, and name those that have findings of their own."""
    if not group.devices:
        return []
    lines = [f"This puts a warning on {count(len(group.devices), 'device')} at its ends."]
    for device in group.devices:
        if device.main_findings:
            lines += _device_lines(device, device_name(device.device_id, device.host))
    return lines


def _block_of_many_hosts(groups: Sequence[FindingGroup]) -> Block:
    devices = [device for group in groups for device in group.devices]
    lines = []
    whole_hosts: dict[str | None, list[str]] = {}
    for group in groups:
        if group.is_whole_host:
            whole_hosts.setdefault(group.pool, []).append(str(group.host))
    for pool, hosts in whole_hosts.items():
        lines.append(f"Every {pool} device on {', '.join(sorted(hosts))}.")
    for group in groups:
        for device in () if group.is_whole_host else group.devices:
            lines.append(_device_row(device, device_name(device.device_id, device.host)))
    if other_causes := dict.fromkeys(cause for device in devices for cause in device.other_causes):
        lines.append(f"Also found on some of these: {'; '.join(map(mid_sentence, other_causes))}.")
    lines.append("`--details` gives each device's findings and re-test command.")
    hosts_count = count(len({group.host for group in groups}), "host")
    return Block(
        groups[0].verdict, f"{groups[0].cause}: {len(devices):,} more devices on {hosts_count}", lines
    )
