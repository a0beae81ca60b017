"""Gives a CPU node the steady pace of an accelerator of its own: each linear layer also sleeps.

The file that PACE_FILE names has the seconds. Each case process reads it as it is forked. Other
programs' use of the CPUs is hidden, since it does not slow a sleep.
"""

import functools
import os
import sys
import time
from pathlib import Path

import psutil


def pace():
    if torch := sys.modules.get("torch"):
        seconds = float(Path(os.environ["PACE_FILE"]).read_text())

        def sleep(module, *_):
            if isinstance(module, torch.nn.Linear):
                time.sleep(seconds)

        torch.nn.modules.module.register_module_forward_hook(sleep)


psutil.cpu_times = functools.cache(psutil.cpu_times)
os.register_at_fork(after_in_child=pace)
