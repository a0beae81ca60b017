"""Lists every device of the cluster, faulty ones included, before any is reserved."""

import functools
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import ray

from fleetmark.orchestrator import VERSION
from fleetmark.orchestrator.model.device import DeviceInfo, Fleet
from fleetmark.orchestrator.model.errors import ClusterError
from fleetmark.orchestrator.model.options import DeviceChoice
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.node.hardware.inventory import Inventory
from fleetmark.orchestrator.node.hardware.placeholder import missing_gpu
from fleetmark.orchestrator.node.hardware.registry import GPU_VENDORS
from fleetmark.orchestrator.ray_backend import worker_side
from fleetmark.orchestrator.ray_backend.connection import first_line

POOL_LABEL = "fleetmark/pool"  # a Ray node label that names the pool of the node's devices
RACK_LABEL = "fleetmark/rack"  # nodes with the same value share a switch
# A node may need two minutes to fetch the job's files and start a worker, and two for its GPUs to start.
PROBE_SECONDS = 240
NOT_OFFERED = "Restart Ray there with all of them, or hide the others with CUDA_VISIBLE_DEVICES."


@dataclass(frozen=True, kw_only=True)
class Node:
    """A Ray node, and what a probe found on it."""

    node_id: str
    host: str
    gpus: int = 0  # as Ray counts
    cpus: float = 0
    labels: dict[str, str] = field(default_factory=dict)
    started: float = 0.0  # when its raylet started; orders the nodes of one machine
    inventory: Inventory | None = None
    problem: str | None = None  # why there is no inventory


def probe_nodes(known: Sequence[Node] = ()) -> list[Node]:
    """Take the inventory of each live node that is not `known` yet.

    Nodes without GPUs are probed too, since Ray counts none where the driver is broken.
    """
    answered = {node.node_id: node for node in known if node.inventory}
    alive = [node for node in ray.nodes() if node["Alive"]]
    new = [node for node in alive if node["NodeID"] not in answered]
    probes = [
        worker_side.on_node(node["NodeID"], worker_side.fleetmark_probe, max_retries=0).remote()
        for node in new
    ]
    if probes:
        ray.wait(probes, num_returns=len(probes), timeout=PROBE_SECONDS)
    answered |= {node["NodeID"]: _read_probe(node, probe) for node, probe in zip(new, probes, strict=True)}
    return [answered[node["NodeID"]] for node in alive]


def devices_of_this_worker() -> list[DeviceInfo]:
    """List the GPUs that Ray gave the calling actor, or if it gave none, the node's CPU."""
    context = ray.get_runtime_context()
    nodes = {listed["NodeID"]: _listed_node(listed) for listed in ray.nodes() if listed["Alive"]}
    inventory, _ = worker_side.fleetmark_probe()
    node = nodes[context.get_node_id()]
    if slots := context.get_accelerator_ids().get("GPU"):
        node = replace(node, inventory=inventory)
        gpus = _with_torch_advice(_on_node(_gpus(node, []), node), [node])
        # A broken driver hides which GPU has which slot.
        if own := [gpu for gpu in gpus if gpu.slot in slots] or [gpu for gpu in gpus if gpu.fault]:
            return own
        raise ClusterError(f"{node.host} lists no GPU in Ray's slots {', '.join(slots)}.")
    # Ray nodes of one machine need a CPU device each, with an id of its own.
    on_machine = [
        replace(other, inventory=inventory)
        for _, other in sorted(nodes.items())
        if other is node or (other.host == node.host and other.cpus and node.cpus)
    ]
    return [cpu for cpu in _cpus(on_machine) if cpu.node_id == node.node_id]


def _listed_node(listed: dict[str, Any]) -> Node:
    """Read a node's entry in `ray.nodes()`."""
    return Node(
        node_id=listed["NodeID"],
        host=listed["NodeManagerHostname"],
        gpus=int(listed["Resources"].get("GPU", 0)),
        cpus=listed["Resources"].get("CPU", 0),
        labels={k: v for k, v in listed.get("Labels", {}).items() if not k.startswith("ray.io/")},
    )


