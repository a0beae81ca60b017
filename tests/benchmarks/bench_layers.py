"""How much of an unprofiled pass the layers of cnn_layers add up to, on one thread."""

import tempfile
from pathlib import Path

import pandas as pd

import fleetmark
from tests.benchmarks.common import verdict
from tests.support import programs


def main():
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "run")
        programs.fleetmark("run", "--workload", "cnn_layers", "--set", "threads=1,retries=0", "--output", run)
        timed = fleetmark.load(run).set_index("case")["value"]
        for case, layers in pd.read_parquet(run / "layers.parquet").groupby("case"):
            share = layers["time_ms"].sum() / layers["pass_ms"].iloc[0]
            figure = f"{share:.1%}; {layers['time_ms'].sum() / timed[case] / 1000:.1%} of the earlier samples"
            verdict(case, figure, "within 10%", abs(share - 1) <= 0.1)
