"""Writes an evidence file."""

import contextlib
import os
import re
import tempfile
import zipfile
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator import VERSION
from fleetmark.orchestrator.analysis.acceptance.assessment import Assessment
from fleetmark.orchestrator.analysis.acceptance.findings import Verdict
from fleetmark.orchestrator.analysis.acceptance.rules.pairs import SlowGpuLink
from fleetmark.orchestrator.analysis.procurement.ranking import RankOptions
from fleetmark.orchestrator.model.errors import InputError, StorageError
from fleetmark.orchestrator.model.formatting import count, listed
from fleetmark.orchestrator.report import claim_sheets
from fleetmark.orchestrator.report.console import say
from fleetmark.orchestrator.report.html import page
from fleetmark.orchestrator.session import replacing
from fleetmark.orchestrator.session.claim import archive
from fleetmark.orchestrator.session.claim.criteria_lines import criteria_lines
from fleetmark.orchestrator.session.claim.redaction import Redactor
from fleetmark.orchestrator.session.claim.unpacking import Claim
from fleetmark.orchestrator.session.judging import Judged
from fleetmark.orchestrator.store import schema, warning
from fleetmark.orchestrator.store.folder import LocalFolder, as_json, as_parquet
from fleetmark.orchestrator.store.reader import StoredRun, read_run, stream_runs


def pack(judge: Callable[[], Judged], path: Path) -> None:
    """Write the evidence for the rejects that `judge` finds.

    An assessment of many nights takes most of a gigabyte, so that of the originals is freed before their
    copies are judged, and both are before this returns.
    """
    with tempfile.TemporaryDirectory(prefix="fleetmark-evidence-") as temporary:
        root = LocalFolder(Path(temporary))
        judged = judge()
        replacing.check_claim(path, judged)
        reject_ids = _stored_ids_of_rejects(judged.assessment)
        index = _copy_inputs(judged, reject_ids, root)
        unclaimed_pools = _unclaimed_pools(judged.assessment, reject_ids)
        del judged
        sizes = [file.stat().st_size for file in root.path.rglob("*") if file.is_file()]
        if sum(sizes) > archive.MAX_UNPACKED_BYTES or len(sizes) > archive.MAX_FILES:
            raise InputError("These runs are too large for an evidence file. Give fewer, or add --pool.")
        with warning.shown_by(lambda _: None):  # the originals have given their warnings
            _write_for_people(Claim(path.name, root.path, index), reject_ids, path)
        _write_zip(root.path, path)

    rejects = sum(verdicts.count(Verdict.FAIL) for verdicts in index["verdicts"].values())
    say(f"Wrote {path}, with the evidence for {count(rejects, 'reject')}.")
    if not rejects:
        warning.issue(f"Nothing fails, so {path} makes no claim.")
    elif unclaimed_pools:
        warning.issue(
            f"{path} also has the figures of {listed(unclaimed_pools)}, where nothing fails. "
            "--pool narrows it."
        )


def _unclaimed_pools(assessment: Assessment, reject_ids: Collection[str]) -> list[str]:
    """List the pools in which nothing fails."""
    devices = assessment.fleet.devices.values()
    claimed = {device.pool for device in devices if device.stored_id in reject_ids}
    claimed |= {one.findings[0].pool or "" for one in assessment.judgements if one.verdict == Verdict.FAIL}
    return sorted({device.pool for device in devices} - claimed)


def _stored_ids_of_rejects(assessment: Assessment) -> set[str]:
    """Return the devices that fail, and those at the ends of a link that fails."""
    ids, links = set(), set()
    for judgement in assessment.judgements:
        if judgement.verdict != Verdict.FAIL:
            continue
        finding = judgement.findings[0]
        if judgement.device:
            ids.add(judgement.device.stored_id)
        elif isinstance(finding, SlowGpuLink):
            ids.update(finding.gpus)
        elif finding.nodes:
            links.add(finding.nodes)
    for judgement in assessment.judgements:
        if judgement.device and any(finding.nodes in links for finding in judgement.findings):
            ids.add(judgement.device.stored_id)
    return ids


def _copy_inputs(judged: Judged, reject_ids: Collection[str], root: LocalFolder) -> archive.Index:
    """Write all that the verdicts rest on into `root`, and return the index of it."""
    redactor = Redactor()

    def copy(kind: str, runs: Sequence[tuple[StoredRun, pa.Table]]) -> list[archive.PackedRun]:
        copies = []
        for number, (run, devices) in enumerate(runs, 1):
            name = f"{kind}/{number:03}"
            _copy_run(run, devices, reject_ids, redactor, LocalFolder(root.path / name))
            copies.append(archive.PackedRun(folder=name, label=run.label))
        return copies

    # A device is held only to those of its own model, so the reference's other models stay out.
    models = pa.array({name for run in judged.runs for name in run.devices["name"].to_pylist()}, pa.string())
    reference = [(run, run.devices.filter(pc.field("name").isin(models))) for run in judged.reference_runs]
    criteria = judged.assessment.fleet.criteria
    index = archive.Index(
        format_version=archive.FORMAT_VERSION,
        fleetmark_version=VERSION,
        runs=copy("runs", [(run, run.devices) for run in judged.runs]),
        reference=copy("reference", [(run, devices) for run, devices in reference if devices.num_rows]),
        has_criteria=bool(criteria),
        max_age_s=judged.assessment.fleet.max_age.total_seconds(),
        verdicts=archive.verdicts_of(judged.assessment),
    )
    if criteria:
        root.write(archive.CRITERIA, as_json(criteria_lines(judged.assessment.fleet, redactor)))
    root.write(archive.INDEX, as_json(index))
    return index


