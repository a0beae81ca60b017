"""A made-up LiDAR sweep that costs the network as much as spconv's real one.

The figures are fitted to the real scan's voxels and neighbour pairs, for both `basic` and `large`.
Changing any of them changes the work, and so must raise the workload's version.
"""

import numpy as np
from numpy.random import RandomState  # unlike Generator's, its stream is frozen across NumPy releases
from numpy.typing import NDArray

from fleetmark.workloads.spconv_net.scene import Points

Array = NDArray[np.float64]

RINGS, WALLS, BUSHES = 50, 40, 120
GROUND_POINTS = 37_000
WALL_POINTS = 157_900
BUSH_POINTS = 25_000
GROUND_REACH = 62.2  # metres, like all below
WALL_LENGTH = 19.2
WALL_HEIGHT = 1.66
WALL_ROUGHNESS = 0.0138
BUSH_SIZE = 0.341
SPREAD = 63.8
ACROSS_STREET = 0.7  # the scene is narrower in y


def synthetic_scan() -> Points:
    return np.concatenate([_ground(), _walls(), _bushes()]).astype(np.float32)


def _ground() -> Array:
    """The rings that the downward beams draw on a gentle slope."""
    radius = np.geomspace(3.5, GROUND_REACH, RINGS)[np.arange(GROUND_POINTS) % RINGS]
    points = _around(radius, RandomState(1).rand(GROUND_POINTS))
    points[:, 2] = 0.004 * points[:, 0]
    return points + RandomState(2).normal(0, 0.015, points.shape)


def _walls() -> Array:
    """Upright faces: buildings and vehicles."""
    centres, hit = _objects(WALLS, WALL_POINTS, RandomState(3))
    along, up = RandomState(4).rand(WALL_POINTS, 2).T
    along = (along - 0.5) * WALL_LENGTH
    offsets = np.stack([along * np.cos(hit), along * np.sin(hit), up * WALL_HEIGHT], axis=1)
    return centres[hit] + offsets + RandomState(5).normal(0, WALL_ROUGHNESS, offsets.shape)


def _bushes() -> Array:
    """Loose clouds: foliage."""
    centres, hit = _objects(BUSHES, BUSH_POINTS, RandomState(6))
    centres[:, 2] = RandomState(7).uniform(0.5, 3, BUSHES)
    return centres[hit] + RandomState(8).normal(0, BUSH_SIZE, (BUSH_POINTS, 3))


def _objects(count: int, points: int, random: RandomState) -> tuple[Array, NDArray[np.int64]]:
    """Where the objects stand, and which one each point hits: near ones catch more."""
    distance = 5 - SPREAD * np.log(1 - 0.85 * (np.arange(count) + 0.5) / count)
    centres = _around(distance, random.rand(count))
    return centres, random.choice(count, points, p=1 / distance / (1 / distance).sum())


def _around(radius: Array, turns: Array) -> Array:
    angle = 2 * np.pi * turns
    return np.stack([radius * np.cos(angle), radius * np.sin(angle) * ACROSS_STREET, 0 * radius], axis=1)
