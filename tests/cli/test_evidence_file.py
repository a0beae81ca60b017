"""`check --evidence`, and `check` on the file that it writes."""

import csv
import io
import json
import shutil
import tempfile
import weakref
import zipfile

import pyarrow.parquet as pq
import pytest

from fleetmark.orchestrator.session import judging
from fleetmark.orchestrator.session.claim import archive
from fleetmark.orchestrator.session.claim.redaction import Redactor
from tests.support import runs
from tests.support.deliveries import delivery, printed_rows
from tests.support.programs import ROOT, fleetmark

ONE_SLOW = [2.0, 1.0, 1.01, 0.99, 1.0, 1.02, 0.98]


def contents(path):
    with zipfile.ZipFile(path) as zipped:
        return {name: zipped.read(name) for name in zipped.namelist()}


def sheet(files, name):
    return list(csv.DictReader(io.StringIO(files[name].decode())))


def rewritten(path, files, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as zipped:
        for name, content in files.items():
            zipped.writestr(name, content)
    return path


@pytest.fixture(scope="module")
def claim(tmp_path_factory):
    folder = tmp_path_factory.mktemp("claim")
    fleetmark("check", delivery(folder / "run", ONE_SLOW), "--evidence", folder / "claim.zip", expect=1)
    return folder / "claim.zip"


def test_a_vendor_can_read_the_claim_without_fleetmark(claim):
    files = contents(claim)
    (reject,) = sheet(files, "rejects.csv")
    assert (reject["serial"], reject["basis"], reject["measured_value"]) == ("SN0", "peers", "2.0")
    assert [float(row["value"]) for row in sheet(files, "samples.csv")] == [1.98, 2.0, 2.02]
    assert [(row["device_id"], row["contention"]) for row in sheet(files, "conditions.csv")] == [
        ("GPU-0", "clean")
    ]
    assert [(row["device_id"], row["signal"]) for row in sheet(files, "health.csv")] == [
        ("GPU-0", "remapped_rows")
    ]
    assert b"SN0" in files["report.html"]
    assert b"1 with no other program on the device, 0 with one" in files["README.txt"]
    telemetry = pq.read_table(io.BytesIO(files["runs/001/telemetry.parquet"]))
    assert telemetry["device_id"].to_pylist() == ["GPU-0"]


def test_the_file_alone_gives_the_verdicts_of_every_basis(tmp_path):
    inputs = tmp_path / "inputs"
    pools = ["X1"] * 7 + ["X2", "X3"]
    today = delivery(inputs / "today", [*ONE_SLOW, 3.0, 1.5], pools=pools)
    good = delivery(inputs / "good", [1.0] * 8 + [0.5], run_id="good", pools=[*pools[:8], "other model"])
    (inputs / "terms.csv").write_text("pool;case;max;note\nX3;job;1,25 s;our margin is thin\n")
    (inputs / "in.csv").write_text(
        "device_id,pool,case,value,unit\nh,H100 SXM,gemm n=8192 dtype=bf16,350,TFLOPS"
    )
    fleetmark("import", inputs / "in.csv", "--output", inputs / "imported")
    arguments = (
        f"acme={today}",
        inputs / "imported",
        "--reference",
        good,
        "--criteria",
        inputs / "terms.csv",
    )
    original = printed_rows("check", *arguments, "--evidence", tmp_path / "claim.zip", expect=1)
    shutil.rmtree(inputs)

    assert printed_rows("check", tmp_path / "claim.zip", expect=1) == original
    bases = {row["device_id"]: row["basis"].split(", ")[0] for row in original if row["verdict"] == "fail"}
    assert bases == {"GPU-0": "reference", "GPU-7": "reference", "GPU-8": "criteria", "h": "published"}
    files = contents(tmp_path / "claim.zip")
    (cited,) = sheet(files, "published.csv")
    assert float(cited["fail_under"]) == next(
        row["required_value"] for row in original if row["device_id"] == "h"
    )
    assert cited["sources"]
    assert b"margin" not in files["criteria.json"]
    assert (
        "other model"
        not in pq.read_table(io.BytesIO(files["reference/001/devices.parquet"]))["name"].to_pylist()
    )


@pytest.mark.parametrize("stored", ["results/example", "tests/store/format_1/unfinished", None])
def test_old_and_unfinished_runs_are_packed_too(tmp_path, stored):
    run = ROOT / stored if stored else delivery(tmp_path / "run", ONE_SLOW, finish=False)
    code = 0 if stored == "results/example" else 1
    original = printed_rows("check", run, "--evidence", tmp_path / "claim.zip", expect=code)
    assert printed_rows("check", tmp_path / "claim.zip", expect=code) == original


def test_nothing_private_goes_to_the_vendor(tmp_path, whole_reports):
    params = {"model": "/home/alice/models/big", "api_key": "hunter2"}
    manifest = {
        "request": {
            "sweep": "alice/sweep.yaml",
            "overrides": ["api_key=hunter2"],
            "workloads": ["alice/w.py:n=1"],
        },
        "warnings": [f"Can't write to s3://alice:hunter2@bucket/x, so it is in {tmp_path}/spool."],
    }
    run = delivery(
        tmp_path / "run",
        ONE_SLOW,
        case=runs.case("job[api_key=hunter2,model=/home/alice/models/big]", params=params, case_id="c"),
        manifest=manifest,
        finish=False,
        message='File "/home/alice/my work/w.py", line 3: HF_TOKEN=hunter2',
        nccl_settings="NCCL_TOPO_FILE=/home/alice/topo.xml",
    )
    (tmp_path / "terms.csv").write_text(
        "pool,case,max,count\nX1,*/home/alice/models/big*,1.5 s,\nX1,*alice*,1.7 s,\nY9,,,1\n"
    )
    fleetmark(
        "check", run, "--criteria", tmp_path / "terms.csv", "--evidence", tmp_path / "claim.zip", expect=1
    )
    for name, content in contents(tmp_path / "claim.zip").items():
        is_table = name.endswith(".parquet")
        text = str(pq.read_table(io.BytesIO(content)).to_pylist()) if is_table else content.decode()
        for private in ("alice", "hunter2", "bucket", "my work", str(tmp_path), "fleetmark-evidence-"):
            assert private not in text, name


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("see postgres://u:p/w@db/x?k=1 now", "see <uri-1> now"),
        ("m=/a/x,n=/b/x,o=/a/y", "m=<folder-1>/x,n=<folder-2>/x,o=<folder-1>/y"),
        ("in /home/alice and ~/w/x", "in <folder-1> and <folder-2>/x"),
    ],
)
def test_private_text_is_replaced(text, expected):
    assert Redactor().text(text) == expected
    assert Redactor().text(expected) == expected


