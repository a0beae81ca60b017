"""Plans the runs that settle a device's findings. Each loads the whole host, as the failed test did."""

import hashlib
import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fleetmark.orchestrator.analysis.acceptance.findings import Finding
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetDevice, FleetResults
from fleetmark.orchestrator.model.manifest import Manifest, PlannedCase
from fleetmark.orchestrator.model.run import Run

# Where Ray unpacks a job's working directory, which it deletes when the job ends.
JOB_FOLDER = re.compile(r"^.*?/runtime_resources/working_dir_files/[^/]+/")


@dataclass(frozen=True, kw_only=True)
class RetestPlan:
    """The command and the options of a re-test."""

    command: str  # run or submit
    address: str | None
    sweep: str | None
    workloads: tuple[str, ...]
    overrides: tuple[str, ...]
    duration: str | None
    on_cpus: bool
    exhaustive: bool = False
    pool: str | None = None
    hosts: tuple[str, ...] = ()  # none stands for the whole pool
    output: str | None = None  # in the folder of runs that was checked, so that the next check has it

    def command_line(self) -> str:
        words = ["fleetmark", self.command, self.sweep, "--exhaustive" if self.exhaustive else None]
        options = {
            "--workload": self.workloads,
            "--set": self.overrides,
            "--duration": [self.duration],
            "--device": ["cpu"] if self.on_cpus else [],
            "--address": [self.address],
            "--pool": [self.pool],
            "--host": self.hosts,
            "--output": [self.output],
        }
        for flag, values in options.items():
            words += [word for value in values if value for word in (flag, value)]
        return shlex.join(filter(None, words))


@dataclass(frozen=True)
class _Sweep:
    """A sweep as its newest run on a pool had it."""

    plan: RetestPlan
    run: Run
    cases: dict[str, PlannedCase]  # by label


class RetestPlanner:
    """Chooses as few sweeps as have all the cases in question."""

    def __init__(self, fleet: FleetResults) -> None:
        self._newest_run = fleet.runs[-1].run_id
        self._pools_of_host: dict[str | None, set[str]] = defaultdict(set)
        for device in fleet.devices.values():
            self._pools_of_host[device.host].add(device.pool)
        self._pools_on_mixed_hosts = {
            pool for host, pools in self._pools_of_host.items() if host and len(pools) > 1 for pool in pools
        }
        self._sweeps: dict[str, dict[object, _Sweep]] = defaultdict(dict)  # by pool, the newest first
        rows = fleet.record.rows
        self._measured = set(rows.loc[~rows["run_number"].isin(_imports(fleet.runs)), "device_id"].unique())
        self._imported = set(rows["device_id"].unique()) - self._measured
        pieces = rows[["case", "parent_case_id"]].dropna().drop_duplicates().to_numpy().tolist()
        for run in reversed(fleet.runs):
            if run.is_imported:
                continue
            plan = _same_sweep(run.manifest)
            for pool in run.devices["pool"].unique().to_pylist():
                if (plan, *run.case_ids) not in self._sweeps[pool]:
                    self._sweeps[pool][(plan, *run.case_ids)] = _Sweep(
                        plan, run, _cases_by_label(run, pieces)
                    )

    def plans(
        self, findings: Sequence[Finding], device: FleetDevice | None, open_cases: Sequence[str] = ()
    ) -> list[RetestPlan]:
        """Plan the re-tests of a device, a link or a pool. Imported results have none.

        `open_cases` are the device's other cases that would keep it from passing.
        """
        pool = device.pool if device else findings[0].pool
        sweeps = list(self._sweeps.get(pool or "", {}).values())
        if not sweeps or (device and device.device_id in self._imported):
            return []
        if device is None and not (findings[0].retest_hosts or findings[0].nodes or findings[0].is_shared):
            return []
        # A host of two pools is loaded by both.
        names_pool = not device or not device.host or len(self._pools_of_host[device.host]) == 1
        own_hosts = (device.host,) if device and device.host else ()
        is_shared = all(finding.is_shared for finding in findings)
        having = (one for one in findings if one.retest_hosts)
        partners = {case: one.retest_hosts for one in having for case in (one.case, *one.other_cases)}
        wanted = [case for one in findings for case in (one.case, *one.other_cases) if case]
        plans = []
        for sweep, cases in _fewest(sweeps, [*wanted, *open_cases]):
            plan = replace(sweep.plan, pool=sweep.run.stored_pool(pool or ""))
            alone = [sweep.cases[case] for case in cases if case not in partners]
            hosts = [host for case in [*cases, None] for host in partners.get(case, ())]
            if is_shared or any(case.get("group_scope") in ("pairs", "pool") for case in alone):
                if pool in self._pools_on_mixed_hosts:  # alone, it would load its hosts only in part
                    plan = replace(plan, pool=None)
            elif hosts:  # so few hosts can afford every pair
                has_pairs = any("pairs" in str(sweep.cases[case].get("group_scope")) for case in cases)
                plan = replace(plan, exhaustive=has_pairs, hosts=tuple(dict.fromkeys([*hosts, *own_hosts])))
            else:
                plan = replace(plan, pool=plan.pool if names_pool else None, hosts=own_hosts)
            plans.append(self._with_output(plan, sweep.run))
        return plans

    def _with_output(self, plan: RetestPlan, run: Run) -> RetestPlan:
        """Name a folder beside the run's. The name changes with each newer run, so it is always free."""
        if run.path_beside is None:
            return plan
        subject = re.sub(r"[^\w.-]+", "-", plan.hosts[0] if plan.hosts else plan.pool or "all")
        purpose = (self._newest_run, run.run_id, plan.pool, plan.hosts, plan.exhaustive)
        digest = hashlib.sha256(ascii(purpose).encode()).hexdigest()[:6]
        return replace(plan, output=run.path_beside(f"retest-{subject}-{digest}"))


