"""Shows what `history` found: the conclusion and the devices that are not steady. CSV has every device."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from fleetmark.orchestrator.analysis.history.records import DeviceHistory, History, SpeedChange
from fleetmark.orchestrator.model.formatting import count, device_name
from fleetmark.orchestrator.report import history_rows
from fleetmark.orchestrator.report.grid import Cell, Grid
from fleetmark.orchestrator.report.result import Conclusion, Result, Tables
from fleetmark.orchestrator.report.wording import history_text, verdict_text

MAX_ROWS = 50


def result(history: History) -> Result:
    """Return the result of `history`."""
    opening = [Conclusion(history_text.headline(history)), history_text.tally(history)]
    return Result(
        parts=[*opening, _tables(history), *history_text.notes(history)],
        rows=history_rows.rows(history),
        columns=history_rows.COLUMNS,
        exit_code=history.has_findings,
    )


def _tables(history: History) -> Tables:
    grid, notes = _grid_and_legend(history)
    if grid:
        yield replace(grid, blocks=list(_blocks(history)))
    yield from notes


def _blocks(history: History) -> Iterator[Cell]:
    """Yield each problem once for its host and night: a title, its devices and the next steps."""
    groups = defaultdict(list)
    for device in history_text.gravest_first(history)[:MAX_ROWS]:
        # A wrong result may be of another night than the trend, and its own sentence has its date.
        is_dated = device.night is not None and not history_text.has_wrong_result(device)
        since = f" since {history_text.date(history, device.night or 0)}" if is_dated else ""
        groups[history_text.problem(device), since, device.device.host, device.device.pool].append(device)

    for (problem, since, host, pool), devices in groups.items():
        place = f"on {host} ({pool})" if host else f"of {pool}"
        messages = [history_text.message(device, history) for device in devices]
        if len(set(messages)) == 1:
            lines = [*map(_name, devices), messages[0]]
        else:
            lines = [f"{_name(one)}: {text}" for one, text in zip(devices, messages, strict=True)]
        steps = dict.fromkeys(filter(None, map(history_text.next_step, devices)))
        lines += [f"Next step: {step}" for step in steps]
        title = f"{problem.capitalize()}{since}: {count(len(devices), 'device')} {place}"
        yield [title, *filter(None, lines)]


def _name(past: DeviceHistory) -> str:
    return "  ".join([past.device.device_id, *verdict_text.labels(past.device.serial, None)])


def grid_and_notes(history: History) -> tuple[Grid | None, list[str]]:
    """Return the table of the devices that are not steady, if any, and the sentences that go with it."""
    grid, legend = _grid_and_legend(history)
    return grid, [*legend, *history_text.notes(history), history_text.tally(history)]


def _grid_and_legend(history: History) -> tuple[Grid | None, list[str]]:
    """Return the table, and the sentences about the devices that it leaves out."""
    notable = history_text.gravest_first(history)
    rows = [_texts(device, history) for device in notable[:MAX_ROWS]]
    notes = list(history_text.mentions(history))
    if len(notable) > MAX_ROWS:
        notes.insert(0, f"`--format csv` lists {len(notable) - MAX_ROWS:,} more devices that are not steady.")
    return Grid.of_rows(rows, title="", figures_from=len(rows[0])) if rows else None, notes


def _texts(device: DeviceHistory, history: History) -> dict[str, str | None]:
    return {
        "device": device_name(device.device.device_id, device.device.host),
        "trend": history_text.TREND_NAMES[device.trend],
        "since": None if device.night is None else history_text.date(history, device.night),
        "change": history_text.size(device.cause.size) if isinstance(device.cause, SpeedChange) else None,
        "findings": history_text.message(device, history),
    }
