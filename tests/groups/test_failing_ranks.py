"""Four CPU nodes without Ray, of which one crashes, hangs, flips a bit or sags."""

import json

import pandas as pd
import pytest

import fleetmark as library
from tests.groups.outcomes import QUICK, check, counted
from tests.support.programs import ROOT, fleetmark, until, write_sweep
from tests.support.sweeps import sweep
from tests.support.without_ray import WithoutRay

pytestmark = pytest.mark.slow
FILE = ROOT / "tests" / "support" / "group_workloads.py"


@pytest.fixture
def nodes():
    return WithoutRay({f"node{number}": "" for number in range(4)})


def test_a_rank_that_fails_is_named_and_ends_that_case_alone(nodes, tmp_path):
    statuses = {"build": "error", "SIGSEGV": "crashed", "hang": "timeout", "SIGSTOP": "timeout"}
    statuses |= {"flip": "wrong_result"}
    entry = {"file": FILE, "name": "summed", "params": {"fault": [*statuses, "all_wrong", "none"]}}
    rows, _ = sweep(nodes, tmp_path, entry, expect=1, **QUICK | {"timeout": 20})
    cases = {json.loads(params)["fault"]: own for params, own in counted(rows).groupby("params")}
    for fault, status in statuses.items():
        (culprit,), others = (
            cases[fault].query("host == 'node2'").itertuples(),
            cases[fault].query("host != 'node2'"),
        )
        assert (culprit.status, others["status"].tolist()) == (status, ["aborted"] * 3), cases[fault][
            "message"
        ].tolist()
        named = f"Rank {culprit.group_rank} ({culprit.device_id} of node2) ended in {status}"
        assert others["message"].str.startswith(named).all() and cases[fault]["value"].isna().all()
    assert "group_workloads.py" in cases["SIGSEGV"]["message"].iloc[0]
    assert all("group_fault" in flags for flags in cases["all_wrong"]["warnings"])
    assert cases["none"]["status"].tolist() == ["ok"] * 4
    assert {row["host"] for row in check(tmp_path / "run") if row["verdict"] == "fail"} == {"node2", None}


def test_one_flipped_bit_is_caught_and_laid_on_its_device(nodes, tmp_path):
    first_call = {"file": FILE, "name": "product", "params": {"flipped_call": 0}}
    much_later = first_call | {"params": {"flipped_call": 150}, "duration": 5}
    rows, _ = sweep(nodes, tmp_path, first_call, much_later, expect=1, **QUICK)
    (wrong,) = rows.query("status != 'ok'").itertuples()
    assert (wrong.host, wrong.status) == (
        "node2",
        "wrong_result",
    ) and "in 1 bit, first at byte 788" in wrong.message
    failed, *others = check(tmp_path / "run")
    assert (failed["host"], failed["verdict"]) == ("node2", "fail") and "fail" not in {
        row["verdict"] for row in others
    }
    assert any("differs from that of 3 devices" in sentence for sentence in failed["findings"])


def test_a_burn_in_is_saved_as_it_goes_and_the_device_that_sags_fails(nodes, tmp_path):
    path = write_sweep(tmp_path, {"file": FILE, "name": "product", "params": {"slows": True}}, **QUICK)
    run, page = tmp_path / "run", tmp_path / "so-far.html"
    with nodes.running("run", path, "--duration", "12s", "--output", run) as driver:
        until(lambda: list(run.glob("parts/trace-*")))
        driver.kill()
    fleetmark("report", run, "--output", page)
    assert ">Speed (% of the typical starting speed)<" in page.read_text() and set(
        library.load(run)["status"]
    ) == {"not_run"}

    nodes.fleetmark("run", "--resume", "--output", run, expect=1)
    rows, telemetry = library.load(run), pd.read_parquet(run / "telemetry.parquet")
    assert not telemetry.duplicated(["device_id", "attempt", "seconds"]).any() and rows["attempt"].max() == 2
    ends = telemetry.merge(rows[["device_id", "attempt"]]).groupby("device_id")["seconds"].max()
    assert len(ends) == 4 and (ends >= 12).all() and set(rows["attempt_reason"]) == {"resume"}
    failed, *others = check(run)
    assert (failed["host"], failed["verdict"]) == ("node2", "fail")
    assert "of its initial speed" in failed["findings"][0]
    assert "--duration 12s" in failed["retest"] and "fail" not in {row["verdict"] for row in others}
