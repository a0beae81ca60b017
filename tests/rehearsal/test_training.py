"""`llm_train` on pretend GPUs, with Gloo in NCCL's place."""

import pandas as pd
import pytest

from tests.support.pretend import KERNEL_SECONDS

pytestmark = pytest.mark.slow
A100_F16_PEAK = 312e12


def test_both_strategies_train_in_f16_and_a_slow_gpu_shows_in_its_own_compute_time(rehearse):
    options = ("--workload", "llm_train:model=medium,group=node", "--set", "time_budget=1.5")
    fields = [{}, {"kernel_seconds": 1.15 * KERNEL_SECONDS["A100"]}]
    run = rehearse(["A100", "A100"], *options, fields=fields, ray=False, expect=(0, 1))
    assert run.rows["status"].tolist() == ["ok"] * 4 and set(run.rows["dtype"]) == {"f16"}
    for _, rows in run.rows.groupby("case"):
        healthy, slow = (rows.set_index("device_id").loc[gpu.uuid] for gpu in run.gpus)
        metrics = pd.DataFrame([healthy["metrics"], slow["metrics"]])
        assert metrics["compute_seconds"][1] / metrics["compute_seconds"][0] == pytest.approx(1.15, rel=0.01)
        assert (metrics["compute_uncertainty"] < 0.01).all() and healthy["value"] == slow["value"]
        assert (metrics["compute_seconds"] + metrics["wait_seconds"]).tolist() == pytest.approx(
            [slow["value"]] * 2
        )
        assert set(metrics["tokens_per_second"]) == {2 * slow["item_count"] / slow["value"]}
        assert metrics["mfu"][0] == pytest.approx(slow["flops"] / slow["value"] / A100_F16_PEAK)
