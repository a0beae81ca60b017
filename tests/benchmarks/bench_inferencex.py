"""The cost of a million tokens for each of InferenceX's results, against InferenceX's own formula.

It needs INFERENCEX, a JSON file of the results, and INFERENCEX_PRICES, a prices file of its rates.
"""

import json
import os
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

import fleetmark
from fleetmark.orchestrator.inputs.prices.reader import read_prices
from tests.benchmarks.common import verdict
from tests.support import programs


def main():
    if not (source := os.environ.get("INFERENCEX")) or not (prices := os.environ.get("INFERENCEX_PRICES")):
        print("Skipped: set INFERENCEX and INFERENCEX_PRICES.")
        return
    per_hour = {price.name: price.per_hour for price in read_prices(Path(prices))}
    gaps = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "run")
        programs.fleetmark("import", source, "--output", run)
        for row in json.loads(Path(source).read_text()):
            # Limits on both sides of its latencies leave only this row's load.
            pool, metrics = row["hardware"].upper(), row["metrics"]
            pinned = {"ttft_p99_s": metrics["p99_ttft"], "tpot_p50_s": metrics["median_tpot"]}
            limits = [f"{name}{sign}{figure!r}" for name, figure in pinned.items() for sign in ("=", ">=")]
            pattern = f"*concurrency={row['conc']},*"
            costs = fleetmark.cost(run, prices=prices, limit=limits, pool=pool, case=pattern)
            (ours,) = costs["cost_per_million"].dropna()
            kind = "disaggregated" if row["disagg"] else "aggregated"
            if rate := metrics.get("output_tput_per_gpu"):
                gaps[f"{kind}, output tokens"].append(ours / (per_hour[pool] / (rate * 3600) * 1e6) - 1)
            of_all = ours * row["osl"] / (row["isl"] + row["osl"])
            gaps[f"{kind}, all tokens"].append(
                of_all / (per_hour[pool] / (metrics["tput_per_gpu"] * 3600) * 1e6) - 1
            )
    for kind, found in sorted(gaps.items()):
        within = int((np.abs(found) <= 0.01).sum())
        figure = f"{within} of {len(found)} within 1%, from {min(found):+.2%} to {max(found):+.2%}"
        verdict(kind, figure, "1%", within == len(found))
