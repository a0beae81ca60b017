"""A run that pandas has saved again gives the same results, or says what was changed."""

import json
import shutil

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fleetmark as library
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.store import parts
from fleetmark.orchestrator.store.reader import read_run
from fleetmark.orchestrator.store.warning import RunWarning
from tests.support.programs import ROOT, fleetmark
from tests.support.runs import case, device, finish, result, start_run

pytestmark = pytest.mark.filterwarnings("error::fleetmark.orchestrator.store.warning.RunWarning")
STORED = ROOT / "tests" / "store" / "format_1"
A, B = device("a"), device("b")


def read(path):
    """Read a table with its maps as dicts. pandas can't save them as it reads them."""
    frame = pq.read_table(path).to_pandas(maps_as_pydicts="strict")
    if "metrics" in frame and not any(frame["metrics"]):
        return pd.read_parquet(path)
    return frame


def edit(path, change):
    change(read(path)).to_parquet(path)


def converted(frame, kinds, convert):
    return frame.assign(**{name: convert(frame[name]) for name in frame.select_dtypes(kinds)})


def with_categories(frame):
    texts = [name for name in frame if pd.api.types.infer_dtype(frame[name]) in ("string", "empty")]
    return frame.astype(dict.fromkeys(texts, "category"))


def with_json(frame):
    nested = [name for name in ("metrics", "samples", "warnings") if name in frame]
    return frame.assign(
        **{
            name: frame[name].map(lambda x: json.dumps(x, default=list), na_action="ignore")
            for name in nested
        }
    )


def without_metadata(path):
    edit(path, lambda frame: frame.set_axis(frame.index.to_list()))
    pq.write_table(pq.read_table(path), path, store_schema=False)


FRAME_CHANGES = {
    "as it is": lambda frame: frame,
    "with an index": lambda frame: frame.set_axis([f"row {n}" for n in frame.index]),
    "indexed by device": lambda frame: frame.set_index("device_id"),
    "columns reversed": lambda frame: frame[frame.columns[::-1]],
    "nullable types": lambda frame: frame.convert_dtypes(),
    "ints as floats": lambda frame: converted(frame, "integer", lambda column: column.astype(float)),
    "empty columns as floats": lambda frame: frame.assign(
        **{name: float("nan") for name in frame if frame[name].isna().all()}
    ),
    "categories": with_categories,
    "local times": lambda frame: converted(
        frame, "datetimetz", lambda column: column.dt.tz_convert("Asia/Tokyo").dt.as_unit("ns")
    ),
    "times with no zone": lambda frame: converted(frame, "datetimetz", lambda x: x.dt.tz_localize(None)),
    "nested as JSON": with_json,
}
SAVERS = {name: lambda path, change=change: edit(path, change) for name, change in FRAME_CHANGES.items()}
SAVERS["Arrow types"] = lambda path: pd.read_parquet(path, dtype_backend="pyarrow").to_parquet(path)
SAVERS["no metadata"] = without_metadata


def tables_of(folder):
    run = read_run(folder)
    rows = run.measurements.to_pylist(maps_as_pydicts="strict")  # a struct keeps no order of keys
    large = [parts.read_growing(run.folder, name) for name in ("telemetry", "layers")]
    return rows, run.measurements.schema, run.devices, large


@pytest.mark.parametrize("how", SAVERS)
@pytest.mark.parametrize("name", ["gpu", "burn-in", "unfinished"])
def test_a_run_that_was_saved_again_reads_the_same(tmp_path, name, how):
    run = shutil.copytree(STORED / name, tmp_path / "run")
    for path in run.rglob("*.parquet"):
        if path.stem != "comparison":
            SAVERS[how](path)
    assert tables_of(run) == tables_of(STORED / name)
    pd.testing.assert_frame_equal(library.load(run), library.load(STORED / name))


