"""Turns points into the voxels of a scene."""

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.float32]

GRID = (80, 1600, 1600)  # z, y, x
ORIGIN = np.array([-80, -80, -2], dtype=np.float32)  # x, y, z
VOXEL = np.float32(0.1)
SMALL_VOXELS = 5_000


def cells(points: Points) -> tuple[Points, NDArray[np.bool_]]:
    """Each point's cell as z, y, x, and whether the grid holds it."""
    with np.errstate(over="ignore", invalid="ignore"):
        cell = np.floor((points - ORIGIN) / VOXEL)[:, ::-1]
    return cell, np.asarray(((cell >= 0) & (cell < GRID)).all(axis=1))


def voxelise(points: Points, scene: str) -> tuple[Points, NDArray[np.int64]]:
    """Features (the x, y, z of a voxel's first point) and coordinates, in order of first points."""
    if scene == "large":
        points = np.concatenate([points + np.array([0, shift, 0], dtype=np.float32) for shift in range(8)])
    cell, inside = cells(points)
    points, coords = points[inside], cell[inside].astype(np.int64)
    first = np.sort(np.unique(np.ravel_multi_index(tuple(coords.T), GRID), return_index=True)[1])
    if scene == "small":
        distance = ((coords[first, 1:] - GRID[1] // 2) ** 2).sum(axis=1)
        first = np.sort(first[np.argsort(distance, kind="stable")[:SMALL_VOXELS]])
    return points[first], coords[first]
