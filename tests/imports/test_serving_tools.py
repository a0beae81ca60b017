"""The results of vLLM, SGLang, guidellm, InferenceX and MLPerf. All the figures are made up."""

import json

import pytest

import fleetmark
from fleetmark.orchestrator.model.errors import InputError

LATENCIES = {"ttft_p50_s": 0.1, "ttft_p99_s": 0.4, "tpot_p50_s": 0.01, "tpot_p99_s": 0.02}
IN_SECONDS = {"median_ttft": 0.1, "p99_ttft": 0.4, "median_tpot": 0.01, "p99_tpot": 0.02}
IN_MS = {f"{name}_ms": seconds * 1000 for name, seconds in IN_SECONDS.items()}
LABEL = "m-8b[concurrency=8,gpus=2,output_tokens=128,prompt_tokens=1024]"


def latencies(row):
    return pytest.approx({name: value for name, value in dict(row.metrics).items() if name in LATENCIES})


def vllm(**changes):
    load = {"date": "20260301-101500", "model_id": "/models/m-8b/", "request_rate": "inf", "burstiness": 1.0}
    counts = {
        "num_prompts": 100,
        "completed": 100,
        "total_input_tokens": 102300,
        "total_output_tokens": 12750,
    }
    rates = {"max_concurrency": 8, "output_throughput": 700.0, "total_token_throughput": 6300.0}
    return json.dumps(load | counts | rates | IN_MS | changes)


def test_vllm_gives_output_tokens_and_latencies_in_seconds(imported):
    (row,) = imported(vllm(), "a.json", pool="H100", gpus="2")
    assert (row.case, row.workload, row.value, row.unit) == (LABEL, "m-8b", 700, "tokens/s")
    assert latencies(row) == LATENCIES and f"{row.started_at:%F %R}" == "2026-03-01 10:15"


def test_a_load_of_an_unknown_number_of_gpus_is_refused(imported):
    assert imported(vllm(), "a.json", pool="2x H100")[0].case == LABEL
    with pytest.raises(InputError, match="--set gpus=N"):
        imported(vllm(), "8xH100.json", pool="H100")
    with pytest.raises(InputError, match="gpus is 4"):
        imported(vllm(), "a.json", pool="2x H100", gpus="4")


def test_failed_requests_warn_or_fail(imported):
    loads = [vllm(completed=done, max_concurrency=n) for n, done in enumerate((97, 80, 0), start=1)]
    rows = imported("".join(loads), "a.json", pool="H100", gpus="1")
    assert [(row.status, row.warnings) for row in rows] == [
        ("ok", ("failed_requests",)),
        *[("error", ())] * 2,
    ]


def test_sglang_uses_the_requested_lengths_only_of_its_random_dataset(imported):
    asked = {
        "model_id": None,
        "random_input_len": 1100,
        "random_output_len": 140,
        "request_rate": float("inf"),
    }
    text = "\n".join(vllm(dataset_name=name, **asked) for name in ("random", "sharegpt"))
    rows = imported(text, "a.jsonl", pool="H100", gpus="2", workload="m-8b")
    assert [row.case for row in rows] == [LABEL.replace("128", "140").replace("1024", "1100"), LABEL]


@pytest.mark.parametrize("is_old", [False, True])
def test_guidellm_gives_the_same_case_and_its_inter_token_latency(imported, is_old):
    def spread(median, p99):
        return {"successful": {"mean": median, "median": median, "percentiles": {"p99": p99}}}

    metrics = {
        "time_to_first_token_ms": spread(100, 400),
        "inter_token_latency_ms": spread(10, 20),
        "time_per_output_token_ms": spread(11, 23),
        "prompt_token_count": spread(1090, 1090),
        "output_token_count": spread(128, 128),
        "output_tokens_per_second": {"successful": {"mean": 650}, "total": {"mean": 700}},
    }
    totals = {"request_totals": {"successful": 50, "errored": 0, "incomplete": 8}}
    strategy, data = (
        {"strategy": {"type_": "concurrent", "streams": 8}},
        "prompt_tokens=1024,output_tokens=128",
    )
    backend = {"backend": {"model": "org/m-8b"}, "requests": {"data": data}}
    benchmark = {"config": strategy | backend, "metrics": metrics | totals}
    if is_old:
        described = {"worker": {"backend_model": "m-8b"}, "request_loader": {"data": data}}
        benchmark = {"args": strategy, "metrics": metrics} | described | totals
    report = json.dumps({"benchmarks": [{"type_": "generative_benchmark"} | benchmark]})
    (row,) = imported(report, "a.json", pool="H100", gpus="2")
    assert (row.case, row.value, row.warnings, latencies(row)) == (LABEL, 700, (), LATENCIES)


def inferencex(gpus, prefill=0, decode=0):
    """Return the rates of a system that writes 800 tokens a second, and reads 6,400."""
    per_role = {"input_tput_per_gpu": 6400 / (prefill or gpus), "output_tput_per_gpu": 800 / (decode or gpus)}
    return {"tput_per_gpu": 7200 / gpus} | per_role | IN_SECONDS


