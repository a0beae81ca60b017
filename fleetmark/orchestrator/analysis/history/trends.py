"""Compares each device with its own past, over any number of runs."""

from collections.abc import Iterator

import numpy as np

from fleetmark.orchestrator.analysis.history import (
    counters,
    curves,
    failures,
    pool_trends,
    setting_changes,
)
from fleetmark.orchestrator.analysis.history.pool_steps import SharedStep
from fleetmark.orchestrator.analysis.history.records import (
    DeviceHistory,
    History,
    PoolStep,
    SpeedChange,
    Trend,
)
from fleetmark.orchestrator.analysis.history.timeline import Case, Timeline
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.analysis.record.slots import Slots
from fleetmark.orchestrator.analysis.statistics import arrays
from fleetmark.orchestrator.analysis.statistics.arrays import Values
from fleetmark.orchestrator.analysis.statistics.thresholds import MIN_CHANGE
from fleetmark.orchestrator.model.status import Status


def of_record(record: Record, with_curves: bool = False) -> History:
    """Follow the devices through the record's nights."""
    timeline = Timeline(record)
    entries, devices = timeline.entries, _attendance(timeline, record.slots)
    pool_steps, pool_curves, unusable_cases = [], [], []
    pools = list(timeline.pools())
    for pool, numbers in pools:
        case_numbers, figures, unusable = timeline.figures(numbers)
        pool_cases = [timeline.cases[number] for number in case_numbers]
        unusable_cases += [case.label for case, count in zip(pool_cases, unusable, strict=True) if count]
        members = [devices[number] for number in numbers]
        _count_nights(members, figures)
        if np.count_nonzero(~np.isnan(figures).all((0, 2))) < 2:
            continue
        as_measured = figures.copy() if with_curves else None
        hosts = arrays.host_numbers([member.device.host for member in members])
        doubts, group_sizes = timeline.doubts(case_numbers, numbers), [case.group_size for case in pool_cases]
        found = pool_trends.find(
            figures, timeline.days, hosts, doubts, group_sizes, len(pools), timeline.is_sweep
        )
        steps = list(_pool_steps(timeline, pool, found.shared, pool_cases))
        pool_steps += steps
        for member in members:
            lived = (step for step in steps[::-1] if member.first_night < step.night <= member.last_night)
            member.pool_step = next((step for step in lived if step.is_alarm), None)
        for column, slowdown in found.slowdowns.items():
            members[column].speed = _speed_change(timeline, int(numbers[column]), slowdown, pool_cases)
        if as_measured is not None:
            ids = [member.device.device_id for member in members]
            pool_curves.append(curves.of_pool(pool, as_measured, ids, found.slowdowns))

    for signal, part, readings in timeline.counter_readings():
        for number, growth in counters.growths(readings, signal, part):
            devices[number].growths.append(growth)
    for number, standing in failures.standing(timeline).items():
        devices[number].failures = standing
    # Skip the temporary ids that gave way. The same GPU is tracked under its UUID.
    devices = [device for device in devices if not (device.device.is_temporary and device.successor)]
    for device in devices:
        _conclude(device)
    return History(
        times=timeline.times,
        devices=sorted(devices, key=_gravity),
        pool_steps=sorted(pool_steps, key=lambda step: (step.night, step.pool)),
        curves=pool_curves,
        contended=sum(entry.contended for entry in entries),
        unusable_cases=sorted(set(unusable_cases)),
        split_cases=timeline.split_labels,
        undated_runs=[entry.run.location for entry in entries if not entry.is_dated],
        has_imports=any(entry.run.is_imported for entry in entries),
    )


