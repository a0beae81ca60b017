import subprocess

import pytest

import fleetmark
from fleetmark.orchestrator.errors import InputError
from fleetmark.orchestrator.fleet.selection import Selection
from fleetmark.orchestrator.records import DeviceInfo
from tests.support.programs import until, write_sweep
from tests.support.sweeps import Gated, program, sweep

FLEET = [
    DeviceInfo(device_id=f"GPU-{host}{n}", kind="gpu", name=pool, pool=pool, host=host, node_id=host)
    for host, pool in (("a", "NVIDIA A100"), ("b", "NVIDIA A100"), ("c", "NVIDIA A10"))
    for n in range(2)
]


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        ({"pools": ["a10"]}, "c0 c1"),
        ({"pools": ["*A10*"], "hosts": ["a", "c*"]}, "a0 a1 c0 c1"),
        ({"device_ids": ["gpu-b1", "GPU-c0"]}, "b1 c0"),
        ({"max_per_pool": 2}, "a0 b0 c0 c1"),
    ],
)
def test_selection(options, chosen):
    assert [device.device_id[4:] for device in Selection(**options).choose(FLEET, print)] == chosen.split()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"pools": ["A100", "V100"]}, "--pool V100 fits no device"),
        ({"device_ids": ["GPU-a"]}, "fits 2 devices"),
        ({"pools": ["A10"], "hosts": ["a"]}, "all at once"),
        ({"max_per_pool": 0}, "at least 1"),
    ],
)
def test_a_selection_that_cannot_be_met_is_refused(options, words):
    with pytest.raises(InputError, match=words):
        Selection(**options).choose(FLEET, print)


def test_devices_that_are_not_selected_are_free_for_other_jobs(cluster, tmp_path):
    gated, wanted = Gated(tmp_path, 1), cluster.gpus[1].uuid
    with cluster.running(*gated.arguments, "--device-id", wanted[:12]) as driver:
        gated.reached(driver)
        cluster.holding("assert ray.util.placement_group([{'GPU': 1}] * 5).wait(60)").communicate()
        until(lambda: len(cluster.actors()) == 1, 20)
        gated.open()
        assert driver.wait(60) == 0
    assert set(fleetmark.load(gated.run)["device_id"]) == {wanted}


def test_a_shortfall_of_gpus_is_a_finding(cluster, tmp_path):
    options = ["--pool", "T4", "--expect-gpus", 3, "--expect-timeout", 8]
    rows, done = sweep(cluster, tmp_path, program(), options=options, expect=1)
    assert rows["status"].tolist() == ["ok"] * 2 and "lacks 1 of the GPUs that were expected" in done.stdout


def test_a_nodes_gpus_run_in_step_or_one_at_a_time(cluster, tmp_path):
    def stamping(name):
        stamp = f"echo $(date +%s.%N) $CUDA_VISIBLE_DEVICES >> {tmp_path}/{name}"
        return {"name": name, "command": ["sh", "-c", f"{stamp}; sleep 0.5; {stamp}"]}

    def order(name):
        return [line.split()[1] for line in sorted((tmp_path / name).read_text().splitlines())]

    # For as long as this lives, the first GPU is waited for, and its neighbour must wait too.
    with subprocess.Popen(["sleep", "600"]) as competitor:
        cluster.gpus[0].add_process(lives_as=competitor.pid)
        path = write_sweep(tmp_path, stamping("together"), stamping("alone") | {"node_load": "alone"})
        with cluster.running("run", path, "--output", tmp_path / "run", "--pool", "T4") as driver:
            until(lambda: any(len(actor.children(recursive=True)) == 3 for actor in cluster.actors()))
            assert not (tmp_path / "together").exists()
            competitor.kill()
            competitor.wait()
            assert driver.wait(120) == 0
    together, alone = order("together"), order("alone")
    assert together[0] != together[1] and alone[0] == alone[1] != alone[2] == alone[3]
    rows = fleetmark.load(tmp_path / "run")
    assert rows[["node_load", "node_peers"]].values.tolist() == [["together", 1]] * 2 + [["alone", 0]] * 2
