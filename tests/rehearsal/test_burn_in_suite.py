"""`burn-in` on three healthy pools, beside two A100s with planted faults."""

import json

import pandas as pd
import pytest

from tests.support.programs import fleetmark

pytestmark = pytest.mark.slow
FAULTS = [{"planted": "device_mismatch"}, {"planted": "dropped_tile"}]


@pytest.fixture(scope="module")
def burnt(rehearse):
    models = ["A100", "A100", "A100", "V100", "T4"]
    arguments = ("burn-in", "--duration", "3s", "--set", "time_budget=0.1")
    return rehearse(models, *arguments, fields=FAULTS, expect=1)


def test_every_product_is_checked_and_the_memory_is_covered(burnt):
    healthy = burnt.rows[burnt.rows["device_id"].isin([gpu.uuid for gpu in burnt.gpus[2:]])]
    assert healthy["status"].tolist() == ["ok"] * 6
    for metrics in healthy.query("workload == 'gemm'")["metrics"]:
        assert metrics["checked_calls"] > 100 and metrics["sustained_ratio"] == pytest.approx(1)
    assert all(m["covered_share"] > 0.8 for m in healthy.query("workload == 'memory_test'")["metrics"])
    curves = pd.read_parquet(burnt.folder / "telemetry.parquet").dropna(subset="throughput")
    assert curves.groupby("device_id")["seconds"].max().ge(3).tolist() == [True] * 3
    assert (
        curves["sm_clock_mhz"].notna().all()
        and ">SM clock (MHz)<" in (burnt.folder / "report.html").read_text()
    )


def test_a_device_mismatch_and_a_dropped_tile_each_fail_their_own_gpu(burnt):
    products = burnt.rows.query("workload == 'gemm'").set_index("device_id")
    mismatch, tile = (products.loc[gpu.uuid] for gpu in burnt.gpus[:2])
    assert mismatch.status == "error" and "same device" in mismatch.message
    assert tile.status == "wrong_result"
    checked = json.loads(fleetmark("check", burnt.folder, "--format", "json", expect=1).stdout)
    verdicts = {row["device_id"]: row["verdict"] for row in checked}
    assert [verdicts[gpu.uuid] for gpu in burnt.gpus[:3]] == ["fail", "fail", "pass"]
    lone = [row for row in checked if "A100" not in row["pool"]]
    assert [(row["verdict"], row["basis"], len(row["findings"])) for row in lone] == [("warn", "none", 1)] * 2
