"""A table's headings come from the parameters of its cases."""

import json
from dataclasses import replace

import numpy as np

from fleetmark.orchestrator.analysis.compare.comparison import compare
from fleetmark.orchestrator.report.terminal import side_by_side
from tests.support.fleets import record_of, simulated


def grid_of(labels, params, files=()):
    run = simulated(
        np.ones((1, len(labels))), workload="net", case=labels, params=list(map(json.dumps, params))
    )
    run = replace(run, manifest={"sweep": {"cases": [{"files": dict(files)}]}})
    (grid,) = side_by_side.grids(compare(record_of(run)), width=None)
    return grid.title, [list(cell) for cell in grid.header[1:]]


def test_a_value_that_looks_like_two_parameters_stays_one():
    params = [{"flags": text, "hidden": 1, "n": 2} for text in ("a,b=1", "a,b=2")]
    title, columns = grid_of(["net[flags=a,b=1,n=2]", "net[flags=a,b=2,n=2]"], params)
    assert (title, columns) == ("net n=2 (torch)", [["flags=a,b=1"], ["flags=a,b=2"]])


def test_a_file_is_shown_by_its_name():
    digest = "ab" * 32
    title, _ = grid_of(["net[scan=city.npz@abababab]"], [{"scan": f"sha256:{digest}"}], {"city.npz": digest})
    assert title == "net scan=city.npz@abababab (torch)"


def test_a_label_without_parameters_is_shown_whole():
    assert grid_of(["net/8", "net[a=1,b=2]"], [{}, {}]) == ("net (torch)", [["8"], ["a=1,b=2"]])
