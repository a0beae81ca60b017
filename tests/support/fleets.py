"""Simulated measurements of whole fleets, for the statistics. None of it is a measured figure."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa

from fleetmark.orchestrator.analysis.acceptance import assessment
from fleetmark.orchestrator.analysis.diff import changes
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.analysis.statistics import levels
from fleetmark.orchestrator.model.run import Run
from fleetmark.orchestrator.report import data_rows
from fleetmark.orchestrator.report.wording import verdict_text
from fleetmark.orchestrator.store import schema

# Each has a standard deviation of 1.
NOISES = {
    "normal": lambda generator, shape: generator.normal(size=shape),
    "t3": lambda generator, shape: generator.standard_t(3, shape) / 3**0.5,
    "exponential": lambda generator, shape: generator.exponential(size=shape),
}


def simulated(values, pool="T4", per_host=1, run_id="run", **columns):
    """A run in memory, from seconds by device and case. Other columns are broadcast to that shape."""
    devices, cases = np.shape(values)
    names = np.array([f"GPU-{pool}-{n}" for n in range(devices)])
    hosts = np.array([f"{pool}-host{n // per_host}" for n in range(devices)])
    labels = np.array([f"work{n % 5}[n={n}]" for n in range(cases)])
    given = {
        "value": values,
        "device_id": names[:, None],
        "host": hosts[:, None],
        "case": labels,
        "case_id": labels,
    }
    given |= {
        "workload": [label.partition("[")[0] for label in labels],
        "run_id": run_id,
        "pool": pool,
        "attempt": 1,
    }
    given |= {
        "status": "ok",
        "unit": "s",
        "higher_is_better": False,
        "implementation": "torch",
        "params": "{}",
    }
    flags = columns.pop("warnings", {})
    arrays = {
        name: np.broadcast_to(value, (devices, cases)).ravel() for name, value in (given | columns).items()
    }
    arrays["warnings"] = [flags.get(divmod(n, cases), []) for n in range(devices * cases)]
    measurements = pa.table(
        [
            pa.array(arrays[f.name], f.type) if f.name in arrays else pa.nulls(devices * cases, f.type)
            for f in schema.MEASUREMENTS
        ],
        schema.MEASUREMENTS,
    )
    rows = [
        {"device_id": n, "host": h, "pool": pool, "name": pool}
        for n, h in zip(names.tolist(), hosts.tolist(), strict=True)
    ]
    manifest = {"run_id": run_id, "state": "finished", "sweep": {"name": "standard"}}
    return Run(run_id, manifest, schema.table(rows, schema.DEVICES), measurements)


def healthy(generator, devices, cases=50, spread=0.017, own=0.0, noise="normal"):
    """`own` is the share of the variance that follows a device through all its cases."""
    lasting, passing = generator.normal(size=(devices, 1)), NOISES[noise](generator, (devices, cases))
    return np.exp(spread * (own**0.5 * lasting + (1 - own) ** 0.5 * passing))


def outlying(values):
    """The numbers of the devices that fail against their peers, without the slow tables around that rule."""
    found = levels.of_pool(np.log(values), np.arange(len(values)), 0 * values, values > 0)
    return set(np.flatnonzero(found.is_certain.any(1)))


def record_of(*runs):
    return Record.of(runs)


def checked_together(runs, criteria=(), reference=None):
    """What `check` prints: its rows as in JSON, its notes and its tally."""
    result = assessment.check(record_of(*runs), criteria, reference and record_of(reference))
    return SimpleNamespace(
        rows=[data_rows.verdict_row(judgement) for judgement in result.judgements],
        counts=result.counts,
        notes=verdict_text.notes(result),
        tally=verdict_text.tally(result),
    )


def checked(run, criteria=(), reference=None):
    return checked_together([run], criteria, reference)


def failing(values, **columns):
    return {
        row["device_id"] for row in checked(simulated(values, **columns)).rows if row["verdict"] == "fail"
    }


def verdicts(old, new, **options):
    return [row.verdict for row in changes.diff(simulated(old), simulated(new, **options)).rows]
