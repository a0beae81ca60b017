"""Reads the offers of a SkyPilot catalogue, such as `lambda/vms.csv`."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator.inputs.prices.price import (
    Price,
    instance_details,
    read_amount,
    refuse_mixed_currencies,
)
from fleetmark.orchestrator.inputs.sheets.record import Record
from fleetmark.orchestrator.inputs.sheets.table import Table
from fleetmark.orchestrator.model.errors import InputError, suggest
from fleetmark.orchestrator.model.gpus import names

MAX_ROWS = 200_000  # more than other tables may have, as only the cheapest offers are kept
HEADER = ("acceleratorname", "acceleratorcount", "price")
PLACEHOLDER = 9_999_999  # Prime Intellect writes 99999999 for no offer, where others write 0 or nothing
MIN_MEBIBYTES = 1000  # RunPod and Shadeform give GB under the name SizeInMiB
# SkyPilot calls the larger variants A100-80GB and V100-32GB.
DEFAULT_MEMORY = {"a100": "40GB", "v100": "16GB"}
VAST_INSTANCE = re.compile(r"\d+x-(.+)-\d+-\d+")  # as in 2x-RTX_3090_Ti-32-65536
PRIME_INTELLECT_INSTANCE = re.compile(r"\w+?__\d+x")  # as in acme__2xA100_80GB__16__200
# Google Cloud prices a GPU apart from its machine. These come only in set machines, and as SXM if at all.
GCP_MACHINES = {
    "A100": {**{count: f"a2-highgpu-{count}g" for count in (1, 2, 4, 8)}, 16: "a2-megagpu-16g"},
    "A100-80GB": {count: f"a2-ultragpu-{count}g" for count in (1, 2, 4, 8)},
    "H100": {count: f"a3-highgpu-{count}g" for count in (1, 2, 4, 8)},
    "H100-MEGA": {8: "a3-megagpu-8g"},
    "H200": {8: "a3-ultragpu-8g"},
    "B200": {8: "a4-highgpu-8g"},
    "L4": {1: "g2-standard-4", 2: "g2-standard-24", 4: "g2-standard-48", 8: "g2-standard-96"},
    "RTXPRO6000": {count: f"g4-standard-{48 * count}" for count in (1, 2, 4, 8)},
}

Machines = Mapping[tuple[str, str], float]  # Google Cloud's prices, by instance type and region


def cheapest_offers(table: Table, spot: bool, region: str | None) -> list[Price]:
    """Find the cheapest offer of each variant and each number of whole GPUs."""
    key = "spot_price" if spot else "price"
    if key not in table.headings:
        raise InputError("--spot needs the column SpotPrice, which the catalogue lacks.")
    regions = {name.lower() for name in table.column("region").drop_null().unique().to_pylist()}
    if region and region.lower() not in regions:
        raise InputError(f"The catalogue has no region '{region}'. {suggest(region, regions)}")
    machine_types = pa.array([name for by_count in GCP_MACHINES.values() for name in by_count.values()])
    is_needed = pc.or_(
        table.cells["acceleratorname"].is_valid(), pc.is_in(table.column("instancetype"), machine_types)
    )
    records = table.without(~np.asarray(is_needed)).records()
    for record in records:
        # The lines of other regions stay, without a price, to show which variants the catalogue has.
        if region and record.cells.get("region", "").lower() != region.lower():
            record.cells.pop(key, None)
    machines = {
        (record.cells["instancetype"], record.cells.get("region", "")): read_amount(record, key, "")[0]
        for record in records
        if "acceleratorname" not in record.cells and key in record.cells
    }
    offers = [
        _offer(record, key, table, machines)
        for record in records
        if "acceleratorname" in record.cells
        and "acceleratorcount" in record.cells
        and record.number("acceleratorcount") >= 1
    ]
    refuse_mixed_currencies(offers)
    # Google Cloud also lists numbers of GPUs that no machine has. Without one, they would look cheapest.
    with_machine = {offer.name for offer in offers if offer.per_hour < math.inf and not offer.lacks_machine}
    described: dict[object, Price] = {}
    for offer in sorted(offers, key=lambda offer: offer.per_hour):
        if not (offer.lacks_machine and offer.name in with_machine):
            described.setdefault((offer.name, offer.details, offer.gpus), offer)
    cheapest: dict[object, Price] = {}
    for offer in described.values():
        card = names.parse_name(offer.name, offer.details).variants or offer.name
        cheapest.setdefault((card, offer.gpus), offer)
    return list(cheapest.values())


def _offer(record: Record, key: str, table: Table, machines: Machines) -> Price:
    """Read a line with GPUs. One without a price is kept, so that its card gets no other variant's."""
    cells = record.cells
    accelerator, count = cells["acceleratorname"], record.number("acceleratorcount")
    instance = cells.get("instancetype", "")
    total, currency = read_amount(record, key, table.headings[key]) if key in cells else (0.0, "")
    if not 0 < total < PLACEHOLDER:
        total = math.inf
    upstream = cells.get("upstreamcloudid") or cells.get("hardwareid", "")  # a reseller's source
    name, details = _card(accelerator, count, instance, upstream, cells.get("gpuinfo", ""))
    if not instance and machines and accelerator in GCP_MACHINES:
        details = (*details, "SXM")
        machine = (GCP_MACHINES[accelerator].get(int(count), ""), cells.get("region", ""))
        if machine in machines:
            instance, total = machine[0], total + machines[machine]
    return Price(
        name=name,
        per_hour=total / count,
        source=f"{record.location}, {instance or 'the accelerator alone'} in "
        f"{cells.get('region', 'any region')}",
        offer=f"{instance} spot".strip() if key == "spot_price" else instance or "on demand",
        gpus=count,
        currency=currency or "$",
        details=details,
        is_from_catalogue=True,
        lacks_machine=not instance and "instancetype" in table.headings,
    )


@lru_cache(maxsize=1024)  # a catalogue repeats each machine for every zone
def _card(name: str, count: float, instance: str, upstream: str, info: str) -> tuple[str, tuple[str, ...]]:
    """Return the card's name, and what the line says of its form factor and memory, the surest first."""
    default_memory = DEFAULT_MEMORY.get(name.lower(), "")
    # Vast's AcceleratorName leaves out Ti and Super, which its instance type has.
    if vast := VAST_INSTANCE.fullmatch(instance):
        name = re.sub(r"(?<=[2-5]0[6-8]0)S$", " Super", vast[1].replace("_", " "))
    # Spheron calls PCIe cards with NVLink bridges H100_NVL.
    if "nvlink" in instance.lower():
        name = name.replace("_NVL", "_PCIE")
    details = re.findall(r"'Name': ?'([^']*)'", info.replace('"', "'")) if "{" in info else [info]
    if size := _mebibytes("SizeInMiB", info):
        is_of_all = PRIME_INTELLECT_INSTANCE.match(instance) or (
            vast and _mebibytes("TotalGpuMemoryInMiB", info) in (0, size)
        )
        details.append(f"{size / 1024 / (count if is_of_all else 1):.0f}GB")
    # An instance type's size of memory may be the host's, so it comes after that of GpuInfo.
    details += [*instance_details(upstream), *instance_details(instance), default_memory]
    return name, tuple(filter(None, details))


def _mebibytes(field: str, info: str) -> int:
    """Read a size of memory from GpuInfo, or return 0."""
    size = int(match[1]) if (match := re.search(rf"{field}\W+(\d+)", info)) else 0
    return size * 1024 if size < MIN_MEBIBYTES else size
