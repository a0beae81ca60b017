import importlib.util
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from fleetmark import Device, Unsupported, WrongResult
from fleetmark.workloads.api import CannotRun
from fleetmark.workloads.spconv_net import checks, reference, spconv_net, spconv_network, tiles, torch_network
from fleetmark.workloads.spconv_net.benchmark import _choose, count
from fleetmark.workloads.spconv_net.network import Voxels, forward_flops
from fleetmark.workloads.spconv_net.scan import read_scan
from fleetmark.workloads.spconv_net.scene import GRID, voxelise
from fleetmark.workloads.spconv_net.synthetic import synthetic_scan
from fleetmark.workloads.verification import run_and_verify
from tests.support.pretend import spconv as pretend
from tests.support.programs import SCAN, needs_scan

needs_spconv = pytest.mark.skipif(not importlib.util.find_spec("spconv"), reason="spconv is not installed")
REAL = {
    "basic": ([125562, 67099, 27855, 10362, 3561, 1081, 212], 59.65),
    "large": ([913903, 419916, 134363, 33925, 7167, 1497, 248], 427.28),
}
SCENES = ["basic", pytest.param("large", marks=pytest.mark.slow)]


def work(points, scene):
    voxels, pairs = count(torch.from_numpy(voxelise(points, scene)[1]))
    return voxels, forward_flops(pairs) / 1e9


@pytest.fixture
def build(tmp_path):
    """Benchmarks on a scan of a few hundred points, some so high that a pool drops them."""
    random = np.random.default_rng(0)
    np.save(tmp_path / "scan.npy", np.concatenate([random.normal(z, 0.25, (150, 3)) for z in (0, 4.5)]))
    return lambda dtype="f32", phase="forward", **params: spconv_net(
        Device(), "basic", dtype, phase, scan=tmp_path / "scan.npy", **params
    )


@needs_scan
@pytest.mark.parametrize("scene", SCENES)
def test_the_real_scan_gives_the_known_work(scene):
    voxels, gflop = work(read_scan(SCAN), scene)
    assert (voxels, round(gflop, 2)) == REAL[scene]


@pytest.mark.parametrize("scene", SCENES)
def test_the_synthetic_scene_costs_what_the_real_one_does(scene):
    voxels, gflop = work(synthetic_scan(), scene)
    assert voxels[0] == pytest.approx(REAL[scene][0][0], rel=0.05)
    assert gflop == pytest.approx(REAL[scene][1], rel=0.05)


@given(grid=st.tuples(*[st.integers(2, 6)] * 3), seed=st.integers(0, 1000))
def test_the_reference_agrees_with_dense_layers(grid, seed):
    torch.manual_seed(seed)
    occupied = torch.rand(grid) < 0.5
    occupied[0, 0, 0] = True
    coords = occupied.nonzero()[torch.randperm(int(occupied.sum()))]
    x = torch.randn(len(coords), 2, dtype=torch.float64, requires_grad=True)
    weight = torch.randn(27, 2, 3, dtype=torch.float64, requires_grad=True)
    dense = torch.zeros(*grid, 2, dtype=torch.float64).index_put(tuple(coords.T), x).permute(3, 0, 1, 2)

    def at(volume, where):
        return volume.permute(1, 2, 3, 0)[tuple(where.T)]

    convolved = at(F.conv3d(dense, weight.permute(2, 1, 0).reshape(3, 2, 3, 3, 3), padding=1), coords)
    pairs, grad = reference.neighbours(coords), torch.randn_like(convolved)
    torch.testing.assert_close(reference.convolve(x, weight, pairs), convolved)
    wanted = torch.autograd.grad(convolved, (x, weight), grad, retain_graph=True)
    torch.testing.assert_close(reference.convolve_backward(x, weight, pairs, grad), wanted)

    parents, _ = reference.pooled(coords, grid)
    assert torch.equal(parents, F.max_pool3d(occupied[None].float(), 2)[0].nonzero())
    pooled = at(F.max_pool3d(dense.relu(), 2), parents)
    torch.testing.assert_close(reference.pool(x, coords, parents), pooled)
    grad = torch.randn_like(pooled)
    wanted = torch.autograd.grad(pooled, x, grad)[0]
    torch.testing.assert_close(reference.pool_backward(x, coords, pooled, parents, grad), wanted)


@given(seed=st.integers(0, 1000))
def test_the_torch_implementation_holds_at_the_grids_edges(seed):
    torch.manual_seed(seed)
    near_corners = torch.randint(0, 2, (60, 3)) * (torch.tensor(GRID) - 3) + torch.randint(0, 3, (60, 3))
    coords = torch.cat([near_corners, torch.zeros(1, 3, dtype=torch.int64)]).unique(dim=0)
    weights = [torch.randn(27, 4, 4) for _ in range(14)]
    trace = [Voxels(torch.randn(len(coords), 4), coords)]
    torch_network.TorchNetwork(coords, weights).forward(trace[0].features, trace)
    assert checks.verify(trace, weights, None, "f32") < 1e-5