def _imports(runs: Sequence[Run]) -> list[int]:
    return [number for number, run in enumerate(runs) if run.is_imported]


def _fewest(newest_first: list[_Sweep], cases: list[str]) -> list[tuple[_Sweep, list[str]]]:
    """Cover the cases in order, each time with the sweep that has most. With no case, take the newest."""
    chosen = []
    left = [case for case in dict.fromkeys(cases) if any(case in sweep.cases for sweep in newest_first)]
    while left:
        having = (sweep for sweep in newest_first if left[0] in sweep.cases)
        best = max(having, key=lambda sweep: len(sweep.cases.keys() & left))
        chosen.append((best, [case for case in left if case in best.cases]))
        left = [case for case in left if case not in best.cases]
    return chosen or [(newest_first[0], [])]


def _cases_by_label(run: Run, pieces: list[list[str]]) -> dict[str, PlannedCase]:
    """Return each planned case under its label, and under those of its loads or benchmarks."""
    by_id = {case["case_id"]: case for case in run.planned_cases}
    planned = {case["case"]: case for case in run.planned_cases}
    return planned | {label: by_id[parent] for label, parent in pieces if parent in by_id}


def _same_sweep(manifest: Manifest) -> RetestPlan:
    sweep = manifest.get("sweep", {})
    request = manifest.get("request") or {"sweep": sweep.get("name")}
    launch = manifest.get("launch", {})
    name, workloads = request.get("sweep"), request.get("workloads", ())
    was_in_a_job = any(map(JOB_FOLDER.match, [name or "", *workloads]))
    return RetestPlan(
        command="submit" if was_in_a_job else launch.get("command", "run"),
        address=launch.get("address"),
        sweep=name and JOB_FOLDER.sub("", name),
        workloads=tuple(JOB_FOLDER.sub("", workload) for workload in workloads),
        overrides=tuple(request.get("overrides", ())),
        duration=request.get("duration"),
        on_cpus=sweep.get("device") == "cpu",
    )