def _copy_run(
    judged_run: StoredRun,
    devices: pa.Table,
    reject_ids: Collection[str],
    redactor: Redactor,
    folder: LocalFolder,
) -> None:
    """Write a redacted run folder of these devices. Only the rejects keep their samples and telemetry."""
    with warning.shown_by(lambda _: None):
        run = read_run(judged_run.folder)  # with all its columns, and its pools without a label
    is_kept = pc.field("device_id").isin(devices["device_id"].combine_chunks())
    is_in_kept_pool = pc.field("pool").isin(
        pa.array(map(judged_run.stored_pool, devices["pool"].unique().to_pylist()), pa.string())
    )
    rejects = pa.array(reject_ids, pa.string())
    # A burn-in's window with a message has raised a flag, which bears on any device's verdict.
    is_needed_window = is_kept & (pc.field("device_id").isin(rejects) | pc.field("message").is_valid())

    # Selecting the schema's columns leaves out any that the user added.
    measurements = run.measurements.select(schema.MEASUREMENTS.names).filter(is_kept & is_in_kept_pool)
    samples = pc.if_else(pc.is_in(measurements["device_id"], rejects), measurements["samples"], None)
    health = run.health or schema.HEALTH.empty_table()
    tables = {
        "devices": run.devices.select(schema.DEVICES.names).filter(is_kept & is_in_kept_pool),
        "measurements": measurements.set_column(
            measurements.column_names.index("samples"), "samples", samples
        ),
        "health": health.select(schema.HEALTH.names).filter(is_kept),
        "telemetry": run.read_table("telemetry", is_needed_window).select(schema.TELEMETRY.names),
    }
    for name, table in tables.items():
        folder.write(f"{name}.parquet", as_parquet([redactor.table(table)]))

    manifest: dict[str, Any] = _without_folders(dict(run.manifest), redactor)
    losses = [loss.replace(str(run.folder), f"the run {run.run_id}") for loss in run.losses]
    manifest["warnings"] = [*manifest.get("warnings", ()), *losses]
    manifest.pop("launch", None)  # the cluster's address is none of the vendor's business
    manifest.pop("former_case_ids", None)  # a weak secret could be guessed from them
    manifest = redactor.value(manifest) | {"is_masked": True}
    manifest["tables"] = {
        name: {"rows": table.num_rows, "columns": table.column_names} for name, table in tables.items()
    }
    folder.write(schema.MANIFEST, as_json(manifest))


def _without_folders(manifest: dict[str, Any], redactor: Redactor) -> dict[str, Any]:
    """Hide the folders of the sweep and of the workloads' files. A relative path looks like any text."""
    if "request" in manifest:
        request = manifest["request"] = dict(manifest["request"])
        if request.get("sweep"):
            request["sweep"] = redactor.path(request["sweep"])
        request["workloads"] = [
            re.sub(r"^[^:]+", lambda file: redactor.path(file[0]), workload)
            for workload in request.get("workloads", ())
        ]
    if name := manifest.get("sweep", {}).get("name"):
        manifest["sweep"] = manifest["sweep"] | {"name": redactor.path(name)}
    return manifest


def _write_for_people(claim: Claim, reject_ids: Collection[str], path: Path) -> None:
    """Check that the copies give the same verdicts, and write the report and the sheets beside them.

    Those are made from the redacted copies, so they show nothing that the copies lack.
    """
    assessment = claim.judge().assessment
    if changed := archive.differing(archive.verdicts_of(assessment), claim.index["verdicts"]):
        raise StorageError(
            f"{path} was not written, as it would give other verdicts for {listed(changed)}. "
            "If a run is still going on, pack it when it has ended."
        )
    root, fleet = LocalFolder(claim.root), assessment.fleet
    content = page.render(
        fleet.record, RankOptions(), fleet.criteria, reference=fleet.reference, max_age=fleet.max_age
    )
    root.write(page.NAME, content)
    # The sheets have every attempt of the rejects, with its samples. The index lists the oldest run first.
    runs = (run for location in claim.locations(claim.index["runs"]) for run in stream_runs([location]))
    for name, text in claim_sheets.files(assessment, runs, reject_ids):
        try:
            with (claim.root / name).open("ab") as sheet:
                sheet.write(text.encode(errors="replace"))
        except OSError as error:
            raise StorageError(f"Can't write {name} in {root}: {root.reason(error)}.") from error


def _write_zip(root: Path, path: Path) -> None:
    """Zip a folder straight to the disk. The file appears whole or not at all."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as content:
            with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as zipped:
                for file in sorted(filter(Path.is_file, root.rglob("*"))):
                    zipped.write(file, file.relative_to(root))
            content.flush()
            os.fsync(content.fileno())
        partial.replace(path)
    except OSError as error:
        raise StorageError(f"Can't write {path}: {error.strerror or error}.") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
