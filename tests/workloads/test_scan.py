import numpy as np
import pytest

from fleetmark.workloads.spconv_net.scan import read_scan
from fleetmark.workloads.spconv_net.scene import voxelise

POINTS = np.random.default_rng(0).uniform(-1.9, 5, (120, 3)).astype(np.float32)
KITTI = np.pad(POINTS, ((0, 0), (0, 1)), constant_values=0.5)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.npz", lambda file: np.savez(file, pc=POINTS, other=[1])),
        ("a.npz", lambda file: np.savez_compressed(file, POINTS)),
        ("a.npy", lambda file: np.save(file, KITTI.astype(">f8"))),
        ("a.npy", lambda file: np.save(file, np.asfortranarray(POINTS))),
        ("a.npy", lambda file: np.save(file, np.rec.fromarrays(POINTS.T, names="x,y,z"))),
        ("a.BIN", KITTI.tofile),
    ],
)
def test_every_format_gives_the_same_points(tmp_path, name, save):
    with (tmp_path / name).open("wb") as file:
        save(file)
    assert np.array_equal(read_scan(tmp_path / name), POINTS)


@pytest.mark.parametrize(
    ("name", "save", "words"),
    [
        ("a.pcd", lambda file: None, "must be a .npz"),
        ("a.npy", lambda file: None, "damaged"),
        ("a.npz", lambda file: file.write(b"PK\x03\x04 cut short"), "damaged"),
        ("a.npy", lambda file: np.save(file, np.array([{}])), "plain numbers"),
        ("a.npz", lambda file: np.savez(file, a=POINTS, b=POINTS), "name the points"),
        ("a.npy", lambda file: np.save(file, POINTS.T), "transpose"),
        ("a.npy", lambda file: np.save(file, POINTS[:, :2]), "N × 3"),
        ("a.npy", lambda file: np.save(file, POINTS + 1000), "no point lies"),
        ("a.bin", lambda file: None, "no point lies"),
        ("a.bin", lambda file: file.write(b"12345"), "multiple of 16"),
        ("a.bin", POINTS.tofile, "not reflectances"),
        ("a.bin", np.pad(KITTI, ((0, 0), (0, 1))).tofile, "not reflectances"),
    ],
)
def test_a_bad_scan_is_refused_with_its_cause(tmp_path, name, save, words):
    with (tmp_path / name).open("wb") as file:
        save(file)
    with pytest.raises(ValueError, match=words):
        read_scan(tmp_path / name)


def test_a_voxel_takes_its_first_point_and_keeps_its_order():
    points = np.array([[5.01, 0, 0], [np.nan, 0, 0], [-3.01, 0, 0], [5.02, 0, 0], [80, 0, 0]], np.float32)
    features, coords = voxelise(points, "basic")
    assert np.array_equal(features, points[[0, 2]])
    assert coords.tolist() == [[20, 800, 850], [20, 800, 769]]
