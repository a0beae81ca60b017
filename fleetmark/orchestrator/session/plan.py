"""What a driver is to measure, and the manifest that records it."""

import hashlib
import importlib.metadata
import json
import os
import platform
from collections import defaultdict
from dataclasses import asdict, dataclass, replace

from fleetmark.orchestrator import VERSION
from fleetmark.orchestrator.inputs.sweeps import loader
from fleetmark.orchestrator.inputs.sweeps.expand import Expansion
from fleetmark.orchestrator.model import masking
from fleetmark.orchestrator.model.case import Case
from fleetmark.orchestrator.model.device import DeviceInfo, Fleet
from fleetmark.orchestrator.model.errors import ClusterError, InputError
from fleetmark.orchestrator.model.formatting import count, listed
from fleetmark.orchestrator.model.manifest import Launch, Manifest, PlannedCase, case_columns
from fleetmark.orchestrator.model.masking import without_secrets
from fleetmark.orchestrator.model.options import OnBusy, RunOptions
from fleetmark.orchestrator.model.run import Run
from fleetmark.orchestrator.ray_backend.shipping import JOB_VARIABLE
from fleetmark.orchestrator.report.console import say, warn
from fleetmark.orchestrator.scheduler import growing, resuming, selection


@dataclass(frozen=True)
class Plan:
    fleet: Fleet  # the planned devices, as the cluster has them now
    stored_devices: list[DeviceInfo]  # the same ones, as devices.parquet describes them
    cases: list[Case]
    on_busy: OnBusy
    manifest: Manifest
    is_resume: bool = False
    left_out: frozenset[str] = frozenset()  # the ids of planned devices that a resume's options exclude

    @property
    def devices_in_use(self) -> list[DeviceInfo]:
        """Return the planned devices, without those that another has replaced."""
        replaced_by = self.manifest.get("replaced_by", {})
        return [device for device in self.fleet.devices if device.device_id not in replaced_by]


def read_sweep(options: RunOptions) -> Expansion:
    """Read and check the sweep that the options name, as far as that is possible without a cluster."""
    return Expansion(
        loader.load(options.sweep, options.workloads, options.overrides, options.duration, options.exhaustive)
    )


def with_absolute_paths(options: RunOptions) -> RunOptions:
    """Name the sweep's file and the workloads' so that a resume or a re-test finds them from any folder."""

    def of_workload(option: str) -> str:
        name, colon, parameters = option.partition(":")
        return os.path.abspath(name.strip()) + colon + parameters if name.strip().endswith(".py") else option

    is_file = options.sweep and options.sweep not in loader.SUITES
    sweep = os.path.abspath(str(options.sweep)) if is_file else options.sweep
    return replace(options, sweep=sweep, workloads=tuple(map(of_workload, options.workloads)))


def launch_of(command: str, address: str | None) -> Launch:
    """Describe how a run was started. One that Ray started as a job is repeated with `submit`."""
    if command == "run" and JOB_VARIABLE in os.environ:
        return Launch(command="submit", address=None)
    return Launch(command=command, address=address and without_secrets(address))


def for_new_run(
    run_id: str,
    options: RunOptions,
    sweep: loader.Sweep,
    fleet: Fleet,
    cases: list[Case],
    launch: Launch | None = None,
) -> Plan:
    devices = [
        replace(device, run_id=run_id) for device in selection.choose(options.selection, fleet.devices, warn)
    ]
    if not (cases := growing.sized_cases(cases, devices)):
        raise InputError(f"The sweep '{sweep.name}' needs two devices of one pool, and no pool has them.")
    options = with_absolute_paths(options)
    on_busy = _on_busy(options, fleet)
    secrets = masking.joined((case.secrets for case in cases), sweep.variables.values())
    masking.remember(secrets.values)  # one case may print another's
    manifest: Manifest = {
        "run_id": run_id,
        "is_masked": True,
        "versions": {
            "fleetmark": VERSION,
            "ray": importlib.metadata.version("ray"),
            "python": platform.python_version(),
        },
        "warnings": fleet.warnings,
        "missing_gpus": fleet.missing_gpus,
        "request": masking.request(options.for_manifest(), secrets, sweep.variables),
        "launch": launch or Launch(),
        "sweep": {
            "name": sweep.name,
            "device": fleet.kind,
            "on_busy": on_busy,
            "busy_wait": sweep.waits.busy_wait,
            "cases": [_as_planned(case) for case in cases],
        },
    }
    return Plan(replace(fleet, devices=devices), devices, cases, on_busy, manifest)


