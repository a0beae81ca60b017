"""Words what `history` found."""

import math
from collections import Counter, defaultdict

from fleetmark.orchestrator.analysis.acceptance.rules.coverage import MISSING_DEVICE_STEP
from fleetmark.orchestrator.analysis.history import counters
from fleetmark.orchestrator.analysis.history.records import (
    DeviceHistory,
    History,
    PoolStep,
    SpeedChange,
    Trend,
)
from fleetmark.orchestrator.model.formatting import PROPERTY_NAMES, count, device_name, listed, outcome
from fleetmark.orchestrator.model.health import COUNTERS
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.report.wording.change_text import difference_sentence

MAX_MENTIONS = 10  # of steady devices with something to say. CSV and JSON have them all
MIN_DEVICES_FOR_COMMON_CAUSE = 4
TREND_NAMES = {trend: str(trend) for trend in Trend} | {
    Trend.STEP: "suddenly worse",
    Trend.DECLINING: "gradually worse",
}


def date(history: History, night: int) -> str:
    """Write a night's date, in UTC."""
    return history.times[night].date().isoformat()


def size(log_ratio: float) -> str:
    """Write a change of speed, as in `3.1% slower`: the work takes that much longer."""
    return f"{math.expm1(abs(log_ratio)):.1%} {'slower' if log_ratio > 0 else 'faster'}"


def message(device: DeviceHistory, history: History) -> str:
    """Say all that is known of one device, apart from what its pool shares."""
    sentences = []
    if device.gone_night is not None:
        sentences.append(f"Last seen on {date(history, device.last_night)}.")
    if device.successor:
        sentences.append(f"{device.successor} is now in its slot.")
    if device.speed:
        sentences += _speed(device.speed, device, history)
    for status in dict.fromkeys(failure.status for failure in device.failures):
        alike = [failure for failure in device.failures if failure.status == status]
        cases, since = listed(failure.case for failure in alike), date(history, alike[0].night)
        if status == Status.WRONG_RESULT:
            sentences.append(f"It gave a wrong result on {since}: {cases}.")
        else:
            sentences.append(f"{cases} {outcome(status)} on {since}, with no result since.")
    for growth in device.growths:
        subject = COUNTERS[growth.signal] + (f" of port {growth.part}" if growth.part else "")
        when = f"{count(growth.nights, 'night')} since {date(history, growth.night)}"
        sentences.append(f"{subject} grew by {growth.total:,.0f}, on {when}.")
    if device.has_arrived:
        sentences.append(f"It arrived on {date(history, device.first_night)}.")
    if not device.has_past and device.gone_night is None:
        sentences.append("No case has a usable result from two nights, so its speed was not judged.")
    elif device.gone_night is None and not device.is_current:
        sentences.append(f"Its newest usable result is from {date(history, device.last_figure_night)}.")
    return " ".join(sentences)


def _speed(speed: SpeedChange, device: DeviceHistory, history: History) -> list[str]:
    cases, since = speed.case.label, date(history, speed.night)
    if speed.cases > 1:
        cases += f" and {count(speed.cases - 1, 'other case')}"
    if speed.has_recovered:
        return [f"From {since} it was {size(speed.size)} on {cases}, and it has recovered."]
    if not speed.is_step:
        return [f"It has gradually become {size(speed.size)} on {cases}."]
    sentences = [f"It became {size(speed.size)} on {cases} in one night."]
    if speed.night == device.last_figure_night:
        sentences.append("Only its newest run shows this.")
    for change in speed.differences:
        name = PROPERTY_NAMES.get(change.column, change.column)
        sentences.append(f"Its {name} went from {change.old[0]} to {change.new[0]}.")
    return sentences


def problem(device: DeviceHistory) -> str:
    """Name in a few words what is wrong with a device that is not steady."""
    if has_wrong_result(device):
        return "wrong result"
    if device.trend in (Trend.GONE, Trend.NEW, Trend.REPLACED):
        return str(device.trend)
    if isinstance(device.cause, SpeedChange):
        return "suddenly slower" if device.cause.is_step else "gradually slower"
    return "growing error count" if isinstance(device.cause, counters.Growth) else "failing a case"


def next_step(device: DeviceHistory) -> str | None:
    """Complete "Next step: " for a device that got worse. Only `check` says what to send back."""
    if not device.trend.is_alarm:
        return None
    if device.trend == Trend.GONE and not has_wrong_result(device):
        return MISSING_DEVICE_STEP
    return "give the same runs to `fleetmark check`, which says whether to send it back."


def has_wrong_result(device: DeviceHistory) -> bool:
    """Say whether a card that is still in the fleet has given a wrong result."""
    return not device.successor and any(failure.status == Status.WRONG_RESULT for failure in device.failures)


def gravest_first(history: History) -> list[DeviceHistory]:
    """List the devices that are not steady. Those with a wrong result come first, whatever their trend."""
    notable = [device for device in history.devices if device.trend != Trend.STEADY]
    return sorted(notable, key=lambda device: not has_wrong_result(device))


