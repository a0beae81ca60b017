"""The driver loop and the re-test, on simulated devices."""

from collections import Counter

from fleetmark.orchestrator.fleet import retest
from fleetmark.orchestrator.fleet.driver import Driver
from fleetmark.orchestrator.node.runner import Attempt
from fleetmark.orchestrator.node.timing.flags import measured
from fleetmark.orchestrator.store.progress import Progress
from tests.support import runs
from tests.support.fleets import checked


class Devices:
    """Device 0 is slow, and device 2 is unlucky once."""

    def __init__(self):
        self.calls = Counter()

    async def claim(self, device_ids):
        return {}

    async def prepare(self, device_id, case):
        """There is nothing to build."""

    async def run(self, device_id, case):
        self.calls[device_id] += 1
        is_slow = device_id == "0" or (device_id == "2" and self.calls["2"] == 1)
        return Attempt([measured([1.3 if is_slow else 1 + int(device_id) / 1000])])

    def release(self, device_id):
        """Nothing was reserved."""


def test_suspects_are_measured_again_once_beside_their_neighbours(tmp_path):
    devices, cases, held = (
        [runs.device(str(n), node_id=str(n // 2)) for n in range(8)],
        [runs.case()],
        Devices(),
    )
    writer, nothing = runs.start_run(tmp_path, devices, cases), Progress.none(8, 1)
    Driver(devices, cases, nothing, writer, lambda *_: None).run(held, lambda: False)
    writer.flush()
    again = retest.wanted(writer.read())
    Driver(devices, cases, again, writer, lambda *_: None, retest=True).run(held, lambda: False)
    writer.flush()
    run = writer.read()
    writer.close()
    assert list(held.calls.values()) == [2] * 4 + [1] * 4 and retest.wanted(run) is None
    assert Counter(run.measurements["attempt_reason"].to_pylist()) == {"first": 8, "retest": 2}
    assert [row["device_id"] for row in checked(run).rows if row["verdict"] != "pass"] == ["0"]
