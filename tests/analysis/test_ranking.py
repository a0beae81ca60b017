import itertools

import numpy as np
import pytest

from fleetmark.orchestrator.analysis.compare import comparison
from fleetmark.orchestrator.analysis.procurement import ranking
from fleetmark.orchestrator.inputs.prices.price import Price
from fleetmark.orchestrator.inputs.weights import read_weights
from fleetmark.orchestrator.report.wording import ranking_text
from tests.support.fleets import record_of, simulated


def ranked(*runs, baseline=None, **options):
    evidence = record_of(*runs)
    result = ranking.rank(comparison.of_record(evidence, baseline), evidence, ranking.RankOptions(**options))
    return {row.pool: row for row in result.rows}, " ".join(ranking_text.headline(result))


def named(*labels):
    return {"case": labels, "case_id": labels, "workload": [label.partition("[")[0] for label in labels]}


@pytest.mark.parametrize("seed", range(12))
def test_the_order_of_two_pools_never_depends_on_a_third(seed):
    generator = np.random.default_rng(seed)
    labels = ["gemm[dtype=f16]", "gemm[dtype=fp8]", "serve[batch=1]", "serve[batch=256]", "copy"]
    runs = {}
    for pool in "ABCD":
        status = generator.choice(["ok", "unsupported", "oom"], len(labels), p=[0.9, 0.06, 0.04])
        status = np.where(generator.random((3, len(labels))) < 0.05, "crashed", status)
        given = len(labels) - (generator.random() < 0.15)
        values = generator.lognormal(0, 1, len(labels)) * generator.lognormal(0, 0.1, status.shape)
        flags = {(0, 2): ["host_bound"]} if seed % 3 == 0 and pool == "A" else {}
        runs[pool] = simulated(
            values[:, :given], pool, status=status[:, :given], warnings=flags, **named(*labels[:given])
        )
    prices = [Price(pool, generator.uniform(1, 2), "") for pool in runs]
    together, _ = ranked(*runs.values(), prices=prices)
    for one, other in itertools.combinations(runs, 2):
        first, second = together[one], together[other]
        if first.rank and second.rank:
            alone, _ = ranked(runs[one], runs[other], prices=prices)
            assert np.sign(alone[one].rank - alone[other].rank) == np.sign(first.rank - second.rank)
            if seed % 3:
                assert alone[one].score / alone[other].score == pytest.approx(first.score / second.score)
    assert all(row.rank or row.disqualified for row in together.values())


def test_a_pool_that_cannot_run_large_batches_is_disqualified_and_takes_them_from_nobody():
    cases = named("serve[batch=1]", "serve[batch=256]")
    t4 = simulated([[1, 1]], "T4", status=["ok", "unsupported"], **cases)
    others = simulated([[1, 1]], "A100", **cases), simulated([[2, 1 / 8]], "H100", **cases)
    for baseline in ("T4", "A100"):
        rows, headline = ranked(t4, *others, baseline=baseline)
        assert [(pool, row.rank) for pool, row in rows.items()] == [("H100", 1), ("A100", 2), ("T4", None)]
        assert rows["H100"].score / rows["A100"].score == pytest.approx(2)
        assert "T4 is disqualified, as it cannot run serve[batch=256]." in headline


def test_a_case_that_only_one_pool_was_given_disqualifies_nobody_unless_it_is_weighted(tmp_path):
    runs = simulated([[1, 1]], "A"), simulated([[2]], "B"), simulated([[4]], "C")
    rows, headline = ranked(*runs)
    assert [row.rank for row in rows.values()] == [
        1,
        2,
        3,
    ] and "B, C did not run them in a comparable way" in headline
    (tmp_path / "w.csv").write_text("workload,weight\nwork0,1\nwork1,1")
    rows, _ = ranked(*runs, weights=read_weights(tmp_path / "w.csv"))
    assert [row.disqualified for row in rows.values()] == [False, True, True]


