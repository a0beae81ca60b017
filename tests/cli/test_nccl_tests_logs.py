"""A vendor's nccl-tests log, from `import` to `check`."""

import json

import pytest

from fleetmark import load
from tests.support.nccl_tests import MIB, output
from tests.support.programs import ROOT, fleetmark

REAL_LOG = ROOT.parent / "shared" / "data" / "nccl-tests-allreduce.log"


@pytest.fixture
def check(tmp_path):
    def verdicts(text, *options, expect=0):
        (tmp_path / "vendor.log").write_text(text)
        fleetmark("import", "vendor.log", "--from", "nccl-tests", "--output", "run", cwd=tmp_path)
        done = fleetmark("check", "run", "--format", "json", *options, cwd=tmp_path, expect=expect)
        return {row["host"]: (row["verdict"], row["basis"]) for row in json.loads(done.stdout)}

    return verdicts


@pytest.mark.parametrize(("busbw", "verdict"), [(430, "pass"), (300, "warn"), (100, "fail")])
@pytest.mark.parametrize("dtype", ["float", "half"])
def test_a_node_is_held_to_published_figures(check, busbw, verdict, dtype):
    found = check(output(busbw).replace("float", dtype), expect=int(verdict == "fail"))
    assert found["node1"][0] == verdict and "published" in found["node1"][1]


def test_several_nodes_are_not_held_to_one_nodes_figure_nor_passed_as_their_own_peers(check):
    assert check(output(40, hosts=["a", "b"], gpus=4)) == dict.fromkeys("ab", ("warn", "none"))


def test_wrong_values_fail_a_fast_node(check):
    found = check(output(430) + output(430, hosts=["node2"], wrong={MIB: 3}), expect=1)
    assert (found["node1"][0], found["node2"][0]) == ("pass", "fail")


def test_a_contracts_bandwidth_is_the_bus_bandwidth(check, tmp_path):
    (tmp_path / "terms.csv").write_text("pool,case,min\nH100,all_reduce*kib=262144*,420 GB/s\n")
    found = check(output(430) + output(410, hosts=["node2"]), "--criteria", "terms.csv", expect=1)
    assert (found["node1"][0], found["node2"][0]) == ("pass", "fail")


def test_an_a100_of_40_gb_has_a_figure(check):
    assert check(output(60, model="A100-SXM4-40GB", old=True), expect=1)["node1"][0] == "fail"


@pytest.mark.skipif(not REAL_LOG.exists(), reason="needs ../shared/data")
def test_a_real_log_passes(check, tmp_path):
    ((verdict, basis),) = check(REAL_LOG.read_text()).values()
    assert verdict == "pass" and "published" in basis
    rows = load(tmp_path / "run").query("group_rank == 0").set_index("case")
    assert len(rows) == 32 and set(rows["status"]) == {"ok"}
    assert dict(rows.loc["all_reduce[gpus=8,group=node,kib=262144]", "metrics"])["busbw"] == 222.40
