"""Joins a Ray cluster, or starts a private one. `connect` must be called before anything imports Ray."""

import contextlib
import importlib.metadata
import logging
import os
import re
import secrets
import site
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import tenacity

from fleetmark.orchestrator.model import masking
from fleetmark.orchestrator.model.errors import ClusterError, InputError
from fleetmark.orchestrator.model.masking import without_secrets
from fleetmark.orchestrator.node.hardware.registry import uncounted_slots
from fleetmark.orchestrator.node.process.workspace import OriginalVariables
from fleetmark.orchestrator.ray_backend import local_ray_cleanup, shipping

CONNECT_SECONDS = 5  # for a TCP connection to the head, which answers at once if it is there
# A raylet dies if its agent takes 15 s to start, as on a busy host or with a cold disk. Ray has no setting.
START_ATTEMPTS = 3
# A Unix socket's path has 107 bytes. Ray's part takes about 70, and the name of our own folder 12.
MAX_TEMP_FOLDER_LENGTH = 22
OBJECT_STORE_BYTES = 100 << 20  # near Ray's minimum; its default reserves 30% of the machine's memory
FIRST_RAY_WITH_TOKENS = (2, 52)
UPGRADE_FOR_TOKENS = "Upgrade to Ray 2.52 or later."


@contextlib.contextmanager
def connect(address: str | None, warn: Callable[[str], None]) -> Iterator[OriginalVariables]:
    """Connect to Ray. Yields the original value of each environment variable that had to be changed."""
    address = address or os.environ.get("RAY_ADDRESS")
    if not address and shipping.JOB_VARIABLE in os.environ:
        address = "auto"
    # Under `uv run`, Ray would upload the current folder and start its workers through uv.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    if address and address != "local":
        _check_reachable(address)
        _warn_if_no_tokens("anyone who can reach this cluster can run code on it", warn)
        with _joined(address, warn):
            yield {}
    else:
        _warn_if_no_tokens("other users of this machine can run code as you during the run", warn)
        with _private_ray() as original_variables:
            yield original_variables


def has_token_authentication() -> bool:
    """Say whether the installed Ray has it. An older one ignores the token without a word."""
    release = re.findall(r"\d+", importlib.metadata.version("ray"))[:2]
    return tuple(map(int, release)) >= FIRST_RAY_WITH_TOKENS


def require_train_health() -> None:
    """Raise unless `ray.train.health` can be imported."""
    try:
        importlib.import_module("ray.train.health")
    except ImportError as error:
        raise ClusterError(
            f"fleetmark.preflight() needs ray.train.health, which Ray {importlib.metadata.version('ray')} "
            f"can't import here ({first_line(error)}). Install 'ray[train]>=2.61', or run "
            "`fleetmark run preflight` before the job."
        ) from error


def _warn_if_no_tokens(consequence: str, warn: Callable[[str], None]) -> None:
    if not has_token_authentication():
        version = importlib.metadata.version("ray")
        warn(f"Ray {version} has no token authentication, so {consequence}. {UPGRADE_FOR_TOKENS}")


def address_in_use() -> str | None:
    """Return the address of the cluster that this process has already joined, if it has."""
    ray = sys.modules.get("ray")
    return ray.get_runtime_context().gcs_address if ray and ray.is_initialized() else None


@contextlib.contextmanager
def _joined(address: str, warn: Callable[[str], None]) -> Iterator[None]:
    """Join a running cluster, and send Fleetmark to its nodes if they can take it."""
    purpose = f"join the cluster at {address}"
    with shipping.runtime_env() as runtime_env, contextlib.ExitStack() as stack:
        try:
            stack.enter_context(_ray(purpose, address=address, runtime_env=runtime_env))
        except ClusterError as error:
            if type(error.__cause__).__name__ != "RuntimeEnvSetupError":
                raise
            why = masking.output(str(error.__cause__)).splitlines()[-1]
            warn(f"The nodes must have Fleetmark installed, as it can't be sent to them. {why}")
            stack.enter_context(_ray(purpose, address=address))
        yield