def _attendance(timeline: Timeline, slots: Slots) -> list[DeviceHistory]:
    """Begin each device's history with when it came and went."""
    night_of, first, last = timeline.night_of, *np.zeros((2, len(timeline.devices)), int)
    for number, entry in enumerate(timeline.entries):
        last[timeline.device_of[entry.cards]] = number
    for number, entry in reversed(list(enumerate(timeline.entries))):
        first[timeline.device_of[entry.cards]] = number
    devices = []
    for card, came, left in zip(timeline.devices, first.tolist(), last.tolist(), strict=True):
        device = DeviceHistory(card, night_of[came], night_of[left], has_arrived=slots.came_late(card, came))
        if swap := slots.replaced.get(card.identity):
            device.gone_night, device.successor = night_of[swap.since], swap.successor.identity
        elif absence := slots.missing.get(card.identity):
            device.gone_night = night_of[absence.since]
        devices.append(device)
    return devices


def _count_nights(members: list[DeviceHistory], figures: Values) -> None:
    is_known = ~np.isnan(figures)
    is_measured, repeats = is_known.sum(0) > 0, is_known.sum(1).max(0, initial=0)
    nights, last = is_measured.sum(0), len(is_measured) - 1 - is_measured[::-1].argmax(0)
    for column, member in enumerate(members):
        member.nights, member.repeats = int(nights[column]), int(repeats[column])
        member.last_figure_night = int(last[column])


def _speed_change(
    timeline: Timeline, device: int, slowdown: pool_trends.Slowdown, cases: list[Case]
) -> SpeedChange:
    shape = slowdown.shape
    differences = setting_changes.of_device(timeline, device, shape.night) if shape.is_step else []
    case = cases[slowdown.case]
    return SpeedChange(
        shape.is_step, shape.night, shape.size, case, slowdown.cases, shape.has_recovered, differences
    )


def _pool_steps(
    timeline: Timeline, pool: str, shared: list[SharedStep], cases: list[Case]
) -> Iterator[PoolStep]:
    """Describe each shared step. One that made some cases slower and others faster is two."""
    for number, step in enumerate(shared):
        differences = setting_changes.of_pool(timeline, pool, step.previous_night, step.night)
        for sign in (1, -1):
            sizes = {case: sign * size for case, size in step.sizes.items() if sign * size > 0}
            if not sizes:
                continue
            remaining = {
                case: size + sign * sum(later.sizes.get(case, 0) for later in shared[number + 1 :])
                for case, size in sizes.items()
            }
            lasting = [case for case in sizes if remaining[case] > sizes[case] / 3]
            is_alarm = sign > 0 and any(remaining[case] >= MIN_CHANGE for case in lasting)
            yield PoolStep(
                pool=pool,
                night=step.night,
                size=sign * float(np.median(list(sizes.values()))),
                cases=[cases[case] for case in sorted(sizes, key=lambda case: -sizes[case])],
                largest=sign * max(sizes.values()),
                devices=step.devices,
                is_undone=not lasting,
                is_alarm=is_alarm,
                differences=differences,
            )


def _conclude(device: DeviceHistory) -> None:
    """Set a device's trend, with the night and the finding that it rests on."""
    lost = next((failure for failure in device.failures if failure.status == Status.LOST), None)
    growing = sorted((growth for growth in device.growths if growth.is_trend), key=lambda one: one.night)
    if device.gone_night is not None:
        device.trend, device.night = Trend.REPLACED if device.successor else Trend.GONE, device.gone_night
    elif lost:
        device.trend, device.night, device.cause = Trend.GONE, lost.night, lost
    elif device.speed and not device.speed.has_recovered:
        device.trend = Trend.STEP if device.speed.is_step else Trend.DECLINING
        device.night, device.cause = device.speed.night, device.speed
    elif device.failures:
        device.trend, device.night, device.cause = Trend.STEP, device.failures[0].night, device.failures[0]
    elif growing:
        device.trend, device.night, device.cause = Trend.DECLINING, growing[0].night, growing[0]
    elif device.has_arrived or not device.has_past:
        device.trend, device.night = Trend.NEW, device.first_night


def _gravity(device: DeviceHistory) -> tuple[int, float, str, str]:
    size = device.cause.size if isinstance(device.cause, SpeedChange) else 0
    return list(Trend).index(device.trend), -size, device.device.pool, device.device.device_id
