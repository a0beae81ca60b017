import dataclasses

import typer

from fleetmark.orchestrator.cli.options import AddressOption, DeviceKind, DeviceOption, FormatOption
from fleetmark.orchestrator.report.tables import Format, print_rows

COLUMNS = ("device_id", "host", "name", "state", "findings")


def devices(
    address: AddressOption = None, device: DeviceOption = DeviceKind.auto, form: FormatOption = Format.table
) -> None:
    """List the devices and check them, with no benchmark and no CUDA."""
    from fleetmark.orchestrator.fleet.session import discovered
    from fleetmark.orchestrator.fleet.signals import Signals
    from fleetmark.orchestrator.store.schema import DEVICES

    with discovered(address, device.value, Signals()) as (fleet, _):
        from fleetmark.orchestrator.fleet.questions import check_devices

        checks = check_devices(fleet.devices)
    rows = [
        dataclasses.asdict(info) | {"state": check.state, "findings": check.findings}
        for info in fleet.devices
        if (check := checks[info.device_id])
    ]
    details = [name for name in DEVICES.names if name not in (*COLUMNS, "run_id", "fault")]
    print_rows(rows, COLUMNS if form.is_for_people else [*COLUMNS, *details], form)
    raise typer.Exit(int(any(row["state"] in ("unhealthy", "lost") for row in rows)))
