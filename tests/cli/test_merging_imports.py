"""Several imports read together: their order, their ids and their units."""

import json
from datetime import datetime, timezone

import pytest

import fleetmark as library
from fleetmark.orchestrator.model import times
from tests.support.programs import fleetmark

HEADER = "device_id,value,host,unit,time"
UUID = "GPU-87570fdd-0000-4000-8000-0123456789ab"


@pytest.fixture
def imported(tmp_path):
    def make(name, lines, *options, header=HEADER, expect=0):
        source = tmp_path / f"{name}.csv"
        source.write_text("\n".join([header, *lines]))
        constants = ["--set=pool=P", "--set=case=job"]
        done = fleetmark("import", source, "--output", tmp_path / name, *constants, *options, expect=expect)
        make.stderr = done.stderr
        return tmp_path / name

    return make


def node(host, slow=None, devices=8, time=""):
    return [f"{n},{15 if n == slow else 10 + n / 100},{host},ms,{time}" for n in range(devices)]


def rows_of(command, *runs, expect):
    """The command's rows, which must be the same in both orders."""
    forward, backward = (
        fleetmark(command, *order, "--format", "json", expect=expect) for order in (runs, runs[::-1])
    )
    assert (forward.stdout, forward.stderr) == (backward.stdout, backward.stderr)
    return json.loads(forward.stdout)


def rejects(rows):
    return [(row["device_id"], row["host"]) for row in rows if row["verdict"] == "fail"]


@pytest.mark.parametrize("is_one_file", [False, True])
def test_ids_are_told_apart_by_host(imported, is_one_file):
    files = [node("a", slow=3) + node("b")] if is_one_file else [node("a", slow=3), node("b")]
    runs = [imported(f"run{n}", lines) for n, lines in enumerate(files)]
    rows = rows_of("check", *runs, expect=1)
    assert len(rows) == 16 and rejects(rows) == [("3 of a", "a")]
    (pool,) = rows_of("compare", *runs, expect=0)
    assert [pool[name] for name in ("devices", "devices_planned", "worst_device_id")] == [16, 16, "3 of a"]
    assert len(rows_of("check", *runs, imported("retest", ["3,10,a,ms,"]), expect=0)) == 16


def test_a_uuid_is_one_device_on_any_host(imported):
    runs = [imported(host, [f"{UUID},10,{host},ms,"]) for host in "ab"]
    assert rows_of("compare", *runs, expect=0)[0]["devices"] == 1


def test_the_later_import_is_newer_unless_the_rows_have_a_time(imported):
    first = imported("first", node("a", slow=0, time="2026-03-02"))
    assert not rejects(rows_of("check", first, imported("retest", ["0,10,a,ms,2026-03-02"]), expect=0))
    older = imported("older", ["0,10,a,ms,2026-03-02T01:00+02:00"])
    assert rejects(rows_of("check", first, older, expect=1)) == [("0", "a")]


def test_an_import_of_most_of_a_pool_misses_the_rest(imported):
    rows = rows_of("check", imported("old", node("a")), imported("new", node("a", devices=7)), expect=1)
    assert [row["device_id"] for row in rows if row["verdict"] == "not_measured"] == ["7"]


def test_units_are_converted_and_not_available_joins_its_case(imported):
    runs = [
        imported("none", ["c,N/A,h,,"]),
        imported("giga", [f"a{n},{2000 + n},h,GB/s," for n in range(8)]),
        imported("tera", ["b,1.0,h,TB/s,"]),
    ]
    assert rejects(rows_of("check", *runs, expect=1)) == [("b", "h")]
    (pool,) = rows_of("compare", *runs, expect=0)
    assert [pool[name] for name in ("unit", "worst", "devices", "devices_planned")] == ["GB/s", 1000, 9, 10]


def test_a_time_column_of_durations_is_still_no_date(imported):
    header = "device_id,time,unit"
    assert library.load(imported("value", ["a,12,ms"], "--column=value=time", header=header))["value"][0] > 0
    assert library.load(imported("other", ["a,10,h,ms,12.5"]))["started_at"].isna().all()
    dated = library.load(imported("unix", ["a,10,h,ms,1772323200"]))
    assert dated["started_at"][0] == datetime(2026, 3, 1, tzinfo=timezone.utc)
    bad = imported("bad", ["a,10,h,ms,2026-03-01", "b,10,h,ms,2026-13-01"], expect=2)
    assert "line 3: time '2026-13-01' is not a date" in imported.stderr and not bad.exists()


@pytest.mark.parametrize(
    "text", ["2026-03-01T12:00:00.5Z", "2026/03/01 12:00:00.500", "2026-03-01 14:00:00.500000000 +0200"]
)
def test_the_usual_spellings_of_a_time_are_read(text):
    assert times.parse(text) == datetime(2026, 3, 1, 12, 0, 0, 500_000, timezone.utc)


def test_diff_names_what_went_missing_or_slowed(tmp_path):
    def run(name, pools="AB", cases="xy", values=(10, 10, 10, 10)):
        lines = [
            f"{n},{pool}{host},{pool},{case},{value if host == 1 else 10},ms"
            for pool in pools
            for case in cases
            for host in (1, 2)
            for n, value in enumerate(values)
        ]
        (tmp_path / f"{name}.csv").write_text("\n".join(["device_id,host,pool,case,value,unit", *lines]))
        fleetmark("import", tmp_path / f"{name}.csv", "--output", tmp_path / name)
        return tmp_path / name

    old, fewer = run("old"), run("fewer", pools="A", cases="x")
    said = fleetmark("diff", old, fewer, expect=1).stdout
    assert "y: The case is missing from the new run of A." in said and "The pool B is missing" in said
    assert "Missing" not in fleetmark("diff", fewer, old).stdout
    worse = run("worse", values=(30, "N/A", 10, 10))
    row = json.loads(fleetmark("diff", old, worse, "--format", "json", expect=1).stdout)[0]
    assert (row["slowed_devices"], row["unmeasured_devices"]) == (["0 of A1"], ["1 of A1"])
    assert row["message"].endswith("in the new run it is not supported on 1 of A1. Slowed: 0 of A1 by 3.00×.")
