"""spconv_net's torch implementation beside spconv's own CPU forward: basic, f32, one thread."""

import numpy as np
import torch

from fleetmark import Device
from fleetmark.workloads.spconv_net import spconv_net
from tests.benchmarks.common import side_by_side, speedup, verdict
from tests.support.programs import SCAN


def main():
    torch.set_num_threads(1)
    for scan in (None, SCAN) if SCAN.exists() else (None,):
        pair = [
            spconv_net(Device(), "basic", "f32", "forward", scan=scan, implementation=name)
            for name in ("torch", "spconv")
        ]
        for benchmark in pair:
            benchmark.verify(benchmark.run())
        times = side_by_side(*(benchmark.run for benchmark in pair), rounds=5)
        figure = "{:.2f}×, {:.2f} s against {:.2f} s".format(speedup(times), *np.median(times, axis=0))
        verdict("spconv's scan" if scan else "synthetic scan", figure, "at least 1.5×", speedup(times) >= 1.5)
