"""Whether the harness reads the right time."""

from pathlib import Path

import numpy as np

from tests.benchmarks.common import sweep, verdict


def main():
    def entry(name, repeats):
        return {
            "file": Path(__file__).with_name("probes.py"),
            "name": name,
            "params": {"number": list(range(repeats))},
        }

    rows = sweep(
        entry("busy_wait", 10),
        entry("gemm_beside_torch", 20) | {"min_time": 0.5},
        time_budget=0.5,
        threads=1,
        retries=0,
    )
    worst = (rows.query("workload == 'busy_wait'")["value"] / 0.001 - 1).abs().max()
    verdict("1 ms busy-wait, worst of 10", f"{worst:.2%} off", "within 1%", worst <= 0.01)

    pairs = rows.query("workload == 'gemm_beside_torch'")
    theirs = np.log([metrics["torch"] for metrics in pairs["metrics"]])
    ratio = np.exp(np.median(np.log(pairs["value"]) - theirs))
    noise = np.median(np.abs(np.diff(theirs)))
    figure = f"{ratio:.3f}× its time; it differs from its own last run by {noise:.1%}"
    verdict(
        "gemm beside torch.utils.benchmark, median of 20",
        figure,
        "within that noise",
        abs(ratio - 1) <= noise,
    )
