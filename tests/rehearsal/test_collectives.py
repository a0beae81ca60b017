"""The `network` suite, with Gloo in NCCL's place."""

import pandas as pd
import pytest

import fleetmark as library
from tests.support.cluster import Cluster
from tests.support.pretend import pretend_node
from tests.support.programs import fleetmark

pytestmark = pytest.mark.slow
# The PCI addresses run against the indices. The T4s have no peer access, and the V100s fall back to TCP.
TRANSPORTS = ["SHM/direct/direct"] * 2 + ["NET/Socket/0"] * 2 + ["P2P/CUMEM"] * 2
FIELDS = [{"transport": name, "pci": f"00000000:0{9 - n}:00.0"} for n, name in enumerate(TRANSPORTS)]


@pytest.fixture(scope="module")
def network(rehearse):
    models = ["T4", "T4", "V100", "V100", "A100", "A100"]
    options = "group=node,kib=1024,262144,min_time=0,time_budget=0.1"
    return rehearse(models, "network", "--set", options, fields=FIELDS, ray=False)


def test_every_collective_is_verified_with_its_ranks_in_order_of_pci_address(network):
    rows = network.rows
    assert (
        len(rows) == 6 * 5 * 2 and set(rows["status"]) == {"ok"} and set(rows["implementation"]) == {"nccl"}
    )
    ranks = rows.groupby("device_id")["group_rank"].unique()
    assert [ranks[gpu.uuid].tolist() for gpu in network.gpus] == [[1], [0]] * 3
    assert (
        "6 with a warning. Nothing could judge the speed of 6 devices."
        in fleetmark("check", network.folder).stdout
    )


def test_nccls_version_settings_and_transport_are_recorded_and_tcp_is_flagged(network):
    rows = network.rows
    assert set(rows["nccl_version"]) == {"2.29.7"}
    assert rows["nccl_settings"].str.contains("NCCL_CUMEM_HOST_ENABLE=0").all()
    flagged = ["tcp_transport" in flags for flags in rows["warnings"]]
    assert set(zip(rows["model"], rows["nccl_transport"], flagged, strict=True)) == {
        ("T4", "SHM", False),
        ("V100", "NET/Socket", True),
        ("A100", "P2P", False),
    }
    assert "over TCP sockets" in network.stdout


def test_messages_up_to_one_mib_are_host_bound(network):
    rows = network.rows
    assert ["host_bound" in flags for flags in rows["warnings"]] == rows["case"].str.contains(
        "=1024"
    ).tolist()


def test_pairs_of_gpus_and_of_nodes_with_several_run_on_a_cluster(tmp_path, nvidia_libraries):
    with Cluster() as cluster:
        cluster.add_head("--include-dashboard=false")
        for number in range(2):
            node = pretend_node(tmp_path / f"node{number}", nvidia_libraries, ["A100"] * 3)
            cluster.add_node(f'--labels={{"fleetmark/rack": "rack{number}"}}', **node.environment)
        options = ("--set", "kib=262144,min_time=0,time_budget=0.1")
        cluster.fleetmark("run", "network", *options, "--output", tmp_path / "run")
    rows = library.load(tmp_path / "run")
    assert set(rows["status"]) == {"ok"} and set(rows["implementation"]) == {"nccl"}
    groups = rows.groupby(["group_scope", "group_size"])["group_id"].nunique().to_dict()
    assert groups == {("gpu_pairs", 2): 6, ("node", 3): 2, ("pairs", 6): 1, ("pool", 6): 1}
    assert set(pd.read_parquet(tmp_path / "run" / "devices.parquet")["rack"]) == {"rack0", "rack1"}
    page = (tmp_path / "run" / "report.html").read_text()
    assert "Pairs of GPUs" in page and "Pairs of nodes" in page
