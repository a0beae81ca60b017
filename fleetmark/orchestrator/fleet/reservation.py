"""Pins one actor to each device, and keeps it for the whole sweep."""

from concurrent.futures import Future
from typing import Any

import ray

from fleetmark.orchestrator.fleet import remote
from fleetmark.orchestrator.fleet.connection import first_line
from fleetmark.orchestrator.node.runner import Attempt, Settings
from fleetmark.orchestrator.records import Case, Fleet, Row, Shipped, failure


class Reservation:
    """Ray can't be asked for a particular GPU, so we hold all of a node's and ask each actor what it got."""

    def __init__(self) -> None:
        self.held: dict[str, Any] = {}
        self.refused: dict[str, Row] = {}
        self._actors: list[Any] = []

    def acquire(self, fleet: Fleet, settings: Settings, files: dict[Shipped, bytes], timeout: float) -> None:
        waiting = {(device.node_id, device.slot): device for device in fleet.devices if not device.fault}
        # A faulty GPU's slot is taken too, or an actor could land on it in place of a good one.
        nodes = [
            n for n in dict.fromkeys(node for node, _ in waiting) for _ in range(fleet.gpu_slots.get(n, 1))
        ]
        for node in nodes:
            actor = remote.on_node(node, remote.FleetmarkDevice, num_gpus=int(fleet.kind == "gpu"))
            self._actors.append(actor.remote())
        asked = [actor.slot.remote() for actor in self._actors]
        if asked:
            ray.wait(asked, num_returns=len(asked), timeout=timeout)

        problems: dict[str, Row] = {}
        shipped = ray.put(files)
        for actor, answer, node in zip(self._actors, asked, nodes, strict=True):
            try:
                slot = ray.get(answer, timeout=0)
            except ray.exceptions.GetTimeoutError:
                why = f"Ray did not grant this device within {timeout:g} s; another Ray job may hold it."
                problems[node] = failure("unavailable", why)
                ray.kill(actor)
                continue
            except ray.exceptions.RayError as error:
                problems[node] = failure("lost", f"The device's actor did not start: {first_line(error)}")
                continue
            if granted := waiting.pop((node, slot), None):
                actor.begin.remote(granted, settings, shipped)
                self.held[granted.device_id] = actor

        mismatch = (
            "Ray's GPU slots don't match the node's. Remove CUDA_VISIBLE_DEVICES from the job's env_vars."
        )
        for (node, _), device in waiting.items():
            self.refused[device.device_id] = problems.get(node) or failure("unavailable", mismatch)
        for device in fleet.devices:
            if device.fault:
                self.refused[device.device_id] = failure(device.fault_status or "lost", device.fault)

    def start(self, device_id: str, case: Case) -> "Future[Attempt]":
        return self.held[device_id].run.remote(case).future()

    def release(self) -> None:
        """Each actor's keeper then ends its case and removes its files."""
        for actor in self._actors:
            ray.kill(actor)
