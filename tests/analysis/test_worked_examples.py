"""The worked examples of docs/methods.md, so that a changed rule can't leave the page wrong unnoticed."""

import itertools

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import fleetmark
from fleetmark.orchestrator.analysis.network.diagnosis import diagnose
from fleetmark.orchestrator.analysis.network.links import Link
from fleetmark.orchestrator.analysis.network.racks import Layout
from fleetmark.orchestrator.model import median, samples
from fleetmark.orchestrator.scheduler import pairing

EIGHT_TIMES = np.array([9.8, 9.9, 10.0, 10.0, 10.1, 10.2, 10.3, 10.4])


def figures(values, pool="A", case="work", unit="ms", per_host=8, **columns):
    ids = [f"{pool}{number}" for number in range(len(values))]
    hosts = [f"{pool}-host{number // per_host}" for number in range(len(values))]
    return pd.DataFrame(
        dict(device_id=ids, host=hosts, pool=pool, case=case, value=values, unit=unit, **columns)
    )


@pytest.fixture
def run_of(tmp_path):
    numbers = itertools.count()

    def imported(*frames, **options):
        folder = tmp_path / f"run{next(numbers)}"
        pd.concat(frames).to_csv(folder.with_suffix(".csv"), index=False)
        fleetmark.import_results(folder.with_suffix(".csv"), output=folder, **options)
        return folder

    return imported


@pytest.fixture
def prices(tmp_path):
    file = tmp_path / "prices.csv"
    file.write_text("pool,price_per_hour\nA,1.00\nB,2.20\n")
    return file


def verdicts(*runs, **options):
    return fleetmark.check(*runs, **options).sort_values("device_id")["verdict"].tolist()


def test_a_figure_and_its_error():
    times = [9.96, 9.98, 9.99, 10.00, 10.00, 10.02, 10.03, 10.04, 10.06, 11.50]
    assert samples.summarize(times).value == approx(10.01)
    assert median.median_interval(times) == (9.98, 10.06)
    assert median.uncertainty(times) == approx(0.005, abs=5e-5)


def test_the_newest_figure_counts(run_of):
    tuesday = run_of(figures([10, 10, 10, 10.1], time="2026-03-03").tail(1))
    monday = run_of(figures([10, 10, 10, 13], time="2026-03-02"))
    assert verdicts(tuesday, monday) == verdicts(monday, tuesday) == ["pass"] * 4


@pytest.mark.parametrize(("per_host", "low", "high"), [(2, 9.64, 10.48), (8, 9.43, 10.71)])
def test_the_interval_of_a_pool(run_of, per_host, low, high):
    (row,) = fleetmark.compare(run_of(figures(EIGHT_TIMES, per_host=per_host))).itertuples()
    assert 1000 * np.array([row.value, row.ci_low, row.ci_high]) == approx([10.05, low, high], abs=0.005)


def test_the_ranking(run_of, prices):
    run = run_of(
        figures([100] * 4, "A", "train", "images/s"),
        figures([1000] * 4, "A", "serve", "tokens/s"),
        figures([320, 320, 320, 240], "B", "train", "images/s"),
        figures([2000] * 4, "B", "serve", "tokens/s"),
    )
    rows = fleetmark.rank(run, prices=prices, baseline="A").set_index("pool")
    best = rows.loc["B"]
    assert (best["rank"], best["score"], best["score_per_dollar"]) == approx((1, 2.45, 1.11), abs=0.005)
    assert best["equivalent_devices"] == approx(40.8, abs=0.05)
    assert best["chance_best"] == approx(0.97, abs=0.005)
    assert rows.loc["A", "break_even_price"] == approx(0.90, abs=0.005)


def test_the_cost(run_of, prices):
    loads = [(8, [900] * 4, 0.1), (32, [1960, 2000, 2000, 2040], 0.4), (128, [3000] * 4, 1.6)]
    frames = [
        figures(rates, "B", f"serve[concurrency={streams}]", "tokens/s", workload="serve", ttft_p99_s=wait)
        for streams, rates, wait in loads
    ]
    run = run_of(*frames, metric="ttft_p99_s")
    (row,) = fleetmark.cost(run, prices=prices, limit="ttft_p99_s=0.5", demand=25_000).itertuples()
    assert (row.case, row.devices_needed, row.monthly_cost) == ("serve[concurrency=32]", 13, approx(20_878))
    assert (row.cost_per_million, row.ci_low, row.ci_high) == approx((0.306, 0.287, 0.326), abs=5e-4)


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([9.8, 9.9, 10.0, 10.0, 10.0, 10.1, 10.4, 11.5], ["pass"] * 7 + ["fail"]),
        ([9.9, 10.0, 10.1, 11.9, 12.0, 12.0, 12.1, 12.2], ["pass"] * 3 + ["fail"] * 5),
        ([9.9, 10.0, 10.1, 10.7, 10.8, 10.8, 10.9, 10.9], ["pass"] * 3 + ["warn"] * 5),
    ],
)
def test_peers_in_one_case(run_of, times, expected):
    assert verdicts(run_of(figures(times))) == expected