LOAD = {"model": "m", "conc": 16, "isl": 8192, "osl": 1024, "precision": "fp8", "framework": "vllm"}
SPLIT = {"is_multinode": True, "disagg": True, "num_prefill_gpu": 4, "num_decode_gpu": 16}


@pytest.mark.parametrize(
    ("setup", "rates", "gpus"),
    [
        ({"tp": 4, "pp": 2, "ep": 4}, inferencex(8), 8),
        ({"decode_tp": 8, "decode_ep": 8, "num_prefill_gpu": 64, "num_decode_gpu": 64}, inferencex(8), 8),
        (SPLIT, inferencex(20, 4, 16), 20),
        (SPLIT | {"num_decode_gpu": 4}, inferencex(8, 4, 4), 8),
        (SPLIT | {"disagg": False, "num_decode_gpu": 0}, inferencex(4), 4),
        ({"disagg": True, "decode_tp": 20, "num_decode_gpu": 20}, inferencex(20, 4, 16), 20),
        ({"tp": 8}, {"tput_per_gpu": 900} | IN_SECONDS, 8),
    ],
)
def test_inferencex_gives_the_output_of_all_the_gpus(imported, setup, rates, gpus):
    saved, from_api = {"hw": "h200-nv_0"} | rates, {"hardware": "h200", "metrics": rates}
    for record in (saved, from_api):
        (row,) = imported(json.dumps([LOAD | setup | record]), "a.json")
        assert (row.pool, row.value, json.loads(row.params)["gpus"]) == (
            "H200",
            pytest.approx(800),
            str(gpus),
        )
        assert latencies(row) == LATENCIES


def test_inferencex_keeps_setups_apart_and_leaves_out_mixed_systems(imported):
    setups = [{}, {"spec_decoding": "mtp"}, {"ep": 8}, {"dp_attention": "true"}]
    setups.append({"prefill_hw": "h100", "decode_hw": "h200"})
    records = [LOAD | inferencex(8) | {"hw": "h200", "tp": 8} | setup for setup in setups]
    configs = [json.loads(row.params)["deployment"] for row in imported(json.dumps(records), "a.json")]
    assert configs == ["tp8", "tp8+mtp", "tp8-ep8", "tp8-dpa"] and len(imported.warnings) == 1


MLPERF = """\
Organization,Division,Platform,Model,MlperfModel,Scenario,Result,Units,number_of_nodes,accelerator_model_name,\
accelerators_per_node,errors
A,closed,x,llama_9,llama-9,Offline,900,Tokens/s,2,H100,4,0
B,closed,x,llama_9,llama-9,Interactive,500,Queries/s,1,H100,1,0
B,closed,x,llama_9,llama-9,Interactive,4000,Watts,1,H100,1,0
C,open,x,pruned,llama-9,SingleStream,20,Latency (ms),1,L4,1,0
D,closed,x,net,net,Server,7,Queries/s,1,L4,1,3
E,closed,x,net,net,Server,7,Queries/s,1,N/A,0,0
F,closed,x,net,net,Server,7,Queries/s,2,"AMD A (x8), AMD B (x8)",8,0
"""


def test_mlperf_counts_the_accelerators_of_all_nodes(imported):
    assert [(row.case, row.value, row.unit) for row in imported(MLPERF)] == [
        ("llama-9[deployment=A/x,gpus=8,scenario=offline]", 900, "tokens/s"),
        ("llama-9[deployment=B/x,scenario=interactive]", 500, "tokens/s"),
        ("pruned[benchmark=llama-9,deployment=C/x,division=open,scenario=singlestream]", 0.02, "s"),
        ("net[deployment=D/x,scenario=server]", None, None),
    ]
    assert len(imported.warnings) == 3


def test_a_known_tools_table_can_still_be_mapped_by_hand(tmp_path):
    (tmp_path / "summary.csv").write_text("\n".join(MLPERF.splitlines()[:2]))
    columns = {"device_id": "Organization", "pool": "Platform", "case": "Model", "value": "Result"}
    rows = fleetmark.import_results(
        tmp_path / "summary.csv", output=tmp_path / "run", column=columns | {"unit": "Units"}
    )
    assert rows["case"].tolist() == ["llama_9[gpus=8]"]


@pytest.mark.parametrize(("verdict", "value"), [("VALID", 640), ("INVALID", None)])
def test_an_mlperf_log_counts_only_if_valid(imported, verdict, value):
    log = (
        "MLPerf Results Summary\nScenario : Server\nCompleted samples per second : 2\n"
        f"Completed tokens per second: 640\nResult is : {verdict}\n"
        "99.00 percentile first token latency (ns) : 400000000\n"
    )
    (row,) = imported(log, "mlperf_log_summary.txt", pool="H100", gpus="8", workload="m")
    assert (row.case, row.value) == ("m[gpus=8,scenario=server]", value)
    assert latencies(row) == ({"ttft_p99_s": 0.4} if value else {})
