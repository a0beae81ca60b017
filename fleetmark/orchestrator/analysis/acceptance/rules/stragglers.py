"""Says why a group is slow: because of a rank's own compute time, or because of its links.

The rules of speed judge a compute time like any other figure of its device. See `ranks`.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fleetmark.orchestrator.analysis.acceptance import ranks
from fleetmark.orchestrator.analysis.acceptance.findings import (
    MISSES_CRITERIA,
    POSSIBLE_STRAGGLER,
    POSSIBLY_SLOW,
    STRAGGLER,
    TOO_FAST,
    TOO_SLOW,
    Basis,
    Finding,
    Gravity,
    Numbers,
    Problem,
    Verdict,
)
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.analysis.acceptance.rules.pairs import SlowGpuLink
from fleetmark.orchestrator.analysis.statistics.thresholds import LARGE_GAP, MAX_SOFTWARE_LOSS, share
from fleetmark.orchestrator.model import formatting
from fleetmark.orchestrator.model.flags import Effect, with_effect
from fleetmark.orchestrator.model.formatting import count, listed

OF_SPEED = (TOO_SLOW, POSSIBLY_SLOW, TOO_FAST, MISSES_CRITERIA)
RENAMED = {TOO_SLOW: STRAGGLER, POSSIBLY_SLOW: POSSIBLE_STRAGGLER}
NETWORK_STEP = "run the suite `network`, which names a slow link or host. Send no GPU back for this."


# Ranks


def name_stragglers(fleet: FleetResults, findings: dict[str | None, list[Finding]]) -> None:
    """Join a device's findings about its compute times into one for each basis, and say what they are of."""
    figures = ranks.of_same_work(fleet.by_rank, fleet.judged)
    for device_id, own in figures[figures["device_id"].isin(findings)].groupby("device_id"):
        cases, others = set(own["case"]), []
        alike: dict[object, list[Finding]] = defaultdict(list)
        for one in findings[device_id]:
            if one.case in cases and one.problem in OF_SPEED:
                alike[one.basis or Basis.PEERS, one.problem == TOO_FAST].append(one)
            else:
                is_flag = one.case in cases and one.problem.gravity in (Gravity.HEAT, Gravity.HARDWARE)
                others.append(_on_its_host(one, own) if is_flag else one)
        joined = [one for same in alike.values() for one in _joined(same, own)]
        findings[device_id] = [*others, *sorted(joined, key=lambda one: one.problem not in RENAMED.values())]


def _joined(findings: list[Finding], figures: pd.DataFrame) -> list[Finding]:
    """Make one finding of several, unless they are only of the device by itself."""
    in_groups = set(figures.loc[figures["is_rank"], "case"])
    if in_groups.isdisjoint(one.case for one in findings):
        return findings
    first = min(findings, key=lambda one: (one.verdict.order, one.case not in in_groups))
    is_behind_peers = first.basis in (None, Basis.PEERS) and first.problem in RENAMED
    slow = figures[figures["case"].isin([one.case for one in findings]) | figures["is_slow"]]
    other_cases = tuple(dict.fromkeys(slow.loc[slow["case"] != first.case, "case"]))
    sentence = f"Its own compute time in {first.sentence}" if first.case in in_groups else first.sentence
    if other_cases and first.problem != TOO_FAST:
        sentence += f" It is also slow in {count(len(other_cases), 'other case')}."
    if is_behind_peers:
        sentence += " The other ranks of its group wait for it."
    joined = replace(
        first,
        problem=RENAMED[first.problem] if is_behind_peers else first.problem,
        sentence=sentence,
        other_cases=other_cases,
        likely_causes=next((one.likely_causes for one in findings if one.likely_causes), ()),
    )
    return [_on_its_host(joined, slow)]


def _on_its_host(finding: Finding, figures: pd.DataFrame) -> Finding:
    """Have only the device's host re-tested, if the work of each of these figures also ran within it."""
    host, at_home = figures["host"].iloc[0], figures[~figures["spans_nodes"] & figures["is_test"]]
    if not isinstance(host, str) or not set(figures["work"]) <= set(at_home["work"]):
        return finding
    other_cases = tuple(figures.loc[figures["case"] != finding.case, "case"])
    return replace(finding, other_cases=other_cases, retest_hosts=(host,))


# Links


