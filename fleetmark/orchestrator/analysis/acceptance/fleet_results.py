"""All that an acceptance rule may look at."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

import pandas as pd

from fleetmark.orchestrator.analysis.acceptance import peers, ranks
from fleetmark.orchestrator.analysis.acceptance.causes import CauseFinder
from fleetmark.orchestrator.analysis.acceptance.link_rates import Traffic, traffic_of
from fleetmark.orchestrator.analysis.acceptance.published.standings import (
    Rates,
    Standing,
    rates_of,
    standings_of,
)
from fleetmark.orchestrator.analysis.acceptance.reference import beside_reference
from fleetmark.orchestrator.analysis.health import fleet_health, gathering
from fleetmark.orchestrator.analysis.network import gpu_pairs
from fleetmark.orchestrator.analysis.network.mesh import Mesh, meshes_over
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.analysis.record.slots import Absence, Slots
from fleetmark.orchestrator.inputs.criteria import VERSIONS, Criterion
from fleetmark.orchestrator.model.run import Run
from fleetmark.orchestrator.model.status import NOT_ATTEMPTED

DEFAULT_MAX_AGE = timedelta(days=7)


@dataclass(frozen=True, kw_only=True)
class FleetDevice:
    """A planned device, as the newest run that has it describes it."""

    device_id: str  # as in `Record`: qualified by its host or pool if another device has the same id
    stored_id: str
    pool: str
    host: str | None
    serial: str | None
    pci_address: str | None
    fault: str | None  # why it could not be used
    versions: dict[str, str | None]  # by the column that criteria name
    measured_at: datetime | None  # when it last gave a figure or a fault


@dataclass(frozen=True)
class FleetResults:
    """The devices to judge, what was measured on them, and the user's criteria."""

    record: Record
    criteria: Sequence[Criterion] = ()
    reference: Record | None = None  # of an earlier good run
    max_age: timedelta = DEFAULT_MAX_AGE

    @property
    def runs(self) -> Sequence[Run]:
        return self.record.runs

    @cached_property
    def absences(self) -> list[Absence]:
        """Return the missing GPUs: those of the runs, and those of the reference's slots."""
        slots = self.record.slots
        if self.reference is None:
            return list(slots.missing.values())
        pools = {card.pool for card in self.record.reduced.cards}
        own = {card.identity for card in self.record.reduced.cards} | slots.missing.keys()
        earlier = [roster for roster in self.reference.slots.rosters if not roster.run.is_imported]
        locations = {run.location for run in self.runs}
        of_reference = [
            absence
            for name, absence in Slots([*earlier, *slots.rosters]).missing.items()
            if name not in own and absence.card.pool in pools and absence.location in locations
        ]
        return [*slots.missing.values(), *of_reference]

    @cached_property
    def devices(self) -> dict[str, FleetDevice]:
        """Return the device of each slot, present or missing, by its `device_id`."""
        record = self.record
        ran = record.rows[~record.rows["status"].isin(NOT_ATTEMPTED)]
        times = ran.groupby("device_id")["measured_at"].max().dropna().to_dict()
        cards = {card.device_id: card for card in record.slots.newest_cards}
        cards |= {absence.card.device_id: absence.card for absence in self.absences}
        return {
            name: FleetDevice(
                device_id=name,
                stored_id=card.stored_id,
                pool=card.pool,
                host=card.host,
                serial=card.serial,
                pci_address=card.pci_address,
                fault=card.fault,
                versions={column: card.versions[column] for column in VERSIONS},
                measured_at=times[name].to_pydatetime() if name in times else None,
            )
            for name, card in cards.items()
        }

    @cached_property
    def by_rank(self) -> Record:
        """Return the record with each rank's own compute time, if it has one, in place of its step."""
        return ranks.by_rank(self.record)

    @cached_property
    def judged(self) -> pd.DataFrame:
        """Return the plausible figures, each with how it stands against its peers. See `peers.judge`."""
        return ranks.without_cleared(self.by_rank, peers.judge(self.by_rank))

    @cached_property
    def causes(self) -> CauseFinder:
        """Return what explains the slow ones among the judged figures."""
        drivers = {name: device.versions["driver_version"] for name, device in self.devices.items()}
        return CauseFinder(self.record, self.judged, drivers)

    @cached_property
    def rates(self) -> list[Rates]:
        """Return the large products, copies and all-reduces, each with its rate."""
        return rates_of(self.record)

    @cached_property
    def published(self) -> list[Standing]:
        """Return the figures that the table of GPU models has a bar for."""
        return list(standings_of(self.rates))

    @cached_property
    def beside_reference(self) -> pd.DataFrame | None:
        """Return the figures that the reference has like ones for, if there is a reference."""
        return beside_reference(self.by_rank, ranks.by_rank(self.reference)) if self.reference else None

    @cached_property
    def steps_beside_reference(self) -> pd.DataFrame | None:
        """Return the same, with the whole step of a rank in place of its compute time."""
        return beside_reference(self.record, self.reference) if self.reference else None

    @cached_property
    def not_in_reference(self) -> pd.DataFrame:
        """Return the figures that a reference has no like ones for, other than its own."""
        figures = self.record.plausible_figures
        if self.reference is None or self.beside_reference is None:
            return figures.iloc[:0]
        figures = figures.drop(self.beside_reference.index)
        return figures[~figures["run_id"].isin(self.reference.rows["run_id"].unique())]

    @cached_property
    def meshes(self) -> list[Mesh]:
        """Return the measurements of pairs of nodes, the oldest run's first."""
        return meshes_over(self.runs)

    @cached_property
    def gpu_meshes(self) -> list[gpu_pairs.GpuMesh]:
        """Return the measurements of pairs of GPUs within each node, judged."""
        return gpu_pairs.judged_meshes(self.runs, self.record.slots.replaced)

    @cached_property
    def traffic(self) -> list[Traffic]:
        """Return what each node sent in its groups, beside what its links can carry."""
        return traffic_of(self.record, self.health.devices)

    @cached_property
    def health(self) -> fleet_health.FleetHealth:
        """Return what the health signals show, by stored id."""
        return fleet_health.judge(gathering.health_of(self.record))