@contextlib.contextmanager
def _private_ray() -> Iterator[OriginalVariables]:
    """Start a Ray for this run alone, with a temporary home folder, and leave nothing of it behind."""
    parent = tempfile.gettempdir()
    if len(parent) > MAX_TEMP_FOLDER_LENGTH or not parent.isascii():  # Ray encodes its paths as ASCII
        parent = "/tmp"
    home = Path(tempfile.mkdtemp(prefix="fm-", dir=parent))
    changes = private_environment(home)
    original = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    options = {"include_dashboard": False, "object_store_memory": OBJECT_STORE_BYTES, "_temp_dir": str(home)}
    if gpu_count := uncounted_slots(os.environ):
        options["num_gpus"] = gpu_count
    with (
        local_ray_cleanup.watching(home) as register_processes,
        _ray("start Ray", address="local", **options),
    ):
        register_processes()
        if original["HOME"]:  # Ray's processes have their copy, and `~` in a sweep needs the real one
            os.environ["HOME"] = original["HOME"]
        try:
            yield original
        finally:
            register_processes()


def private_environment(home: Path) -> dict[str, str]:
    """Prepare `home`, and return the variables that keep a head on loopback and silent."""
    # Without this file the head asks cloud metadata addresses who hosts it, whatever its settings.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\nmax_workers: 0\n")
    return {
        "HOME": str(home),
        "TMPDIR": str(home),
        # Packages installed with `pip install --user` must outlive the change of HOME.
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this is the switch for loopback
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",  # other users of this machine can reach loopback
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_worker_niceness": "0",
        "RAY_memory_monitor_refresh_ms": "0",  # it would kill the actor for what a case does
    }


@contextlib.contextmanager
def _ray(purpose: str, **options: Any) -> Iterator[None]:
    """Call `ray.init` and later `ray.shutdown`. `purpose` completes the error "Can't ..."."""
    import ray

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_message(match=".*timed out during startup.*"),
        stop=tenacity.stop_after_attempt(START_ATTEMPTS),
        reraise=True,
    )
    try:
        with contextlib.redirect_stdout(sys.stderr):  # stdout is for data, and Ray prints when a node dies
            try:
                retrying(ray.init, logging_level=logging.ERROR, log_to_driver=False, **options)
            except Exception as error:
                raise ClusterError(f"Can't {purpose}: {first_line(error)}") from error
            yield
    finally:
        ray.shutdown()


def first_line(error: BaseException) -> str:
    """Return the first line of an error, or of the worker's error that it wraps, without secrets."""
    cause = getattr(error, "cause", None) or error
    return next(iter(masking.output(str(cause)).strip().splitlines()), type(cause).__name__)


def _check_reachable(address: str) -> None:
    """Raise at once for an address that is malformed or dead, which Ray itself would retry for minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if address.startswith(("http://", "https://")):
        address = without_secrets(address)
        raise InputError(
            f"{address} is a dashboard's address. Give the head's HOST:PORT (6379 by default), or use "
            f"`fleetmark submit --address {address}`."
        )
    if address.startswith("ray://"):
        head = f"[{host}]" if host and ":" in host else host or "HOST"
        raise InputError(
            f"{address} is a Ray Client address, and Fleetmark's driver must run on a node of the cluster. "
            f"Use `fleetmark submit --address http://{head}:8265`, or on a node, --address auto."
        )
    if not host or not port or "://" in address:
        raise InputError(f"The address '{address}' must be HOST:PORT, 'auto' or 'local'.")
    try:
        socket.create_connection((host, port), CONNECT_SECONDS).close()
    except OSError as error:
        raise ClusterError(
            f"Nothing answers at {address} ({error.strerror or error}). Check that the Ray head is running."
        ) from error
