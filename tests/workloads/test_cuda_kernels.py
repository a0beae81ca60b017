"""The CUDA kernels of local and adjust_contrast on a pretend GPU, where g++ compiles their own text."""

import pytest
import torch

from fleetmark import Device, Unsupported
from fleetmark.workloads.adjust_contrast import adjust_contrast
from fleetmark.workloads.adjust_contrast import benchmark as contrast
from fleetmark.workloads.adjust_contrast import gpu as contrast_gpu
from fleetmark.workloads.local import local
from fleetmark.workloads.verification import run_and_verify
from tests.support.kernel_shapes import IMAGES, LAYERS

GPU = Device(kind="gpu", name="pretend", capability=(8, 0))


@pytest.mark.parametrize("shape", IMAGES, ids=str)
def test_adjust_contrast_reads_each_value_once_and_uses_no_sum_of_the_last_launch(card, shape):
    images = torch.empty(*shape, 3, device="cuda")
    benchmark = contrast.build(GPU, images, "cuda")
    for _ in range(2):
        images.uniform_().mul_(torch.rand(len(images), 1, 1, 3, device="cuda"))
        assert run_and_verify(benchmark) < contrast.TOLERANCE
    assert card.traffic[1].loaded == images.nbytes


@pytest.mark.parametrize("params", LAYERS, ids=str)
def test_local_is_right_and_reads_each_weight_once(card, params):
    assert run_and_verify(local(GPU, "standard", **params, implementation="cuda")) < 1e-5
    weights = card.traffic[2]
    assert weights.loaded == weights.size


@pytest.mark.parametrize(
    ("workload", "params"),
    [
        (local, {"size": "standard", "batch": 9}),
        (local, {"size": "standard", "out_channels": 6}),
        (adjust_contrast, {"batch": 1, "height": 573, "width": 573}),
    ],
)
def test_auto_leaves_a_shape_that_a_kernel_does_not_take_to_torch(card, workload, params):
    benchmark = workload(GPU, **params)
    assert benchmark.implementation == "torch" and run_and_verify(benchmark) < 1e-5
    with pytest.raises(Unsupported):
        workload(GPU, **params, implementation="cuda")


@pytest.mark.parametrize("multiprocessors", [1, 7, 14, 40, 132])
def test_the_blocks_that_wait_for_each_other_always_fit_on_the_gpu(multiprocessors):
    taken = []
    for side in range(1, 700):
        try:
            tiles = contrast_gpu.layout(3 * side**2, multiprocessors)["TILES"]
        except Unsupported:
            break
        assert tiles < multiprocessors * contrast_gpu.BLOCKS_PER_SM and tiles <= contrast_gpu.THREADS
        taken.append(side)
    assert (299 in taken, 572 in taken, 573 in taken) == (multiprocessors >= 14, multiprocessors >= 40, False)