@pytest.mark.parametrize(
    "text",
    [
        "llm[model=meta-llama/Llama-3.1-8B,prompt_tokens=1024,ms_per_token=5]",
        "BM_copy<int>/1024/8 at 3 GB/s, N/A, 1 / 2, 90%/s",
        "Can't read /dev/kmsg or '/sys/class/infiniband'",
    ],
)
def test_other_text_stays(text):
    assert Redactor().text(text) == text


def test_other_pools_are_named_and_can_be_left_out(tmp_path):
    run = delivery(tmp_path / "run", [*ONE_SLOW, 1.0], pools=["X1"] * 7 + ["rival"])
    arguments = ("check", run, "--evidence", tmp_path / "claim.zip")
    assert "also has the figures of rival" in fleetmark(*arguments, expect=1).stderr
    fleetmark(*arguments, "--pool", "X1", expect=1)
    assert {row["pool"] for row in printed_rows("check", tmp_path / "claim.zip", expect=1)} == {"X1"}


def test_packing_holds_one_record_of_the_runs_at_a_time(tmp_path, monkeypatch):
    read_record, records, held = judging.read_record, [], []

    def watched(*arguments, **options):
        held.append(sum(record() is not None for record in records))
        record = read_record(*arguments, **options)
        records.append(weakref.ref(record))
        return record

    monkeypatch.setattr(judging, "read_record", watched)
    fleetmark("check", delivery(tmp_path / "run", ONE_SLOW), "--evidence", tmp_path / "claim.zip", expect=1)
    assert len(held) > 1 and not any(held)


