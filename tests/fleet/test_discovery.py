import dataclasses

import pytest

from fleetmark.orchestrator.model.errors import ClusterError
from fleetmark.orchestrator.node.hardware.inventory import take_inventory
from fleetmark.orchestrator.ray_backend.discovery import Node, choose_devices


def node(name, visible=None, **fields):
    return Node(
        **{
            "node_id": name,
            "host": "host",
            "cpus": 1,
            "inventory": take_inventory({"CUDA_VISIBLE_DEVICES": visible}),
        }
        | fields
    )


def test_without_a_gpu_each_nodes_cpu_is_a_device_with_a_lasting_id():
    def ids(*names):
        nodes = [node(name, "", started=place) for place, name in enumerate(names)]
        return [
            device.device_id for device in choose_devices([*nodes, node("head", "", cpus=0)], "auto").devices
        ]

    assert ids("a", "b") == ids("restarted", "too") and len(set(ids("a", "b"))) == 2


def test_asking_for_gpus_where_there_are_none_is_an_error():
    with pytest.raises(ClusterError, match="no NVIDIA GPU"):
        choose_devices([node("a", "")], "gpu")


@pytest.mark.parametrize("code", [9, 18, 999])
def test_a_broken_driver_is_never_a_silent_fall_back_to_the_cpu(fake_node, code):
    fake_node("T4").set(init_error=code)
    with pytest.raises(ClusterError, match="--device cpu"):
        choose_devices([node("a")], "auto")
    assert choose_devices([node("a")], "cpu").kind == "cpu"


def test_gpus_that_ray_was_not_given_are_not_a_fall_back_either(fake_node):
    fake_node("T4")
    with pytest.raises(ClusterError, match="NVML lists 1 GPUs, and Ray was started with 0"):
        choose_devices([node("a")], "auto")


def test_a_broken_node_beside_good_ones_is_in_the_plan(fake_node):
    machine = fake_node("T4")
    good = node("good", gpus=1)
    machine.set(init_error=18)
    silent = Node(node_id="silent", host="far", gpus=2, problem="No answer.")
    devices = choose_devices([good, node("bad"), silent], "auto").devices
    assert sorted(str(device.fault_status) for device in devices) == ["None", "error", "lost", "lost"]


def test_a_gpu_that_ray_counts_and_nvml_does_not_is_lost(fake_node):
    fake_node("T4")
    assert [d.fault_status for d in choose_devices([node("a", gpus=2)], "auto").devices] == [None, "lost"]


@pytest.mark.parametrize(("offered", "cpus", "unavailable"), [(2, 4, 1), (2, 0, 1), (0, 4, 3), (0, 0, 0)])
def test_gpus_that_ray_does_not_offer_are_in_the_plan_except_on_a_head_without_work(
    fake_node, offered, cpus, unavailable
):
    fake_node("T4", "T4", "T4")
    partial = dataclasses.replace(node("partial", gpus=offered), cpus=cpus)
    gpus = [dataclasses.replace(gpu, device_id=f"other-{gpu.index}") for gpu in partial.inventory.gpus]
    whole = dataclasses.replace(
        node("whole", gpus=3), inventory=dataclasses.replace(partial.inventory, gpus=gpus)
    )
    statuses = [device.fault_status for device in choose_devices([partial, whole], "auto").devices]
    assert (statuses.count(None), statuses.count("unavailable")) == (3 + offered, unavailable)


@pytest.mark.parametrize("started", [(1, 2), (2, 1)])
def test_a_gpu_that_another_node_of_its_machine_offers_is_measured(fake_node, started):
    fake_node("T4", "T4")
    head = dataclasses.replace(node("head"), cpus=4, started=started[0])
    worker = dataclasses.replace(head, node_id="worker", gpus=2, started=started[1])
    fleet = choose_devices([head, worker], "auto")
    assert [(device.node_id, device.fault) for device in fleet.devices] == [("worker", None)] * 2
    assert not fleet.warnings


def test_a_card_that_two_nodes_offer_is_planned_once(fake_node):
    fake_node("T4")
    first = node("a", gpus=1)
    fleet = choose_devices([first, dataclasses.replace(first, node_id="b")], "auto")
    assert len(fleet.devices) == 1 and "twice" in fleet.warnings[0]
