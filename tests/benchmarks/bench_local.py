"""The memcpy_ratio of local's standard case on one thread, as a sweep reports it."""

from tests.benchmarks.common import sweep, verdict


def main():
    rows = sweep({"name": "local", "params": {"implementation": ["numba", "torch"]}}, threads=1, retries=0)
    ratios = {row.implementation: row.metrics["memcpy_ratio"] for row in rows.itertuples()}
    figure = f"{ratios['numba']:.2f}; torch's operators reach {ratios['torch']:.2f}"
    verdict("memcpy_ratio", figure, "at least 0.4", ratios["numba"] >= 0.4)
