"""Gloo between real Ray nodes, whose links the kernel slows."""

import shlex

import pytest

import fleetmark as library
from tests.groups.conftest import MBIT
from tests.groups.outcomes import QUICK, check, counted
from tests.support.network import limit
from tests.support.programs import fleetmark
from tests.support.sweeps import sweep

pytestmark = pytest.mark.alone
PAIRS = {"name": "all_reduce", "params": {"group": "pairs", "kib": 1024}}
# The links are slow, so that they and not the CPUs set the time. This leaves room for a few samples.
PATIENT = QUICK | {"time_budget": 2}


def test_a_slowed_node_is_named_and_a_retest_after_its_repair_clears_it(cluster, tmp_path):
    limit(cluster.hosts[1], MBIT / 4)
    rows, _ = sweep(cluster, tmp_path, PAIRS, expect=1, **PATIENT)
    assert rows["group_round"].max() <= 6
    healthy = counted(rows).groupby("group_id").filter(lambda pair: "node1" not in set(pair["host"]))
    # A busy machine only slows a pair, so the fastest shows the link's rate.
    assert len(healthy) == 6
    assert max(own["busbw"] for own in healthy["metrics"]) == pytest.approx(MBIT / 8000, rel=0.3)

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
    sweep(cluster, tmp_path, PAIRS, options=["--exhaustive"], expect=1, **PATIENT)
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
    factors = {"all_reduce": 2 * 3 / 4, "send_recv": 1}
    factors |= dict.fromkeys(("all_gather", "reduce_scatter", "all_to_all"), 3 / 4)
    entries = [{"name": name, "params": {"group": ["node", "pool"], "kib": 512}} for name in factors]
    rows, done = sweep(cluster, tmp_path, *entries, **PATIENT)
    assert rows.query("group_scope == 'node'")["status"].tolist() == ["unsupported"] * 20
    for name, ranks in counted(rows).query("group_scope == 'pool'").groupby("workload"):
        assert ranks["group_rank"].tolist() == [0, 1, 2, 3] and set(ranks["implementation"]) == {"gloo"}
        (seconds,), metrics = set(ranks["value"]), ranks["metrics"].iloc[0]
        assert metrics["algbw"] == pytest.approx(512 * 1024 / seconds / 1e9)
        assert metrics["busbw"] == pytest.approx(metrics["algbw"] * factors[name])
        assert metrics["busbw"] < 1.3 * MBIT / 8000  # no rank can send faster than its link
    assert "busbw" in done.stdout and library.compare(tmp_path / "run")["ci_low"].isna().all()
