import json

import pytest

from tests.support.programs import fleetmark

SERVING = """device_id,pool,case,value,unit,TTFT p99 (ms)
t,T4,serve[batch=1],14,tokens/s,900
t,T4,serve[batch=256],N/A,tokens/s,
a,A100,serve[batch=1],85,tokens/s,60
a,A100,serve[batch=256],4200,tokens/s,2000
h,H100 SXM,serve[batch=1],140,tokens/s,30
h,H100 SXM,serve[batch=256],11000,tokens/s,450
"""


@pytest.fixture
def saved(tmp_path):
    def save(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


@pytest.fixture
def imported(saved, tmp_path):
    def make(name, text, *options):
        fleetmark("import", saved(f"{name}.csv", text), "--output", tmp_path / name, *options)
        return tmp_path / name

    return make


def rows(*arguments, expect=0):
    done = fleetmark(*arguments, "--format", "json", expect=expect)
    return {row["pool"]: row for row in json.loads(done.stdout)}


def test_a_vendors_figures_give_the_cost_of_a_million_tokens_within_a_latency(
    whole_reports, imported, saved, tmp_path
):
    run = imported("serve", SERVING, "--metric", "TTFT p99")
    prices = "--prices", saved("p.csv", "pool,price_per_hour,gpus\nT4,0.35,1\nA100,13.2,8\nH100,23.9,8")
    free = rows("cost", run, *prices)
    assert [row["cost_per_million"] for row in free.values()] == pytest.approx(
        [0.0754, 0.109, 6.94], rel=0.002
    )
    terms = "--limit", "ttft_p99_s=0.5", "--demand", "20000"
    limited = rows("cost", run, *prices, *terms)
    assert [row["case"] for row in limited.values()] == ["serve[batch=256]", "serve[batch=1]", None]
    assert [row["devices_needed"] for row in limited.values()] == [8, 240, None]
    table = fleetmark("cost", run, *prices, *terms).stdout
    assert table.startswith(
        "H100 SXM is the cheapest for serve within the limits, at $17,447 a month on 8 devices"
    )
    fleetmark("report", run, *prices, *terms, "--output", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert "Cost per million tokens, against ttft_p99_s" in page and "serve[batch=1]: 900 ms, $6.94" in page


def test_a_run_that_counts_no_items_has_no_cost(imported, saved):
    run = imported("copy", "device_id,pool,case,value,unit\na,T4,copy,1,GB/s\na,T4,gemm,1,ms")
    done = fleetmark("cost", run, "--prices", saved("p.csv", "pool,price_per_hour\nT4,1"), expect=2)
    assert "No workload counts tokens, images or other items: copy, gemm" in done.stderr


def test_labels_keep_two_vendors_of_one_card_apart(imported, saved):
    pool = "NVIDIA H100 80GB HBM3"
    fast, slow = (
        imported(
            name,
            "device_id,pool,case,value,unit\n"
            + "".join(f"{name}{n},{pool},job,{time},s\n" for n in range(3)),
        )
        for name, time in (("fast", 1), ("slow", 1.25))
    )
    assert "give each run as LABEL=RUN" in fleetmark("rank", fast, slow).stdout
    runs = f"acme={fast}", f"bolt={slow}"
    prices = "--prices", saved("p.csv", "pool,price_per_hour\nacme H100 SXM,3\nbolt,2")
    ranked = rows("rank", *runs, *prices)
    assert [(name, row["price_per_hour"]) for name, row in ranked.items()] == [
        (f"bolt/{pool}", 2),
        (f"acme/{pool}", 3),
    ]
    assert list(rows("rank", *runs, "--pool", "acme")) == [f"acme/{pool}"]
    assert "No pool fits --pool H200" in fleetmark("rank", *runs, "--pool", "H200", expect=2).stderr
    assert set(rows("compare", *runs)) == set(rows("check", *runs)) == set(ranked)
    checked = rows("check", f"new={slow}", "--reference", fast, expect=1)
    assert checked[f"new/{pool}"]["verdict"] == "fail"


def test_other_work_is_never_called_cheaper(imported, saved):
    prices = "--prices", saved("p.csv", "pool,price_per_hour\nA,1\nB,1")
    header = "device_id,pool,case,value,unit\n"
    lines = "a,A,serve[model=8b],1000,tokens/s\nb,B,serve[model=70b],300,tok/s\n"
    assert fleetmark("cost", imported("one", header + lines), *prices).stdout.startswith("The pools can't be")
    both = imported("both", header + lines + "b,B,serve[model=8b],500,tokens/s")
    found = json.loads(fleetmark("cost", both, *prices, "--format", "json").stdout)
    assert [(row["work"], row["pool"]) for row in found if row["case"]] == [
        ("serve[model=70b]", "B"),
        ("serve[model=8b]", "A"),
        ("serve[model=8b]", "B"),
    ]


def test_a_tables_own_count_of_nodes_is_the_base_of_its_scaling_efficiency(imported):
    lines = [f"a,L40S,pretrain,{rate},tokens/s,{nodes},4" for nodes, rate in ((1, 100), (2, 180), (4, 300))]
    run = imported("sizes", "\n".join(["device_id,pool,case,value,unit,nodes,GPUs per node", *lines]))
    found = json.loads(fleetmark("compare", run, "--format", "json").stdout)
    assert [(row["nodes"], row["scaling_efficiency"]) for row in found] == [(1, 1), (2, 0.9), (4, 0.75)]


def test_a_whole_job_is_priced_through_the_command_line(imported, saved):
    run = imported("node", "device_id,pool,case,value,unit\na,8x H100,serve,40000,tokens/s")
    prices = "--prices", saved("p.csv", "pool,price_per_hour,gpus\nH100,24,8")
    (row,) = rows("cost", run, *prices, "--total", "1e12", "--within", "30d").values()
    assert (row["gpus"], row["devices_needed"], row["offer"]) == (8, 80, "on demand")
    assert (row["hours"], row["total_cost"]) == pytest.approx((694.4, 166_667), rel=1e-3)
    training = imported("job", "device_id,pool,case,value,unit\na,8x H100,train,40000,tokens/s")
    (row,) = rows("cost", training, *prices, "--total", "1e12", "--within", "30d", expect=1).values()
    assert (row["training"], row["total_cost"], round(row["fastest_hours"])) == (True, None, 6944)
    for bad in (["--within", "1d"], ["--total", "0"], ["--total", "1", "--within", "soon"]):
        assert bad[-2] in fleetmark("cost", run, *prices, *bad, expect=2).stderr
    assert "not both" in fleetmark("cost", run, *prices, "--total", "1", "--demand", "1", expect=2).stderr