def _read_probe(listed: dict[str, Any], probe: Any) -> Node:
    """Join a node's entry in `ray.nodes()` with its probe's answer."""
    node = _listed_node(listed)
    try:
        inventory, started = ray.get(probe, timeout=0)
    except ray.exceptions.GetTimeoutError:
        ray.cancel(probe, force=True)
        return replace(node, problem=f"The node did not answer within {PROBE_SECONDS} s.")
    except ray.exceptions.RayError as error:
        advice = " Install Fleetmark's dependencies there." if "No module named" in str(error) else ""
        return replace(node, problem=f"The node could not be probed: {first_line(error)}{advice}")
    node = replace(node, host=inventory.facts["host"])
    if inventory.version != VERSION:
        return replace(node, problem=f"The node has Fleetmark {inventory.version}, and the driver {VERSION}.")
    return replace(node, inventory=inventory, started=started)


def choose_devices(nodes: list[Node], wanted: DeviceChoice) -> Fleet:
    """Return the nodes' GPUs or CPUs. `auto` takes the CPUs only where there is not even a broken GPU."""
    if not any(node.inventory for node in nodes):
        raise ClusterError(f"{nodes[0].host}: {nodes[0].problem}")
    nodes = sorted(nodes, key=lambda node: (node.host, sorted(node.labels.items()), node.started))
    if wanted != "cpu":
        warnings: list[str] = []
        gpus = [gpu for node in nodes for gpu in _on_node(_gpus(node, warnings), node)]
        if any(node.gpus and node.inventory and node.inventory.gpus for node in nodes):
            slots = {node.node_id: node.gpus for node in nodes}
            return Fleet(
                "gpu", _with_torch_advice(_without_duplicates(gpus, warnings), nodes), warnings, slots
            )
        problems = [*(f"{gpu.host}: {gpu.fault}" for gpu in gpus), *warnings]
        if wanted == "auto" and problems == (unsupported := _unsupported_unknown_to_ray(nodes)):
            return Fleet("cpu", _cpus(nodes), unsupported)
        if problems:
            raise ClusterError(f"No GPU can be used. {problems[0]} To measure the CPUs, pass --device cpu.")
        if wanted == "gpu":
            raise ClusterError("The cluster has no NVIDIA GPU. To measure the CPUs, pass --device cpu.")
    return Fleet("cpu", _cpus(nodes), [])


def gpu_faults(nodes: list[Node]) -> dict[str, list[str]]:
    """Return each reason for which GPUs can't be used, with the hosts that have it."""
    hosts_by_fault: dict[str, list[str]] = defaultdict(list)
    for node in nodes:
        warnings: list[str] = []
        faults = [gpu.fault for gpu in _gpus(node, warnings) if gpu.fault]
        faults += [warning.removeprefix(f"{node.host}: ") for warning in warnings]
        for fault in dict.fromkeys(faults):
            hosts_by_fault[fault].append(node.host)
    return hosts_by_fault


def _not_supported(vendor: str) -> str:
    return f"{vendor} GPUs are not supported; Fleetmark measures NVIDIA's GPUs, and CPUs."


def _unsupported_unknown_to_ray(nodes: list[Node]) -> list[str]:
    """Name the nodes with another vendor's GPU that Ray does not offer, such as a desktop's."""
    return [
        f"{node.host}: {_not_supported(node.inventory.unsupported_vendor)}"
        for node in nodes
        if node.inventory and node.inventory.unsupported_vendor and not node.gpus
    ]


def _gpus(node: Node, warnings: list[str]) -> list[DeviceInfo]:
    """List a node's GPUs. One that can't be identified, or that Ray does not offer, has a fault."""
    inventory = node.inventory
    facts = inventory.facts if inventory else {"host": node.host}
    if inventory and inventory.unsupported_vendor:
        why = _not_supported(inventory.unsupported_vendor)
        if not node.gpus:
            warnings.append(f"{node.host}: {why}")
        return [missing_gpu(facts, index, Status.UNSUPPORTED, why) for index in range(node.gpus)]
    if inventory is None or inventory.driver_error:
        why = (inventory.driver_error if inventory else node.problem) or ""
        count = node.gpus
        if not count and inventory and inventory.surely_broken:
            count = 1  # the real number is unknown
        if not count:
            warnings.append(f"{node.host}: {why}")
        return [
            missing_gpu(facts, index, Status.ERROR if inventory else Status.LOST, why)
            for index in range(count)
        ]

    listed = inventory.gpus
    counts = f"NVML lists {len(listed)} GPUs, and Ray was started with {node.gpus}."
    unlisted = [missing_gpu(facts, i, Status.LOST, counts) for i in range(len(listed), node.gpus)]
    # Ray may not have counted a GPU because it is lost. Any other is untested, so its node has not passed.
    why = f"{counts} {NOT_OFFERED}"
    uncounted = [
        gpu if gpu.fault_status == Status.LOST else replace(gpu, fault_status=Status.UNAVAILABLE, fault=why)
        for gpu in listed[node.gpus :]
    ]
    if uncounted and not node.gpus and not node.cpus:  # a head that is kept free of all work
        warnings.append(f"{node.host}: {why}")
        uncounted = [gpu for gpu in uncounted if gpu.fault_status == Status.LOST]
    return listed[: node.gpus] + uncounted + unlisted


