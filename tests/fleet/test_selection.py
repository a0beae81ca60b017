import pytest

import fleetmark
from fleetmark.orchestrator.model.device import DeviceInfo
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.options import Selection
from fleetmark.orchestrator.scheduler.selection import choose
from tests.support.programs import until
from tests.support.sweeps import Gated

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
    assert [device.device_id[4:] for device in choose(Selection(**options), FLEET, print)] == chosen.split()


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
        choose(Selection(**options), FLEET, print)


def test_devices_that_are_not_selected_are_free_for_other_jobs(cluster, tmp_path):
    gated, wanted = Gated(tmp_path, 1), cluster.gpus[1].uuid
    with cluster.running(*gated.arguments, "--device-id", wanted[:12]) as driver:
        gated.reached(driver)
        cluster.holding("assert ray.util.placement_group([{'GPU': 1}] * 5).wait(60)").communicate()
        until(lambda: len(cluster.actors()) == 1, 60)
        gated.open()
        assert driver.wait(60) == 0
    assert set(fleetmark.load(gated.run)["device_id"]) == {wanted}