def test_a_retest_can_be_checked_beside_the_claim(claim, tmp_path):
    retest = delivery(tmp_path / "retest", [1.0] * 7, run_id="second")
    assert {row["verdict"] for row in printed_rows("check", claim, retest, expect=0)} == {"pass"}


def test_verdicts_come_from_the_figures_and_a_difference_is_named(claim, tmp_path):
    files = contents(claim)
    index = json.loads(files["evidence.json"])
    index["verdicts"]["GPU-3"] = ["fail"]
    done = fleetmark(
        "check", rewritten(tmp_path / "c.zip", files | {"evidence.json": json.dumps(index)}), expect=1
    )
    assert "1 fail, 6 pass" in done.stdout
    assert "records other verdicts for GPU-3" in done.stderr


def test_nothing_is_unpacked_outside_the_temporary_folder_or_left_there(claim, tmp_path, monkeypatch):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    strays = {"../stray": "", "runs/001/../../../stray": "", str(scratch / "stray"): ""}
    fleetmark("check", rewritten(tmp_path / "c.zip", contents(claim) | strays), expect=1)
    assert not list(scratch.iterdir())


def with_index(**changes):
    return lambda files: files | {"evidence.json": json.dumps(json.loads(files["evidence.json"]) | changes)}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda files: {"notes.txt": "x"}, "is not an evidence file"),
        (lambda files: files | {"evidence.json": "[]"}, "is damaged"),
        (with_index(runs=[{"folder": "../..", "label": ""}]), "is damaged"),
        (with_index(format_version=2), "Upgrade Fleetmark"),
        (with_index(has_criteria=True), "c.zip/criteria.json"),
        (
            lambda files: files | {"runs/001/devices.parquet": "x"},
            "devices.parquet in c.zip/runs/001 is damaged",
        ),
    ],
)
def test_a_changed_file_gets_a_clear_error(claim, tmp_path, change, words):
    assert (
        words in fleetmark("check", rewritten(tmp_path / "c.zip", change(contents(claim))), expect=2).stderr
    )


def test_a_missing_cut_or_otherwise_compressed_file_gets_a_clear_error(claim, tmp_path):
    path = tmp_path / "c.zip"
    assert "does not exist" in fleetmark("check", path, expect=2).stderr
    path.write_bytes(claim.read_bytes()[:-100])
    assert "Copy it again" in fleetmark("check", path, expect=2).stderr
    assert (
        "Deflate" in fleetmark("check", rewritten(path, contents(claim), zipfile.ZIP_BZIP2), expect=2).stderr
    )


@pytest.mark.parametrize(
    "limit", ["MAX_FILES", "MAX_UNPACKED_BYTES", "MAX_JSON_BYTES", "MAX_TABLE_BYTES", "MAX_TABLE_VALUES"]
)
def test_a_file_over_a_limit_is_refused(claim, monkeypatch, limit):
    monkeypatch.setattr(archive, limit, 3)
    message = fleetmark("check", claim, expect=2).stderr
    assert "limit" in message or "too large" in message


@pytest.mark.parametrize("name", ["prices.csv", "photos.zip"])
def test_no_other_file_is_overwritten(claim, tmp_path, name):
    (tmp_path / name).write_text("mine")
    fleetmark("check", claim, "--evidence", tmp_path / name, expect=2)
    assert (tmp_path / name).read_text() == "mine"
