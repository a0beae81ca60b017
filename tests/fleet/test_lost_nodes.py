"""Nodes in network namespaces of their own: one is killed, one is cut off, and the cluster is restarted."""

import json

import psutil
import pytest

import fleetmark
from tests.support.cluster import Cluster
from tests.support.network import NETWORK, ip, namespaces
from tests.support.nvidia import FakeNode
from tests.support.programs import alive, end_tree, until
from tests.support.sweeps import Gated

pytestmark = pytest.mark.slow
# With Ray's own defaults, the head takes over a minute to give a node up, and the node two to notice.
IMPATIENT = {
    "RAY_health_check_timeout_ms": 5000,
    "RAY_health_check_period_ms": 1000,
    "RAY_health_check_failure_threshold": 3,
    "RAY_raylet_liveness_self_check_interval_ms": 5000,
    "RAY_grpc_client_keepalive_time_ms": 10_000,
    "RAY_grpc_client_keepalive_timeout_ms": 20_000,
}


def test_a_killed_node_and_one_cut_off_cost_only_their_rows_and_a_new_cluster_makes_up(
    tmp_path, nvidia_libraries
):
    fakes = [FakeNode(tmp_path / f"node{number}", nvidia_libraries, ["T4"]) for number in range(3)]
    gated = Gated(tmp_path, 3, reserve_timeout=30)
    with (
        namespaces(3) as prefixes,
        Cluster(f"{NETWORK}.1", **IMPATIENT, RAY_gcs_rpc_server_reconnect_timeout_s=15) as cluster,
    ):
        cluster.add_head("--include-dashboard=false")
        nodes = [
            cluster.add_node(ip=f"{NETWORK}.{number + 2}", under=prefixes[number], **fake.environment)
            for number, fake in enumerate(fakes)
        ]
        with cluster.running(*gated.arguments) as driver:
            gated.reached(driver)
            family, ray = (
                cluster.working(),
                [p for node in nodes for p in psutil.Process(node.pid).children(True)],
            )
            try:
                end_tree(nodes[0].pid)
                ip("link set wire1 down")
                gated.open()
                assert driver.wait(300) == 1
                until(lambda: not alive(family), 180)
            finally:
                for process in alive(ray):
                    end_tree(process.pid)
            assert "4 of 9 measurements are missing (4 lost)" in driver.said()
    assert gated.statuses() == {"ok": 5, "lost": 4}

    with Cluster() as cluster:
        cluster.add_head("--include-dashboard=false")
        cluster.add_node(**fakes[1].environment)
        done = cluster.fleetmark("run", "--resume", "--output", gated.run, expect=1)
        assert "2 of 9 measurements are missing" in done.stdout and gated.statuses() == {"ok": 7, "lost": 4}
        with cluster.running("run", "--resume", "--output", gated.run, "--expect-gpus", 2) as driver:
            until(lambda: "1 of 2 GPUs have joined" in driver.said())
            demand = "from ray.autoscaler.v2.sdk import get_cluster_status as status; import time\n"
            demand += f"while not status('{cluster.address}').resource_demands.ray_task_actor_demand:"
            demand += " time.sleep(0.2)"
            cluster.holding(demand).communicate()
            cluster.add_node(**fakes[0].environment)
            assert driver.wait(120) == 0
    gated.check_complete()
    assert len(json.loads((gated.run / "run.json").read_text())["resumed_at"]) == 2
    assert fleetmark.compare(gated.run)["devices"].tolist() == [3] * 3
