"""The user's side of the Jobs API: uploads a job, follows it, and fetches its run folder or its listing."""

import contextlib
import dataclasses
import json
import os
import secrets
import shlex
import signal
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fleetmark.orchestrator.inputs.sweeps.expand import Expansion
from fleetmark.orchestrator.model.errors import ClusterError, InputError, Interrupted
from fleetmark.orchestrator.model.manifest import Launch
from fleetmark.orchestrator.model.masking import without_secrets
from fleetmark.orchestrator.model.options import RunOptions
from fleetmark.orchestrator.ray_backend import shipping
from fleetmark.orchestrator.ray_backend.jobs import MAX_UPLOAD_BYTES, Jobs, RuntimeEnv
from fleetmark.orchestrator.report.console import say, warn
from fleetmark.orchestrator.session import replacing
from fleetmark.orchestrator.session.device_listing import Listing
from fleetmark.orchestrator.session.plan import read_sweep, with_absolute_paths
from fleetmark.orchestrator.session.signals import Signals
from fleetmark.orchestrator.session.submit import entry_point, job_log, runtime_envs
from fleetmark.orchestrator.store import schema
from fleetmark.orchestrator.store.folder import Folder

PREFIX = "fleetmark-"
OUTPUT_KEY = "fleetmark_output"  # in the job's metadata, so that any machine can attach
ARCHIVE_BYTES = 1 << 20  # more than the zip's own headers and the sweep's settings add to an upload
SHORT_RECONNECT_SECONDS = 30  # for `devices`, which is cheap to ask again
MAX_MESSAGE_LENGTH = 300
STOPPED_CODE = 128 + signal.SIGTERM
# Success, findings, or an orderly end by a signal. Any other code means that the driver died.
ORDERLY_CODES = (0, 1, 128 + signal.SIGHUP, 128 + signal.SIGINT, STOPPED_CODE)


def prepare(options: RunOptions) -> Expansion:
    """Read and check the sweep before anything is uploaded. `options.output` is where the cluster writes."""
    if options.output and without_secrets(options.output) != options.output:
        raise InputError(
            "--remote-output would show its credentials to all who can list jobs. Give them to the cluster."
        )
    if options.output and "://" not in options.output and not options.output.startswith(("/", "~")):
        raise InputError("--remote-output must be an absolute path on the head, or a URI.")
    expansion = read_sweep(options)
    expansion.collect_files_for_submit()
    size = sum(map(len, expansion.inputs.contents.values()))
    room = MAX_UPLOAD_BYTES - shipping.package_bytes() - ARCHIVE_BYTES
    if size > room:
        raise InputError(
            f"The sweep's files come to {size / 2**20:,.1f} MiB. Ray's Jobs API takes "
            f"{MAX_UPLOAD_BYTES >> 20} MiB, which leaves {room / 2**20:.1f} MiB beside Fleetmark itself. "
            "Copy them to a node, and use `fleetmark run --address auto` there."
        )
    return expansion


def send(
    jobs: Jobs,
    run_id: str,
    options: RunOptions,
    expansion: Expansion,
    runtime_env: RuntimeEnv,
    launch: Launch,
) -> None:
    """Upload Fleetmark and the sweep, and start the job."""
    job_id = PREFIX + run_id
    remote = options.output or f"~/fleetmark/results/{run_id}"
    if threads := os.environ.get("OMP_NUM_THREADS"):
        variables = {"OMP_NUM_THREADS": threads} | (runtime_env.get("env_vars") or {})
        runtime_env = runtime_env | {"env_vars": variables}
    options = dataclasses.replace(with_absolute_paths(options), output=remote)
    runtime_env = _upload(jobs, runtime_env, options, expansion, launch)
    jobs.submit(job_id, _command("run"), runtime_env, {OUTPUT_KEY: remote})
    say(f"Submitted {job_id}. It goes on if you leave. To come back: {_attach_command(jobs, job_id)}")


def bring_back(jobs: Jobs, job_id: str, folder: Folder, runtime_env: RuntimeEnv) -> int:
    """Follow the job to its end, and copy its run into the folder. Returns the job's exit code."""
    job = jobs.info(job_id)
    remote = (job.metadata or {}).get(OUTPUT_KEY)
    if remote is None:
        raise InputError(f"The job '{job_id}' was not started by `fleetmark submit`.")
    # Reading the run takes the job's packages and credentials, but not its working directory.
    runtime_env = runtime_env or runtime_envs.without_uploads(job.runtime_env or {})
    runtime_env = {name: value for name, value in runtime_env.items() if name != "working_dir"}
    with _advising_to_attach(jobs, job_id):
        ended = job_log.follow(jobs, job_id)
    code = STOPPED_CODE if ended.status == "STOPPED" else ended.driver_exit_code
    if code == InputError.exit_code:  # whatever lies at the destination is not this job's
        raise InputError("The job rejected its input; see its log above.")
    if _never_started(ended):
        raise ClusterError(f"The job did not start. {_ray_message(ended)}")
    with _advising_to_attach(jobs, job_id):
        files = _fetch(jobs, remote, runtime_env)
    if files is None:
        raise ClusterError(f"The job ended without a run in {remote}. {_ray_message(ended)}")
    _store(files, folder)
    return code if code in ORDERLY_CODES else ClusterError.exit_code


