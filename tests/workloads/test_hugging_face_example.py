"""examples/hugging_face.py, on a tiny model with random weights that is made here."""

import pytest

from fleetmark import Device, WrongResult
from fleetmark.orchestrator.node.runner import DeviceRunner, Settings
from fleetmark.workloads import catalogue
from fleetmark.workloads.verification import judge
from tests.support import runs
from tests.support.programs import ROOT

pytestmark = pytest.mark.slow  # importing transformers takes seconds, in each of three processes
EXAMPLE = ROOT / "examples" / "hugging_face.py"


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    transformers = pytest.importorskip("transformers")
    config = transformers.LlamaConfig(
        vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2
    )
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path / "tiny")
    return tmp_path / "tiny"


def test_the_example_measures_a_shipped_model_in_tokens(model):
    (case,), files = runs.expand(
        workloads=[f"{EXAMPLE}:model={model},batch=2"], overrides=["time_budget=0.1"]
    )
    model.rename(model.with_name("moved"))
    runner = DeviceRunner(runs.CPU, Settings(preload=case.preload), files)
    try:
        (row,) = runner.run(case).measurements
    finally:
        runner.close()
    assert (row.status, row.item_count, row.item_name) == ("ok", 256, "tokens"), row.message
    assert "unverified" not in row.warnings


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_the_example_accepts_rounding_and_refuses_another_prompts_logits(model, dtype):
    benchmark = catalogue.from_file(EXAMPLE)["prefill"](Device(), model, batch=2, dtype=dtype, tokens=8)
    logits = benchmark.run()
    judge(benchmark, logits)
    with pytest.raises(WrongResult, match="off the reference"):
        judge(benchmark, logits.flip(0))
