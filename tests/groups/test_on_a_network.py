"""Gloo between real Ray nodes, whose links the kernel slows."""

import json
import shlex

import pandas as pd
import pytest

import fleetmark as library
from tests.groups.conftest import MBIT
from tests.support.network import limit
from tests.support.programs import ROOT, fleetmark, until, write_sweep
from tests.support.sweeps import sweep

FILE = ROOT / "tests" / "support" / "group_workloads.py"
PAIRS = {"name": "all_reduce", "params": {"group": "pairs", "kib": 1024}}
QUICK = {"time_budget": 1, "threads": 1, "timeout": 120}


def check(*runs, expect=1):
    return json.loads(fleetmark("check", *runs, "--format", "json", expect=expect).stdout)


def counted(rows):
    return rows.drop_duplicates(["device_id", "case", "group_id"], keep="last")


def test_a_slowed_node_is_named_and_a_retest_after_its_repair_clears_it(cluster, tmp_path):
    limit(cluster.hosts[1], MBIT / 4)
    rows, _ = sweep(cluster, tmp_path, PAIRS, **QUICK)
    assert rows["group_round"].max() <= 6
    healthy = counted(rows).groupby("group_id").filter(lambda pair: "node1" not in set(pair["host"]))
    assert [own["busbw"] for own in healthy["metrics"]] == pytest.approx([MBIT / 8000] * 6, rel=0.3)

    failed, *others = check(tmp_path / "run")
    assert (failed["host"], failed["verdict"], failed["cause"]) == ("node1", "fail", "the node")
    assert [row["verdict"] for row in others] == ["pass"] * 3
    rejects = fleetmark("check", tmp_path / "run", "--rejects", "--format", "csv", expect=1)
    assert len(rejects.stdout.splitlines()) == 2 and "Of 4 devices: 1 fail, 3 pass." in rejects.stderr
    assert "node1 (at fault)" in (tmp_path / "run" / "report.html").read_text()

    limit(cluster.hosts[1], MBIT)
    cluster.fleetmark(*shlex.split(failed["retest"])[1:], "--output", tmp_path / "repaired")
    assert {row["verdict"] for row in check(tmp_path / "run", tmp_path / "repaired", expect=0)} == {"pass"}


def test_a_slowed_link_is_told_from_its_nodes(cluster, tmp_path):
    limit(cluster.hosts[0], MBIT, slow_to=(3, MBIT / 4))
    sweep(cluster, tmp_path, PAIRS, options=["--exhaustive"], **QUICK)
    link, *nodes = check(tmp_path / "run")
    assert (link["device_id"], link["verdict"], link["cause"]) == (None, "fail", "the link")
    assert sorted(link["host"].split(" and ")) == ["node0", "node3"]
    assert {row["host"]: row["verdict"] for row in nodes} == {
        "node0": "warn",
        "node1": "pass",
        "node2": "pass",
        "node3": "warn",
    }


def test_every_collective_is_verified_and_has_the_bandwidths_of_nccl_tests(cluster, tmp_path):
    factors = {"all_reduce": 2 * 3 / 4, "all_gather": 3 / 4, "all_to_all": 3 / 4, "send_recv": 1}
    entries = [{"name": name, "params": {"group": ["node", "pool"], "kib": 512}} for name in factors]
    rows, done = sweep(cluster, tmp_path, *entries, **QUICK)
    assert rows.query("group_scope == 'node'")["status"].tolist() == ["unsupported"] * 16
    for name, ranks in counted(rows).query("group_scope == 'pool'").groupby("workload"):
        assert ranks["group_rank"].tolist() == [0, 1, 2, 3] and set(ranks["implementation"]) == {"gloo"}
        (seconds,), metrics = set(ranks["value"]), ranks["metrics"].iloc[0]
        assert metrics["algbw"] == pytest.approx(512 * 1024 / seconds / 1e9)
        assert metrics["busbw"] == pytest.approx(metrics["algbw"] * factors[name])
        assert metrics["busbw"] < 1.3 * MBIT / 8000  # no rank can send faster than its link
    assert "busbw" in done.stdout and library.compare(tmp_path / "run")["ci_low"].isna().all()


def test_a_rank_that_fails_is_named_and_ends_that_case_alone(cluster, tmp_path):
    statuses = {"build": "error", "SIGSEGV": "crashed", "hang": "timeout", "SIGSTOP": "timeout"}
    statuses |= {"flip": "wrong_result"}
    entry = {"file": FILE, "name": "summed", "params": {"fault": [*statuses, "all_wrong", "none"]}}
    rows, _ = sweep(cluster, tmp_path, entry, expect=1, **QUICK | {"timeout": 20})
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


def test_one_flipped_bit_is_caught_and_laid_on_its_device(cluster, tmp_path):
    first_call = {"file": FILE, "name": "product", "params": {"flipped_call": 0}}
    much_later = first_call | {"params": {"flipped_call": 150}, "duration": 5}
    rows, _ = sweep(cluster, tmp_path, first_call, much_later, expect=1, **QUICK)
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


def test_a_burn_in_is_saved_as_it_goes_and_the_device_that_sags_fails(cluster, tmp_path):
    path = write_sweep(tmp_path, {"file": FILE, "name": "product", "params": {"slows": True}}, **QUICK)
    run, page = tmp_path / "run", tmp_path / "so-far.html"
    with cluster.running("run", path, "--duration", "12s", "--output", run) as driver:
        until(lambda: list(run.glob("parts/trace-*")))
        driver.kill()
    until(lambda: not cluster.actors(), 60)
    fleetmark("report", run, "--output", page)
    assert "<polyline" in page.read_text() and set(library.load(run)["status"]) == {"not_run"}

    cluster.fleetmark("run", "--resume", "--output", run)
    rows, telemetry = library.load(run), pd.read_parquet(run / "telemetry.parquet")
    assert not telemetry.duplicated(["device_id", "attempt", "seconds"]).any() and rows["attempt"].max() == 2
    ends = telemetry.merge(rows[["device_id", "attempt"]]).groupby("device_id")["seconds"].max()
    assert len(ends) == 4 and (ends >= 12).all() and set(rows["attempt_reason"]) == {"resume"}
    failed, *others = check(run)
    assert (failed["host"], failed["verdict"]) == ("node2", "fail") and "It sagged" in failed["findings"][0]
    assert "--duration 12s" in failed["retest"] and "fail" not in {row["verdict"] for row in others}
