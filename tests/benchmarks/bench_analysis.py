"""compare, check and report on 10,000 simulated devices × 50 cases, beside pandas reading the file."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.benchmarks.common import verdict
from tests.support.fleets import healthy, simulated
from tests.support.programs import FLEETMARK, environment

SAMPLES = 10


def write(folder):
    generator = np.random.default_rng(0)
    pools = [
        simulated(healthy(generator, 2500) / (n + 1), f"pool{n}", 8, flops=1e12, sm_clock_mhz=1400.0)
        for n in range(4)
    ]
    table = pa.concat_tables(run.measurements for run in pools)
    samples = pa.FixedSizeListArray.from_arrays(generator.normal(1, 0.001, table.num_rows * SAMPLES), SAMPLES)
    table = table.set_column(
        table.column_names.index("samples"), "samples", samples.cast(pa.list_(pa.float64()))
    )
    pq.write_table(table, folder / "measurements.parquet", compression="zstd")
    pq.write_table(pa.concat_tables(run.devices for run in pools), folder / "devices.parquet")
    (folder / "run.json").write_text('{"format_version": 1, "state": "finished"}')


def cost(*command):
    began = time.perf_counter()
    process = subprocess.Popen(command, env=environment(), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) in (0, 1)
    return time.perf_counter() - began, usage.ru_maxrss * 1024


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with ProcessPoolExecutor(1) as other:  # a child's peak starts from its parent's
            other.submit(write, folder).result()
        code = (
            "import pandas, sys, time; t = time.time(); "
            "pandas.read_parquet(sys.argv[1]); print(time.time() - t)"
        )
        reading = min(
            float(subprocess.check_output([sys.executable, "-c", code, folder / "measurements.parquet"]))
            for _ in range(2)
        )
        for command in ("compare", "check"):
            seconds, peak = cost(*FLEETMARK, command, name)
            figure = (
                f"{seconds:.1f} s from start to exit, {seconds / reading:.1f}× "
                f"the {reading:.2f} s; {peak / 1e9:.2f} GB"
            )
            verdict(command, figure, "10×, 2 GB", seconds <= 10 * reading and peak < 2e9)
        seconds, _ = cost(*FLEETMARK, "report", name, "--output", f"{name}/report.html")
        size = (folder / "report.html").stat().st_size
        verdict("report", f"{size / 1e6:.2f} MB in {seconds:.0f} s", "under 10 MB", size < 1e7)
