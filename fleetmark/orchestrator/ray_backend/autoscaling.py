"""Waits for the GPUs that `--expect-gpus` names, and makes the demand for which an autoscaler adds them."""

import time
from collections.abc import Callable
from typing import Any

import ray

from fleetmark.orchestrator.model.deadline import Deadline
from fleetmark.orchestrator.model.errors import ClusterError
from fleetmark.orchestrator.model.formatting import listed
from fleetmark.orchestrator.model.options import Selection
from fleetmark.orchestrator.ray_backend import discovery, worker_side
from fleetmark.orchestrator.ray_backend.discovery import Node
from fleetmark.orchestrator.scheduler.selection import matching

POLL_SECONDS = 1.0  # a new node takes minutes, so more often would gain nothing


def wait_for_gpus(
    selection: Selection, notify: Callable[[str], None], warn: Callable[[str], None]
) -> tuple[list[Node], int]:
    """Wait until the expected GPUs are there or the time is up. Returns the nodes, and the shortfall.

    The demand is pending actors, which end with the job. `request_resources` would outlive a killed driver.
    """
    expected = selection.expect_gpus
    assert expected
    deadline = Deadline(selection.expect_timeout)
    nodes: list[Node] = []
    demand: list[Any] = []
    last_reported = None
    reported_faults: set[tuple[str, str]] = set()
    try:
        while True:
            nodes = discovery.probe_nodes(known=nodes)
            usable = _count_usable(nodes, selection)
            missing = max(0, expected - usable)
            if not missing or deadline.has_passed:
                break
            if usable != last_reported:
                notify(
                    f"{usable} of {expected} GPUs have joined. Waiting up to {deadline.seconds_left:.0f} s."
                )
                last_reported = usable
            # Report faults at once, because a faulty node is billed while this waits.
            for fault, hosts in discovery.gpu_faults(nodes).items():
                if new_hosts := [host for host in hosts if (fault, host) not in reported_faults]:
                    warn(_on_hosts(fault, new_hosts))
                    reported_faults.update((fault, host) for host in new_hosts)
            if not demand:  # ask once, or GPUs of the wrong kind would keep raising the demand
                placeholder = ray.remote(worker_side.FleetmarkDemand).options(num_cpus=0, num_gpus=1)
                demand = [placeholder.remote() for _ in range(sum(node.gpus for node in nodes) + missing)]
            time.sleep(POLL_SECONDS)
    finally:
        for actor in reversed(demand):
            ray.kill(actor)
    if not usable:
        raise ClusterError(
            f"None of the {expected} GPUs expected came within {selection.expect_timeout:g} s. "
            + _why_none_is_usable(nodes)
        )
    return nodes, missing


def _why_none_is_usable(nodes: list[Node]) -> str:
    if faults := discovery.gpu_faults(nodes):
        return _on_hosts(*max(faults.items(), key=lambda fault: len(fault[1])))
    if others := _count_usable(nodes, Selection()):
        return f"--pool, --host or --device-id exclude every device in the cluster ({others})."
    return "Check the autoscaler's log, or raise --expect-timeout."


def _on_hosts(fault: str, hosts: list[str]) -> str:
    return f"{listed(hosts)}: {fault}"


def _count_usable(nodes: list[Node], selection: Selection) -> int:
    try:
        devices = matching(selection, discovery.choose_devices(nodes, "gpu").devices)
    except ClusterError:  # there is no GPU yet
        return 0
    return sum(not device.fault for device in devices)
