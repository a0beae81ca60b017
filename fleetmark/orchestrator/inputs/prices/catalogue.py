"""Reads the offers of a SkyPilot catalogue, such as `lambda/vms.csv`."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace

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

MAX_ROWS = 200_000  # more than other tables may have, as only the cheapest of each model is kept
HEADER = ("acceleratorname", "acceleratorcount", "price")
COLUMNS = (
    *(*HEADER, "spot_price", "currency", "instancetype", "gpuinfo", "region", "availabilityzone"),
    # The catalogues have these as well, and they don't bear on a GPU's price.
    *("vcpus", "memorygib", "generation", "arch", "localdisktype", "localdisksize", "localdiskcount"),
    "nvmesupported",
)
# SkyPilot calls the larger variants A100-80GB and V100-32GB.
DEFAULT_MEMORY = {"a100": "40GB", "v100": "16GB"}
# Google Cloud prices a GPU apart from its machine. These GPUs, all SXM but the L4, come in one machine each.
GCP_MACHINES = {
    "A100": {1: "a2-highgpu-1g", 2: "a2-highgpu-2g", 4: "a2-highgpu-4g", 8: "a2-highgpu-8g"},
    "A100-80GB": {1: "a2-ultragpu-1g", 2: "a2-ultragpu-2g", 4: "a2-ultragpu-4g", 8: "a2-ultragpu-8g"},
    "H100": {1: "a3-highgpu-1g", 2: "a3-highgpu-2g", 4: "a3-highgpu-4g", 8: "a3-highgpu-8g"},
    "H200": {8: "a3-ultragpu-8g"},
    "B200": {8: "a4-highgpu-8g"},
    "L4": {1: "g2-standard-4", 2: "g2-standard-24", 4: "g2-standard-48", 8: "g2-standard-96"},
}

Machines = Mapping[tuple[str, str], Record]  # the lines without an accelerator, by instance type and region


def cheapest_offers(table: Table, price_column: str, region: str | None) -> list[Price]:
    """Find the cheapest whole device of each variant. An offer with its machine beats one without."""
    records = table.records()
    if price_column not in table.headings:
        raise InputError("--spot needs the column SpotPrice, which the catalogue lacks.")
    if region:
        records = _priced_in_region(records, region, price_column)
    machines = {
        (record.cells.get("instancetype", ""), record.cells.get("region", "")): record
        for record in records
        if "acceleratorname" not in record.cells and price_column in record.cells
    }
    offers = [
        _offer(record, price_column, table, machines)
        for record in records
        if "acceleratorname" in record.cells
        and "acceleratorcount" in record.cells
        and record.number("acceleratorcount") >= 1
    ]
    refuse_mixed_currencies(offers)
    offers.sort(key=lambda offer: (offer.per_hour == math.inf, offer.lacks_machine, offer.per_hour))
    described: dict[object, Price] = {}
    for offer in offers:
        described.setdefault((offer.name, offer.details), offer)
    cheapest: dict[object, Price] = {}
    for offer in described.values():
        cheapest.setdefault(names.parse_name(offer.name, offer.details).variants or offer.name, offer)
    return list(cheapest.values())


def _priced_in_region(records: list[Record], region: str, price_column: str) -> list[Record]:
    """Remove the prices of other regions. Their lines stay, to show which variants the catalogue has."""
    regions = {record.cells["region"].lower() for record in records if "region" in record.cells}
    if region.lower() not in regions:
        raise InputError(f"The catalogue has no region '{region}'. {suggest(region, regions)}")
    return [
        record
        if record.cells.get("region", "").lower() == region.lower()
        else replace(record, cells={key: text for key, text in record.cells.items() if key != price_column})
        for record in records
    ]


def _offer(record: Record, price_column: str, table: Table, machines: Machines) -> Price:
    """Read a line with GPUs. One without a price is kept, so that its card gets no other variant's."""
    cells = record.cells
    name, count = cells["acceleratorname"], record.number("acceleratorcount")
    total, currency = 0.0, ""
    if price_column in cells:
        total, currency = read_amount(record, price_column, table.headings[price_column])
    instance, details = cells.get("instancetype"), _details(record)
    if instance is None:
        machine_type = GCP_MACHINES.get(name, {}).get(int(count), "")
        if machine_type and (machine := machines.get((machine_type, cells.get("region", "")))):
            total += read_amount(machine, price_column, "")[0] if price_column in cells else 0
            instance, details = machine_type, (*details, "SXM")
    region = cells.get("region", "any region")
    return Price(
        name=name,
        per_hour=total / count if total > 0 else math.inf,  # a price of 0 means that none is on offer
        source=f"{record.location}, {instance or 'the accelerator alone'} in {region}",
        currency=currency or "$",
        details=details,
        is_from_catalogue=True,
        lacks_machine=instance is None and "instancetype" in table.headings,
    )


def _details(record: Record) -> tuple[str, ...]:
    """Gather what a line says of the card's form factor and memory, the surest first."""
    instance, info = record.cells.get("instancetype", ""), record.cells.get("gpuinfo", "")
    details = re.findall(r"'Name': '([^']*)'", info.replace('"', "'")) if "{" in info else [info]
    if size := re.search(r"SizeInMiB\W+(\d+)", info):
        details.append(f"{int(size[1]) / 1024:.0f}GB")
    # An instance type's size of memory may be the host's, so it comes after that of GpuInfo.
    details += instance_details(instance)
    details.append(DEFAULT_MEMORY.get(record.cells["acceleratorname"].lower(), ""))
    return tuple(filter(None, details))
