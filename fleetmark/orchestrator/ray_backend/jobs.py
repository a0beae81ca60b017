"""Wraps Ray's Jobs client with a timeout, retries after a dropped connection, and errors that give advice."""

import asyncio
import contextlib
import logging
import os
import queue
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from pathlib import Path
from typing import Any, TypeVar

import tenacity

from fleetmark.orchestrator.model.deadline import start_call
from fleetmark.orchestrator.model.errors import ClusterError, FleetmarkError, InputError
from fleetmark.orchestrator.model.masking import without_secrets
from fleetmark.orchestrator.ray_backend import dashboard
from fleetmark.orchestrator.ray_backend.connection import first_line

T = TypeVar("T")
RuntimeEnv = dict[str, Any]  # as Ray defines it
MAX_UPLOAD_BYTES = 100 << 20  # the dashboard's limit for one request
REQUEST_SECONDS = 60  # of silence; Ray's client would wait for ever
# Ray's stream of a log has no heartbeat, so one that is silent for this long may have been cut.
STREAM_SILENCE_SECONDS = 300
RETRY_SECONDS = 2  # short, so that the log resumes soon after the connection does
MAX_REASON_LENGTH = 200  # Ray's errors may quote a whole page from a proxy
HTTP_STATUS = re.compile(r"status code (\d{3})|^(\d{3}) (?:Client|Server) Error")


class _Unreachable(ClusterError):
    """A failure that may pass: the connection dropped, or the server answered with a 50x status."""


