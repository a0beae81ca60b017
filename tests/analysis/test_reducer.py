"""`check` says the same of thinned runs as of whole ones, and what it holds does not grow with the nights."""

import json
from dataclasses import replace

import pyarrow as pa
import pytest
from fleetmark.orchestrator.analysis.record.thinning import Thinner

from fleetmark.orchestrator.analysis.acceptance import assessment
from fleetmark.orchestrator.analysis.compare import caveats
from fleetmark.orchestrator.inputs.criteria import read_criteria
from fleetmark.orchestrator.report import data_rows
from fleetmark.orchestrator.report.wording import verdict_text
from fleetmark.orchestrator.store import schema
from fleetmark.orchestrator.store.reader import read_runs
from tests.support import eventful_nights, nights
from tests.support.programs import fleetmark

SEEDS = [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 24))]


def conclusions(runs, measurements, criteria=()):
    """All that `check` concludes, in a form that does not depend on the order of the rows."""
    evidence = None
    checked = assessment.check(evidence, criteria)
    figures = evidence.figures[["device_id", "case_id", "variant", "node_load", "run_id", "value"]]
    judgements = {}
    for judgement in checked.judgements:
        row = data_rows.verdict_row(judgement)
        subject = judgement.device or repr(judgement.findings[0])
        judgements[repr(subject)] = (row["verdict"], judgement.bases, sorted(map(repr, judgement.findings)))
    return {
        "judgements": judgements,
        "figures": sorted(map(tuple, figures.to_numpy().tolist())),
        "health": checked.fleet.health.devices,
        "notes": sorted(verdict_text.notes(checked)),
        "caveats": caveats.of_runs(runs),
    }


@pytest.mark.parametrize("seed", SEEDS)
def test_thinned_runs_give_the_same_conclusions(tmp_path, seed):
    eventful_nights.write(seed, tmp_path / "runs")
    (tmp_path / "criteria.csv").write_text("pool,pcie_width,power_limit\nA100,16,400 W\n")
    criteria = read_criteria(tmp_path / "criteria.csv", print)
    whole, thinned = read_runs([tmp_path / "runs"]), read_runs([tmp_path / "runs"], thin=Thinner())

    assert sum(run.health.num_rows for run in thinned[0]) < sum(run.health.num_rows for run in whole[0])
    assert thinned[1].num_rows < whole[1].num_rows
    expected, actual = conclusions(*whole, criteria), conclusions(*thinned, criteria)
    for name in expected:
        assert actual[name] == expected[name], name


def test_only_the_newest_night_of_a_healthy_fleet_stays_in_memory(tmp_path):
    def unsupported_case(night, run):
        status = [
            "unsupported" if case.endswith("0]") else "ok" for case in run.measurements["case"].to_pylist()
        ]
        return replace(run, measurements=nights.with_columns(run.measurements, status=status, digest="same"))

    nights.write_nights(tmp_path, 6, devices=8, cases=3, edit=unsupported_case)
    runs, _ = read_runs([tmp_path, tmp_path], thin=Thinner())

    assert [run.measurements.num_rows for run in runs] == [0] * 5 + [24]
    assert [bool(run.health) for run in runs] == [False] * 5 + [True]
    assert sum(run.measurements.get_total_buffer_size() for run in runs[:-1]) < 20_000
    assert caveats.of_runs(runs) == []


def test_check_remembers_the_faults_of_the_first_night_and_forgives_its_slowness(tmp_path):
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

    fleet = nights.write_nights(tmp_path, 4, devices=8, cases=1, edit=first_night)
    rows = json.loads(fleetmark("check", tmp_path, "--format", "json", expect=1).stdout)

    verdicts = {row["device_id"]: row["verdict"] for row in rows}
    assert [verdicts[name] for name in fleet.device_ids] == ["fail", "fail", "pass", "fail", *["pass"] * 4]