@pytest.mark.parametrize("phase", ["forward", "backward"])
@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_the_torch_implementation_is_verified_and_can_be_called_again(build, dtype, phase):
    benchmark = build(dtype, phase, implementation="torch")
    assert benchmark.implementation == "torch"
    assert 0 < run_and_verify(benchmark) < checks.TOLERANCES[dtype] / 3
    if benchmark.setup:
        benchmark.setup()
    benchmark.run()


@needs_spconv
def test_spconv_agrees_with_the_reference_and_its_output_is_of_a_size_that_f16_can_hold(build):
    benchmark = build()
    assert benchmark.implementation == "spconv" and run_and_verify(benchmark) < 1e-5
    assert 0.05 < benchmark.run().square().mean().sqrt() < 50


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_one_missing_neighbour_is_a_wrong_result(build, monkeypatch, dtype):
    whole = torch_network._table

    def short_of_one(*arguments):
        table = whole(*arguments)
        return [*table[:-1], (table[-1][0][1:], table[-1][1][1:])]

    monkeypatch.setattr(torch_network, "_table", short_of_one)
    with pytest.raises(WrongResult, match="Convolution 1 of stage 1"):
        run_and_verify(build(dtype, implementation="torch"))


@pytest.mark.parametrize(
    ("layer", "which", "words"), [("_Convolution", 1, "weight"), ("_MaxPool", 0, "pool")]
)
def test_a_wrong_gradient_is_a_wrong_result(build, monkeypatch, layer, which, words):
    function = getattr(torch_network, layer)
    right = function.backward

    def wrong(*arguments):
        return tuple(grad * 1.01 if n == which else grad for n, grad in enumerate(right(*arguments)))

    monkeypatch.setattr(function, "backward", staticmethod(wrong))
    with pytest.raises(WrongResult, match=words):
        run_and_verify(build(phase="backward", implementation="torch"))


@pytest.mark.parametrize("params", [{"phase": "backward"}, {"dtype": "tf32"}, {"algo": "MaskImplicitGemm"}])
def test_what_spconv_cannot_do_on_a_cpu_is_unsupported(build, params):
    with pytest.raises(Unsupported):
        build(**params)


def test_torch_stands_in_for_a_missing_spconv_only_when_asked(build, monkeypatch):
    monkeypatch.setitem(sys.modules, "spconv.pytorch", None)
    with pytest.raises(CannotRun, match="implementation=torch"):
        build()
    assert build(implementation="auto").implementation == "torch"


@needs_spconv
def test_the_real_spconv_has_kernels_from_volta_to_hopper_as_the_pretend_one_does():
    from spconv import cppconstants

    if cppconstants.CPU_ONLY_BUILD:
        pytest.skip("this build of spconv has no GPU kernels")
    served, lacking = [(7, 0), (7, 5), (8, 0), (8, 6), (8, 9), (9, 0)], [(8, 7), (10, 0), (10, 3), (12, 0)]
    gpus = [Device(kind="gpu", capability=capability) for capability in served + lacking]
    assert [gpu.capability for gpu in gpus if spconv_network.missing_kernels(gpu)] == lacking
    assert [gpu.capability for gpu in gpus if gpu.capability in pretend.GEMM_ARCHS] == served
    assert [_choose("auto", gpu, "backward", "default") for gpu in gpus] == ["spconv"] * 6 + ["torch"] * 4
    for implementation, algo in [("spconv", "default"), ("auto", "Native")]:
        assert {_choose(implementation, gpu, "forward", algo) for gpu in gpus} == {"spconv"}


@pytest.mark.parametrize("failure", [WrongResult, torch.cuda.OutOfMemoryError])
def test_missing_kernels_hide_neither_a_wrong_result_nor_a_lack_of_memory(failure):
    with pytest.raises(failure, match=r"^Its own words"), spconv_network.explaining("No kernels."):
        raise failure("Its own words.")


@given(seed=st.integers(0, 1000), tile=st.integers(1, 40))
def test_the_cpus_tiles_and_the_gpus_scatter_both_give_the_reference(monkeypatch, seed, tile):
    torch.manual_seed(seed)
    monkeypatch.setattr(tiles, "VOXELS_PER_THREAD", tile)
    coords = torch.randint(0, 5, (80, 3)).unique(dim=0)
    coords = coords[torch.randperm(len(coords))]
    x, weight = torch.randn(len(coords), 2).double(), torch.randn(27, 2, 3).double()
    table, wanted = (
        torch_network._table(coords, GRID),
        reference.convolve(x, weight, reference.neighbours(coords)),
    )
    torch.testing.assert_close(torch_network._spread(x, weight, table), wanted)
    torch.testing.assert_close(
        tiles.convolve(x, weight, tiles.cut(table, len(coords)), tiles.Scratch()), wanted
    )
