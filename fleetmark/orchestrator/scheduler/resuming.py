"""Matches a stored run with the sweep and the cluster that are to complete it."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from operator import attrgetter

import pyarrow as pa

from fleetmark.orchestrator.model import masking
from fleetmark.orchestrator.model.case import Case, Limits
from fleetmark.orchestrator.model.device import DeviceInfo
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.manifest import PlannedCase
from fleetmark.orchestrator.model.options import RunOptions
from fleetmark.orchestrator.model.progress import Progress
from fleetmark.orchestrator.model.run import Run
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.scheduler import selection
from fleetmark.orchestrator.scheduler.device_state import DeviceState

ABSENT = "The device was not in the cluster when the run was resumed."
SOFTWARE = {"driver_version": "driver", "torch_version": "torch", "spconv_version": "spconv"}
MAX_CHANGES_NAMED = 2  # so that the error stays one line


def refuse_changed_sweep(run: Run, cases: Sequence[PlannedCase]) -> None:
    """Raise InputError unless the cases, their limits and their files are those that the run planned."""
    stored = {case["case_id"]: case for case in run.planned_cases}
    current = {case["case_id"]: case for case in cases}
    changes = [f"{case['case']} is gone" for case_id, case in stored.items() if case_id not in current]
    changes += [f"{case['case']} is new" for case_id, case in current.items() if case_id not in stored]
    for case_id, case in stored.items():
        if case_id in current:
            changes += _changes_of_case(case, current[case_id])
    changes = list(dict.fromkeys(changes))
    if not changes:
        return
    named = "; ".join(changes[:MAX_CHANGES_NAMED])
    if len(changes) > MAX_CHANGES_NAMED:
        named += f", and {len(changes) - MAX_CHANGES_NAMED:,} more"
    raise InputError(
        f"The sweep has changed since {run.location} was started: {named}. "
        "Resume with the same sweep, or choose another --output."
    )


def refuse_missing_secrets(run: Run, cases: Sequence[Case]) -> None:
    """Raise InputError if `--set` gave the run a secret, and the cases have the sweep's own value instead."""
    keys = masking.masked_keys(RunOptions.from_manifest(run.manifest).overrides)
    for key in sorted(keys):
        if any(key not in case.overridden for case in cases):
            raise InputError(
                f"{run.location} was started with a secret in {key}, which is never stored. "
                f"Add --set {key}=VALUE."
            )


def _changes_of_case(old: PlannedCase, new: PlannedCase) -> list[str]:
    old_limits = asdict(Limits()) | old["limits"]  # a limit that the plan lacks had its default
    changes = [
        f"{name} of {old['case']} was {old_limits[name]} and is now {value}"
        for name, value in new["limits"].items()
        if old_limits[name] != value
    ]
    if not set(old["files"].values()) <= set(new["files"].values()):
        changes.append(f"{' or '.join(old['files'])} has been edited")
    return changes


@dataclass
class MatchedDevices:
    """The devices of a resumed run. The two lists have the same devices in the same order."""

    to_store: list[DeviceInfo] = field(default_factory=list)  # one with results stays as it was described
    to_use: list[DeviceInfo] = field(default_factory=list)  # with where they are in the cluster now
    replaced: list[str] = field(default_factory=list)  # temporary ids of GPUs that now have a UUID
    replaced_by: dict[str, str] = field(default_factory=dict)  # as in the manifest, earlier resumes included
    replaceable: int = 0  # how many absent devices `--replace-absent` would have replaced
    warnings: list[str] = field(default_factory=list)
    missing_gpus: int = 0


