"""What the report's charts show, read back from their SVG."""

import re
import subprocess
import sys
from datetime import datetime, timedelta, timezone
from types import SimpleNamespace
from xml.etree.ElementTree import fromstring

import matplotlib
import numpy as np
import pandas as pd
import pytest

from fleetmark.orchestrator.analysis.acceptance.assessment import check
from fleetmark.orchestrator.analysis.history import trends
from fleetmark.orchestrator.report.html import charts, price_chart, spread_chart, time_plots, timelines
from fleetmark.orchestrator.report.html.palette import COLOURS
from tests.support.fleets import healthy, record_of, simulated
from tests.support.programs import environment, fleetmark


def svg_of(chart):
    return fromstring(str(chart.svg))


def texts(chart):
    return [text.text for text in svg_of(chart).iter("text")]


def marks(chart, tooltip):
    """The groups whose tooltip starts with this."""
    return [group for group in svg_of(chart).iter("g") if group.findtext("title", "").startswith(tooltip)]


def strokes(group):
    """The unbroken parts of a line, as arrays of x and y."""
    parts = group.find("path").get("d").split("M")[1:]
    return [np.array(re.findall(r"-?[\d.]+", part), float).reshape(-1, 2) for part in parts]


def reader(chart, axis, first, second):
    """A function from a position to the value on an axis, as read from two of its labels."""
    anchor = "text-anchor:middle" if axis == "x" else "text-anchor:end"
    places = {
        text.text: float(text.get(axis)) for text in svg_of(chart).iter("text") if anchor in text.get("style")
    }
    start = places[first] - (4 if axis == "y" else 0)  # a label's baseline is under its middle
    scale = (float(second) - float(first)) / (places[second] - places[first])
    return lambda place: float(first) + (np.asarray(place, float) - start) * scale


def priced(*pools):
    rows = [
        SimpleNamespace(
            pool=pool, price_per_hour=price, score=score, rank=rank, offer=None, baseline=pools[0][0]
        )
        for rank, (pool, price, score) in enumerate(pools, 1)
    ]
    return price_chart.chart(SimpleNamespace(rows=rows, options=SimpleNamespace(currency="$")))


def spreads(values):
    return spread_chart.charts(check(record_of(simulated(values)), (), None).fleet.judged)


def nights(values, pool="T4", hour=0, skipped=()):
    first = datetime(2026, 3, 1, hour, tzinfo=timezone.utc)
    return [
        simulated(night, pool, run_id=f"{pool}-{day}", started_at=first + timedelta(days=day))
        for day, night in enumerate(values)
        if day not in skipped
    ]


def timeline_panels(runs):
    return timelines.section(trends.of_record(record_of(*runs), with_curves=True)).panels


def steady(days):
    generator = np.random.default_rng(0)
    return np.array([healthy(generator, 8, 2, spread=0.002) for _ in range(days)])


def test_each_pool_stands_at_its_price_and_score_with_a_marker_of_its_own():
    chart = priced(("T4", 1, 1), ("A100", 4, 3), ("V100", None, 2))
    price, score = reader(chart, "x", "0", "4"), reader(chart, "y", "0", "3")
    (t4,), (a100,) = (marks(chart, f"{pool}:")[0].findall("use") for pool in ("T4", "A100"))
    assert [price(t4.get("x")), score(t4.get("y"))] == pytest.approx([1, 1], abs=0.03)
    assert [price(a100.get("x")), score(a100.get("y"))] == pytest.approx([4, 3], abs=0.03)
    assert t4.get("href") != a100.get("href")
    assert {"T4 (best value)", "A100", "Price of one device ($ per hour)"} <= set(texts(chart))
    assert not marks(chart, "V100") and "for lack of a price or a speed: V100." in chart.caption


def test_a_chart_that_would_say_nothing_is_not_drawn():
    assert priced(("T4", 1, 1), ("A100", None, 3)) is None
    assert spreads(np.ones((1, 3))) == []


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["$x^$ and $5", "_spare", '<b>&"</svg>', "東京の GPU 🚀", r"a\$b"])
def test_a_name_is_drawn_as_it_was_typed(name):
    assert name in texts(priced(("T4", 1, 1), (name, 4, 3)))


