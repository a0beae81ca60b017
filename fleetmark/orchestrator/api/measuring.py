"""The public functions that work on a cluster, each in a child process, and the list of what can be run."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from fleetmark.orchestrator.api.arguments import Location, Texts, as_path, as_text, as_tuple
from fleetmark.orchestrator.api.results import check, compare

if TYPE_CHECKING:
    import pandas as pd

    from fleetmark.orchestrator.model.options import Selection


def run(
    sweep: Location | None = None,
    *,
    workloads: Texts = (),
    overrides: Texts = (),
    output: Location | None = None,
    address: str | None = None,
    device: Literal["auto", "gpu", "cpu"] = "auto",
    on_busy: Literal["wait", "skip", "run"] | None = None,
    resume: bool = False,
    pool: Texts = (),
    host: Texts = (),
    device_id: Texts = (),
    max_per_pool: int | None = None,
    expect_gpus: int | None = None,
    expect_timeout: float = 600,
    duration: str | float | None = None,
    exhaustive: bool = False,
    replace_absent: bool = False,
) -> Path | str:
    """Run a sweep as `fleetmark run` does, and return its run folder, or the URI that it was given.

    `workloads` and `overrides` are the `--workload` and `--set` options.
    Failed measurements are rows, not exceptions. `check` says whether the devices pass.
    """
    from fleetmark.orchestrator.model.options import RunOptions
    from fleetmark.orchestrator.session import child_driver

    selection = _selection(
        pool,
        host,
        device_id,
        max_per_pool=max_per_pool,
        expect_gpus=expect_gpus,
        expect_timeout=expect_timeout,
    )
    options = RunOptions(
        sweep=as_text(sweep),
        workloads=as_tuple(workloads),
        overrides=as_tuple(overrides),
        output=as_text(output),
        address=address,
        device=device,
        on_busy=on_busy,
        resume=resume,
        replace_absent=replace_absent,
        duration=None if duration is None else str(duration),
        exhaustive=exhaustive,
        selection=selection,
    )
    return child_driver.run(options)


def submit(
    sweep: Location | None = None,
    *,
    address: str | None = None,
    workloads: Texts = (),
    overrides: Texts = (),
    output: Location | None = None,
    remote_output: Location | None = None,
    device: Literal["auto", "gpu", "cpu"] = "auto",
    on_busy: Literal["wait", "skip", "run"] | None = None,
    resume: bool = False,
    pool: Texts = (),
    host: Texts = (),
    device_id: Texts = (),
    max_per_pool: int | None = None,
    expect_gpus: int | None = None,
    expect_timeout: float = 600,
    duration: str | float | None = None,
    exhaustive: bool = False,
    replace_absent: bool = False,
    attach: str | None = None,
    reconnect: float = 600,
    runtime_env: Location | None = None,
) -> pd.DataFrame:
    """Run a sweep through Ray's Jobs API, as `fleetmark submit` does, and return its comparison.

    The suite `preflight` returns its verdicts instead.
    `address` is the dashboard's URL. `attrs["output"]` is the run folder that was brought back.
    """
    from fleetmark.orchestrator.model.errors import ClusterError
    from fleetmark.orchestrator.model.masking import without_secrets
    from fleetmark.orchestrator.model.options import RunOptions
    from fleetmark.orchestrator.report.wording import run_ending
    from fleetmark.orchestrator.session import child_driver, ending
    from fleetmark.orchestrator.session.commands import cluster_work
    from fleetmark.orchestrator.store.reader import read_run

    selection = _selection(
        pool,
        host,
        device_id,
        max_per_pool=max_per_pool,
        expect_gpus=expect_gpus,
        expect_timeout=expect_timeout,
    )
    options = RunOptions(
        sweep=as_text(sweep),
        workloads=as_tuple(workloads),
        overrides=as_tuple(overrides),
        device=device,
        on_busy=on_busy,
        replace_absent=replace_absent,
        duration=None if duration is None else str(duration),
        exhaustive=exhaustive,
        selection=selection,
    )
    job_options = cluster_work.options_of_job(options, as_text(remote_output), resume, attach)
    folder, job_code = child_driver.call(
        cluster_work.submit, job_options, address, as_text(output), attach, reconnect, as_path(runtime_env)
    )
    shown_folder = without_secrets(str(folder))
    if job_code == ClusterError.exit_code:
        raise ClusterError(f"The job ended early; see its log. What it measured is in {shown_folder}.")
    finished = read_run(folder)
    checked = ending.verdicts(finished)
    exit_code = max(job_code, ending.exit_code(finished, checked))
    if ending.has_verdicts(finished.manifest):
        rows = check(folder)
    else:
        rows = compare(folder)
        rows.attrs["notes"].insert(0, run_ending.verdict(checked))
    rows.attrs.update(exit_code=exit_code, output=shown_folder)
    return rows


def devices(
    *,
    address: str | None = None,
    device: Literal["auto", "gpu", "cpu"] = "auto",
    pool: Texts = (),
    host: Texts = (),
    device_id: Texts = (),
    runtime_env: Location | None = None,
) -> pd.DataFrame:
    """List the devices and check them, as `fleetmark devices` does. `address` may be a dashboard's URL."""
    from fleetmark.orchestrator.api.frames import frame, with_outcome
    from fleetmark.orchestrator.model.options import RunOptions
    from fleetmark.orchestrator.session import child_driver
    from fleetmark.orchestrator.session.commands import cluster_work

    selection = _selection(pool, host, device_id)
    options = child_driver.on_callers_cluster(RunOptions(address=address, device=device, selection=selection))
    listing = child_driver.call(cluster_work.list_devices, options, as_path(runtime_env))
    return with_outcome(frame(listing.rows, cluster_work.DEVICE_COLUMNS), listing.has_findings, listing.notes)