def match_devices(
    run: Run, present: Sequence[DeviceInfo], eligible: Sequence[DeviceInfo], options: RunOptions
) -> MatchedDevices:
    """Find the run's devices among those `present` in the cluster.

    A new device, if `eligible` under the run's selection, joins in three cases only: it was planned under a
    temporary id because its UUID was unreadable, it replaces an absent device under `--replace-absent`,
    or `--expect-gpus` had waited for it in vain. `options` are those of the resume.
    """
    present_by_id = {device.device_id: device for device in present}
    planned = _stored_devices(run.devices)
    planned_ids = {device.device_id for device in planned}
    newcomers = [device for device in eligible if device.device_id not in planned_ids and not device.fault]
    matched = MatchedDevices(replaced_by=dict(run.replaced_by))
    unfinished_absent = []

    def add(to_store: DeviceInfo, to_use: DeviceInfo) -> None:
        run_id = run.manifest["run_id"]
        matched.to_store.append(replace(to_store, run_id=run_id))
        matched.to_use.append(replace(to_use, run_id=run_id, pool=to_store.pool, host=to_store.host))

    for stored, progress, is_planned in zip(planned, run.progress.done, run.is_planned, strict=True):
        done = progress[is_planned]
        current = present_by_id.get(stored.device_id)
        is_replaced = stored.device_id in run.replaced_by
        if current is None and not is_replaced and (successor := _in_same_slot(stored, newcomers)):
            newcomers.remove(successor)
            matched.replaced.append(stored.device_id)
            add(successor, successor)
        elif current is None:
            add(stored, replace(stored, fault_status=Status.LOST, fault=ABSENT))
            if not is_replaced and not done.all():
                unfinished_absent.append(stored)
        elif not done.any():
            add(replace(current, pool=stored.pool), current)
        else:
            add(stored, current)
            if not done.all():
                matched.warnings += _software_changes(stored, current)

    # A device that was replaced and is back comes first, since it has some of its results already.
    returned = [device for device in eligible if device.device_id in run.replaced_by and not device.fault]
    limit = RunOptions.from_manifest(run.manifest).selection.max_per_pool
    candidates = [*returned, *(selection.limit_each_pool(newcomers, limit) if limit else newcomers)]
    successors = _successors(unfinished_absent, selection.matching(options.selection, candidates))
    if options.replace_absent:
        for absent_id, successor in successors.items():
            matched.replaced_by[absent_id] = successor.device_id
            if successor in returned:
                del matched.replaced_by[successor.device_id]
            else:
                newcomers.remove(successor)
                add(successor, successor)
    else:
        matched.replaceable = len(successors)

    for device in newcomers[: run.missing_gpus]:
        add(device, device)
    matched.missing_gpus = max(0, run.missing_gpus - len(newcomers))
    return matched


def restore_states(
    states: Sequence[DeviceState], case_ids: Sequence[str], progress: Progress, ceilings: pa.Table
) -> None:
    """Tell each device's state which cases earlier drivers ran on it, and how many attempts they made."""
    for state, done, attempts in zip(states, progress.done.tolist(), progress.attempts.tolist(), strict=True):
        state.done_before = {case_id for case_id, is_done in zip(case_ids, done, strict=True) if is_done}
        state.attempts = Counter({case_id: n for case_id, n in zip(case_ids, attempts, strict=True) if n})
    by_id = {state.id: state for state in states}
    for row in ceilings.group_by(["device_id", "case_id"]).aggregate([("attempt", "max")]).to_pylist():
        if row["device_id"] in by_id:
            by_id[row["device_id"]].ceiling_attempts[row["case_id"]] = row["attempt_max"]


def _stored_devices(table: pa.Table) -> list[DeviceInfo]:
    columns = [declared.name for declared in fields(DeviceInfo) if declared.name in table.column_names]
    return [DeviceInfo(**row) for row in table.select(columns).to_pylist()]


def _in_same_slot(stored: DeviceInfo, newcomers: Sequence[DeviceInfo]) -> DeviceInfo | None:
    """Find the GPU in the slot of one that was planned under the temporary id `host:index`."""
    if not stored.fault or not stored.device_id.startswith(f"{stored.host}:"):
        return None
    # A GPU that did not start had no index, and takes its place in bus order when it does.
    place = attrgetter("host", "pci_address" if stored.pci_address else "index")
    return next((new for new in newcomers if place(new) == place(stored)), None)


def _successors(absent: Sequence[DeviceInfo], candidates: Sequence[DeviceInfo]) -> dict[str, DeviceInfo]:
    """Give each absent device a candidate of its pool and model, while there are any. Returns them by its id.

    Both lists are in order of node, so a whole node is replaced by a whole node.
    """
    free: dict[tuple[str, str], deque[DeviceInfo]] = defaultdict(deque)
    for device in candidates:
        free[device.pool, device.name].append(device)
    return {
        device.device_id: alike.popleft() for device in absent if (alike := free[device.pool, device.name])
    }


def _software_changes(stored: DeviceInfo, current: DeviceInfo) -> list[str]:
    changes = []
    for column, name in SOFTWARE.items():
        before, now = getattr(stored, column), getattr(current, column)
        if now is not None and now != before:
            changes.append(f"{stored.host} began with {name} {before}, and went on with {now}.")
    return changes
