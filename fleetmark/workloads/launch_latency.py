from typing import Literal

from fleetmark.workloads.api import Benchmark, Device, Unsupported, workload
from fleetmark.workloads.extras import BuiltIn

# Long enough that the clock takes a call for host work, and leaves its launch gaps in.
LAUNCHES = 1000


@workload(version=1, axes={"mode": ["queued", "synchronized", "graph"]}, cpu_axes={"mode": ["queued"]})
def launch_latency(device: Device, mode: Literal["queued", "synchronized", "graph"]) -> Benchmark:
    """What the host adds to each kernel: the time of one that does next to nothing."""
    import torch

    if device.kind == "cpu" and mode != "queued":
        raise Unsupported("This mode measures a GPU's launch queue, which a CPU lacks.")
    # Views of one tensor, so that `counter` keeps `one` alive. A graph holds only their addresses.
    counter, one = torch.tensor([[0], [1]], device=device.torch)

    def queued() -> torch.Tensor:
        for _ in range(LAUNCHES):
            counter.add_(one)
        return counter

    def synchronized() -> torch.Tensor:
        stream = torch.cuda.current_stream()
        for _ in range(LAUNCHES):
            counter.add_(one)
            stream.synchronize()
        return counter

    def replayed() -> torch.Tensor:
        graph.replay()
        return counter

    if mode == "graph":
        queued().zero_()  # a kernel must be loaded before it is captured
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            queued()
    return BuiltIn(
        run={"queued": queued, "synchronized": synchronized, "graph": replayed}[mode],
        expected=lambda: counter + LAUNCHES,
        repeats=LAUNCHES,
        items=1,
        item_name="launches",
        bytes=3 * counter.nbytes,
        implementation_version=2 if mode == "graph" else 1,
        host_bound=device.kind == "gpu" and mode != "graph",
    )