def test_the_commands_print_the_same_with_an_added_column(tmp_path):
    def printed():
        fleetmark("report", run, cwd=tmp_path)
        commands = (["compare"], ["check"], ["rank"], ["layers"], ["diff", STORED / "gpu"])
        return [fleetmark(*command, run).stdout for command in commands], (
            tmp_path / "report.html"
        ).read_text()

    run = shutil.copytree(STORED / "gpu", tmp_path / "run")
    before = printed()
    for name in ("measurements", "devices", "telemetry", "layers"):
        edit(run / f"{name}.parquet", lambda frame: with_categories(frame.assign(note="mine")))
    assert printed() == before
    assert set(library.load(run)["note"]) == {"mine"}


@pytest.fixture
def run(tmp_path):
    writer = start_run(tmp_path / "run", [A, B], [case()])
    writer.add([result(A, 1.0, metrics={"voxels": 5}), result(B, status="wrong_result")], [])
    return finish(writer)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda frame: frame.drop(columns=["warnings", "value"]), "no column warnings, value"),
        (lambda frame: frame.assign(value="fast"), "column value holds"),
        (lambda frame: frame.assign(value=pd.Timedelta(seconds=1)), "column value holds"),
        (lambda frame: frame.assign(attempt=1.5), "column attempt holds"),
        (lambda frame: frame.assign(warnings="noisy"), "column warnings holds"),
        (lambda frame: frame.assign(warnings='"noisy"'), "column warnings holds"),
        (lambda frame: frame.assign(metrics=3), "column metrics holds"),
        (lambda frame: frame.assign(started_at=1_700_000_000), "column started_at holds"),
        (lambda frame: frame.assign(nccl_version=2.20), "column nccl_version holds"),
        (lambda frame: frame.assign(status=["ok", None]), "column status has empty cells"),
        (lambda frame: frame.assign(pool="renamed"), "the pool 'renamed', and devices.parquet has no such"),
    ],
)
def test_a_change_that_loses_the_meaning_is_an_error_that_names_it(run, change, words):
    edit(run / "measurements.parquet", change)
    said = fleetmark("compare", run, expect=2).stderr
    assert f"measurements.parquet in {run}" in said and words in said


def test_a_pool_may_be_renamed_in_both_files(run):
    for name in ("measurements", "devices"):
        edit(run / f"{name}.parquet", lambda frame: frame.assign(pool="renamed"))
    assert library.compare(run)["pool"].tolist() == ["renamed"]


@pytest.mark.parametrize("rows", [1, 0])
def test_filtered_rows_count_as_not_measured(run, rows):
    edit(run / "measurements.parquet", lambda frame: frame[:rows])
    done = fleetmark("check", run, "--format", "json", expect=1)
    assert {row["device_id"]: row["verdict"] for row in json.loads(done.stdout)}["b"] == "not_measured"
    assert f"has {rows} rows, and the run wrote 2" in done.stderr


@pytest.mark.parametrize("is_old", [False, True])
def test_a_dropped_column_is_named(run, tmp_path, is_old):
    if is_old:
        run = shutil.copytree(STORED / "gpu", tmp_path / "old")
    before = library.compare(run)["value"]
    edit(run / "measurements.parquet", lambda frame: frame.drop(columns="metrics"))
    with pytest.warns(RunWarning, match="has lost these columns: metrics"):
        assert library.compare(run)["value"].equals(before)


def test_an_added_column_that_differs_between_runs_matters_only_to_load(run, tmp_path):
    other = shutil.copytree(STORED / "gpu", tmp_path / "other")
    edit(run / "measurements.parquet", lambda frame: frame.assign(note="mine"))
    edit(other / "measurements.parquet", lambda frame: frame.assign(note=1))
    assert len(library.compare(run, other)) == len(library.compare(run)) + len(library.compare(other))
    with pytest.raises(InputError, match="Field note"):
        library.load(run, other)


def test_metrics_as_a_list_of_entries_are_read(run):
    """That is how Polars saves a map."""
    table = pq.read_table(run / "measurements.parquet")
    entries = pa.array([[{"key": "voxels", "value": 5.0}], []])
    table = table.drop_columns("metrics").append_column("metrics", entries)
    pq.write_table(table, run / "measurements.parquet")
    assert library.load(run)["metrics"].tolist() == [{"voxels": 5}, {}]
