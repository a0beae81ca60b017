"""Shows one piece of work at growing sizes: a row for each pool and size."""

from collections.abc import Callable, Iterable

from fleetmark.orchestrator.analysis.compare import case_facts, scaling
from fleetmark.orchestrator.analysis.compare.pool_result import PoolResult
from fleetmark.orchestrator.model import formatting
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.report.grid import Grid
from fleetmark.orchestrator.report.terminal import pool_cells

Mark = Callable[[PoolResult], str]


def grid(work: str, curves: scaling.Curves, mark: Mark = pool_cells.mark) -> Grid:
    """Return the table. `mark` gives the sign to put after a rate that needs care."""
    results = [result for own in curves.values() for result in own]
    unit = next((case_facts.rate_unit_of(one) for one in results if one.group_rate), None) or "result"
    rows = []
    for own in curves.values():
        texts = [_texts(result, unit, mark(result)) for result in own]
        if len(own) > 1 and all(result.status == Status.UNSUPPORTED for result in own):
            texts = [texts[0] | {name: _range(text[name] for text in texts) for name in ("nodes", "devices")}]
        rows += texts
    return Grid.of_rows(rows, work, figures_from=1)


def _range(sizes: Iterable[str | None]) -> str:
    known = list(filter(None, sizes))
    return " to ".join(dict.fromkeys(known[:1] + known[-1:]))


def _texts(result: PoolResult, unit: str, mark: str) -> dict[str, str | None]:
    gpus, rate, memory = scaling.gpus_of(result), result.group_rate, result.peak_memory_bytes
    others = filter(
        None, [case_facts.without_ranks(result.variant), "imported" * case_facts.is_imported(result)]
    )
    return {
        "pool": ", ".join([result.pool, *others]),
        "nodes": f"{result.nodes:,}" if result.nodes else None,
        "devices": f"{gpus:,}" if gpus else None,
        unit: f"{mark} {formatting.digits(rate) if rate else pool_cells.no_figure(result)}".lstrip(),
        "per device": formatting.digits(rate / gpus) if rate else None,
        "scaling efficiency": f"{result.scaling_efficiency:.0%}" if result.scaling_efficiency else None,
        "MFU": formatting.share(result.mfu) if result.mfu else None,
        "peak memory": formatting.rate(memory, "B") if memory else None,
    }


def notes(curves: dict[str, scaling.Curves]) -> list[str]:
    """Say which pools ran on several nodes, and yet have no scaling efficiency."""
    lacking = formatting.listed(
        f"{pool} in {work}"
        for work, pools in curves.items()
        for pool, own in pools.items()
        if any(one.group_rate and (one.nodes or 0) > 1 and not one.scaling_efficiency for one in own)
    )
    why = "without a result on one whole node, or from a contended one"
    return [f"There is no scaling efficiency {why}: {lacking}."] if lacking else []
