"""The content of run.json. Any key may be missing from an imported run, or one of an earlier release."""

from typing import Any, Literal, TypedDict

from fleetmark.orchestrator.model.case import Case
from fleetmark.orchestrator.model.device import Kind

RunState = Literal["running", "finished", "interrupted"]


class PlannedCase(TypedDict, total=False):
    workload: str
    workload_version: int
    params: str  # canonical JSON
    case: str  # the label
    case_id: str
    node_load: str
    group_scope: str | None
    skipped_pools: list[str]  # those that don't have this size of a growing case, and so get no row
    limits: dict[str, Any]  # the fields of Limits
    files: dict[str, str]  # the digest of each file that it uses, by name


class PlannedSweep(TypedDict, total=False):
    name: str
    device: Kind
    on_busy: str
    busy_wait: float
    cases: list[PlannedCase]


class Launch(TypedDict, total=False):
    command: str  # run, or submit for a run that was a Ray job
    address: str | None  # as --address gave it, without any password


class WrittenTable(TypedDict):
    rows: int
    columns: list[str]


class Manifest(TypedDict, total=False):
    format_version: int
    run_id: str
    state: RunState
    started_at: str  # ISO 8601, as are the other times
    ended_at: str | None
    resumed_at: list[str]
    versions: dict[str, str]  # of Fleetmark, Ray and Python on the driver
    warnings: list[str]
    missing_gpus: int  # of those that `--expect-gpus` waited for
    replaced: list[str]  # the temporary ids of GPUs whose UUIDs could be read only on a resume
    replaced_by: dict[str, str]  # maps an absent device's id to that of its replacement
    imported_from: str
    is_masked: bool  # whether its secrets were masked before they were stored
    former_case_ids: dict[str, str]  # maps each id that was made with a secret to the masked case's id
    request: dict[str, Any]  # the run's options
    launch: Launch  # how to start a re-test
    sweep: PlannedSweep
    tables: dict[str, WrittenTable]  # as the run ended, so that a later edit shows


def case_columns(case: Case) -> PlannedCase:
    """Return the columns that name a case, which the manifest and each of the case's rows have."""
    return {
        "workload": case.workload,
        "workload_version": case.version,
        "params": case.canonical_params,
        "case": case.label,
        "case_id": case.case_id,
        "node_load": case.limits.node_load,
        "group_scope": "pool" if case.nodes else case.group,
    }