def list_devices(options: RunOptions, runtime_env_file: Path | None) -> Listing:
    """List and check a cluster's devices through a short job."""
    Signals()
    runtime_env = runtime_envs.read(runtime_env_file)
    jobs = Jobs(options.address, SHORT_RECONNECT_SECONDS, notify=say, warn=warn)
    say(f"Asking the cluster at {jobs.address}.")
    runtime_env = _upload(jobs, runtime_env, dataclasses.replace(options, address=None))
    ended, log = _run_short_job(jobs, runtime_env, "devices")
    job_log.LogPrinter().finish(log)
    if ended.driver_exit_code == InputError.exit_code:
        raise InputError("The job rejected its input; see its log above.")
    if ended.status != "SUCCEEDED":
        raise ClusterError(f"The job could not list the devices. {_ray_message(ended)}")
    return Listing(**json.loads(entry_point.files_in_log(log)[entry_point.LISTING_FILE]))


def _fetch(jobs: Jobs, remote: str, runtime_env: RuntimeEnv) -> dict[str, bytes] | None:
    """Fetch a run's files, or None if there is no run. A second job does it, as the first may have died."""
    ended, log = _run_short_job(jobs, _upload(jobs, runtime_env), "export", remote)
    if ended.status == "SUCCEEDED":
        return entry_point.files_in_log(log)
    if ended.driver_exit_code == InputError.exit_code:
        return None
    reason = _ray_message(ended) if _never_started(ended) or not log.strip() else log.strip().splitlines()[-1]
    raise ClusterError(f"Can't fetch {remote}: {reason[:MAX_MESSAGE_LENGTH]}")


def _run_short_job(jobs: Jobs, runtime_env: RuntimeEnv, *arguments: str) -> tuple[Any, str]:
    """Run a job that leaves no trace in the cluster's list. Returns Ray's description of it, and its log."""
    job_id = f"{PREFIX}{arguments[0]}-{secrets.token_hex(4)}"
    jobs.submit(job_id, _command(*arguments), runtime_env, {})
    while not (ended := jobs.info(job_id)).status.is_terminal():
        time.sleep(job_log.POLL_SECONDS)
    log = jobs.log(job_id)
    jobs.forget(job_id)
    return ended, log


def _never_started(ended: Any) -> bool:
    """Say whether Ray failed to set up the job's runtime environment."""
    return ended.status == "FAILED" and (ended.message or "").startswith("runtime_env setup failed")


def _ray_message(ended: Any) -> str:
    """Shorten what Ray says of a job's end. A failed set-up has its cause last, after a traceback."""
    lines = (ended.message or "").strip().splitlines() or [""]
    if _never_started(ended):
        cause = next((line for line in reversed(lines) if "error" in line.lower()), lines[-1]).strip()
        return f"Its runtime environment could not be set up: {without_secrets(cause)[:MAX_MESSAGE_LENGTH]}"
    return lines[0].partition(", last available logs")[0]


def _store(files: dict[str, bytes], folder: Folder) -> None:
    """Write the fetched files. They may replace only an earlier copy of the same run."""
    replacing.check_copy(folder, files)
    for name, content in files.items():
        folder.write(name, content)
    if not any(name.startswith(f"{schema.PARTS}/") for name in files):
        folder.remove(schema.PARTS)


def _upload(
    jobs: Jobs,
    runtime_env: RuntimeEnv,
    options: RunOptions | None = None,
    expansion: Expansion | None = None,
    launch: Launch | None = None,
) -> RuntimeEnv:
    """Upload Fleetmark, with a job file if there are options. Returns the environment that has them."""
    with tempfile.TemporaryDirectory() as folder:
        shipping.copy_package(Path(folder))
        if options:
            entry_point.write_job_file(Path(folder), options, expansion, launch)
        return jobs.upload(Path(folder), runtime_env)


def _command(*arguments: str) -> str:
    return f"exec python -m {entry_point.MODULE} {shlex.join(arguments)}"


@contextlib.contextmanager
def _advising_to_attach(jobs: Jobs, job_id: str) -> Iterator[None]:
    try:
        yield
    except (ClusterError, Interrupted):
        say(f"The job is unaffected. To come back: {_attach_command(jobs, job_id)}")
        raise


def _attach_command(jobs: Jobs, job_id: str) -> str:
    return f"fleetmark submit --address {shlex.quote(jobs.address)} --attach {job_id}"
