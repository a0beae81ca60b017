"""Which rows of a table are repeats of one measurement, and what the others are."""

import json
import random
import re
from datetime import datetime, timedelta

import pytest

from fleetmark.orchestrator.model import units
from fleetmark.orchestrator.model.errors import InputError
from tests.support.programs import fleetmark

JOB = {"pool": "P", "case": "job", "unit": "ms"}


@pytest.fixture
def log(tmp_path):
    """Import 12 nights of two hosts, newest first. `value` gives a GPU's cell, or None for no row."""

    def make(value):
        noise = random.Random(0)
        cells = [
            (gpu, host, value(f"{gpu} of {host}", day, noise.gauss(100, 0.3)), f"{day} March 2026")
            for day in range(12, 0, -1)
            for host in "ab"
            for gpu in range(4)
        ]
        lines = [",".join(map(str, row)) for row in cells if row[2] is not None]
        (tmp_path / "log.csv").write_text("\n".join(["device_id,node,value,date", *lines]))
        options = [f"--set={field}={text}" for field, text in JOB.items()]
        fleetmark("import", tmp_path / "log.csv", "--output", tmp_path / "log", *options)
        return tmp_path / "log"

    return make


def not_passing(run, expect=1):
    rows = json.loads(fleetmark("check", run, "--format", "json", expect=expect).stdout)
    assert len(rows) == 8
    return {row["device_id"]: row["verdict"] for row in rows if row["verdict"] != "pass"}


def test_check_judges_the_newest_night_and_history_dates_the_step(log):
    def value(gpu, day, ms):
        if gpu == "1 of b" and day == 2:
            return "Killed"
        return 2 * ms if gpu == "2 of a" and day >= 10 else ms

    run = log(value)
    assert not_passing(run) == {"2 of a": "fail"}
    rows = json.loads(fleetmark("history", run, "--format", "json", expect=1).stdout)
    assert [(row["device_id"], row["since"]) for row in rows if row["trend"] == "step"] == [
        ("2 of a", "2026-03-10")
    ]


def test_a_mended_device_passes(log):
    assert not not_passing(log(lambda gpu, day, ms: 2 * ms if gpu == "2 of a" and day < 11 else ms), expect=0)


@pytest.mark.parametrize(
    ("cell", "verdict"), [("ERR!", "fail"), ("N/A", "not_measured"), (None, "not_measured")]
)
def test_older_nights_do_not_hide_what_happened_in_the_newest(log, cell, verdict):
    assert not_passing(log(lambda gpu, day, ms: cell if (gpu, day) == ("2 of a", 12) else ms)) == {
        "2 of a": verdict
    }


@pytest.mark.parametrize(
    ("hours", "sizes"),
    [
        ([9, 9.1, 17], [3]),
        ([23.5, 24.5], [2]),
        ([20, 30], [1, 1]),
        ([0.1, 23.9], [1, 1]),
        (range(72), [24, 24, 24]),
    ],
)
def test_a_night_ends_with_its_date_unless_a_job_is_still_running(imported, hours, sizes):
    lines = [f"1,{datetime(2026, 3, 1) + timedelta(hours=hour)}" for hour in hours]
    rows = imported("\n".join(["value,time", *lines]), device_id="a", **JOB)
    assert [len(row.samples) for row in rows] == sizes


@pytest.mark.parametrize("heading", ["hostname", "Host Name", "Node", "node_name", "Machine", "server"])
def test_the_usual_headings_name_a_host(imported, heading):
    assert [row.host for row in imported(f"{heading},device_id,value\na,0,1\nb,0,1", **JOB)] == ["a", "b"]


def table(heading, cells):
    return "\n".join(
        [f"device_id,value,{heading}", *(f"{n // 2},1,{cell}" for n, cell in enumerate(cells.split()))]
    )


@pytest.mark.parametrize(
    ("heading", "cells", "field", "count"),
    [
        ("Where", "x y x y", "host", 4),
        ("asset", "A1 A2 A3 A4", "device_id", 4),
        ("serial", "1001 1002 1003 1004", "device_id", 4),
        ("tray", "1 2 1 2", "device_id", 4),
        ("batch", "1 8 1 16", "case", 4),
        ("release", "2026-03-01 2026-03-02 2026-03-01 2026-03-02", "time", 4),
        ("Where", "x y x y", "repeat", 2),
    ],
)
def test_a_column_that_tells_rows_apart_is_refused_with_an_option_that_works(
    imported, heading, cells, field, count
):
    with pytest.raises(InputError, match="line 3") as refusal:
        imported(table(heading, cells), **JOB)
    columns = {field: re.search(rf"--column {field}=([\w,]*\w)", str(refusal.value))[1]}
    constants = {name: text for name, text in JOB.items() if name != field}
    assert len(imported(table(heading, cells), columns=columns, **constants)) == count


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("vendor", "x x y y"),
        ("run", "1 2 1 2"),
        ("Job ID", "a1 a2 a1 a2"),
        ("gpu_temp", "61 62 61 62"),
        ("loss", "0.12 0.15 0.11 0.19"),
        ("page_faults", "12 17 31 9"),
        ("clock_time", "10:00 10:05 10:00 10:05"),
        ("status", "OK PASS OK OK"),
        ("note", "x y z w"),
    ],
)
def test_a_column_that_changes_nothing_is_no_reason_to_refuse(imported, heading, cells):
    assert [len(row.samples) for row in imported(table(heading, cells), **JOB)] == [2, 2]


