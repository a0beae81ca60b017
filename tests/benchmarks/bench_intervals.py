"""Seeded simulations of a pool's 95% interval on few hosts: how often it holds the truth, and its width."""

import numpy as np
from scipy.special import stdtrit

from fleetmark.orchestrator.analysis.statistics import ratios
from tests.benchmarks.common import verdict

POOLS = 2000
DEVICES_PER_HOST = 8
DEVICE_SPREAD = 0.017


def beside_a_t_interval(generator):
    """Hosts differ as much as devices do. One host has no t interval."""
    for devices, hosts in ((4, 2), (8, 2), (8, 4), (64, 2), (64, 8)):
        host, covered, widths = np.arange(devices) % hosts, 0, []
        for _ in range(4000):
            values = np.exp(0.017 * (generator.normal(size=devices) + generator.normal(size=hosts)[host]))
            low, high = ratios.median_interval(values, host)
            units = np.bincount(host, values) / np.bincount(host)
            covered += low <= 1 <= high
            widths.append(
                (high - low) / (2 * stdtrit(len(units) - 1, 0.975) * units.std(ddof=1) / len(units) ** 0.5)
            )
        share, width = covered / len(widths), np.median(widths)
        figure = f"covers {share:.1%}, at {width:.2f}× a t interval"
        verdict(f"{devices} devices, {hosts} hosts", figure, "93%, 1.5×", share >= 0.93 and width <= 1.5)


def on_few_hosts(generator):
    for hosts in (1, 2, 3, 8):
        host = np.arange(hosts).repeat(DEVICES_PER_HOST)
        for host_spread in (0, 0.017, 0.03) if hosts == 1 else (0, 0.017, 0.05, 0.1):
            covered, reaches = 0, []
            for _ in range(POOLS):
                logs = generator.normal(0, host_spread, hosts)[host]
                values = np.exp(logs + generator.normal(0, DEVICE_SPREAD, len(host)))
                low, high = ratios.median_interval(values, host)
                covered += low <= 1 <= high
                reaches.append(high / np.median(values) - 1)
            least, middle, most = np.quantile(reaches, [0, 0.5, 1])
            figure = f"covers {covered / POOLS:.1%}, at ±{middle:.1%} (±{least:.1%} to ±{most:.1%})"
            verdict(f"{hosts} hosts that differ by {host_spread:.1%}", figure, "93%", covered >= 0.93 * POOLS)


def main():
    beside_a_t_interval(np.random.default_rng(0))
    on_few_hosts(np.random.default_rng(0))