def slow_groups(fleet: FleetResults) -> Iterator[Finding]:
    """Yield the groups that are slower than their ranks' compute times explain, each in its worst case."""
    groups = ranks.judged_groups(fleet.by_rank)
    if groups.empty:
        return
    slow = groups.assign(expected=groups["median"], basis=Basis.PEERS)[groups["is_slow"]]
    slow = pd.concat([slow, _behind_reference(fleet, groups)], keys=[0, 1]).droplevel(0)
    is_doubtful = fleet.record.has_flag(slow, with_effect(Effect.TIMES_THE_HOST))
    # Between nodes, a healthy group may be slow because it spans racks.
    slow = slow.assign(is_proven=slow["is_certain"] & ~is_doubtful & ~slow["spans_nodes"])
    slow = slow.sort_values(["is_proven", "worse"], ascending=False, kind="stable")
    named: list[set[str]] = []
    hosts_of = _hosts_by_group(fleet, slow)
    by_group = [members for _, members in slow.groupby([*ranks.GROUP, "basis"], sort=False)]
    for members in sorted(by_group, key=lambda members: members["group_size"].iloc[0]):
        hosts = hosts_of[members["group_id"].iloc[0]]
        # A slow part makes every larger group that has it slow too.
        if not any(smaller <= hosts for smaller in named):
            named.append(hosts)
            yield from _slow_links(members.iloc[0], sorted(hosts), list(members["device_id"]))


def _hosts_by_group(fleet: FleetResults, figures: pd.DataFrame) -> dict[str, set[str]]:
    """Name all the hosts of these figures' groups. One that was in two groups has a figure of only one."""
    rows = fleet.record.measurements.select(["group_id", "host"]).to_pandas().dropna()
    return rows[rows["group_id"].isin(figures["group_id"])].groupby("group_id")["host"].agg(set).to_dict()


def _behind_reference(fleet: FleetResults, groups: pd.DataFrame) -> pd.DataFrame:
    """Choose the groups whose step would be slow even with the reference's compute times."""
    steps, own = fleet.steps_beside_reference, fleet.beside_reference
    if steps is None or own is None:
        return groups[:0]
    groups = groups.assign(expected=steps["expected"], basis=Basis.REFERENCE)
    compute = own["expected"].reindex(groups.index).groupby(groups["pool_case"]).transform("median")
    value = (groups["link_time"] + compute).clip(upper=groups["step"]).where(compute.notna())
    speed = groups["expected"] / value * np.exp(groups["doubt"])
    groups = groups.assign(worse=value / groups["expected"] - 1, is_certain=speed < 1 - MAX_SOFTWARE_LOSS)
    return groups[groups["worse"] > share(LARGE_GAP)]


def _slow_links(row: Any, hosts: list[str], device_ids: list[str]) -> Iterator[Finding]:
    step, expected = (formatting.value(seconds, "s") for seconds in (row.step, row.expected))
    others = "like groups" if row.basis == Basis.PEERS else "the reference"
    links = "network" if row.spans_nodes else "links within the node"
    finding = Finding(
        Verdict.FAIL if row.is_proven else Verdict.WARN,
        Problem(Gravity.NETWORK, f"Group slowed by its {'network' if row.spans_nodes else 'links'}"),
        f"On {listed(hosts)}, {row.case} takes {step} a step, against {expected} in {others}. No rank's "
        f"compute time explains that: even the slowest waits {formatting.value(row.link_time, 's')}. "
        f"Likely cause: the {links}.",
        case=row.case,
        basis=Basis(row.basis),
        measured=step,
        numbers=Numbers(row.step, None, "s"),
        cause=f"the {links}",
        remedy=NETWORK_STEP,
        retest_hosts=tuple(hosts),
    )
    if row.spans_nodes:
        yield replace(finding, pool=row.pool)
        return
    link = SlowGpuLink(**vars(replace(finding, nodes=tuple(hosts))), is_proven=bool(row.is_proven))
    yield replace(link, pool=row.pool)
    yield from (replace(link, device_id=name, verdict=Verdict.WARN) for name in device_ids)


# Criteria


def of_groups(fleet: FleetResults, breaches: Sequence[Finding], steps: pd.DataFrame) -> Iterator[Finding]:
    """Turn the breaches of a criterion by ranks' `steps` into one for each case, which blames no device."""
    by_rank = {(one.device_id, one.case): one for one in breaches if one.basis == Basis.CRITERIA}
    missed = steps[[key in by_rank for key in zip(steps["device_id"], steps["case"], strict=True)]]
    missed = missed.join(fleet.record.rank_times["link_time"]).sort_values("value", ascending=False)
    is_slow = missed.index.isin(fleet.judged.index[fleet.judged["is_slow"]])
    for (pool, case), members in missed.assign(is_slow=is_slow).groupby(["pool", "case"]):
        row, hosts = members.iloc[0], sorted(set().union(*_hosts_by_group(fleet, members).values()))
        worst = by_rank[row["device_id"], case]
        sentences = [f"On {listed(hosts)}, {worst.sentence}"]
        if row["link_time"] >= 0:
            sentences.append(f"Waiting for the links takes {row['link_time'] / row['value']:.0%} of a step.")
        if slow := listed(members.loc[members["is_slow"], "device_id"]):
            sentences.append(f"The ranks also wait for {slow}.")
        yield replace(
            worst,
            sentence=" ".join(sentences),
            device_id=None,
            pool=pool,
            step="deal with any straggler. If much of a step is waiting, run the suite `network`.",
            retest_hosts=tuple(hosts),
        )
