"""The public functions. Each imports what it needs when called, so that `import fleetmark` stays quick."""

from __future__ import annotations

import enum
import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import MISSING, Field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, get_args

from fleetmark.orchestrator.model.errors import ClusterError
from fleetmark.orchestrator.model.masking import without_secrets
from fleetmark.orchestrator.model.options import Location, RunOptions
from fleetmark.orchestrator.session.commands import arguments, options

if TYPE_CHECKING:
    import pandas as pd

    from fleetmark.orchestrator.report.result import Result

Options = TypeVar("Options")
T = TypeVar("T")

# These are floats even where no row has a number, so that arithmetic works on any result.
FLOAT_COLUMNS = """
    measured_value required_value score price_per_hour score_per_dollar break_even_price score_per_watt
    power_w equivalent_devices chance_best delivered_share rate cost_per_million monthly_cost ci_low ci_high
    total_cost hours break_even_utilization break_even_months
    cost_without_rejects monthly_saving change old new max_slowdown time_ms share speedup pass_ms
    power_limit_w default_power_limit_w slowdown growth pool_slowdown
""".split()  # noqa: SIM905


def _takes(record: type[Options]) -> Callable[[Callable[[Options], T]], Callable[..., T]]:
    """Give a function a parameter for each option of a record, and list those in its docstring."""
    declared = {field.metadata["keyword"] or field.name: field for field in arguments.options_of(record)}
    parameters = sorted((_parameter(*item) for item in declared.items()), key=lambda one: one.kind)

    def decorate(function: Callable[[Options], T]) -> Callable[..., T]:
        signature = inspect.signature(function).replace(parameters=parameters)

        @functools.wraps(function)
        def with_keywords(*values: object, **keywords: object) -> T:
            try:
                given = signature.bind(*values, **keywords)
            except TypeError as error:
                raise TypeError(f"{function.__name__}() {error}") from None
            given.apply_defaults()
            by_field = {declared[keyword].name: value for keyword, value in given.arguments.items()}
            return function(arguments.fill(record, by_field))

        lines = (f"    {keyword}: {field.metadata['help']}" for keyword, field in declared.items())
        with_keywords.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Args:", *lines])
        with_keywords.__signature__ = signature  # type: ignore[attr-defined]
        with_keywords.__annotations__ = {one.name: one.annotation for one in parameters}
        with_keywords.__annotations__["return"] = signature.return_annotation
        return with_keywords

    return decorate


def _parameter(keyword: str, field: Field[Any]) -> inspect.Parameter:
    """Describe an option as a parameter, with all the types that `arguments.fill` takes for it."""
    accepted: Any = field.type
    if arguments.is_repeatable(field):
        item = get_args(field.type)[0]
        accepted = item | Iterable[item]  # type: ignore[valid-type]
    elif arguments.is_path(field):
        accepted = Location if field.type is Path else Location | None
    if also := field.metadata["also"]:
        accepted |= also
    kind: Any = inspect.Parameter.KEYWORD_ONLY
    if not field.metadata["flag"]:
        is_many = arguments.is_repeatable(field)
        kind = inspect.Parameter.VAR_POSITIONAL if is_many else inspect.Parameter.POSITIONAL_OR_KEYWORD
    default = inspect.Parameter.empty if field.default is MISSING else field.default
    return inspect.Parameter(keyword, kind, default=default, annotation=accepted)


def _frame(result: Result) -> pd.DataFrame:
    """Make a DataFrame of a result's rows. Its `attrs` get the rest."""
    import pandas as pd

    from fleetmark.orchestrator.store import schema

    columns = list(result.columns)
    if columns == schema.COMPARISON.names:  # with the types that comparison.parquet has
        table = schema.table(result.rows, schema.COMPARISON).to_pandas()
    else:
        rows = [[_plain(row.get(name)) for name in columns] for row in result.rows]
        floats = {name: float for name in columns if name in FLOAT_COLUMNS}
        table = pd.DataFrame(rows, columns=columns).astype(floats)
    table.attrs.update({"exit_code": int(result.exit_code), "notes": result.notes, **result.attrs})
    return table


def _plain(value: object) -> object:
    """Replace our enums with their text, so that the frame can be saved and read without Fleetmark."""
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.value if isinstance(value, enum.Enum) else value


# Those that work on a cluster do so in a child process. `child_driver.py` says why.


@_takes(RunOptions)
def run(asked: RunOptions) -> Path | str:
    """Run a sweep as `fleetmark run` does, and return its run folder, or the URI that it was given.

    Failed measurements are rows, not exceptions. `check` says whether the devices pass.
    """
    from fleetmark.orchestrator.session import child_driver

    return child_driver.run(asked)


