import pytest
import torch
from torch import nn

from fleetmark import Benchmark, Device
from fleetmark.orchestrator.node.hardware.cpu.backend import CpuStopwatch
from fleetmark.orchestrator.node.hardware.nvidia.cuda_clock import CudaStopwatch
from fleetmark.orchestrator.node.layers.profile import profile
from fleetmark.workloads.spconv_net import spconv_net
from fleetmark.workloads.verification import run_and_verify
from fleetmark.workloads.vision import cnn_layers
from tests.support.model_gpu import US, ModelGpu


def profiled(benchmark, watch=None):
    return profile(benchmark, watch or CpuStopwatch(), lambda: 0.002, budget=0)


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention, self.relu, self.unused = nn.MultiheadAttention(4, 1), nn.ReLU(True), nn.Tanh()
        self.linear = nn.utils.parametrizations.weight_norm(nn.Linear(4, 2))

    def forward(self, x):
        x = self.relu(self.attention(x, x, value=x)[0])
        return self.relu(self.linear(x)).sum()


def test_every_kind_of_convolution_is_described():
    benchmark = cnn_layers(Device(), "encoder_decoder", 1, "f32", image=40)
    run_and_verify(benchmark)
    rows = {row.name: row for row in profiled(benchmark)}
    assert [rows[name].type for name in ("conv1", "conv2", "deconv5", "deconv6")] == [
        "Convolution",
        "DepthwiseConvolution",
        "Deconvolution",
        "DepthwiseDeconvolution",
    ]
    wanted = {"index": 9, "kernel": "4x4", "stride": "2x2", "input_layout": "NHWC", "pass_ms": 2}
    wanted |= {"input_shape": "1x128x5x5", "output_shape": "1x64x10x10"}
    assert vars(rows["deconv5"]).items() >= wanted.items() and rows["relu1"].kernel is None


def test_each_call_of_a_layer_is_a_row_forward_and_backward_and_no_hook_stays():
    model, x = Awkward(), torch.randn(3, 4)
    rows = profiled(Benchmark(run=lambda: model(x).backward(), layers=model))
    order = ["attention", "relu", "linear", "relu"]
    assert [row.name for row in rows] == order + order[::-1]
    assert [row.phase for row in rows] == ["forward"] * 4 + ["backward"] * 4
    assert all(row.time_ms > 0 for row in rows) and rows[0].input_shape == "3x4, 3x4, 3x4"
    assert not any(layer._forward_hooks or layer._forward_pre_hooks for layer in model.modules())


@pytest.mark.parametrize("phase", ["forward", "backward"])
def test_spconv_net_has_its_twenty_layers_in_the_timed_direction_alone(phase):
    benchmark = spconv_net(Device(), "small", "f32", phase, implementation="torch")
    run_and_verify(benchmark)
    rows = profiled(benchmark)
    assert len(rows) == 20 and {row.phase for row in rows} == {phase}
    first = rows[0 if phase == "forward" else -1]
    assert (first.name, first.kernel, first.output_shape) == ("conv1_1", "3x3x3", "5000x64")


def test_on_a_gpu_a_layer_gets_its_kernels_time_and_not_the_hosts():
    gpu = ModelGpu()

    class Launching(nn.Module):
        def forward(self):
            gpu.compute_on_host(300 * US)
            gpu.launch(20 * US)

    model = nn.ModuleList(Launching() for _ in range(10))
    benchmark = Benchmark(run=lambda: [layer() for layer in model], layers=model)
    rows = profiled(benchmark, CudaStopwatch(gpu, now=lambda: gpu.host))
    assert [row.time_ms for row in rows] == pytest.approx([0.02] * 10)


def test_a_checkpoints_second_forward_is_not_counted_twice():
    from torch.utils.checkpoint import checkpoint

    model, x = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), torch.randn(4, requires_grad=True)
    benchmark = Benchmark(
        run=lambda: checkpoint(model, x, use_reentrant=False).sum().backward(), layers=model
    )
    assert [row.phase for row in profiled(benchmark)] == ["forward"] * 2 + ["backward"] * 2


def test_a_compiled_model_is_refused():
    model = torch.compile(nn.Sequential(nn.ReLU()), backend="eager")
    with pytest.raises(ValueError, match="has fused"):
        profiled(Benchmark(run=lambda: model(torch.ones(1)), layers=model))
