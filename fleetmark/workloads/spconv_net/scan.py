"""Reads a LiDAR scan as N × 3 float32 points."""

import zipfile
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fleetmark.workloads.spconv_net.scene import Points, cells

# KITTI's fourth value is a reflectance: 0 to 1, or to 255 or 65535 from other recorders.
MAX_REFLECTANCE = 65535


def read_scan(path: Path) -> Points:
    """Raises ValueError, with the cause, for a file that is not a usable scan."""
    suffix = path.suffix.lower()
    if suffix not in (".npz", ".npy", ".bin"):
        raise ValueError("a scan must be a .npz, .npy or KITTI-style .bin file")
    array = _kitti(path) if suffix == ".bin" else _numpy(path)
    if array.dtype.names and {"x", "y", "z"} <= set(array.dtype.names):
        array = np.stack([array[axis].ravel() for axis in "xyz"], axis=1)  # type: ignore[call-overload]
    if array.ndim != 2 or array.shape[1] < 3 or array.dtype.kind not in "fiu":
        raise ValueError(
            f"expected N × 3 numbers (x, y, z first), found {array.dtype} of shape {array.shape}"
        )
    if array.shape[0] <= 6 and array.shape[1] > 16:
        raise ValueError(f"the shape {array.shape} has one point per column; save its transpose")
    with np.errstate(over="ignore"):
        points = np.ascontiguousarray(array[:, :3], dtype=np.float32)
    if not cells(points)[1].any():
        raise ValueError("no point lies in the grid: x and y from −80 to 80 m, z from −2 to 6 m")
    return points


def _kitti(path: Path) -> NDArray[np.float32]:
    data = path.read_bytes()
    layout = "a KITTI .bin holds four float32 per point (x, y, z, reflectance)"
    if len(data) % 16:
        raise ValueError(f"{layout}, but {len(data):,} bytes is not a multiple of 16")
    array = np.frombuffer(data, dtype="<f4").reshape(-1, 4)
    # With three or five values per point, coordinates land in the fourth column.
    implausible = (array[:, 3] < 0) | (array[:, 3] > MAX_REFLECTANCE)
    if implausible.sum() > len(array) / 100:
        raise ValueError(f"{layout}, but the fourth values are not reflectances; save the points as .npy")
    return array


def _numpy(path: Path) -> NDArray[np.generic]:
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return loaded
            names = loaded.files
            chosen = [name for name in ("pc", "points") if name in names] or names * (len(names) == 1)
            if chosen:
                return np.asarray(loaded[chosen[0]])
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError("it is damaged, or is not a NumPy file of plain numbers") from error
    raise ValueError(f"it holds the arrays {names}; name the points 'pc'")