def test_another_device_s_later_night_does_not_replace_this_one_s(imported):
    with pytest.raises(InputError, match="--column host=rack"):
        imported("device_id,rack,value,date\n0,r1,9,2026-03-01\n0,r2,1,2026-03-02", **JOB)


@pytest.mark.parametrize(
    ("cell", "status"),
    [
        *((text, "error") for text in ("ERR!", "[GPU requires reset]", "nan", "inf", "#REF!", "139 Killed")),
        *((text, "not_run") for text in ("", "-", "skipped")),
        ("N/A", "unsupported"),
    ],
)
def test_text_in_place_of_a_value(imported, cell, status):
    assert [row.status for row in imported(f"device_id,value\na,1\nb,{cell}", **JOB)] == ["ok", status]


def test_a_file_of_failures_alone_is_imported(imported):
    assert [row.status for row in imported("device_id,value\na,Killed", **JOB)] == ["error"]


@pytest.mark.parametrize(
    ("heading", "cells"), [("Status", "OK FAILED"), ("passed", "true false"), ("exit_code", "0 139")]
)
def test_a_figure_of_a_test_that_failed_is_an_error(imported, heading, cells):
    good, bad = cells.split()
    rows = imported(f"device_id,value,{heading}\na,1,{good}\nb,1,{bad}", **JOB)
    assert [row.status for row in rows] == ["ok", "error"]


def test_half_the_tries_fail_a_device_and_fewer_warn(tmp_path):
    failed = {0: 5, 1: 1}
    lines = [
        f"{gpu},P,job,{'OOM' if n < failed.get(gpu, 0) else 10},ms" for gpu in range(8) for n in range(10)
    ]
    (tmp_path / "r.csv").write_text("\n".join(["device_id,pool,case,value,unit", *lines]))
    fleetmark("import", tmp_path / "r.csv", "--output", tmp_path / "r")
    assert not_passing(tmp_path / "r") == {"0": "fail", "1": "warn"}


@pytest.mark.parametrize(
    "row",
    [
        ",P,job,9,ms",
        "x,,job,9,ms",
        "x,P,job,9,000,ms",
        "x,P,job,9,",
        "x,P,job,9,GB/s",
        "x,P,job,9 apples,ms",
        "x,P,job,9,mss",
    ],
)
def test_a_figure_that_cannot_be_placed_is_refused_and_not_dropped(imported, row):
    with pytest.raises(InputError, match="line 3"):
        imported(f"device_id,pool,case,value,unit\na,P,job,1,ms\n{row}\nb,P,job,1,ms")


def test_a_slip_in_a_name_makes_no_pool_or_case_of_its_own(imported):
    lines = ["a,A100,job,1", "b,A100,job,1", "c,a100,JOB,1", "a,A100,1Gb,1", "a,A100,1GB,1"]
    rows = imported("\n".join(["device_id,pool,case,value", *lines]), unit="ms")
    assert ({row.pool for row in rows}, {row.case for row in rows}) == ({"A100"}, {"job", "1Gb", "1GB"})


def test_a_footnote_or_a_row_of_units_is_no_result(imported):
    assert len(imported("device_id,value\n,ms\na,1", **JOB)) == 1
    assert len(imported("device_id,pool,case,value,unit\na,P,job,1,ms\nMeasured by the vendor")) == 1


def test_a_unit_may_respell_its_heading_but_not_contradict_it(imported):
    device = {"device_id": "a", "pool": "P", "case": "job"}
    assert (
        imported("Value (img/s)\n1", **device, unit="images/s", columns={"value": "Value (img/s)"})[0].value
        == 1
    )
    with pytest.raises(InputError, match="line 2"):
        imported("Value (ms),unit\n1,s", **device)


@pytest.mark.parametrize(
    ("names", "direction"),
    [
        (["ns/day", "samples/sec", "tokens per second", "jobs/hour", "FPS"], True),
        (["ms/step", "s/it", "hours/ns"], False),
        (["$/h", "USD per hour", "errors/day", "kWh/day", "tokens/W"], None),
    ],
)
def test_a_unit_tells_which_way_is_better(names, direction):
    assert {units.is_higher_better(name) for name in names} == {direction}


def test_a_column_without_a_heading_can_name_the_devices(imported):
    text = ",value\na,1\nb,2"
    with pytest.raises(InputError, match="--column device_id=column_1"):
        imported(text, **JOB, device_id="one")
    assert [row.device_id for row in imported(text, columns={"device_id": "column_1"}, **JOB)] == ["a", "b"]
    with pytest.raises(InputError, match="column_3"):
        imported(text, columns={"device_id": "column_3"}, **JOB)