def headline(history: History, with_causes: bool = True) -> str:
    """Say which devices and pools got worse, or that none did."""
    places = defaultdict(list)
    for device in gravest_first(history):
        if device.trend.is_alarm:
            places[problem(device)].append(device.device.host)
    sentences = []
    if places:
        number = sum(map(len, places.values()))
        causes = "; ".join(f"{name} ({_on_hosts(hosts)})" for name, hosts in places.items())
        worse = f"{number:,} of {count(len(history.devices), 'device')} got worse"
        sentences.append(f"{worse}: {causes}." if with_causes else f"{worse}.")
    if steps := [step for step in history.pool_steps if step.is_alarm]:
        slowdowns = listed(f"{step.pool} on {date(history, step.night)}" for step in steps)
        sentences.append(f"A whole pool got slower: {slowdowns}.")
    if sentences:
        return " ".join(sentences)
    present = [device for device in history.devices if not device.successor]
    judged = sum(device.has_past for device in present)
    if not judged:
        return "No conclusion: no device has a usable result from two nights."
    if stale := [device for device in present if device.has_past and not device.is_current]:
        since = date(history, max(device.last_figure_night for device in stale))
        devices = f"{len(stale):,} of {count(len(present), 'device')}"
        return f"No device was seen to get worse, but there is no usable result after {since} for {devices}."
    if unjudged := len(present) - judged:
        return f"No device got worse, but {unjudged:,} of {len(present):,} could not be judged yet."
    return "No device got worse."


def _on_hosts(hosts: list[str | None]) -> str:
    """Count devices, given the host of each, as in "8 on node04"."""
    if not all(hosts):
        return f"{len(hosts):,}"
    return f"{len(hosts):,} on {listed(map(str, hosts))}"


def tally(history: History) -> str:
    """Count the trends, and say which nights they cover."""
    counts = Counter(device.trend for device in history.devices)
    trends = ", ".join(f"{counts[trend]:,} {TREND_NAMES[trend]}" for trend in Trend if counts[trend])
    span = f"{count(len(history.times), 'night')}, {date(history, 0)} to {date(history, -1)}"
    shared = len({step.night for step in history.pool_steps if step.is_alarm})
    more = f" Whole pools also got slower on {count(shared, 'night')}." if shared else ""
    return f"{count(len(history.devices), 'device')} over {span}: {trends}.{more}"


def notes(history: History) -> list[str]:
    """Say what whole pools share, and what was left out."""
    by_night = defaultdict(list)
    for step in history.pool_steps:
        by_night[step.night].append(step)
    shared = [_shared_step(steps, history) for steps in by_night.values()]
    return [*shared, *_common_declines(history), *_left_out(history)]


def mentions(history: History) -> list[str]:
    """Describe the steady devices that recovered, or whose counters jumped, or that lack the newest night."""
    steady = [device for device in history.devices if device.trend == Trend.STEADY]
    lines = [
        f"{device_name(device.device.device_id, device.device.host)}: {text}"
        for device in sorted(steady, key=lambda device: not (device.speed or device.growths))
        if (text := message(device, history))
    ]
    if len(lines) > MAX_MENTIONS:
        more = len(lines) - MAX_MENTIONS
        lines[MAX_MENTIONS:] = [f"`--format csv` has notes on {count(more, 'more device')}."]
    return lines


def _shared_step(steps: list[PoolStep], history: History) -> str:
    """Word the steps of one night once, however many pools had them."""
    parts = []
    for step in steps:
        part = f"{count(step.devices, 'device')} of {step.pool} became {size(step.size)} together"
        if len(step.cases) == 1:
            part += f" on {step.cases[0].label}"
        else:
            part += f" on {len(step.cases)} cases, and {size(step.largest)} on {step.cases[0].label}"
        parts.append(part + (", which was later undone" if step.is_undone else ""))
    changes = dict.fromkeys(difference_sentence(change) for step in steps for change in step.differences)
    cause = (
        "Other changes that night: " + " ".join(changes)
        if changes
        else "No recorded version or setting changed."
    )
    return f"On {date(history, steps[0].night)}, {'; '.join(parts)}. {cause}"


def _common_declines(history: History) -> list[str]:
    sizes = Counter(device.device.pool for device in history.devices)
    declining = Counter(
        device.device.pool
        for device in history.devices
        if device.trend == Trend.DECLINING and device.cause is device.speed
    )
    return [
        f"{number:,} of the {sizes[pool]:,} devices of {pool} are gradually getting slower. "
        "Look for a common cause, such as cooling."
        for pool, number in sorted(declining.items())
        if number >= max(MIN_DEVICES_FOR_COMMON_CAUSE, sizes[pool] / 2)
    ]


def _left_out(history: History) -> list[str]:
    lines = []
    if len(history.times) == 1:
        lines.append("There is only one night, so nothing could be compared.")
    if history.has_imports and not any(device.has_past for device in history.devices):
        lines.append(
            "An import merges a device's repeated rows into one figure. Import each date on its own."
        )
    if history.undated_runs:
        lines.append(
            f"With no `time` column, these are dated by their import: {listed(history.undated_runs)}."
        )
    if history.contended:
        lines.append(
            f"Left out, because another program was using the device: {count(history.contended, 'result')}."
        )
    if history.unusable_cases:
        lines.append(f"Values of 0 or less are left out of {listed(history.unusable_cases)}.")
    if history.split_cases:
        lines.append(
            f"{listed(history.split_cases)}: not always measured the same way, as with another version or "
            "implementation. Only results of the same kind are compared."
        )
    return lines
