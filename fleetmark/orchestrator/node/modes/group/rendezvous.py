"""Sets up torch.distributed for one case, reports this rank's progress, and takes it down again."""

import contextlib
import dataclasses
import ipaddress
import os
import socket
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from datetime import timedelta

import psutil
import torch
import torch.distributed as dist

from fleetmark.orchestrator.model.case import RankInfo
from fleetmark.orchestrator.model.measurement import Heartbeat
from fleetmark.orchestrator.node.hardware.interface import Backend, CollectiveLibrary
from fleetmark.orchestrator.node.process.protocol import Aborted, CaseJob, Columns, Ready, Reporter
from fleetmark.workloads.api import CannotRun, Device

JOIN_SECONDS = 60  # every rank is up by then, so only the network can be late
# Beyond the case's timeout. torch must not give up first: our timeout finds out who hung.
EXTRA_TIMEOUT = timedelta(seconds=600)
HEARTBEAT_SECONDS = 0.5
# A rank whose innermost frame is in one of these files, or makes one of these calls, waits for the others.
WAITING_FILES = ("torch/distributed/", "torch/nn/parallel/", "node/timing/lockstep.py")
BACKWARD_CALL = ".run_backward("  # DDP waits for the gradients inside it, in C++
WAITING_CALLS = (".wait(", "synchronize(", "TCPStore(", BACKWARD_CALL)


@contextlib.contextmanager
def joined(job: CaseJob, backend: Backend, reporter: Reporter) -> Iterator[tuple[Device, CollectiveLibrary]]:
    """Join the case's group. Yield the device with its rank, and the library that carries the data."""
    rank_info = job.case.rank_info
    assert rank_info
    os.environ.update(RANK=str(rank_info.rank), WORLD_SIZE=str(rank_info.size), LOCAL_RANK="0")
    is_local = ipaddress.ip_address(job.address).is_loopback
    interface = _interface_with("127.0.0.1" if is_local else job.address)
    if interface:  # Gloo would go by the host's name, which often resolves to loopback
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)

    with backend.collectives(interface if is_local else None) as library:
        if not dist.is_available() or not dist.is_backend_available(library.name):
            raise CannotRun(
                f"torch {torch.__version__} was built without {library.name}. Install a build that has it."
            )
        reporter.send(Columns(library.columns()))  # now, so that a rank that fails to connect has them too
        try:
            store = _connect(job, rank_info, library.name, reporter)
            yield dataclasses.replace(backend.device, rank=rank_info.rank, world_size=rank_info.size), library
        except RuntimeError as error:
            library.add_warning_to(error)
            raise

    # A rank that left now could cut off another's last receive. The store goes with rank 0.
    with contextlib.suppress(RuntimeError):
        if store.add("finished", 1) == rank_info.size:
            store.set("all finished", "")
        store.wait(["all finished"])


def _connect(job: CaseJob, rank_info: RankInfo, library_name: str, reporter: Reporter) -> "dist.Store":
    """Wait until every rank is ready, and start the process group at rank 0's address."""
    rank, size = rank_info.rank, rank_info.size
    # Bind here: torch would listen on every interface, and another program could take an unbound port.
    family = socket.AF_INET6 if ":" in job.address else socket.AF_INET
    listener = socket.create_server((job.address, 0), family=family, backlog=size) if rank == 0 else None
    own_port = listener.getsockname()[1] if listener else 0
    rendezvous = reporter.send_and_wait(Ready((job.address, own_port)))
    if not rendezvous:
        raise Aborted
    _start_heartbeats(reporter)
    store = dist.TCPStore(
        host_name=rendezvous[0],
        port=rendezvous[1],
        world_size=size,
        is_master=rank == 0,
        timeout=timedelta(seconds=JOIN_SECONDS),
        wait_for_workers=False,
        master_listen_fd=listener.detach() if listener else None,
        use_libuv=False,  # in some releases, libuv's store can't take a socket
    )
    timeout = timedelta(seconds=job.case.limits.timeout) + EXTRA_TIMEOUT
    dist.init_process_group(library_name, store=store, rank=rank, world_size=size, timeout=timeout)
    return store


def _interface_with(address: str) -> str | None:
    """Name the network interface that has this address."""
    for name, entries in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in entries):
            return name
    return None


def _start_heartbeats(reporter: Reporter) -> None:
    """Keep telling the actor how far this thread has come, since a rank that hangs makes all others hang."""
    threading.Thread(target=_send_heartbeats, args=(reporter, threading.get_ident()), daemon=True).start()


def _send_heartbeats(reporter: Reporter, thread_id: int) -> None:
    last_count = -1
    last_progress_at = time.monotonic()
    with contextlib.suppress(OSError):
        while True:
            count = _collectives_entered()
            if count != last_count:
                last_count = count
                last_progress_at = time.monotonic()
                reporter.send(Heartbeat(count))
            else:  # reading the stack is slow, so do it only on a stall
                reporter.send(_stalled(count, time.monotonic() - last_progress_at, thread_id))
            time.sleep(HEARTBEAT_SECONDS)


def _stalled(count: int, seconds: float, thread_id: int) -> Heartbeat:
    """Make the heartbeat of a rank that has entered no new collective, with the line where it stands."""
    stacks = {thread: traceback.extract_stack(top) for thread, top in sys._current_frames().items()}
    frame = stacks.pop(thread_id)[-1]
    if BACKWARD_CALL in (frame.line or ""):
        # A GPU's backward pass runs its hooks, FSDP's among them, in a thread that Python did not start.
        frame = next(
            (stack[-1] for stack in stacks.values() if stack[0].filename != threading.__file__), frame
        )
    is_in_waiting_file = any(name in frame.filename for name in WAITING_FILES)
    is_in_waiting_call = any(call in (frame.line or "") for call in WAITING_CALLS)
    source_line = f"{os.path.basename(frame.filename)}, line {frame.lineno}"
    return Heartbeat(count, seconds, is_in_waiting_file or is_in_waiting_call, source_line)


def _collectives_entered() -> int:
    with contextlib.suppress(AttributeError, RuntimeError):  # not set up yet, or a torch that doesn't count
        return dist.group.WORLD._get_sequence_number_for_group()  # type: ignore[union-attr]
    return 0
