"""The case process: confirms its device, does its job, and turns any exception into a measurement."""

import contextlib
import faulthandler
import os
import re
import sys
import traceback
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

from fleetmark.orchestrator.model import masking
from fleetmark.orchestrator.model.measurement import Measurement, failure
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.node.hardware import affinity, host
from fleetmark.orchestrator.node.modes.registry import mode_of
from fleetmark.orchestrator.node.process import variables
from fleetmark.orchestrator.node.process.protocol import (
    Aborted,
    CaseJob,
    Columns,
    Job,
    Reporter,
    Results,
    Workloads,
)
from fleetmark.orchestrator.node.process.workspace import IMPORTS_SUFFIX, thread_variables
from fleetmark.workloads import catalogue, parameters
from fleetmark.workloads.api import CannotRun, Unsupported, WrongResult

OUT_OF_MEMORY_ERRORS = (
    "out of memory",
    "can't allocate memory",
    "cannot allocate memory",
    "alloc_failed",
    "bad_alloc",
)
# torch ends each CUDA error with the same lines. They advise a variable that a case's environment never has.
TORCH_HINTS = re.compile(r"\n(Search for `cuda|CUDA kernel errors might be).*", re.DOTALL)
MAX_MESSAGE_CHARACTERS = 1000
STATUS_OF_EXCEPTION = {
    Unsupported: Status.UNSUPPORTED,
    WrongResult: Status.WRONG_RESULT,
    CannotRun: Status.ERROR,
    Aborted: Status.ABORTED,
}


def main(channel: int) -> NoReturn:
    """Do the one job that arrives on this descriptor, and exit."""
    os.set_inheritable(channel, False)
    connection = Connection(channel)
    own_pid = os.getpid()
    faulthandler.enable()
    with contextlib.suppress(OSError):  # the kernel should kill the case, not Ray
        Path("/proc/self/oom_score_adj").write_text("1000")
    reporter = Reporter(connection)
    job = None
    try:
        job = connection.recv()
        _do(job, reporter)
    except BaseException as error:
        if os.getpid() == own_pid:  # not a fork that the workload made
            advice = job.hardware.advice(str(error)) if isinstance(job, CaseJob) else None
            reporter.send(Results([_explain(error, advice)]))
    with contextlib.suppress(Exception):
        sys.stdout.flush()
    os._exit(0)  # threads and exit handlers that the workload left must not hold the device


def _do(job: Job, reporter: Reporter) -> None:
    os.environ.update(thread_variables(job.threads))
    if job.source_folder:  # for the file's own imports, where this node has them
        sys.path.append(job.source_folder)
    sys.path += filter(os.path.exists, (path + IMPORTS_SUFFIX for path in job.paths.values()))
    if isinstance(job, CaseJob):
        variables.mask_secrets_of(job.case)
        job = replace(job, case=variables.filled_in(job.case))
        _attach_to_device(job, reporter)
        mode_of(job.case).measure(job, reporter)
    else:
        (path,) = job.paths.values()
        workloads = catalogue.from_file(Path(path)).values()
        reporter.send(Workloads([parameters.describe(workload) for workload in workloads]))


def _attach_to_device(job: CaseJob, reporter: Reporter) -> None:
    """Bind this process to the CPUs next to its device, and make sure that it sees no other device."""
    if job.affinity:
        if job.affinity.cpus:  # before the GPU's runtime starts, so that its threads and memory are local too
            os.sched_setaffinity(0, job.affinity.cpus)
        reporter.send(Columns(Measurement(cpu_affinity=affinity.format_cpu_list(host.allowed_cpus()))))
    is_confirmed = job.hardware.confirm_identity(job.device)
    if is_confirmed is not None:
        reporter.send(Columns(Measurement(uuid_confirmed=is_confirmed)))


def _explain(error: BaseException, advice: str | None) -> Measurement:
    """Turn an exception into a failed measurement, with any advice that the hardware has for it."""
    text = masking.output(TORCH_HINTS.sub("", str(error))).strip()[:MAX_MESSAGE_CHARACTERS]
    suffix = f" {advice}" if advice else ""
    for exception, status in STATUS_OF_EXCEPTION.items():
        if isinstance(error, exception):
            return failure(status, (text or f"The workload raised {exception.__name__}.") + suffix)
    is_oom = isinstance(error, MemoryError) or any(words in text.lower() for words in OUT_OF_MEMORY_ERRORS)
    # An error with advice has another cause: NVLS says "out of memory" when a switch has no slot left.
    status = Status.OOM if is_oom and not advice else Status.ERROR
    return failure(status, f"{type(error).__name__}: {text}{_source_line(error)}{suffix}")


def _source_line(error: BaseException) -> str:
    """Name the innermost line of the workload's own code that the error passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    if user_file := getattr(sys.modules.get(catalogue.USER_MODULE), "__file__", None):
        frames_in_workload = [frame for frame in frames if frame.filename == user_file]
    else:
        frames_in_workload = [frame for frame in frames if "fleetmark/workloads" in frame.filename]
    if not frames_in_workload:
        return ""
    innermost = frames_in_workload[-1]
    return f" ({Path(innermost.filename).name}, line {innermost.lineno})"
