"""A benchmark program for a stand-in GPU: it joins the GPU's process list, sleeps, and prints a speed.

Arguments are key=value: seconds, show (own, host or hidden), log, meet (a folder and a count),
and then (fields to write halfway through, as JSON), which applies once, to the GPU `only` if given.
"""

import json
import os
import sys
import time
from pathlib import Path

SPEEDS = {"T4": 100, "V100": 250, "A100": 600}

options = dict(argument.split("=", 1) for argument in sys.argv[1:])
visible = os.environ["CUDA_VISIBLE_DEVICES"]
(gpu,) = (p.parent for p in Path(os.environ["FAKE_NVIDIA"]).glob("*/uuid") if p.read_text() == visible)
shown = {"own": os.getpid(), "host": os.getpid() + 5_000_000, "hidden": 0}[options.get("show", "own")]
with (gpu / "compute").open("a") as processes:
    processes.write(f"{os.getpid()} {shown} {400 << 20}\n")
if "log" in options:
    with open(options["log"], "a") as log:
        log.write(f"{visible}\n")
if "meet" in options:
    folder, count = options["meet"].rsplit(":", 1)
    Path(folder, visible).touch()
    while len(os.listdir(folder)) < int(count):
        time.sleep(0.05)

half = float(options.get("seconds", 0)) / 2
time.sleep(half)
if "then" in options and options.get("only", visible) == visible and not (gpu / "done").exists():
    (gpu / "done").touch()
    for name, value in json.loads(options["then"]).items():
        if name == "intruder":  # a real process of the test's, which this file tells to come
            Path(value).touch()
        elif name == "compute":
            with (gpu / name).open("a") as processes:
                processes.write(f"{value}\n")
        else:
            (gpu / f".{name}").write_text(str(value))
            (gpu / f".{name}").replace(gpu / name)
time.sleep(half)
name = (gpu / "name").read_text()
print("speed:", next(speed for model, speed in SPEEDS.items() if model in name))
