"""Makes cases from sweep text, and run folders from made-up results."""

from fleetmark.orchestrator.inputs.sweeps import loader
from fleetmark.orchestrator.inputs.sweeps.expand import Expansion
from fleetmark.orchestrator.model.case import Case
from fleetmark.orchestrator.model.device import DeviceInfo
from fleetmark.orchestrator.model.manifest import case_columns
from fleetmark.orchestrator.model.measurement import Measurement
from fleetmark.orchestrator.node.describe import describe_file
from fleetmark.orchestrator.node.hardware import host
from fleetmark.orchestrator.report.data_rows import comparison_of_run
from fleetmark.orchestrator.store.folder import open_folder
from fleetmark.orchestrator.store.writer import RunWriter

CPU = DeviceInfo(device_id="CPU-0", kind="cpu", name="cpu", pool="cpu", **host.facts())


def expand(sweep=None, *, workloads=(), overrides=(), kind="cpu"):
    """The cases, and the files that they need."""
    expansion = Expansion(loader.load(sweep and str(sweep), workloads, overrides))
    files = expansion.inputs.contents
    described = {source: describe_file(source, files[source], {}) for source in expansion.sources}
    return expansion.cases(kind, described), files


def case(label="gemm[n=1]", **fields):
    defaults = {"case_id": label, "label": label, "workload": label.split("[")[0], "version": 1, "params": {}}
    return Case(**defaults | fields)


def device(name, pool="T4", host=None, run_id="run", **fields):
    return {"run_id": run_id, "device_id": name, "pool": pool, "host": host or name, **fields}


def result(device, value=None, of=None, attempt=1, **fields):
    figures = {
        "status": "ok",
        "value": value,
        "unit": "s",
        "higher_is_better": False,
        "implementation": "torch",
    }
    of = of or case()
    named = {name: device[name] for name in ("run_id", "device_id", "host", "pool")} | case_columns(of)
    measurement = Measurement(**named, attempt=attempt, attempt_reason="first" if attempt == 1 else "retry")
    if benchmark := fields.pop("benchmark", None):
        measurement = measurement.of_benchmark(of, benchmark)
    return vars(measurement) | ({} if value is None else figures) | fields


def key_of(row, *more):
    """The columns that tie telemetry or layers to this result."""
    return {name: row[name] for name in ("run_id", "device_id", "case_id", "attempt", *more)}


def planned(case):
    skipped = {} if case.skipped_pools is None else {"skipped_pools": list(case.skipped_pools)}
    return case_columns(case) | {"limits": vars(case.limits)} | skipped


def start_run(folder, devices, cases, **options):
    run_id = devices[0].run_id if isinstance(devices[0], DeviceInfo) else devices[0]["run_id"]
    manifest = {"run_id": run_id, "sweep": {"cases": [planned(c) for c in cases]}}
    return RunWriter(open_folder(folder), manifest, devices, **options)


def finish(writer):
    return writer.finish("finished", comparison_of_run).folder.location


def write_run(folder, devices, results):
    writer = start_run(folder, devices, [])
    writer.add(results, [])
    return finish(writer)


def measurements_of(tables):
    """The rows of an import, as records."""
    rows = tables.measurements.to_pylist(maps_as_pydicts="strict")
    return [Measurement(**row | {"warnings": tuple(row["warnings"])}) for row in rows]
