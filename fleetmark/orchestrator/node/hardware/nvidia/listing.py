"""Lists a node's GPUs through NVML, without reserving one or touching CUDA."""

import re
from dataclasses import replace
from typing import Any

import pynvml

from fleetmark.orchestrator.model.device import DeviceInfo
from fleetmark.orchestrator.model.gpus.names import sold_gb
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.node.checks.monitoring import DeviceLost
from fleetmark.orchestrator.node.hardware import host, pci
from fleetmark.orchestrator.node.hardware.host import HostFacts
from fleetmark.orchestrator.node.hardware.interface import GpuListing
from fleetmark.orchestrator.node.hardware.nvidia import kernel_log, nvml
from fleetmark.orchestrator.node.hardware.placeholder import missing_gpu

DRIVER_ADVICE = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: (
        "libnvidia-ml.so.1 is missing. Install the NVIDIA driver, or give the container its GPUs. "
        "On GKE, LD_LIBRARY_PATH must include /usr/local/nvidia/lib64."
    ),
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: (
        "The NVIDIA kernel driver is not loaded. Run `modprobe nvidia`, or reboot."
    ),
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "The NVIDIA library and kernel module differ in version. Reboot, or reload the module."
    ),
    pynvml.NVML_ERROR_UNKNOWN: (
        "NVML fails with an unknown error, as when a container has lost its GPUs. Recreate the container."
    ),
}
MIG_ADVICE = (
    "This GPU is split by MIG, and Ray was given the whole card. Start Ray with the slices' UUIDs "
    "in CUDA_VISIBLE_DEVICES and their number in --num-gpus, or turn MIG off."
)
LOST_ADVICE = "Reboot the node, and reseat or replace the GPU if that comes back."


def list_gpus(visible: str | None, facts: HostFacts) -> GpuListing:
    """List the GPUs in `visible`, the CUDA_VISIBLE_DEVICES that Ray was started with. None means all."""
    if visible is not None and visible.strip() in ("", "-1", "NoDevFiles"):
        return GpuListing()
    try:
        cards = nvml.start_or_give_up(lambda: _cards(facts))
    except Exception as error:
        return _explain_driver_error(error)
    cards, unlisted = _with_logged_failures(cards, facts)
    slots = visible.split(",") if visible else [str(index) for index in range(len(cards))]
    gpus = [_resolve(slot, index, cards, facts) for index, slot in enumerate(slots)]
    # Where Ray was given some of the GPUs, one that NVML does not list may be another job's.
    return GpuListing(gpus if visible else gpus + unlisted)


def _explain_driver_error(error: Exception) -> GpuListing:
    """Tell a broken driver from a node that has no GPU."""
    code = getattr(error, "value", None)
    has_card = host.has_graphics_card(host.NVIDIA)
    if code == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND and not has_card:
        return GpuListing()
    why = (
        str(error) if isinstance(error, DeviceLost) else f"NVML does not start ({error}). Check `nvidia-smi`."
    )
    return GpuListing(
        driver_error=DRIVER_ADVICE.get(code, why),
        surely_broken=code != pynvml.NVML_ERROR_LIBRARY_NOT_FOUND
        and (has_card or code != pynvml.NVML_ERROR_DRIVER_NOT_LOADED),
    )


def pool_name(name: str, memory_bytes: int | None) -> str:
    """Name a model's pool, adding the memory that it is sold with unless its name has that."""
    if not memory_bytes or re.search(r"\d ?GB", name, re.IGNORECASE):
        return name
    return f"{name} {sold_gb(memory_bytes / 2**30)}GB"


Card = tuple[DeviceInfo, list[DeviceInfo] | None]  # with its slices, if MIG is on


def _cards(facts: HostFacts) -> list[Card]:
    """Describe every card that NVML counts. One that is lost gets a placeholder."""
    pynvml.nvmlInit()
    cuda = nvml.query("nvmlSystemGetCudaDriverVersion")
    driver_version = nvml.query("nvmlSystemGetDriverVersion")
    cuda_version = cuda and f"{cuda // 1000}.{cuda % 1000 // 10}"
    cards: list[Card] = []
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            cards.append(_card(index, facts))
        except DeviceLost as lost:
            cards.append((missing_gpu(facts, index, Status.LOST, str(lost)), None))

    def with_versions(device: DeviceInfo) -> DeviceInfo:
        return replace(device, driver_version=driver_version, cuda_driver_version=cuda_version)

    return [(with_versions(card), slices and list(map(with_versions, slices))) for card, slices in cards]


