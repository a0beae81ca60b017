"""Reducing runs changes no conclusion, and what is held does not grow with the nights."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from fleetmark.orchestrator.analysis.acceptance import assessment
from fleetmark.orchestrator.analysis.compare import caveats, comparison
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.inputs.criteria import read_criteria
from fleetmark.orchestrator.session.reading import read_record
from fleetmark.orchestrator.store import schema
from tests.support import eventful_nights, nights
from tests.support.programs import fleetmark

SEEDS = [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 24))]


def conclusions(record, criteria):
    """What `check` and `compare` conclude, in a form that does not depend on the order of the rows."""
    checked = assessment.check(record, criteria)
    figures = record.figures[["device_id", "case_id", "variant", "node_load", "run_id", "value"]]
    return {
        "findings": {
            (one.device and one.device.device_id, one.verdict, finding.problem, finding.kind, finding.verdict)
            for one in checked.judgements
            for finding in one.findings
        },
        "figures": sorted(map(tuple, figures.to_numpy().tolist())),
        "health": checked.fleet.health.devices,
        "pools": {(row.pool, row.key, row.value, row.devices) for row in comparison.compare(record).rows},
    }


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
def test_reduced_runs_give_the_conclusions_of_whole_ones_in_any_order(tmp_path, seed):
    runs = eventful_nights.History(seed).runs
    (tmp_path / "criteria.csv").write_text("pool,pcie_width,power_limit\nA100,16,400 W\n")
    criteria = read_criteria(tmp_path / "criteria.csv", print)
    whole, reduced = Record.of(runs, as_given=True), Record.of(runs[::-1])
    assert sum(run.health.num_rows for run in reduced.runs) < sum(run.health.num_rows for run in runs)

    expected = conclusions(whole, criteria)
    for record in (reduced, Record.of(runs[1::2] + runs[::2])):
        actual = conclusions(record, criteria)
        for name in expected:
            assert actual[name] == expected[name], name


def test_only_the_two_newest_nights_of_a_healthy_fleet_stay_in_memory(tmp_path):
    def unsupported_case(night, run):
        status = [
            "unsupported" if case.endswith("0]") else "ok" for case in run.measurements["case"].to_pylist()
        ]
        return replace(run, measurements=nights.with_columns(run.measurements, status=status, digest="same"))

    nights.write_nights(tmp_path, 6, devices=8, cases=3, edit=unsupported_case)
    record = read_record([tmp_path, tmp_path])

    assert [run.measurements.num_rows for run in record.runs] == [0] * 4 + [24, 24]
    assert [bool(run.health) for run in record.runs] == [False] * 5 + [True]
    assert sum(run.measurements.get_total_buffer_size() for run in record.runs[:-2]) < 20_000
    assert caveats.of_runs(record) == []


def test_what_a_busy_fleet_keeps_does_not_grow_with_its_nights():
    fleet, generator = nights.Fleet(16, 3), np.random.default_rng(0)

    def busy(night):
        run = fleet.night(night)
        is_held = np.repeat(generator.random(16) < 0.3, 3)
        columns = {
            "node_peers": generator.integers(0, 8, 48),
            "status": np.where(is_held, "unavailable", "ok"),
        }
        return replace(run, measurements=nights.with_columns(run.measurements, **columns))

    runs = [busy(night) for night in range(120)][::-1]
    sizes = [Record.of(runs[:count]).measurements.num_rows for count in (60, 120)]
    assert sizes[1] < 1.1 * sizes[0] < 15 * 48


def test_of_the_first_nights_faults_only_the_wrong_result_outlasts_later_passes(tmp_path):
    def first_night(night, run):
        if night:
            return run
        rows = run.measurements.to_pylist()
        rows[0]["status"], rows[1]["warnings"], rows[2]["value"] = "wrong_result", ["throttled"], 1.0
        xid = {
            "run_id": run.run_id,
            "device_id": rows[3]["device_id"],
            "case_id": "",
            "read_at": run.started_at,
        }
        health = schema.table([xid | nights.reading("xid", 1, "79", growth=1)], schema.HEALTH)
        return replace(
            run,
            measurements=schema.table(rows, schema.MEASUREMENTS),
            health=pa.concat_tables([run.health, health]),
        )

    def verdicts(folder):
        rows = json.loads(fleetmark("check", folder, "--format", "json", expect=1).stdout)
        by_id = {row["device_id"]: row["verdict"] for row in rows}
        return [by_id[name] for name in fleet.device_ids]

    fleet = nights.write_nights(tmp_path, 4, devices=8, cases=1, edit=first_night)
    assert verdicts(min(tmp_path.iterdir())) == ["fail"] * 4 + ["pass"] * 4
    assert verdicts(tmp_path) == ["fail"] + ["pass"] * 7