@pytest.mark.parametrize(
    ("eighth", "verdict"), [([10.6] + [10] * 5, "warn"), ([12.5] + [10] * 5, "fail"), ([10.6] * 6, "fail")]
)
def test_peers_in_six_cases(run_of, eighth, verdict):
    others = [9.6, 9.9, 10.0, 10.0, 10.0, 10.1, 10.4]
    cases = [figures([*np.roll(others, n), time], case=f"work{n}") for n, time in enumerate(eighth)]
    assert verdicts(run_of(*cases)) == ["pass"] * 7 + [verdict]


@pytest.mark.parametrize(("rate", "verdict", "threshold"), [(520, "warn", 547), (460, "fail", 484)])
def test_published_figures(run_of, rate, verdict, threshold):
    run = run_of(figures([rate], "H100 SXM", "gemm[dtype=bf16,n=8192]", "TFLOP/s"))
    (row,) = fleetmark.check(run).itertuples()
    assert (row.verdict, round(row.required_value)) == (verdict, threshold)


@pytest.mark.parametrize(
    ("rate", "expected"), [(930, ["pass", "warn"]), (850, ["warn", "fail"]), (600, ["fail", "fail"])]
)
def test_a_reference_run(run_of, rate, expected):
    def six_cases(slow_cases):
        rates = [rate] * slow_cases + [1000] * (6 - slow_cases)
        return run_of(*(figures([one], case=f"work{n}", unit="images/s") for n, one in enumerate(rates)))

    good = six_cases(0)
    assert verdicts(six_cases(1), reference=good) + verdicts(six_cases(3), reference=good) == expected


@pytest.mark.parametrize(
    ("per_host", "expected"), [(2, ["same", "slower", "slower"]), (8, ["same", "inconclusive", "slower"])]
)
def test_two_runs(run_of, per_host, expected):
    old = run_of(figures(EIGHT_TIMES, per_host=per_host))
    for rise, verdict in zip((0.01, 0.05, 0.10), expected, strict=True):
        new = run_of(figures(EIGHT_TIMES * (1 + rise) * ([1.005, 0.995] * 4), per_host=per_host))
        (row,) = fleetmark.diff(old, new).itertuples()
        assert row.verdict == verdict
        assert (row.ci_low, row.ci_high) == approx((rise - 0.005, rise + 0.005), abs=5e-4)


def test_ten_nights(run_of):
    runs = []
    for night in range(10):
        times = 10 + 0.01 * ((3 * night + 2 * np.arange(8)) % 5 - 2)
        times[0] *= 1.004**night
        if night >= 6:
            times[1:3] *= [1.04, 1.01]
        runs.append(run_of(figures(times, time=f"2026-03-{night + 1:02}")))
    rows = fleetmark.history(runs).set_index("device_id").sort_index()
    assert rows["trend"].tolist() == ["declining", "step"] + ["steady"] * 6
    assert rows["change"].tolist()[:2] == approx([0.038, 0.04], abs=5e-4)
    assert str(rows.loc["A1", "since"]) == "2026-03-07"
    assert verdicts(runs[-1]) == ["pass"] * 8


def measure_pairs(nodes, time_of):
    links, layout = {}, Layout({node: node for node in nodes})
    for pairs, is_retest in pairing.rounds(layout, links, exhaustive=False):
        links.update({pair: Link(pair=pair, seconds=time_of(pair), is_retest=is_retest) for pair in pairs})
    return diagnose(links.values(), layout)


def test_a_slow_node():
    found = measure_pairs("ABCDEF", lambda pair: 15 if "F" in pair else 10)
    assert (found.bar, found.proof) == approx((11.5, 12.1), abs=0.05)
    assert list(found.slow_nodes) == ["F"]
    assert len(found.slow_nodes["F"]) == 4


def test_a_slow_link():
    found = measure_pairs("ABCDEF", lambda pair: 15 if pair == ("A", "B") else 10)
    assert [link.pair for link in found.slow_links if found.is_proven(link)] == [("A", "B")]
    assert found.good == set("ABCDEF")


def test_racks():
    racks = dict.fromkeys("ABCD", "r1") | dict.fromkeys("EFGH", "r2")

    def time_of(pair):
        if racks[pair[0]] != racks[pair[1]]:
            return 20
        return 15 if "H" in pair else 10

    found = measure_pairs(racks, time_of)
    assert (list(found.slow_nodes), found.good, found.slow_links) == (["H"], set("ABCDEFG"), [])
