"""Simulated nightly figures, on the log scale that `history` works on: by case, night and device."""

import numpy as np

from fleetmark.orchestrator.analysis.history import pool_trends
from fleetmark.orchestrator.analysis.statistics.thresholds import MIN_CHANGE

PER_HOST = 8
NOISES = {
    "normal": lambda generator, shape: generator.normal(size=shape),
    "t3": lambda generator, shape: generator.standard_t(3, shape) / np.sqrt(3),
    "skewed": lambda generator, shape: generator.exponential(size=shape),
    "lognormal": lambda generator, shape: generator.lognormal(size=shape) / 2.16,
}


def healthy(
    generator, nights=30, devices=64, cases=22, *, noise="normal", by_device=False, host_shift=0.0,
    pool_shift=0.0, lingering=0.0, missing=0.0, uneven=0.0,
):  # fmt: skip
    """A pool with 0.5% of noise between nights. With `by_device`, a device's cases all share that noise."""
    figures = 0.005 * NOISES[noise](generator, (1 if by_device else cases, nights, devices))
    figures = figures * np.exp(generator.normal(0, uneven, devices))
    shifts = generator.normal(0, host_shift, (nights, devices))
    for night in range(1, nights):
        shifts[night] = lingering * shifts[night - 1] + np.sqrt(1 - lingering**2) * shifts[night]
    figures = (
        figures + shifts[:, np.arange(devices) // PER_HOST] + generator.normal(0, pool_shift, (nights, 1))
    )
    figures = figures + generator.normal(0, 0.02, (cases, 1, devices))
    figures[generator.random(figures.shape) < missing] = np.nan
    return figures


def decline(nights, per_day=0.003):
    return -np.log(1 - per_day) * np.arange(nights)[:, None]


def analysed(figures, days=None):
    _, nights, devices = figures.shape
    days = np.arange(nights, dtype=float) if days is None else days
    return pool_trends.find(figures.astype(np.float32), days, np.arange(devices) // PER_HOST)


def named(trends):
    """The shapes of the devices that are still slow, by device."""
    shapes = {device: slowdown.shape for device, slowdown in trends.slowdowns.items()}
    return {device: shape for device, shape in shapes.items() if not shape.has_recovered}


def is_alarm(trends):
    sizes = [size for step in trends.shared for size in step.sizes.values()]
    return bool(named(trends)) or max(sizes, default=0) >= MIN_CHANGE
