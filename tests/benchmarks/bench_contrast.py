"""adjust_contrast at 1×299×299 on one thread, beside TensorFlow's op and a plain copy."""

import ctypes

import numba
import numpy as np
import torch

from fleetmark import Device
from fleetmark.workloads.adjust_contrast.benchmark import FACTOR, build
from tests.benchmarks.common import side_by_side, speedup, verdict

CHAIN = 20
memcpy = ctypes.CDLL(None).memcpy
memcpy.argtypes, memcpy.restype = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t], None


@numba.njit
def copies(target, source):
    for _ in range(CHAIN):
        memcpy(target.ctypes.data, source.ctypes.data, source.nbytes)


def main():
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    torch.set_num_threads(1)
    images = torch.rand(1, 299, 299, 3)
    ours, theirs, factor = build(Device(), images, "numba"), tf.constant(images.numpy()), tf.constant(FACTOR)

    def op(x=theirs):
        return tf.raw_ops.AdjustContrastv2(images=x, contrast_factor=factor)

    @tf.function
    def chain(x):  # one graph, so that Python's share of a call is not held against TensorFlow
        for _ in range(CHAIN):
            x = op(x)
        return x

    np.testing.assert_allclose(ours.run(), op(), atol=1e-4)
    source, target = images.numpy(), torch.zeros_like(images).numpy()
    calls = (ours.run, op, lambda: chain(theirs), lambda: copies(target, source))
    times = side_by_side(*calls, rounds=100, least=0.01) / [ours.repeats, 1, CHAIN, CHAIN]
    rates = ours.items / np.median(times, axis=0) / 1e9
    print("G items/s: ours {:.2f}, TensorFlow eager {:.2f}, in a graph {:.2f}, copy {:.2f}".format(*rates))
    ratio, share = min(speedup(times, over=1), speedup(times, over=2)), speedup(times, over=3)
    verdict("beside TensorFlow at its best", f"{ratio:.2f}×", "at least 2×", ratio >= 2)
    verdict("beside a copy", f"{share:.0%}", "at least 60%", share >= 0.6)
