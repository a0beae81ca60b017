"""Makes each Python that a test starts a third cheaper, by collecting garbage less often and not at exit.

Most of those processes do little but import torch, pandas or Ray, and collections then free nothing.
"""

import atexit
import gc
import os

if "PYTEST_VERSION" in os.environ:  # the benchmarks share the tests' clusters, and must time a plain Python
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