def test_a_long_name_keeps_its_ends_and_is_whole_in_its_tooltip():
    name = f"start-{'W' * 500}-end"
    chart = priced(("T4\x00", 1, 1), (name, 4, 3))
    (shown,) = (text for text in texts(chart) if "…" in text)
    assert re.fullmatch(r"start-W{5,15}…W{5,15}-end", shown)
    assert name in [title.text for title in svg_of(chart).iter("title")]


def test_the_spread_counts_every_device_and_names_the_worst_outliers():
    values = healthy(np.random.default_rng(0), 2000, 3, spread=0.005)
    values[:8] = np.array([3, 1.4, 1.35, 1.3, 1.25, 1.2, 1.18, 1.16])[:, None]
    (spread,) = spreads(values)
    chart = spread.chart
    bars = [re.fullmatch(r"([\d,]+) devices?", title.text) for title in svg_of(chart).iter("title")]
    assert sum(int(bar[1].replace(",", "")) for bar in bars if bar) == 2000
    named = [text for text in texts(chart) if text.startswith("GPU-")]
    assert [text.split()[0] for text in named] == [f"GPU-T4-{number}" for number in range(6)]
    assert named[:2] == ["GPU-T4-0 of T4-host0: +200%", "GPU-T4-1 of T4-host1: +40%"]
    gap = reader(chart, "x", "0", "20")
    ends = [gap(strokes(marks(chart, f"GPU-T4-{number} ")[0])[0][-1, 0]) for number in (0, 1)]
    assert ends == pytest.approx([50, 40], abs=0.5)
    assert "worst 6 of 8 outliers" in chart.caption and "drawn at its end" in chart.caption
    assert len(chart.svg) < 25_000


def test_a_missing_reading_is_a_gap_and_a_missing_sensor_has_no_plot():
    readings = pd.DataFrame(
        {
            "seconds": range(7),
            "sm_clock_mhz": None,
            "temperature_c": np.nan,
            "power_w": [100, 100, None, 200, None, 300, 300],
        }
    )
    trace = time_plots.Trace("GPU-0", "GPU-0", False, readings)
    chart = time_plots.chart("key", "name", "", [trace], charts.SENSOR_TITLES, COLOURS)
    assert [text for text in texts(chart) if "(" in text] == ["Time (s)", "Power (W)"]
    (line,) = marks(chart, "GPU-0")
    watts = reader(chart, "y", "100", "300")
    assert [len(stroke) for stroke in strokes(line)] == [2, 1, 2]
    assert watts(np.concatenate(strokes(line))[:, 1]) == pytest.approx([100, 100, 200, 300, 300], abs=3)
    assert [watts(dot.get("y")) for dot in line.iter("use")] == pytest.approx([200], abs=3)


def test_a_timeline_follows_the_device_that_slowed():
    values = steady(20)
    values[12:, 3] /= 0.9
    (panel,) = timeline_panels(nights(values))
    (line,) = strokes(marks(panel.chart, "GPU-T4-3")[0])
    speeds = reader(panel.chart, "y", "90", "100")(line[:, 1])
    assert speeds == pytest.approx([100] * 12 + [90] * 8, abs=0.7)
    assert {"GPU-T4-3 of T4-host3", "Median device", "01 Mar", "Date (UTC)"} <= set(texts(panel.chart))


def test_a_timeline_breaks_on_a_missed_day_but_not_for_another_pools_run():
    runs = [*nights(steady(9), "A100"), *nights(steady(9), "T4", hour=2, skipped=[4])]
    lengths = {
        panel.pool: [len(stroke) for stroke in strokes(marks(panel.chart, "Median device")[0])]
        for panel in timeline_panels(runs)
    }
    assert lengths == {"A100": [9], "T4": [4, 4]}


