"""The CUDA kernels on a real GPU. `make gpu-proof` logs their shares of the copy rate."""

import itertools
import subprocess
import sys
from typing import get_args

import numpy as np
import psutil
import pytest
import torch

from fleetmark import Device
from fleetmark.orchestrator.node.hardware import inventory
from fleetmark.workloads.adjust_contrast import benchmark as contrast
from fleetmark.workloads.local import local
from fleetmark.workloads.requantize import LENGTHS, Variant, problem
from fleetmark.workloads.requantize.benchmark import build
from fleetmark.workloads.verification import run_and_verify
from tests.support.kernel_shapes import IMAGES, LAYERS

pytestmark = pytest.mark.gpu
AIM = 0.85  # of the copy rate
GPU = Device(kind="gpu")
# The cases of `standard`, each with the most that it could reach if it made a second pass over its data.
STANDARD = {
    "requantize": ({"variant": "per_channel", "rows": 262144, "length": 256}, 5 / 13),
    "adjust_contrast": ({"batch": 256}, 2 / 3),
    "local": ({"size": "large"}, 1 / 2),
}


def check_requantize():
    """Also through a graph, which captures only what is launched on torch's current stream."""
    for variant, length in itertools.product(get_args(Variant), [*LENGTHS, 1028, 4099]):
        drawn = problem.draw(variant, 17_000 // length + 33, length)
        drawn.multiplier[::2].mul_(2).round_().div_(2)  # so that there are ties
        drawn.x[0], drawn.x[-1] = 2**31 - 1, -(2**31)
        benchmark = build(GPU, drawn, "cuda")
        out = benchmark.run()
        assert np.array_equal(out.cpu().numpy(), benchmark.expected()), (variant, length)
        if length == 33:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                benchmark.run()
            out.bitwise_not_()
            graph.replay()
            assert np.array_equal(out.cpu().numpy(), benchmark.expected()), f"{variant} in a graph"


def check_adjust_contrast():
    """On new images each time, so that a sum left by the last launch can't pass."""
    for shape in [*IMAGES, (300, 299, 299), (40, 572, 572)]:
        images = torch.empty(*shape, 3, device="cuda")
        benchmark = contrast.build(GPU, images, "cuda")
        for _ in range(5):
            images.uniform_().mul_(torch.rand(len(images), 1, 1, 3, device="cuda"))
            run_and_verify(benchmark)


def check_local():
    for params in LAYERS:
        run_and_verify(local(GPU, "standard", **params, implementation="cuda"))


@pytest.mark.parametrize("name", STANDARD)
def test_awkward_shapes_are_right(gpu_environment, name):
    command = [sys.executable, __file__, name]
    done = subprocess.run(command, env=gpu_environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_standard_cases_near_the_copy_rate_and_beat_torch(sweep):
    both = {"implementation": ["cuda", "torch"]}
    rows = sweep(*({"name": name, "params": params | both} for name, (params, _) in STANDARD.items()))
    assert set(rows["status"]) == {"ok"}, rows["message"].tolist()
    shares = rows.query("workload in @STANDARD").set_index(["workload", "implementation"])["copy_share"]
    print(rows["pool"].iloc[0], shares.to_string(float_format="{:.0%}".format), sep="\n")
    for name, (_, two_passes) in STANDARD.items():
        assert shares[name, "cuda"] > max(two_passes, shares[name, "torch"]), name
    if (lowest := shares[:, "cuda"].min()) < AIM:
        pytest.xfail(f"A kernel reaches {lowest:.0%} of the copy rate; the aim is {AIM:.0%}")


def test_more_than_2_to_the_31_elements_are_requantized_exactly(sweep, gpu_environment):
    (gpu,) = inventory.take_inventory({"CUDA_VISIBLE_DEVICES": gpu_environment["CUDA_VISIBLE_DEVICES"]}).gpus
    if min(psutil.virtual_memory().available, gpu.memory_bytes) < 20 << 30:
        pytest.skip("this takes 20 GiB on both the host and the GPU")
    params = {"variant": "per_channel", "rows": 2**31 // 255 + 99, "length": 255, "implementation": "cuda"}
    (row,) = sweep({"name": "requantize", "params": params}).query("workload == 'requantize'").itertuples()
    assert (row.status, row.error) == ("ok", 0), row.message


if __name__ == "__main__":
    torch.manual_seed(0)
    globals()[f"check_{sys.argv[1]}"]()
