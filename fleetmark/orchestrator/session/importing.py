"""The work of `import`: reads results that were measured elsewhere, and saves them as a run."""

from collections.abc import Sequence

from fleetmark.orchestrator import VERSION
from fleetmark.orchestrator.inputs.importers.conversion import to_tables
from fleetmark.orchestrator.inputs.importers.outside_result import ImportRequest
from fleetmark.orchestrator.inputs.importers.registry import IMPORTERS, default_for
from fleetmark.orchestrator.model.errors import InputError, suggest
from fleetmark.orchestrator.model.formatting import count
from fleetmark.orchestrator.model.manifest import Manifest
from fleetmark.orchestrator.report.console import say, warn
from fleetmark.orchestrator.report.data_rows import comparison_of_run
from fleetmark.orchestrator.session.commands import options
from fleetmark.orchestrator.store import location
from fleetmark.orchestrator.store.reader import StoredRun
from fleetmark.orchestrator.store.whole_run import write_whole_run

MAX_REPORTED_RESULTS = 250_000  # with more, the report can take minutes and gigabytes


def import_file(asked: options.Import) -> StoredRun:
    """Make a run folder of outside results. If they are refused, no folder is created."""
    file = asked.file
    is_mapped = bool(asked.column or asked.metric)
    importer = IMPORTERS[asked.source] if asked.source else default_for(file, is_mapped)
    if is_mapped and not importer.column_fields:
        with_columns = [name for name, other in IMPORTERS.items() if other.column_fields]
        raise InputError(f"--column and --metric are for --from {' or '.join(with_columns)}.")
    request = ImportRequest(
        path=file,
        constants=_parse_assignments("--set", asked.constants, importer.set_fields),
        columns=_parse_assignments("--column", asked.column, importer.column_fields),
        warn=warn,
        metrics=asked.metric,
    )
    run_id = location.new_run_id()
    folder = location.choose(asked.output, run_id)
    results = importer.read(request)
    if not importer.column_fields and "pool" not in request.constants and file.stem in results.pool:
        warn(f"The pool is named '{file.stem}', after the file. Name its model with --set pool=NAME.")
    tables = to_tables(results, run_id, warn)
    manifest: Manifest = {
        "run_id": run_id,
        "versions": {"fleetmark": VERSION},
        "imported_from": file.name,
        "sweep": {"name": file.name},
    }
    run = write_whole_run(folder, manifest, tables.devices, tables.measurements, comparison_of_run)
    if max(len(results.value), run.measurements.num_rows) <= MAX_REPORTED_RESULTS:
        from fleetmark.orchestrator.report.html import page

        page.save(run)
    else:
        say("A run of this size gets no report.html automatically. `fleetmark report` makes one.")
    say(
        f"Imported {count(run.measurements.num_rows, 'measurement')} of "
        f"{count(run.devices.num_rows, 'device')} into {folder}"
    )
    return run


def _parse_assignments(option: str, texts: Sequence[str], fields: tuple[str, ...]) -> dict[str, str]:
    """Parse each FIELD=VALUE given to a repeatable option."""
    values: dict[str, str] = {}
    for text in texts:
        field, _, value = (part.strip() for part in text.partition("="))
        if field.lower() not in fields or not value:
            raise InputError(
                f"{option} {text} must be FIELD=..., with a known field. {suggest(field, fields)}"
            )
        if values.setdefault(field.lower(), value) != value:
            raise InputError(f"{option} gives {field} twice. To name several columns, join them with commas.")
    return values