def test_older_gpus_rank_without_the_newer_types_unless_those_are_weighted(tmp_path):
    cases = named(*(f"gemm[dtype={dtype}]" for dtype in ("f32", "tf32", "f16", "bf16", "fp8")))
    v100 = simulated(np.ones((1, 5)), "V100", status=["ok", "unsupported"] * 2 + ["unsupported"], **cases)
    h100 = simulated([[0.25, 0.01, 0.25, 0.01, 0.01]], "H100", **cases)
    rows, headline = ranked(v100, h100, baseline="V100")
    assert (rows["H100"].score, rows["V100"].rank) == (
        pytest.approx(4),
        2,
    ) and "lack these number types" in headline
    (tmp_path / "w.csv").write_text("case,weight\ngemm,1\n*fp8*,1")
    rows, _ = ranked(v100, h100, weights=read_weights(tmp_path / "w.csv"))
    assert rows["V100"].disqualified and rows["H100"].cases == 3


@pytest.mark.parametrize(
    ("times", "status", "delivered"),
    [
        ([3] * 24 + [1] * 40, ["ok"] * 64, 0.75),
        ([1] * 16, ["unsupported"] * 15 + ["ok"], 1 / 16),
        ([1] * 4, ["wrong_result", "lost", "ok", "ok"], 0.5),
    ],
)
def test_slow_and_failed_devices_are_paid_for(times, status, delivered):
    uneven = simulated(np.c_[times], "A", status=np.c_[status])
    rows, headline = ranked(uneven, simulated(np.full((8, 1), 1.1), "B"), baseline="B")
    assert rows["B"].rank == 1 and rows["A"].score == pytest.approx(1.1 * delivered)
    assert f"hold A to {delivered:.0%} of the speed of its healthy ones" in headline


def test_a_busy_contended_or_impossibly_fast_device_does_not_decide_the_order():
    status = np.c_[["ok"] * 7 + ["busy"]]
    odd = simulated(np.c_[[5] + [1] * 7], "A", status=status, warnings={(0, 0): ["contended"]})
    skipping = simulated(np.c_[[0.01] + [1.2] * 15], "B")
    rows, _ = ranked(odd, skipping, simulated([[1]], "C"), baseline="C")
    assert rows["A"].score == pytest.approx(1) and rows["B"].score < 0.9


@pytest.mark.parametrize(("unit", "figure"), [("s", 0.5), ("TFLOP/s", 4), ("k tokens/s", 0.2)])
def test_imported_figures_are_ranked_only_when_asked_and_are_marked(unit, figure):
    work = {"item_count": 100.0, "item_name": "tokens", "flops": 2e12}
    measured = simulated([[1.0]], "H100", **named("gemm[a=1,b=2]"), **work)
    columns = {"case": "gemm[b=2, a=1]", "case_id": "other", "workload": "gemm", "implementation": "imported"}
    imported = simulated([[figure]], "MI300X", unit=unit, higher_is_better=unit != "s", **columns)
    rows, headline = ranked(measured, imported, baseline="H100")
    assert rows["MI300X"].rank is None and "add `--with-imported`" in headline
    rows, headline = ranked(measured, imported, baseline="H100", with_imported=True)
    assert (rows["MI300X"].score, rows["MI300X"].imported) == (pytest.approx(2), True)
    assert "MI300X were imported" in headline


def test_a_newer_type_without_a_stand_in_counts_between_the_pools_that_have_it():
    cases = named("serve[dtype=bf16]", "serve[dtype=f32]")
    t4 = simulated([[1, 5]], "T4", status=["unsupported", "ok"], **cases)
    rows, headline = ranked(simulated([[1, 1.1]], "A", **cases), simulated([[3, 1]], "B", **cases), t4)
    assert [(pool, row.rank) for pool, row in rows.items()] == [("A", 1), ("B", 2), ("T4", 3)]
    assert "Not counted for T4, because T4 cannot run them: serve[dtype=bf16]." in headline