def selftest(
    *,
    output: Location | None = None,
    address: str | None = None,
    device: Literal["auto", "gpu", "cpu"] = "auto",
    pool: Texts = (),
    host: Texts = (),
    device_id: Texts = (),
    max_per_pool: int | None = None,
) -> pd.DataFrame:
    """Test that Fleetmark measures correctly, as `fleetmark selftest` does, by device and test."""
    from fleetmark.orchestrator.api.frames import frame, with_outcome
    from fleetmark.orchestrator.model.options import RunOptions
    from fleetmark.orchestrator.session import child_driver
    from fleetmark.orchestrator.session.commands import cluster_work

    selection = _selection(pool, host, device_id, max_per_pool=max_per_pool)
    options = child_driver.on_callers_cluster(RunOptions(address=address, device=device, selection=selection))
    rows = child_driver.call(cluster_work.selftest, options, as_text(output))
    has_failed = any(row["verdict"] == "fail" for row in rows)
    return with_outcome(frame(rows, cluster_work.SELFTEST_COLUMNS), has_failed)


def list_workloads(file: Location | None = None) -> pd.DataFrame:
    """List the built-in workloads, or those of a .py file, as `fleetmark workloads` does."""
    from fleetmark.orchestrator.api.frames import frame, with_outcome
    from fleetmark.orchestrator.report.terminal import catalogue
    from fleetmark.orchestrator.session.commands.catalogue import describe_workloads

    rows = catalogue.data_rows(describe_workloads(as_path(file)))
    return with_outcome(frame(rows, catalogue.COLUMNS), 0)


def _selection(pool: Texts, host: Texts, device_id: Texts, **counts: Any) -> Selection:
    """Make a selection from patterns, each of which may be one text or several."""
    from fleetmark.orchestrator.model.options import Selection

    return Selection(pools=as_tuple(pool), hosts=as_tuple(host), device_ids=as_tuple(device_id), **counts)