def for_resume(run: Run, options: RunOptions, fleet: Fleet, cases: list[Case]) -> Plan:
    """Plan the completion of a stored run, with its own devices and in its own order of cases."""
    original = RunOptions.from_manifest(run.manifest)
    grown = [case for case in run.planned_cases if "skipped_pools" in case]
    skipping = {json.loads(case["params"])["group"]: tuple(case["skipped_pools"]) for case in grown}
    cases = growing.with_groups(cases, skipping)
    # A suite may have grown since, which is no change of the user's. The stored plan says what to run.
    is_suite = not options.workloads and options.sweep in (None, *loader.SUITES)
    if is_suite and _suite_options(options) == _suite_options(original):
        stored_ids = set(run.case_ids)
        cases = [case for case in cases if case.case_id in stored_ids]
    resuming.refuse_changed_sweep(run, [_as_planned(case) for case in cases])
    resuming.refuse_missing_secrets(run, cases)
    masking.remember(masking.joined(case.secrets for case in cases).values)
    eligible = selection.matching(original.selection, fleet.devices)
    matched = resuming.match_devices(run, fleet.devices, eligible, options)
    planned_ids = {device.device_id for device in matched.to_use}
    in_use = [device for device in matched.to_use if device.device_id not in matched.replaced_by]
    if newly_replaced := len(matched.replaced_by.keys() - run.replaced_by.keys()):
        say(f"Replacing {count(newly_replaced, 'device')} that the cluster no longer has.")
    unplanned = sum(device.device_id not in planned_ids for device in eligible)
    if unplanned and not original.selection.max_per_pool:
        warn(f"The cluster has {count(unplanned, 'device')} that this run did not plan. It leaves them out.")
    if absent := sum(device.fault == resuming.ABSENT for device in in_use):
        advice = ""
        if matched.replaceable:
            advice = f" With --replace-absent, new devices would take the place of {matched.replaceable}."
        warn(f"The cluster no longer has {absent} of the run's {count(len(in_use), 'device')}.{advice}")

    warnings = [*run.manifest.get("warnings", ()), *fleet.warnings, *matched.warnings]
    manifest = run.manifest | {
        "replaced": [*run.manifest.get("replaced", ()), *matched.replaced],
        "replaced_by": matched.replaced_by,
        "warnings": list(dict.fromkeys(warnings)),
        "missing_gpus": matched.missing_gpus,
    }
    # A host may have been renamed since, and either name selects it.
    described = [*matched.to_use, *fleet.devices]
    selected_ids = {device.device_id for device in selection.matching(options.selection, described)}
    cases_by_id = {case.case_id: case for case in cases}
    return Plan(
        fleet=replace(fleet, devices=matched.to_use),
        stored_devices=matched.to_store,
        cases=[cases_by_id[case_id] for case_id in run.case_ids],
        on_busy=_on_busy(options, fleet),
        manifest=manifest,
        is_resume=True,
        left_out=frozenset(planned_ids - selected_ids),
    )


def check_torch(plan: Plan) -> None:
    """Say once for each pool where torch can't run. Raise ClusterError if nothing could be measured."""
    if not any(case.needs_torch for case in plan.cases):
        return
    devices = [device for device in plan.devices_in_use if device.device_id not in plan.left_out]
    by_problem: dict[str, list[DeviceInfo]] = defaultdict(list)
    for device in devices:
        if device.torch_problem:
            by_problem[device.torch_problem].append(device)
    sentences = [
        f"No workload can run on {listed(gpu.pool for gpu in gpus)} "
        f"({listed(gpu.host for gpu in gpus)}): {why}"
        for why, gpus in by_problem.items()
    ]
    has_usable_device = any(not (device.torch_problem or device.fault) for device in devices)
    if sentences and not has_usable_device and all(case.needs_torch for case in plan.cases):
        raise ClusterError(" ".join(sentences))
    for sentence in sentences:
        warn(sentence)


def _suite_options(options: RunOptions) -> tuple[object, ...]:
    """Return the options that decide which cases a suite has."""
    return options.sweep, options.workloads, set(options.overrides), options.duration


def _on_busy(options: RunOptions, fleet: Fleet) -> OnBusy:
    """Return the policy for a busy device. A CPU always has other programs, so waiting is of no use there."""
    return options.on_busy or ("wait" if fleet.kind == "gpu" else "run")


def _as_planned(case: Case) -> PlannedCase:
    files = {file.name: file.digest for file in case.files()}
    if case.source and case.source.imports:
        files[f"what {case.source.name} imports"] = hashlib.sha256(case.source.imports).hexdigest()
    planned = case_columns(case) | {"limits": asdict(case.limits), "files": files}
    if case.skipped_pools is not None:
        planned["skipped_pools"] = list(case.skipped_pools)
    return planned