def test_one_device_that_skips_its_work_is_doubted_but_a_healthy_minority_is_not():
    steady = simulated(np.ones((4, 1)), "B")
    rows, headline = ranked(simulated(np.c_[[0.02, 2, 2, 2]], "A"), steady, baseline="B")
    assert rows["A"].score == pytest.approx(0.5) and "1 device too fast to believe" in headline
    rows, _ = ranked(simulated(np.c_[[1] * 16 + [3] * 48], "A"), steady, baseline="B")
    assert rows["A"].score == pytest.approx(0.5)


def test_a_figure_that_rests_on_few_of_the_devices_says_so():
    thin = simulated(np.ones((8, 1)), "A", status=np.c_[["ok"] + ["not_run"] * 7])
    assert "rests on 1 of its 8 devices" in ranked(thin, simulated([[2]], "B"))[1]


def test_no_pool_is_ranked_if_none_can_run_what_was_weighted(tmp_path):
    (tmp_path / "w.csv").write_text("workload,weight\nwork0,1\nwork1,1")
    runs = (simulated([[1, 1]], pool, status=["ok", "unsupported"]) for pool in "AB")
    rows, _ = ranked(*runs, weights=read_weights(tmp_path / "w.csv"))
    assert all(row.disqualified for row in rows.values())


def test_the_conclusion_says_when_a_pool_has_no_price_or_is_faster_than_the_best_buy():
    pools = [simulated([[seconds]], pool) for pool, seconds in (("A", 4), ("B", 2), ("C", 1))]
    prices = [Price("A", 1, ""), Price("B", 4, ""), Price("C", 16, "")]
    assert ranked(*pools, prices=prices[:1])[1].startswith("Only A has a price")
    assert "for the money of the pools with a price: 2.00×" in ranked(*pools, prices=prices[:2])[1]
    assert "C is 4.00× as fast as A." in ranked(*pools, prices=prices)[1]


@pytest.mark.parametrize(
    ("times_of_b", "expected"),
    [
        ([1.1, 1.2, 8], "from 1.10× in a to 8.00× in c, with a median of 1.20×. To count only"),
        ([0.5, 2, 4], "from 0.500× in a to 4.00× in c, with a median of 2.00×. B is ahead in a."),
    ],
)
def test_a_lead_that_depends_on_the_workload_is_given_with_its_range(times_of_b, expected):
    cases = named("a", "b", "c")
    assert expected in ranked(simulated([[1, 1, 1]], "A", **cases), simulated([times_of_b], "B", **cases))[1]


def test_the_range_of_a_lead_is_for_the_money_and_left_out_if_it_is_narrow():
    cases = named("a[n=1]", "a[n=2]", "b")
    fast, prices = simulated([[1, 1, 1]], "A", **cases), [Price("A", 10, ""), Price("B", 1, "")]
    uneven, even = simulated([[1, 4, 5]], "B", **cases), simulated([[1, 4, 2.1]], "B", **cases)
    assert "from 2.00× in b to 5.00× in a." in ranked(fast, uneven, prices=prices)[1]
    assert "depends on the work" not in ranked(fast, even, prices=prices)[1]


@pytest.mark.parametrize(
    ("per_host", "lead", "is_sure"), [(8, 1.05, False), (8, 1.15, True), (1, 1.05, True)]
)
def test_hosts_differ_even_where_a_pool_has_only_one(per_host, lead, is_sure):
    pools = [simulated(np.full((8, 3), time), pool, per_host) for pool, time in (("A", 1), ("B", lead))]
    assert ("A is the fastest" in ranked(*pools)[1]) == is_sure


def test_a_pool_of_two_hosts_with_one_working_device_clearly_loses():
    broken = simulated(np.ones((16, 1)), "A", per_host=8, status=np.c_[["ok"] + ["unsupported"] * 15])
    assert ranked(broken, simulated(np.ones((16, 1)), "B", per_host=8))[1].startswith("B is the fastest")