def _with_logged_failures(cards: list[Card], facts: HostFacts) -> tuple[list[Card], list[DeviceInfo]]:
    """Account for the GPUs that failed by the kernel log, and that NVML can't describe.

    Returns the cards, with an address and a cause for those that NVML only counts, and then the other GPUs.
    """
    described = {pci.normalized(card.pci_address) for card, _ in cards if card.pci_address}
    faults = {
        _as_nvml_writes(address): f"The kernel log says that the GPU at {address} {what}."
        for address, what in sorted(kernel_log.failed_gpus().items())
        if address not in described and pci.driver(address) != "vfio-pci"  # passed through to a VM
    }
    addresses = [card.pci_address for card, _ in cards]
    explained = []
    for index, (card, slices) in enumerate(cards):
        # NVML numbers GPUs in order of address, so this one lies between its neighbours.
        low = max(filter(None, addresses[:index]), default="")
        high = min(filter(None, addresses[index + 1 :]), default="~")
        if card.fault and (fitting := [address for address in faults if low < address < high]):
            why = " ".join([*(faults[address] for address in fitting), LOST_ADVICE])
            card = replace(card, pci_address=fitting[0] if len(fitting) == 1 else None, fault=why)
            del faults[fitting[0]]
        explained.append((card, slices))
    return explained, [
        replace(missing_gpu(facts, index, Status.LOST, f"{why} {LOST_ADVICE}"), pci_address=address)
        for index, (address, why) in enumerate(faults.items(), len(cards))
    ]


def _as_nvml_writes(address: str) -> str:
    return address.upper().zfill(len("00000000:00:00.0"))


def _card(index: int, facts: HostFacts) -> Card:
    """Describe one card and its slices."""
    handle = nvml.query("nvmlDeviceGetHandleByIndex", index)
    if handle is None:
        raise DeviceLost(f"NVML counts GPU {index} but can't open it. Check `nvidia-smi` and dmesg.")
    capability = nvml.query("nvmlDeviceGetCudaComputeCapability", handle)
    address = getattr(nvml.query("nvmlDeviceGetPciInfo", handle), "busId", None)
    address = address.decode() if isinstance(address, bytes) else address
    card = DeviceInfo(
        kind="gpu",
        index=index,
        capability=capability and "{}.{}".format(*capability),
        serial=nvml.query("nvmlDeviceGetSerial", handle),
        pci_address=address,
        vbios=nvml.query("nvmlDeviceGetVbiosVersion", handle),
        power_limit_w=nvml.thousandths(nvml.query("nvmlDeviceGetEnforcedPowerLimit", handle)),
        default_power_limit_w=nvml.thousandths(
            nvml.query("nvmlDeviceGetPowerManagementDefaultLimit", handle)
        ),
        max_sm_clock_mhz=nvml.query("nvmlDeviceGetMaxClockInfo", handle, pynvml.NVML_CLOCK_SM),
        max_pcie_gen=nvml.query("nvmlDeviceGetMaxPcieLinkGeneration", handle),
        max_pcie_width=nvml.query("nvmlDeviceGetMaxPcieLinkWidth", handle),
        pcie_path_gb_per_s=pci.path_rate(address) if address else None,
        **_identity(handle, "NVIDIA GPU"),
        **facts,
    )
    if not (nvml.query("nvmlDeviceGetMigMode", handle) or [0])[0]:
        return card, None
    return card, [
        replace(card, parent_id=card.device_id, **_identity(piece, card.name, is_slice=True))
        for piece in nvml.mig_slices(handle)
    ]


def _identity(handle: nvml.Handle, fallback_name: str, is_slice: bool = False) -> dict[str, Any]:
    """Read the fields of `DeviceInfo` in which a slice differs from its card."""
    uuid = nvml.query("nvmlDeviceGetUUID", handle)
    if not uuid:
        raise DeviceLost("NVML won't tell this GPU's UUID. Check `nvidia-smi` and dmesg.")
    name = nvml.query("nvmlDeviceGetName", handle) or fallback_name
    total = getattr(nvml.memory(handle)[0], "total", None)
    if is_slice and "MIG" not in name:  # a slice must never share a pool with whole cards
        name = f"{name} MIG" + (f" {round(total / 2**30)}gb" if total else "")
    return {"device_id": uuid, "name": name, "pool": pool_name(name, total), "memory_bytes": total}


def _resolve(slot: str, index: int, cards: list[Card], facts: HostFacts) -> DeviceInfo:
    """Find the device behind one entry of CUDA_VISIBLE_DEVICES: an index, a UUID or the start of one."""
    token = slot.strip()
    if token.isdigit():
        matches = cards[int(token) : int(token) + 1]
    else:
        named = [*cards, *((piece, None) for _, slices in cards for piece in slices or ())]
        matches = [card for card in named if card[0].device_id.startswith(token)]
    if len(matches) != 1:
        why = f"CUDA_VISIBLE_DEVICES names '{token}', which is not one GPU that NVML lists."
        return replace(
            missing_gpu(facts, index, Status.LOST, why), device_id=f"{facts['host']}:{token}", slot=slot
        )
    device, slices = matches[0]
    if slices is not None and len(slices) == 1:  # a pod that was given one slice
        device = slices[0]
    elif slices is not None:  # CUDA would pick one slice, and its speed would pass for the card's
        device = replace(device, fault_status=Status.UNAVAILABLE, fault=MIG_ADVICE)
    return replace(device, slot=slot)