def test_the_callers_settings_neither_change_a_chart_nor_are_changed():
    plain = priced(("T4", 1, 1), ("A100", 4, 3))
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "svg.fonttype": "path"}):
        before = matplotlib.rcParams.copy()
        assert priced(("T4", 1, 1), ("A100", 4, 3)) == plain
        assert dict.items(matplotlib.rcParams) == dict.items(before)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A run of two pools with the same figures, so that their charts are alike, and a run of one device."""
    folder = tmp_path_factory.mktemp("charts")
    header = "device_id,pool,case,value,unit"
    lines = [
        f"{pool}-{number},{pool},gemm,{1.5 if number == 0 else 1 + number / 1000},ms"
        for pool in ("東京", "T4")
        for number in range(8)
    ]
    for name, rows in (("fleet", lines), ("single", lines[:1])):
        (folder / f"{name}.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
        fleetmark("import", folder / f"{name}.csv", "--output", folder / name)
    return folder


def charts_in(page):
    return re.findall(r'<svg role="img".*?</svg>', page.read_text(encoding="utf-8"), re.DOTALL)


def test_the_charts_of_a_page_are_named_and_share_no_ids(folder):
    drawn = charts_in(folder / "fleet" / "report.html")
    assert len({fromstring(svg).get("aria-label") for svg in drawn}) == 2
    ids = re.findall(r' id="(.*?)"', "".join(drawn))
    assert ids and len(ids) == len(set(ids))
    for svg in drawn:
        assert set(re.findall(r'href="(.*?)"', svg)) <= {f"#{id}" for id in re.findall(r' id="(.*?)"', svg)}
        assert not re.search(r"http|url\(|<style|<image", svg)


def test_another_process_draws_the_same_quietly_with_no_home_to_write_in(folder, tmp_path):
    (tmp_path / "file").touch()  # nothing can be made under a file, even by root
    unset = dict.fromkeys(["MPLCONFIGDIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"])
    env = environment(HOME=tmp_path / "file" / "home", **unset)
    done = fleetmark("report", folder / "fleet", "--output", "again.html", cwd=tmp_path, env=env)
    assert not re.search("matplotlib|glyph|font", done.stderr, re.IGNORECASE)
    assert charts_in(tmp_path / "again.html") == charts_in(folder / "fleet" / "report.html")


def test_matplotlib_is_loaded_only_to_draw_and_a_report_survives_without_it(folder, tmp_path):
    program = f"""
import sys, fleetmark
fleetmark.check({str(folder / "fleet")!r})
fleetmark.report({str(folder / "single")!r}, output="single.html")
assert "matplotlib" not in sys.modules
sys.modules["matplotlib"] = None
fleetmark.report({str(folder / "fleet")!r}, output="fleet.html")
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment(), check=True)
    page = (tmp_path / "fleet.html").read_text(encoding="utf-8")
    assert page.count("This chart needs matplotlib") == 2 and "T4-0" in page


def test_a_cost_chart_has_every_case_and_the_limit_and_needs_two_cases(tmp_path):
    (tmp_path / "prices.csv").write_text("pool,price_per_hour\nT4,3.6")
    (tmp_path / "run.csv").write_text(
        "device_id,pool,case,value,unit,ttft_p99_s\n"
        "a,T4,serve[batch=1],100,tokens/s,0.01\n"
        "a,T4,serve[batch=8],1000,tokens/s,0.1\n"
        "a,T4,serve[batch=64],2000,tokens/s,1\n"
        "a,T4,embed,50,tokens/s,0.1"
    )
    fleetmark("import", "run.csv", "--metric", "ttft_p99_s", "--output", "run", cwd=tmp_path)
    fleetmark("report", "run", "--prices", "prices.csv", "--limit", "ttft_p99_s=0.5", cwd=tmp_path)
    (svg,) = charts_in(tmp_path / "report.html")
    chart = charts.Chart(svg, "")
    points = {use.findtext("title"): use.get("x") for use in svg_of(chart).iter("use") if len(use)}
    assert list(points) == [
        "T4, serve[batch=1]: 10.0 ms, $10.00",
        "T4, serve[batch=8]: 100 ms, $1.00",
        "T4, serve[batch=64]: 1.00 s, $0.50",
    ]
    labels = {text.text: text.get("x") for text in svg_of(chart).iter("text")}
    assert list(points.values()) == [labels["10 ms"], labels["100 ms"], labels["1 s"]]
    assert "Limit: 500 ms" in labels
