"""Shows the time of each layer: a table per case, with a row per layer and a column per pool."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from fleetmark.orchestrator.analysis.compare.layer_times import LayerResult, by_case
from fleetmark.orchestrator.model import formatting
from fleetmark.orchestrator.report import data_rows
from fleetmark.orchestrator.report.grid import NO_FIGURE, Cell, Grid
from fleetmark.orchestrator.report.result import Result, Tables

# If the layers' sum is further than this share from a whole pass, a note says why.
MAX_UNEXPLAINED_SHARE = 0.1
SHAPE_COLUMN = 3


def result(layers: list[LayerResult], caveats: Sequence[str]) -> Result:
    """Return the result of `layers`."""
    return Result(
        parts=[*map(_case_table, by_case(layers)), *caveats],
        rows=map(data_rows.layer_row, layers),
        columns=data_rows.LAYER_COLUMNS,
    )


def _case_table(results: list[LayerResult]) -> Tables:
    first = results[0]
    pools = {result.pool: result for result in results}
    layers: dict[tuple[int, str, str, str], dict[str, LayerResult]] = defaultdict(dict)
    for result in results:
        layers[result.index, result.name, result.phase, result.type][result.pool] = result
    header: list[Cell] = [["#"], ["layer"], ["type"], ["input → output"]]
    header += [[pool, "ms, share" if pool == first.baseline else "ms, share, speed-up"] for pool in pools]
    body = [
        [*_description(next(iter(by_pool.values()))), *(_time(by_pool.get(pool)) for pool in pools)]
        for by_pool in layers.values()
    ]
    title = f"{first.case} ({first.implementation}) {first.variant}".rstrip()
    grid = Grid(header, body, title, figures_from=SHAPE_COLUMN + 1, has_rules=False)
    without_shapes = grid.with_columns(column for column in range(len(header)) if column != SHAPE_COLUMN)
    footnote = "The layers' shapes do not fit this width. `--format csv` has them."
    yield replace(grid, if_narrow=replace(without_shapes, footnotes=[footnote]))
    yield from map(_coverage, pools.values())


def _description(layer: LayerResult) -> list[Cell]:
    name = f"{layer.name} (backward)" if layer.phase == "backward" else layer.name
    kind = f"{layer.type} {layer.kernel}, stride {layer.stride}" if layer.kernel else layer.type
    source = _tensor(layer.input_shape, layer.input_layout)
    target = _tensor(layer.output_shape, layer.output_layout)
    return [[str(layer.index)], [name], [kind], [f"{source} → {target}"]]


def _tensor(shape: str | None, layout: str | None) -> str:
    return f"{shape or NO_FIGURE} {layout or ''}".rstrip()


def _time(layer: LayerResult | None) -> Cell:
    if layer is None:
        return ["not measured"]
    speedup = f" {layer.speedup:5.2f}×" if layer.speedup and layer.pool != layer.baseline else ""
    return [f"{layer.time_ms:.3f} {layer.share:5.1%}{speedup}"]


def _coverage(layer: LayerResult) -> str:
    """Say how much of a pass the layers of this one's pool account for."""
    note = (
        f"{layer.pool}, {formatting.count(layer.devices, 'device')}: the layers account for "
        f"{layer.accounted:.0%} of the {formatting.value(layer.pass_ms / 1000, 's')} that a whole pass takes."
    )
    if layer.accounted < 1 - MAX_UNEXPLAINED_SHARE:
        note += " The rest is work outside the modules, such as an optimiser, or a GPU's wait for its host."
    elif layer.accounted > 1 + MAX_UNEXPLAINED_SHARE:
        note += " Profiling slows them, so trust their order more than their times."
    if layer.contended:
        note += " Other programs were using the device during every measurement."
    return note
