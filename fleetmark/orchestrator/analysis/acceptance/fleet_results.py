"""All that an acceptance rule may look at."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from fleetmark.orchestrator.analysis.acceptance import outliers
from fleetmark.orchestrator.analysis.acceptance.causes import CauseFinder
from fleetmark.orchestrator.analysis.acceptance.published.standings import (
    Rates,
    Standing,
    rates_of,
    standings_of,
)
from fleetmark.orchestrator.analysis.acceptance.reference import beside_reference
from fleetmark.orchestrator.analysis.evidence import presence
from fleetmark.orchestrator.analysis.evidence.counting import Evidence
from fleetmark.orchestrator.analysis.evidence.device_facts import newest_facts
from fleetmark.orchestrator.analysis.health import fleet_health, gathering
from fleetmark.orchestrator.analysis.network import gpu_pairs
from fleetmark.orchestrator.analysis.network.mesh import Mesh, meshes_of, racks_of
from fleetmark.orchestrator.inputs.criteria import VERSIONS, Criterion
from fleetmark.orchestrator.model.run import Run


@dataclass(frozen=True, kw_only=True)
class FleetDevice:
    """A planned device, as the newest run that has it describes it."""

    device_id: str  # as in `Evidence`: qualified by its host or pool if another device has the same id
    stored_id: str
    pool: str
    host: str | None
    serial: str | None
    pci_address: str | None
    fault: str | None  # why it could not be used
    versions: dict[str, str | None]  # by the column that criteria name


@dataclass(frozen=True)
class FleetResults:
    """The devices to judge, what was measured on them, and the user's criteria."""

    evidence: Evidence
    criteria: Sequence[Criterion] = ()
    reference: Evidence | None = None  # of an earlier good run

    @property
    def runs(self) -> Sequence[Run]:
        return self.evidence.runs

    @cached_property
    def devices(self) -> dict[str, FleetDevice]:
        """Return every planned device, by its `device_id`."""
        columns = ["device_id", "pool", "host", "serial", "pci_address", "fault", *VERSIONS]
        device_ids = (device.device_id for roster in self.evidence.rosters for device in roster.devices)
        identified = presence.identified(self.evidence.rosters)
        return {
            device_id: FleetDevice(
                device_id=device_id,
                stored_id=row["device_id"],
                pool=row["pool"],
                host=row["host"],
                serial=row["serial"],
                pci_address=row["pci_address"],
                fault=row["fault"],
                versions={column: row[column] for column in VERSIONS},
            )
            for device_id, row in newest_facts(self.runs, columns, device_ids).items()
            if row["device_id"] not in identified
        }

    @cached_property
    def judged(self) -> pd.DataFrame:
        """Return the plausible figures, each with how it stands against its pool. See `outliers.judge`."""
        return outliers.judge(self.evidence.plausible_figures)

    @cached_property
    def causes(self) -> CauseFinder:
        """Return what explains the slow ones among the judged figures."""
        drivers = {name: device.versions["driver_version"] for name, device in self.devices.items()}
        return CauseFinder(self.evidence, self.judged, drivers)

    @cached_property
    def rates(self) -> list[Rates]:
        """Return the large products, copies and all-reduces, each with its rate."""
        return rates_of(self.evidence)

    @cached_property
    def published(self) -> list[Standing]:
        """Return the figures that the table of GPU models has a bar for."""
        return list(standings_of(self.rates))

    @cached_property
    def beside_reference(self) -> pd.DataFrame | None:
        """Return the figures that the reference has like ones for, if there is a reference."""
        return beside_reference(self.evidence, self.reference) if self.reference else None

    @cached_property
    def not_in_reference(self) -> pd.DataFrame:
        """Return the figures that a reference has no like ones for, other than its own."""
        figures = self.evidence.plausible_figures
        if self.reference is None or self.beside_reference is None:
            return figures.iloc[:0]
        figures = figures.drop(self.beside_reference.index)
        return figures[~figures["run_id"].isin(self.reference.rows["run_id"].unique())]

    @cached_property
    def meshes(self) -> list[Mesh]:
        """Return the measurements of pairs of nodes, the oldest run's first."""
        return [mesh for run in self.runs for mesh in meshes_of(run.measurements, racks_of(run))]

    @cached_property
    def gpu_meshes(self) -> list[gpu_pairs.GpuMesh]:
        """Return the measurements of pairs of GPUs within each node, judged."""
        return gpu_pairs.judged_meshes(self.runs)

    @cached_property
    def health(self) -> fleet_health.FleetHealth:
        """Return what the health signals show, by stored id."""
        return fleet_health.judge(gathering.health_of(self.evidence))
