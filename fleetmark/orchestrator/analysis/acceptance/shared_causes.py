"""Finds the findings that a whole pool shares. Their cause is the site or the software, and no one host."""

import math
from collections import Counter, defaultdict
from dataclasses import replace

import pandas as pd

from fleetmark.orchestrator.analysis.acceptance.findings import GAP_TO_PEERS, Finding, Verdict
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.analysis.acceptance.rules import traffic
from fleetmark.orchestrator.analysis.acceptance.rules.faults import HEAT_FLAGS
from fleetmark.orchestrator.analysis.record.recent_nights import MIN_SITE_LOSS
from fleetmark.orchestrator.model.formatting import count

# Fewer hosts than this may well have one fault each.
MIN_HOSTS = 3

FindingsByDevice = dict[str | None, list[Finding]]


def mark(fleet: FleetResults, findings: FindingsByDevice) -> None:
    """Set `is_shared` where it holds, and add one finding for each pool in which such a cause fails devices.

    A cause is shared if its rule says so, if most devices of every host have it, or if it arose on a night
    when the site was slow.
    """
    everywhere, on_slow_nights = _on_every_host(fleet, findings), _on_slow_nights(fleet, findings)
    failing: dict[str, dict[str, Finding]] = defaultdict(dict)
    for name, device in fleet.devices.items():
        for number, finding in enumerate(findings.get(name, ())):
            is_of_site = finding.may_be_of_site and (name, finding.case) in on_slow_nights
            if finding.is_shared or is_of_site or (device.pool, _cause(finding)) in everywhere:
                findings[name][number] = finding = replace(finding, is_shared=True)
                if finding.verdict == Verdict.FAIL:
                    failing[device.pool].setdefault(name, finding)
    for pool, by_device in failing.items():
        hosts = {fleet.devices[name].host for name in by_device}
        findings[None].append(_of_pool(pool, next(iter(by_device.values())), len(by_device), len(hosts)))


def _of_pool(pool: str, example: Finding, devices: int, hosts: int) -> Finding:
    return Finding(
        Verdict.FAIL,
        example.problem,
        f"{count(devices, 'device')} on {count(hosts, 'host')} fail for a cause that the whole pool shares, "
        f"so no host is listed for it. On {example.device_id}: {example.sentence}",
        case=example.case,
        pool=pool,
        basis=example.basis,
        measured=example.measured,
        required=example.required,
        numbers=example.numbers,
        cause=example.cause if example.problem in traffic.PROBLEMS else "the site or the software",
        remedy=example.remedy,
        step=example.step if example.problem in traffic.PROBLEMS else None,
        is_shared=True,
    )


def _cause(finding: Finding) -> tuple[object, ...]:
    """Return a key that is equal for findings with the same cause."""
    # A warm room may fail one device and only warn the next.
    return finding.kind or finding.problem, finding.may_be_of_site or finding.verdict


def _on_every_host(fleet: FleetResults, findings: FindingsByDevice) -> set[tuple[str, object]]:
    """Return the pools and causes for which most devices of each host that was measured have a finding."""
    measured = set(fleet.judged["device_id"].unique())
    sizes: dict[str, Counter[str]] = defaultdict(Counter)
    affected: dict[tuple[str, object], Counter[str]] = defaultdict(Counter)
    for name, device in fleet.devices.items():
        if device.host:
            sizes[device.pool][device.host] += name in measured
            own = (one for one in findings.get(name, ()) if one.kind != GAP_TO_PEERS)
            for cause in set(map(_cause, own)):
                affected[device.pool, cause][device.host] += 1
    return {
        (pool, cause)
        for (pool, cause), hosts in affected.items()
        if len(hosts) >= MIN_HOSTS and all(not n or 2 * hosts[host] > n for host, n in sizes[pool].items())
    }


def _on_slow_nights(fleet: FleetResults, findings: FindingsByDevice) -> set[tuple[str, str | None]]:
    """Return the devices and cases whose figures and heat flags are all of nights when the site was slow."""
    record = fleet.record
    devices = [name for name, own in findings.items() if any(one.may_be_of_site for one in own)]
    if not devices:
        return set()
    rows = record.rows[record.rows["device_id"].isin(devices) & record.rows["plausible"]]
    loss = record.recent_nights.site_losses(rows)["site_loss"]
    # The heat of one case may raise a flag in the next.
    worst = loss.groupby([rows["device_id"], rows["run_number"]]).transform("max")
    flags = record.standing_flags
    is_hot = rows.index.isin(flags.index[flags.isin(HEAT_FLAGS)])
    counted = pd.concat([worst[is_hot], worst[rows.index.isin(record.figures.index)]])
    least = counted.groupby(
        [rows.loc[counted.index, name].to_numpy() for name in ("device_id", "case")]
    ).min()
    return set(least.index[least > math.log1p(MIN_SITE_LOSS)])
