"""Makes the parts of an evidence file that a vendor reads without Fleetmark: a cover note and CSV sheets."""

import io
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator import VERSION
from fleetmark.orchestrator.analysis.acceptance.assessment import Assessment
from fleetmark.orchestrator.analysis.acceptance.findings import Verdict
from fleetmark.orchestrator.analysis.acceptance.rules import published_figures
from fleetmark.orchestrator.model.gpus.table import PUBLISHED_UNITS
from fleetmark.orchestrator.model.run import Run
from fleetmark.orchestrator.report import data_rows
from fleetmark.orchestrator.report.console import printable
from fleetmark.orchestrator.report.exporters import csv_rows
from fleetmark.orchestrator.report.grid import DataRow
from fleetmark.orchestrator.report.wording import verdict_text

DEVICE_FACTS = ["name", "vbios", "driver_version", "cuda_driver_version", "torch_version"]
ATTEMPT = ["device_id", "run_id", "case", "group_id", "attempt"]
CONDITION_COLUMNS = [
    *(*ATTEMPT, "started_at", "status", "value", "unit", "contention", "node_load", "node_peers"),
    *("uuid_confirmed", "gpu_busy_share", "sm_clock_mhz", "memory_clock_mhz", "temperature_c", "power_w"),
    *("power_limit_w", "throttle_reasons", "pcie_gen", "pcie_width", "warnings", "message"),
]
HEALTH_COLUMNS = [
    *(*ATTEMPT, "read_at", "signal", "part", "before", "after", "growth", "text_before", "text", "unchecked")
]
PUBLISHED_COLUMNS = [
    *("model", "case", "unit", "origin", "typical", "warn_under", "fail_under"),
    *("low", "high", "reports", "sources"),
]
CONTENTS = """\
report.html      The verdicts, with charts.
rejects.csv      Each reject: its serial number, its findings, and what was measured and required.
samples.csv      Every raw sample of the rejects.
conditions.csv   Every attempt of the rejects, with clocks, heat and power. `contention` is `clean` if no
                 other program was seen on the device before, during or after it, and `contended` if one was.
                 If it is `unknown` or empty, other programs can't be ruled out.
health.csv       The rejects' health readings, such as ECC errors and Xids.
published.csv    The published figures that the rejects were judged against, with their sources.
criteria.json    The terms that the devices were judged against, if any.
runs/            The measurements of the rejects and their peers, as Parquet.
reference/       The earlier good run that the devices were judged against, if any.
evidence.json    The list of these runs, and the verdicts that they gave.

Credentials, URIs and local folders are replaced by placeholders such as <folder-1>.
To get the same verdicts, with no GPU and no network, run `fleetmark check` on this zip file.
"""


def files(
    assessment: Assessment, runs: Iterable[Run], reject_ids: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Yield a file's name and its next piece of text. The long sheets come run by run, to save memory.

    `runs` are the oldest first, and `reject_ids` are as they store them.
    """
    is_reject = pc.field("device_id").isin(pa.array(reject_ids, pa.string()))

    def of_rejects(table: pa.Table | None, columns: list[str]) -> list[DataRow]:
        return table.select(columns).filter(is_reject).to_pylist() if table else []

    devices: list[DataRow] = []
    contention: Counter[object] = Counter()
    for number, run in enumerate(runs):
        attempts = of_rejects(run.measurements, [*CONDITION_COLUMNS, "samples"])
        contention.update(attempt["contention"] for attempt in attempts)
        devices += of_rejects(run.devices, ["device_id", *DEVICE_FACTS])
        is_first = number == 0
        yield "samples.csv", _csv(_samples(attempts), [*ATTEMPT, "sample", "value", "unit"], is_first)
        yield "conditions.csv", _csv(attempts, CONDITION_COLUMNS, is_first)
        yield "health.csv", _csv(of_rejects(run.health, HEALTH_COLUMNS), HEALTH_COLUMNS, is_first)
    yield "README.txt", _cover_note(assessment, contention)
    yield "rejects.csv", _csv(_rejects(assessment, devices), [*data_rows.VERDICT_COLUMNS, *DEVICE_FACTS])
    yield "published.csv", _csv(_published(assessment, reject_ids), PUBLISHED_COLUMNS)


def _cover_note(assessment: Assessment, contention: Counter[object]) -> str:
    lines = [f"Evidence from Fleetmark {VERSION}", "", verdict_text.tally(assessment), ""]
    for judgement in assessment.judgements:
        if judgement.verdict == Verdict.FAIL:
            row = verdict_text.describe(judgement)
            names = (
                row.device_id,
                row.serial and f"serial {row.serial}",
                row.pool,
                row.host,
                row.pci_address and f"PCI {row.pci_address}",
            )
            lines += [", ".join(filter(None, names)), *(f"    {finding}" for finding in row.findings), ""]
    if attempts := contention.total():
        clean, contended = contention["clean"], contention["contended"]
        lines += [
            f"Attempts on the rejects: {clean:,} with no other program on the device, "
            f"{contended:,} with one, and {attempts - clean - contended:,} where that is not known.",
            "",
        ]
    return "\n".join([*map(printable, lines), CONTENTS])


def _rejects(assessment: Assessment, devices: list[DataRow]) -> Iterator[DataRow]:
    newest_facts = {device["device_id"]: device for device in devices}
    for judgement in assessment.judgements:
        if judgement.verdict == Verdict.FAIL:
            facts = newest_facts[judgement.device.stored_id] if judgement.device else {}
            yield {**facts, **data_rows.verdict_row(judgement)}


def _samples(attempts: list[DataRow]) -> Iterator[DataRow]:
    for attempt in attempts:
        samples = attempt["samples"]
        for number, value in enumerate(samples if isinstance(samples, list) else [], 1):
            yield {**attempt, "sample": number, "value": value}


def _published(assessment: Assessment, reject_ids: Collection[str]) -> Iterator[DataRow]:
    devices = assessment.fleet.devices
    ids = [device_id for device_id, device in devices.items() if device.stored_id in reject_ids]
    for standing in assessment.fleet.published:
        if not standing.figures["device_id"].isin(ids).any():
            continue
        bar, published = standing.bar, standing.bar.published
        yield {
            "model": bar.model.name,
            "case": standing.figures["case"].iloc[0],
            "unit": PUBLISHED_UNITS[standing.case.task.workload][0],
            "origin": bar.origin.name.lower(),
            "typical": bar.typical,
            "warn_under": bar.warn_under,
            "fail_under": bar.fail_under or None,
            "low": published and published.low,
            "high": published and published.high,
            "reports": published and published.reports,
            "sources": published_figures.sources(published) if published else bar.model.source,
        }


def _csv(rows: Iterable[DataRow], columns: Sequence[str], with_header: bool = True) -> str:
    text = io.StringIO()
    csv_rows.write_rows(rows, columns, text, with_header)
    return text.getvalue()
