"""Made-up stories, run through the real scheduler and store: purchases, an acceptance and a month."""

import json
import random
import uuid
from datetime import datetime, timedelta, timezone
from pathlib import Path

from fleetmark.orchestrator.model.device import DeviceInfo
from fleetmark.orchestrator.scheduler import growing
from fleetmark.orchestrator.scheduler.device_state import DeviceState
from fleetmark.orchestrator.scheduler.schedule import Scheduler
from fleetmark.orchestrator.session.recording import store_event
from fleetmark.orchestrator.store import schema
from fleetmark.orchestrator.store.folder import as_json, open_folder
from fleetmark.orchestrator.store.writer import RunWriter
from tests.support import runs
from tests.support.showcase.actors import Actors
from tests.support.showcase.speeds import A100, T4, V100
from tests.support.showcase.training import TrainingActors

FIRST_DAY = datetime(2026, 3, 1, 2, tzinfo=timezone.utc)
NOTICE = "This is an example run. Its figures are made up, and no GPU was measured."
NIGHTLY = ["gemm:dtype=f16", "memcpy:direction=device", "resnet50:phase=train", "transformer:phase=decode"]
SWAPPED = [("node02", 3), ("node02", 6)]  # the card that corrupts data, and the one that misses the contract


def purchase(folder):
    """Three healthy pools of eight GPUs run `standard`."""
    hosts = [("t4-1", T4, 4), ("t4-2", T4, 4), ("v100-1", V100, 8), ("a100-1", A100, 8)]
    _record(folder, "standard", _cases("standard"), hosts, FIRST_DAY)


def training(folder):
    """Eight nodes of A100s on a fast network, and four of V100s on a slow one, run `training`."""
    hosts = [*_a100_nodes(8), *((f"v100-{number}", V100, 8) for number in range(1, 5))]
    _record(folder, "training", _cases("training"), hosts, FIRST_DAY, actors_class=TrainingActors)


def acceptance(folder):
    """Of 64 A100s, all of node05's are slow, one of node02's corrupts data, and one of node07's overheats."""
    hosts = _a100_nodes(8)

    def slowdown(device, case):
        is_arithmetic = not case.group and case.workload not in ("memcpy", "launch_latency", "memory_test")
        return 1.22 if device.host == "node05" and is_arithmetic else 1.0

    faults = {"slowdown": slowdown, "corrupting": [("node02", 3)], "hot": [("node07", 6)]}
    for hours, suite in enumerate(["standard", "network", "burn-in"]):
        _record(folder / suite, suite, _cases(suite), hosts, FIRST_DAY + timedelta(hours=hours), **faults)


def repairs(folder):
    """The re-tests after node02 got two new cards, node05 a new power supply and node07 a new fan."""
    retests = [("burn-in", "node02"), ("burn-in", "node05"), ("burn-in", "node07"), ("standard", "node05")]

    def cooler(device, case):
        return 0.995 if device.host == "node05" else 1.0

    for hours, (suite, host) in enumerate(retests):
        began = FIRST_DAY + timedelta(days=3, hours=hours)
        _record(
            folder / f"{suite}-{host}",
            suite,
            _cases(suite),
            _a100_nodes(8),
            began,
            cooler,
            new=SWAPPED,
            only=host,
        )


def new_cards(folder):
    """The other suites, which the new cards have yet to pass."""
    for hours, (suite, host) in enumerate([("standard", "node02"), ("network", None)]):
        began = FIRST_DAY + timedelta(days=4, hours=hours)
        _record(folder / suite, suite, _cases(suite), _a100_nodes(8), began, new=SWAPPED, only=host)


def nightly(folder, nights=30):
    """Of 32 A100s, one declines from night 10, one drops on night 21, and one is gone from night 27."""
    cases = _cases(workloads=NIGHTLY)
    for night in range(1, nights + 1):

        def slowdown(device, case, night=night):
            if (device.host, device.index) == ("node03", 2):
                return 1 + 0.004 * max(0, night - 10)
            return 1.09 if (device.host, device.index) == ("node01", 5) and night >= 21 else 1.0

        began = FIRST_DAY + timedelta(days=night - 1)
        gone = [("node04", 7)] if night >= 27 else []
        _record(
            folder / f"{began:%Y-%m-%d}", "nightly.yaml", cases, _a100_nodes(4), began, slowdown, gone=gone
        )


def _cases(suite=None, workloads=()):
    return runs.expand(suite, workloads=workloads, kind="gpu")[0]


def _a100_nodes(count):
    return [(f"node{number:02}", A100, 8) for number in range(1, count + 1)]


def _device(run_id, host, index, card, is_new):
    numbers = random.Random(f"{host}:{index}{' new' if is_new else ''}")
    return DeviceInfo(
        run_id=run_id,
        device_id=f"GPU-{uuid.UUID(int=numbers.getrandbits(128), version=4)}",
        serial=f"EXAMPLE{numbers.randrange(10**6):06}",
        host=host,
        node_id=host,
        index=index,
        pci_address=f"00000000:{7 + 16 * index:02X}:00.0",
        kind="gpu",
        pool=card.pool,
        name=card.name,
        memory_bytes=card.gib << 30,
        power_limit_w=card.watts,
        default_power_limit_w=card.watts,
        max_sm_clock_mhz=card.clock_mhz,
        max_pcie_gen=card.pcie_gen,
        max_pcie_width=16,
        driver_version="570.86.15",
        torch_version="2.13.0",
    )


def _record(
    folder,
    suite,
    cases,
    hosts,
    began,
    slowdown=lambda device, case: 1.0,
    corrupting=(),
    hot=(),
    gone=(),
    new=(),
    only=None,
    actors_class=Actors,
):
    """Run the cases. `corrupting`, `hot`, `gone` and `new` list slots by host and index; `only` is a host."""
    run_id = f"{began:%Y%m%d-%H%M%S}-example"
    cards = {
        _device(run_id, host, index, card, (host, index) in new): card
        for host, card, count in hosts
        for index in range(count)
        if (host, index) not in gone and only in (None, host)
    }

    cases = growing.sized_cases(cases, list(cards))

    def devices_at(places):
        return [device for device in cards if (device.host, device.index) in places]

    manifest = {
        "run_id": run_id,
        "started_at": began.isoformat(),
        "warnings": [NOTICE],
        "request": {"sweep": suite, "selection": {"hosts": [only] if only else []}},
        "launch": {"command": "submit"},
        "sweep": {"name": Path(suite).stem, "device": "gpu", "cases": [runs.planned(case) for case in cases]},
    }
    writer = RunWriter(open_folder(folder), manifest, list(cards))
    actors = actors_class(cards, began, slowdown, devices_at(corrupting), devices_at(hot))
    states = [DeviceState(device) for device in cards]
    Scheduler(states, cases, actors, lambda event: store_event(writer, event), writer.read).run()
    runs.finish(writer)
    path = folder / schema.MANIFEST
    ended = {"ended_at": (began + timedelta(minutes=59)).isoformat()}
    path.write_bytes(as_json(json.loads(path.read_bytes()) | ended))
