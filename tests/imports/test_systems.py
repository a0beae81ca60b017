"""Results of several GPUs together, and latencies that must not pass for met."""

import json

import pytest

from fleetmark.orchestrator.model.errors import InputError

HEADER = "device_id,pool,case,value,unit"


def figures(rows):
    return {row.case: row.value for row in rows}


@pytest.mark.parametrize("heading", ["gpus", "# GPUs", "num_gpus", "GPU count", "Number of accelerators"])
def test_each_size_is_a_case_and_one_gpu_keeps_its_id(imported, heading):
    one, eight = imported(f"{HEADER},{heading}\na,T4,llm,10,tokens/s,1\na,T4,llm,70,tokens/s,8.0")
    (plain,) = imported(f"{HEADER}\na,T4,llm,10,tokens/s")
    assert (one.case, one.case_id, one.params) == (plain.case, plain.case_id, plain.params)
    assert (eight.case, eight.workload, eight.value) == ("llm[gpus=8]", "llm", 70)
    assert json.loads(eight.params) == {"gpus": "8"}


@pytest.mark.parametrize(
    ("case", "label"),
    [
        ("serve[concurrency=8]", "serve[concurrency=8,gpus=4]"),
        ('"serve[batch=2,phase=decode]"', "serve[batch=2,gpus=4,phase=decode]"),
        ("serve[gpus=4]", "serve[gpus=4]"),
    ],
)
def test_the_size_joins_the_labels_parameters(imported, case, label):
    assert figures(imported(f"{HEADER}\na,T4,{case},1,tokens/s", gpus="4")) == {label: 1}


def test_a_size_among_the_cases_columns_is_named_gpus(imported):
    text = "device_id,pool,model,n_gpus,value\na,T4,m,2,5 tokens/s"
    assert figures(imported(text, columns={"case": "model,n_gpus"})) == {"results[gpus=2,model=m]": 5}


def test_nodes_are_multiplied_by_their_gpus(imported):
    assert figures(imported(f"{HEADER},nodes,GPUs per node\na,T4,llm,9,tokens/s,2,4")) == {"llm[gpus=8]": 9}


@pytest.mark.parametrize(
    ("heading", "unit", "cell"),
    [
        ("tput_per_gpu", "tokens/s", "10"),
        ("Throughput per GPU (tokens/s)", None, "10"),
        ("Rate (tokens/s/GPU)", None, "10"),
        ("Rate (per GPU)", "tokens/s", "10"),
        ("Rate", "tokens/GPU/s", "10"),
        ("Rate", None, "10 tokens/s per GPU"),
    ],
)
def test_a_rate_per_gpu_is_stored_as_the_systems(imported, heading, unit, cell):
    options = {"columns": {"value": heading}, "case": "llm"} | ({"unit": unit} if unit else {})
    (counted,) = imported(f"device_id,pool,gpus,{heading}\na,H100,8,{cell}", **options)
    named, single = imported(f"device_id,pool,{heading}\na,8x H100,{cell}\nb,H100,{cell}", **options)
    assert [(row.value, row.unit) for row in (counted, named, single)] == [
        (value, "tokens/s") for value in (80, 80, 10)
    ]


def test_only_a_rate_that_is_per_gpu_is_multiplied(imported):
    rows = "a,T4,step,2,s/GPU\na,T4,tput_per_gpu,2,tokens/s\na,T4,batch 32 per GPU,2,tokens/s"
    assert [row.value for row in imported(f"{HEADER}\n{rows}", gpus="4")] == [2, 8, 2]


@pytest.mark.parametrize("count", ["", "0", "2.5", "all", "-8", '"0,1"', '"1,000"'])
def test_a_bad_count_is_refused(imported, count):
    with pytest.raises(InputError, match="line 3: gpus"):
        imported(f"{HEADER},gpus\na,T4,llm,1,tokens/s,8\nb,T4,llm,1,tokens/s,{count}")


@pytest.mark.parametrize("row", ["a,8x H100,llm,1,tokens/s,1", "a,H100,llm[gpus=8],1,tokens/s,4"])
def test_a_count_that_contradicts_a_name_is_refused(imported, row):
    with pytest.raises(InputError, match="line 2: gpus is"):
        imported(f"{HEADER},gpus\n{row}")


@pytest.mark.parametrize("third", ["9,timeout", "9,>30", "9,30+", "9,inf", "9,-1", "9,0", "timeout,"])
def test_a_latency_is_unknown_if_any_repeat_timed_out(imported, third):
    text = f"device_id,value,ttft_p99_s\na,9,0.4\na,9,0.4\na,{third}\nb,9,0.3\nb,9,"
    timed_out, fine = imported(text, metrics=["ttft_p99_s"], pool="L4", case="serve", unit="tokens/s")
    assert (timed_out.value, dict(timed_out.metrics), dict(fine.metrics)) == (9, {}, {"ttft_p99_s": 0.3})
