"""Carries out a `fleetmark run` command on a simulated fleet, with the real planner, scheduler and store."""

import json
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from fleetmark.orchestrator.model.device import DeviceInfo, Fleet
from fleetmark.orchestrator.scheduler.device_state import DeviceState
from fleetmark.orchestrator.scheduler.schedule import Scheduler
from fleetmark.orchestrator.session import plan
from fleetmark.orchestrator.session.recording import store_event
from fleetmark.orchestrator.store import schema
from fleetmark.orchestrator.store.folder import as_json, open_folder
from fleetmark.orchestrator.store.writer import RunWriter
from tests.support.simulator import commands
from tests.support.simulator.actors import Actors

NOTICE = "This run is simulated. Its figures are made up, and no GPU was measured."
BETWEEN_RUNS = timedelta(minutes=2)
ROW_COLUMNS = ["device_id", "host", "workload", "case_id", "attempt", "status", "node_peers", "started_at"]


class Recorded(NamedTuple):
    """A finished run, with the truth about its rows."""

    folder: Path
    rows: list[dict]  # the stored measurements, each with the `faults` that struck it
    whole_hosts: set[str]  # those of which the run asked for every GPU


class Cluster:
    """Runs commands as if they were typed in `home`. A run with no `--output` goes to the folder `runs`."""

    def __init__(self, world, home):
        self._world, self._home = world, home
        self.runs = home / "runs"

    def run(self, command):
        """Measure what the command says, and advance the clock. Raises InputError if it is refused."""
        world, options = self._world, commands.options_of(command)
        began = world.now
        run_id = f"{began:%Y%m%d-%H%M%S}-{world.chance('run', began.isoformat()).getrandbits(24):06x}"
        sweep = plan.read_sweep(options)
        fleet = Fleet("gpu", self._discover(), [NOTICE])
        planned = plan.for_new_run(run_id, options, sweep.sweep, fleet, sweep.cases("gpu", {}))
        folder = self._home / options.output if options.output else self.runs / run_id
        manifest = planned.manifest | {"started_at": began.isoformat(timespec="microseconds")}
        # A clock that stands still keeps the batches of rows from depending on this machine's speed.
        writer = RunWriter(open_folder(folder), manifest, planned.stored_devices, now=lambda: 0.0)
        actors = Actors(world)
        states = [DeviceState(device) for device in planned.fleet.devices]
        Scheduler(states, planned.cases, actors, lambda event: store_event(writer, event), writer.read).run()
        run = _finish(writer, folder, actors.ended_at)
        world.now = actors.ended_at + BETWEEN_RUNS

        rows = run.measurements.select(ROW_COLUMNS).to_pylist()
        for row in rows:
            row["faults"] = actors.struck.get((row["device_id"], row["started_at"]), [])
        is_partial = options.selection.device_ids or options.selection.max_per_pool
        return Recorded(folder, rows, set() if is_partial else {row["host"] for row in rows})

    def _discover(self):
        return [
            _describe(host, card, index, host.rack if self._world.labels_racks else None)
            for host in self._world.hosts.values()
            # The driver numbers the GPUs that it finds, so those after a lost one move up.
            for index, card in enumerate(card for card in host.cards if not card.is_gone)
        ]


def _describe(host, card, index, rack):
    model = host.model
    return DeviceInfo(
        device_id=card.device_id,
        serial=card.serial,
        host=host.name,
        node_id=host.name,
        rack=rack and rack.name,
        index=index,
        pci_address=card.pci_address,
        kind="gpu",
        pool=model.pool,
        name=model.name,
        memory_bytes=model.gib << 30,
        power_limit_w=model.watts,
        default_power_limit_w=model.watts,
        max_sm_clock_mhz=model.clock_mhz,
        max_pcie_gen=model.pcie_gen,
        max_pcie_width=16,
        driver_version=host.driver,
        torch_version="2.13.0",
    )


def _finish(writer, folder, ended_at):
    """Complete the run folder at a simulated time, without the comparison, which `check` does not read."""
    run = writer.finish("finished", lambda _: pa.table({"pool": pa.array([], pa.string())}))
    (folder / "comparison.parquet").unlink()
    path = folder / schema.MANIFEST
    ended = {"ended_at": ended_at.isoformat(timespec="microseconds")}
    path.write_bytes(as_json(json.loads(path.read_bytes()) | ended))
    return run