@_takes(options.Submit)
def submit(asked: options.Submit) -> pd.DataFrame:
    """Run a sweep through Ray's Jobs API, as `fleetmark submit` does, and return its comparison.

    The suite `preflight` returns its verdicts instead. `attrs["output"]` is the run folder on this side.
    """
    from fleetmark.orchestrator.session import child_driver
    from fleetmark.orchestrator.session.commands import cluster_work, run_summary
    from fleetmark.orchestrator.store.folder import open_folder

    folder, job_code = child_driver.call(cluster_work.submit, asked)
    output = without_secrets(str(folder))
    if job_code == ClusterError.exit_code:
        raise ClusterError(f"The job ended early; see its log. What it measured is in {output}.")
    frame = _frame(run_summary.summarise(open_folder(folder), is_brief=False))
    frame.attrs.update(exit_code=max(job_code, frame.attrs["exit_code"]), output=output)
    return frame


@_takes(options.Devices)
def devices(asked: options.Devices) -> pd.DataFrame:
    """List the devices and check them, as `fleetmark devices` does. `address` may be a dashboard's URL."""
    from fleetmark.orchestrator.session import child_driver
    from fleetmark.orchestrator.session.commands import cluster_work

    asked = replace(asked, run=child_driver.on_callers_cluster(asked.run))
    return _frame(child_driver.call(cluster_work.devices, asked))


@_takes(options.Selftest)
def selftest(asked: options.Selftest) -> pd.DataFrame:
    """Test that Fleetmark measures correctly, as `fleetmark selftest` does, by device and test."""
    from fleetmark.orchestrator.session import child_driver
    from fleetmark.orchestrator.session.commands import cluster_work

    asked = replace(asked, run=child_driver.on_callers_cluster(asked.run))
    return _frame(child_driver.call(cluster_work.selftest, asked))


@_takes(options.Workloads)
def list_workloads(asked: options.Workloads) -> pd.DataFrame:
    """List the built-in workloads, or those of a .py file, as `fleetmark workloads` does."""
    from fleetmark.orchestrator.session.commands import catalogue

    return _frame(catalogue.workloads(asked))


@_takes(options.Runs)
def load(asked: options.Runs) -> pd.DataFrame:
    """Read every row of the runs' measurements.parquet, retries included. They may be unfinished.

    A damaged part, and rows or columns that an edit removed, give a `UserWarning`.
    """
    from fleetmark.orchestrator.store.reader import read_runs

    return read_runs(asked.runs)[1].to_pandas(maps_as_pydicts="lossy")


@_takes(options.Compare)
def compare(asked: options.Compare) -> pd.DataFrame:
    """Set the pools side by side, as `fleetmark compare` does. There is a row per pool and case."""
    from fleetmark.orchestrator.session.commands import comparing

    return _frame(comparing.compare(asked))


@_takes(options.Layers)
def layers(asked: options.Layers) -> pd.DataFrame:
    """Return the time of each layer in each pool, as `fleetmark layers` does."""
    from fleetmark.orchestrator.session.commands import comparing

    return _frame(comparing.layers(asked))


@_takes(options.Rank)
def rank(asked: options.Rank) -> pd.DataFrame:
    """Say which pool to pay for, as `fleetmark rank` does. There is a row per pool and offer."""
    from fleetmark.orchestrator.session.commands import buying

    return _frame(buying.rank(asked))


@_takes(options.Cost)
def cost(asked: options.Cost) -> pd.DataFrame:
    """Say what a million items cost, as `fleetmark cost` does. A row is of a pool, an offer and some work."""
    from fleetmark.orchestrator.session.commands import buying

    return _frame(buying.cost(asked))


@_takes(options.Check)
def check(asked: options.Check) -> pd.DataFrame:
    """Give each device a verdict, as `fleetmark check` does. A failing link or pool has a row too.

    A file that `evidence` wrote may be given as a run.
    `attrs["hosts"]` and `attrs["passing_hosts"]` have what the options of those names print.
    """
    from fleetmark.orchestrator.session.commands import checking

    return _frame(checking.check(asked).result())


@_takes(options.Diff)
def diff(asked: options.Diff) -> pd.DataFrame:
    """Say what changed from an old run to a new one, as `fleetmark diff` does, by pool and case."""
    from fleetmark.orchestrator.session.commands import over_time

    return _frame(over_time.diff(asked))


@_takes(options.History)
def history(asked: options.History) -> pd.DataFrame:
    """Compare each device with its own past, as `fleetmark history` does. There is a row per device."""
    from fleetmark.orchestrator.session.commands import over_time

    return _frame(over_time.history(asked))


@_takes(options.Report)
def report(asked: options.Report) -> pd.DataFrame:
    """Write one HTML page, as `fleetmark report` does, and return the comparison that it shows.

    `attrs["output"]` is the page.
    """
    from fleetmark.orchestrator.session.commands import comparing, reporting

    compared = comparing.of_record(reporting.write_report(asked), asked.baseline)
    return _frame(replace(compared, exit_code=0, attrs={"output": without_secrets(asked.output)}))


@_takes(options.Import)
def import_results(asked: options.Import) -> pd.DataFrame:
    """Make a run folder of outside results, as `fleetmark import` does, and return its measurements.

    `attrs["output"]` is the folder.
    """
    from fleetmark.orchestrator.session import importing

    imported = importing.import_file(asked)
    frame = imported.measurements.to_pandas(maps_as_pydicts="lossy")
    frame.attrs.update(exit_code=0, notes=[], output=str(imported.folder))
    return frame