def _on_node(devices: list[DeviceInfo], node: Node) -> list[DeviceInfo]:
    """Give the devices their node's id, and the pool and rack that its labels name."""
    pool, rack = node.labels.get(POOL_LABEL), node.labels.get(RACK_LABEL) or None
    return [replace(device, node_id=node.node_id, pool=pool or device.pool, rack=rack) for device in devices]


def _without_duplicates(gpus: list[DeviceInfo], warnings: list[str]) -> list[DeviceInfo]:
    """Make the ids unique. Ray nodes on one machine may offer the same card, or the same temporary id."""
    unique: dict[str, DeviceInfo] = {}
    for gpu in gpus:
        if gpu.device_id not in unique or NOT_OFFERED in (unique[gpu.device_id].fault or ""):
            unique[gpu.device_id] = gpu
        elif gpu.device_id.startswith(f"{gpu.host}:"):
            name = f"{gpu.device_id}:{gpu.node_id[:8]}"
            unique[name] = replace(gpu, device_id=name)
        elif NOT_OFFERED not in (gpu.fault or ""):
            warnings.append(f"{gpu.host}: Ray offers {gpu.device_id} twice; it is measured once.")
    return list(unique.values())


def _cpus(nodes: list[Node]) -> list[DeviceInfo]:
    """List one CPU device for each node, leaving out a head that has no CPUs to give."""
    devices: list[DeviceInfo] = []
    seen: Counter[str] = Counter()
    for node in [node for node in nodes if node.cpus] or nodes:
        machine = node.inventory.machine_id if node.inventory else node.host
        facts = node.inventory.facts if node.inventory else {"host": node.host}
        name = pool = facts.get("host_cpu", "unknown CPU")
        if cores := facts.get("host_cores"):
            pool += ", 1 core" if cores == 1 else f", {cores} cores"
        device = DeviceInfo(
            device_id=f"CPU-{machine}-{seen[machine]}",
            kind="cpu",
            name=name,
            pool=pool,
            memory_bytes=node.inventory.memory_bytes if node.inventory else None,
            fault_status=Status.LOST if node.problem else None,
            fault=node.problem,
            **facts,
        )
        seen[machine] += 1
        devices += _on_node([device], node)
    return devices


def _with_torch_advice(gpus: Sequence[DeviceInfo], nodes: list[Node]) -> list[DeviceInfo]:
    """Append a pip command to each GPU's `torch_problem`. If possible, it is the same build for all nodes."""
    pythons = {node.node_id: node.inventory.python for node in nodes if node.inventory}
    by_node = defaultdict(list)
    for gpu in gpus:
        by_node[gpu.node_id].append(gpu)

    @functools.cache
    def for_cluster(vendor: str) -> str | None:
        return GPU_VENDORS[vendor].torch_to_install([gpu for gpu in gpus if gpu.vendor == vendor])

    def advice(gpu: DeviceInfo) -> str:
        to_install = GPU_VENDORS[gpu.vendor].torch_to_install
        choices = {
            "every GPU of the cluster": for_cluster(gpu.vendor),
            "this node's GPUs": to_install(by_node[gpu.node_id]),
            "this GPU, but not all of its node's": to_install([gpu]),
        }
        for served, arguments in choices.items():
            if arguments:
                command = f"{shlex.quote(pythons[gpu.node_id])} -m pip install {arguments}"
                return f"For a build that runs on {served}, run this on the node: `{command}`"
        return "No released build is known to run on this GPU with this driver."

    return [
        replace(gpu, torch_problem=f"{gpu.torch_problem} {advice(gpu)}") if gpu.torch_problem else gpu
        for gpu in gpus
    ]
