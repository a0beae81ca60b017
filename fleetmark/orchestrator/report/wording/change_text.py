"""Words what `diff` found."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from fleetmark.orchestrator.analysis.diff import case_change
from fleetmark.orchestrator.analysis.diff.case_change import CaseChange, ChangeVerdict
from fleetmark.orchestrator.analysis.diff.changes import Changes
from fleetmark.orchestrator.analysis.history import environment
from fleetmark.orchestrator.model.formatting import PROPERTY_NAMES, count, device_name, listed, outcome, value
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.report.wording import gaps

# The summary gives a line to each of this many slowed devices. CSV and JSON have them all.
MAX_DEVICE_LINES = 20
MAX_NAMED_LOSSES = 8  # the GPUs of one node


def message(change: case_change.CaseChange) -> str | None:
    """Return the `message` column of one pool and case."""
    sentences = _losses_and_remark(change)
    if clear := change.clearly_slowed:
        sentences.append(f"Slowed: {_slowdowns(clear)}.")
    return " ".join([*sentences, *_doubts(change)]) or None


def device_names(devices: Sequence[case_change.SlowedDevice | case_change.UnmeasuredDevice]) -> list[str]:
    """Name each device with its host."""
    return [device_name(device.device_id, device.host) for device in devices]


def device_counts(change: case_change.CaseChange) -> str | None:
    """Count the devices that make a row a regression, as in `2 slowed, 1 not measured`."""
    failed = sum(device.has_failed for device in change.unmeasured)
    counts = {
        "slowed": len(change.clearly_slowed),
        "failed": failed,
        "not measured": len(change.unmeasured) - failed,
    }
    return ", ".join(f"{number:,} {words}" for words, number in counts.items() if number) or None


def summary(changes: Changes) -> list[str]:
    """Count the verdicts, name each device that slowed, and give each other message once with its cases."""
    verdicts = Counter(row.verdict for row in changes.rows)
    counts = ", ".join(f"{number:,} {verdict}" for verdict, number in verdicts.most_common())
    lines = [f"Of {count(len(changes.rows), 'result')}: {counts}.", *_slowed_devices(changes.rows)]
    # The notes name these once, for all their cases.
    gone = {
        device.device_id
        for difference in changes.differences
        if isinstance(difference, environment.DevicesGone)
        for device in difference.devices
    }
    cases_by_message = defaultdict(list)
    for row in changes.rows:
        if isinstance(row.remark, case_change.PoolMissing):
            continue
        present = replace(row, unmeasured=[one for one in row.unmeasured if one.device_id not in gone])
        for text in [*_losses_and_remark(present), *_doubts(row)]:
            cases_by_message[text].append(row.case)
    missing_pools = (row for row in changes.rows if isinstance(row.remark, case_change.PoolMissing))
    lines += dict.fromkeys(text for row in missing_pools for text in _losses_and_remark(row))
    for text, cases in cases_by_message.items():
        first, *others = dict.fromkeys(cases)
        lines.append(
            f"{first} and {count(len(others), 'other case')}: {text}" if others else f"{first}: {text}"
        )
    return lines


def notes(changes: Changes) -> list[str]:
    """Say what the new run lacks, and what else differs between the runs."""
    return [*map(gaps.sentence, changes.gaps), *map(difference_sentence, changes.differences)]


def _losses_and_remark(change: case_change.CaseChange) -> list[str]:
    """Say what has no figure, and why the case could not be tested."""
    by_outcome = defaultdict(list)
    for device in change.unmeasured:
        by_outcome[device.status, device.is_gone].append(device)
    losses = [_loss(devices) for devices in by_outcome.values()]
    match change.remark:
        case None:
            return losses
        case case_change.PoolMissing(pool):
            return [f"The pool {pool} is missing from the new run."]
        case case_change.CaseMissing(pool):
            return [f"The case is missing from the new run of {pool}."]
        case case_change.NoLongerMeasured(status):
            return losses or [f"It was measured before, but in the new run it {outcome(status)}."]
        case case_change.NoCounterpart():
            return [*losses, _no_counterpart(change.remark)]
        case case_change.AllContended():
            return [*losses, "In one of the runs, another program used the devices during every measurement."]
        case case_change.TooFewUnits(needed, are_groups):
            units = "groups" if are_groups else "devices"
            return [
                *losses,
                f"At least {needed} {units} are needed to tell a change from noise between runs.",
            ]


def _loss(devices: list[case_change.UnmeasuredDevice]) -> str:
    """Word one outcome that these devices share."""
    first, names = devices[0], listed(device_names(devices), MAX_NAMED_LOSSES)
    if first.is_gone:
        return f"Missing from the new run: {names}."
    if first.status is None:
        return f"The new run has no result for it on {names}."
    if first.has_failed:
        failure = "gave a value of 0 or less" if first.status == Status.OK else outcome(first.status)
        return f"It now fails on {count(len(devices), 'device')}: it {failure} on {names}."
    return f"It was measured before, but in the new run it {outcome(first.status)} on {names}."


def _doubts(change: case_change.CaseChange) -> list[str]:
    doubtful = [device for device in change.slowed if not device.is_clear]
    return [f"Slowed, though it may be noise: {_slowdowns(doubtful)}."] if doubtful else []


def _slowdowns(devices: Sequence[case_change.SlowedDevice]) -> str:
    names = device_names(devices)
    return listed(f"{name} by {device.slowdown:.2f}×" for name, device in zip(names, devices, strict=True))


def _slowed_devices(rows: Sequence[case_change.CaseChange]) -> list[str]:
    """Give each device that clearly slowed one line, with its worst case. The worst device comes first."""
    sightings = [(device, row) for row in rows for device in row.clearly_slowed]
    by_device = defaultdict(list)
    for device, row in sorted(sightings, key=lambda sighting: -sighting[0].slowdown):
        by_device[row.pool, device_name(device.device_id, device.host)].append((device, row))
    lines = []
    for (pool, name), ((worst, row), *others) in list(by_device.items())[:MAX_DEVICE_LINES]:
        figures = f"from {value(worst.old, row.unit)} to {value(worst.new, row.unit)}"
        more = f" It also slowed on {count(len(others), 'other case')}." if others else ""
        lines.append(f"{name} ({pool}) is {worst.slowdown:.2f}× slower on {row.case}, {figures}.{more}")
    if len(by_device) > MAX_DEVICE_LINES:
        lines.append(
            f"{count(len(by_device) - MAX_DEVICE_LINES, 'more device')} slowed; `--format csv` lists them."
        )
    return lines


def _no_counterpart(lack: case_change.NoCounterpart) -> str:
    subject = "Neither run has a"
    if lack.is_in_old:
        subject = "The new run has no"
    elif lack.is_in_new:
        subject = "The old run has no"
    key = lack.key
    kind = ", ".join(
        filter(None, [f"version {lack.workload_version}", key.variant, key.implementation, key.node_load])
    )
    return f"{subject} comparable measurement ({kind})."


def difference_sentence(difference: environment.Difference) -> str:
    """Word one change of software, settings or devices."""
    match difference:
        case environment.PoolSettingChanged(pool, column, old, new):
            name = PROPERTY_NAMES.get(column, column)
            return f"The {name} of {pool} went from {listed(old) or 'none'} to {listed(new) or 'none'}."
        case environment.VersionChanged(package, old_version, new_version):
            return f"The version of {package} went from {old_version} to {new_version}."
        case environment.ThreadsChanged(old, new):
            return f"The thread count went from {listed(old)} to {listed(new)}."
        case environment.DeviceSwapped(host, old_id, new_id):
            return f"{old_id} of {host} was swapped for {new_id}."
        case environment.DevicesGone(devices):
            names = listed(
                (device_name(device.device_id, device.host) for device in devices), MAX_NAMED_LOSSES
            )
            return f"Devices that are gone: {names}."
        case environment.DevicesAdded(device_ids):
            return f"New devices: {listed(device_ids)}."


def headline(changes: Changes) -> str:
    """Say what got worse, the gravest first. If nothing did, say how much could be compared."""
    rows = changes.rows
    if worse := [*_device_failures(rows), *_slower_results(rows), *_losses(rows)]:
        return f"The new run is worse: {'; '.join(worse)}."
    verdicts = [row.verdict for row in rows]
    undecided = verdicts.count(ChangeVerdict.INCONCLUSIVE) + verdicts.count(ChangeVerdict.INCOMPARABLE)
    if verdicts.count(ChangeVerdict.INCOMPARABLE) == len(rows):
        return "Nothing could be compared: the runs have no measurement in common."
    if undecided == len(rows):
        return "No conclusion: the runs give too little evidence to show or to rule out a change."
    sentence = "No regression was found"
    if faster := verdicts.count(ChangeVerdict.FASTER):
        sentence += f", and {_of_results(faster, rows)} got faster"
    if undecided:
        return f"{sentence}. There is no conclusion on {_of_results(undecided, rows)}."
    return f"{sentence}."


def _of_results(number: int, rows: Sequence[CaseChange]) -> str:
    """Count rows of the table, each of which is one case on one pool."""
    return "the only result" if len(rows) == 1 else f"{number:,} of {len(rows):,} results"


def _subject(number: int, noun: str, singular: str, plural: str) -> str:
    return f"{count(number, noun)} {singular if number == 1 else plural}"


def _device_failures(rows: Sequence[CaseChange]) -> list[str]:
    wrong, failed = set(), set()
    for row in rows:
        for device in row.unmeasured:
            if device.status == Status.WRONG_RESULT:
                wrong.add((row.pool, device.device_id))
            elif device.has_failed:
                failed.add((row.pool, device.device_id))
    clauses = []
    if wrong:
        clauses.append(f"{count(len(wrong), 'device')} gave a wrong result")
    if failed:
        clauses.append(_subject(len(failed), "device", "now fails a case", "now fail a case"))
    return clauses


def _slower_results(rows: Sequence[CaseChange]) -> list[str]:
    clauses = []
    if slower := [row for row in rows if row.verdict == ChangeVerdict.SLOWER]:
        clauses.append(
            f"{_of_results(len(slower), rows)} got slower, on {listed(row.pool for row in slower)}"
        )
    if slowed := [(row.pool, device) for row in rows for device in row.clearly_slowed]:
        devices = len({(pool, device.device_id) for pool, device in slowed})
        worst = max(device.slowdown for _, device in slowed)
        size = f"up to {worst:.2f}×" if len(slowed) > 1 else f"{worst:.2f}×"
        clauses.append(f"{count(devices, 'device')} slowed by {size}")
    return clauses


def _losses(rows: Sequence[CaseChange]) -> list[str]:
    """Count what the old run had and the new one lacks."""
    pools = {row.pool for row in rows if isinstance(row.remark, case_change.PoolMissing)}
    cases = set()
    unmeasured: list[tuple[str, case_change.UnmeasuredDevice]] = []
    for row in rows:
        if isinstance(row.remark, case_change.PoolMissing):
            continue
        if row.unmeasured and not isinstance(row.remark, case_change.CaseMissing):
            unmeasured += [(row.pool, device) for device in row.unmeasured]
        elif isinstance(row.remark, case_change.CaseLoss):
            cases.add(row.case)
    gone = {(pool, device.device_id) for pool, device in unmeasured if device.is_gone}
    lacking = {(pool, device.device_id) for pool, device in unmeasured if not device.has_failed} - gone

    clauses = []
    if pools:
        clauses.append(f"{_subject(len(pools), 'pool', 'is', 'are')} missing ({listed(sorted(pools))})")
    if gone:
        clauses.append(_subject(len(gone), "device", "is missing", "are missing"))
    if cases:
        clauses.append(_subject(len(cases), "case", "is no longer measured", "are no longer measured"))
    if lacking:
        clauses.append(_subject(len(lacking), "device", "lacks a result", "lack a result"))
    return clauses