class Jobs:
    """The Jobs API of one cluster.

    A request that finds it unreachable is retried for `reconnect_seconds`. `warn` is called when that
    begins, and `notify` when the connection is back.
    """

    def __init__(
        self,
        address: str | None,
        reconnect_seconds: float,
        *,
        notify: Callable[[str], None],
        warn: Callable[[str], None],
    ) -> None:
        self._url = url = dashboard.take_url(address)
        self.address = without_secrets(url)
        self._reconnect_seconds = reconnect_seconds
        self._notify = notify
        self._warn = warn
        self._client = self._request(lambda: _connect(url))

    def upload(self, folder: Path, runtime_env: RuntimeEnv) -> RuntimeEnv:
        """Upload a folder of Python packages, and return the runtime environment with them added.

        They are its working directory, unless it has one. They go apart from the user's own files, so that
        the user's `excludes` do not apply to them.
        """

        def upload_and_add() -> RuntimeEnv:
            ours: RuntimeEnv
            if runtime_env.get("working_dir"):
                ours = {"py_modules": [str(package) for package in folder.iterdir()]}
                self._client._upload_py_modules_if_needed(ours)
                ours["py_modules"] += runtime_env.get("py_modules") or ()
            else:
                ours = {"working_dir": str(folder)}
                self._client._upload_working_dir_if_needed(ours)
            return runtime_env | ours

        return self._request_with_retries(upload_and_add)

    def submit(self, job_id: str, command: str, runtime_env: RuntimeEnv, metadata: dict[str, str]) -> None:
        """Start a job once, even if the connection drops just after the cluster has accepted it."""

        def submit_if_absent() -> None:
            if self._find(job_id) is None:
                self._client.submit_job(
                    entrypoint=command, submission_id=job_id, runtime_env=dict(runtime_env), metadata=metadata
                )

        self._request_with_retries(submit_if_absent)

    def info(self, job_id: str) -> Any:
        """Return Ray's JobDetails for a job."""
        details = self._request_with_retries(lambda: self._find(job_id))
        if details is None:
            raise InputError(f"The cluster at {self.address} has no job '{job_id}'.")
        return details

    def log(self, job_id: str) -> str:
        """Return all that a job has printed so far."""
        return self._request_with_retries(lambda: self._client.get_job_logs(job_id))

    def stream_log(self, job_id: str, seconds: float) -> Iterator[str]:
        """Follow a job's log from its start, and yield what has arrived, if anything, every few `seconds`.

        The stream ends with the job. It ends early, with no error, if its WebSocket is refused or breaks.
        """
        arrived: queue.SimpleQueue[str] = queue.SimpleQueue()

        async def receive() -> None:
            async with contextlib.aclosing(self._client.tail_job_logs(job_id)) as chunks:
                while chunk := await asyncio.wait_for(anext(chunks, None), STREAM_SILENCE_SECONDS):
                    arrived.put(chunk)

        # In a thread, because an event loop would swallow the exception that Ctrl-C raises.
        receiving = start_call(lambda: asyncio.run(receive()))
        has_ended = False
        while not has_ended:
            has_ended = bool(wait([receiving], timeout=seconds).done)
            yield "".join(arrived.get() for _ in range(arrived.qsize()))

    def forget(self, job_id: str) -> None:
        """Delete a finished job from the cluster's list, if that works at the first try."""
        with contextlib.suppress(ClusterError):
            self._request(lambda: self._client.delete_job(job_id))

    def _find(self, job_id: str) -> Any:
        try:
            return self._client.get_job_info(job_id)
        except RuntimeError as error:
            if "status code 404" in str(error):
                return None
            raise

    def _request_with_retries(self, call: Callable[[], T]) -> T:
        # The time to reconnect starts after the first try, which may itself take REQUEST_SECONDS to fail.
        try:
            return self._request(call)
        except _Unreachable:
            if not self._reconnect_seconds:
                raise
        self._warn(f"Lost the connection to {self.address}. Trying again for {self._reconnect_seconds:g} s.")
        time.sleep(RETRY_SECONDS)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Unreachable),
            stop=tenacity.stop_after_delay(self._reconnect_seconds),
            wait=tenacity.wait_fixed(RETRY_SECONDS),
            reraise=True,
        )
        answer = retrying(self._request, call)
        self._notify("Connected again.")
        return answer

    def _request(self, call: Callable[[], T]) -> T:
        try:
            return call()
        except FleetmarkError:
            raise
        except Exception as error:
            raise self._translate(error) from None

    def _translate(self, error: Exception) -> ClusterError:
        """Turn an error of Ray's client into ours. It gives the HTTP status only in its text."""
        reason = without_secrets(first_line(error))[:MAX_REASON_LENGTH].rstrip(".")
        status = int(match[1] or match[2]) if (match := HTTP_STATUS.search(str(error))) else 0
        proxy = dashboard.proxy_advice(self._url)
        if status in (401, 403) or type(error).__name__ == "AuthenticationError":
            return ClusterError(
                f"The cluster at {self.address} needs its authentication token. "
                f"{dashboard.token_advice()}{proxy}"
            )
        if status == 413:
            return ClusterError(
                f"An upload is too large for {self.address}. Ray takes {MAX_UPLOAD_BYTES >> 20} MiB, "
                f"and an ingress in front of it may take less.{proxy}"
            )
        if 400 <= status < 500:
            return ClusterError(f"The Jobs API at {self.address} refused: {reason}.{proxy}")
        if type(error).__name__ == "JSONDecodeError":
            return ClusterError(
                f"What answers at {self.address} is not Ray's dashboard. If it is a login page, put the "
                f"headers that it wants in {dashboard.HEADERS_VARIABLE}.{proxy}"
            )
        if status >= 500 or isinstance(error, OSError):
            return _Unreachable(f"Nothing answers at {self.address} ({reason}).{proxy}")
        return ClusterError(f"The Jobs API at {self.address} failed: {reason}.")


def check_runtime_env(runtime_env: RuntimeEnv) -> set[str]:
    """Have Ray check a runtime environment, which raises if it is bad. Returns the fields that Ray knows."""
    _set_variables()
    import ray.runtime_env

    ray.runtime_env.RuntimeEnv(**runtime_env)
    return {name for name in ray.runtime_env.RuntimeEnv.known_fields if not name.startswith("_")}


def _set_variables() -> None:
    """Set the variables that Ray reads as it is imported."""
    if dashboard.has_token():
        os.environ.setdefault("RAY_AUTH_MODE", "token")  # Ray before 2.61 sends none unless told
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")


def _connect(url: str) -> Any:
    headers = dashboard.headers()
    _set_variables()
    from ray.job_submission import JobSubmissionClient

    class ClientWithTimeout(JobSubmissionClient):
        def _do_request(self, *arguments: Any, **options: Any) -> Any:
            options.setdefault("timeout", REQUEST_SECONDS)
            return super()._do_request(*arguments, **options)

    logging.disable(logging.INFO)
    return ClientWithTimeout(url, headers=headers)
