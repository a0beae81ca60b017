"""The report's summary, fleet map and rejects, on made-up runs."""

import html
import re

import numpy as np
import pytest

from fleetmark.orchestrator.analysis.acceptance import assessment
from fleetmark.orchestrator.analysis.procurement import delivery
from fleetmark.orchestrator.report import finding_groups
from fleetmark.orchestrator.report.html import finding_lists, fleet_map, templates, unmeasured
from tests.support import fleets, runs
from tests.support.programs import fleetmark

CASES = [runs.case(f"gemm[n={n}]") for n in range(3)]


def write(folder, pools, slow=(), run_id="first-run"):
    """A run of `pools`, which gives each one's devices and seconds. Four devices share a host."""
    devices, results = [], []
    for pool, (size, seconds) in pools.items():
        for n in range(size):
            device = runs.device(
                f"GPU-{pool}-{n}", pool, f"{pool}-node{n // 4}", run_id, serial=f"SN-{pool}-{n}"
            )
            devices.append(device)
            value = seconds * (1 + n % 5 / 1000) * (1.3 if device["device_id"] in slow else 1)
            results += [runs.result(device, value, of=case) for case in CASES]
    writer = runs.start_run(folder, devices, CASES)
    writer.add(results, [])
    runs.finish(writer)
    return folder


def report(tmp_path, *arguments):
    fleetmark("report", *arguments, "--output", tmp_path / "page.html")
    return (tmp_path / "page.html").read_text()


def section(page, name):
    return page.partition(f'<section id="{name}"')[2].partition("</section>")[0]


def texts(fragment, tag):
    found = re.findall(rf"<{tag}\b[^>]*>(.*?)</{tag}>", fragment, re.DOTALL)
    return [html.unescape(re.sub(r"<[^>]+>", "", text)).strip() for text in found]


def test_an_acceptance_leads_with_what_to_send_back_and_names_a_bad_host_once(tmp_path):
    slow = [f"GPU-T4-{n}" for n in range(4, 8)]
    page = report(tmp_path, write(tmp_path / "run", {"T4": (24, 1.0)}, slow))
    summary, rejects = section(page, "summary"), section(page, "fail")
    assert texts(page, "h1") == ["What should we send back?"]
    assert "Send back or repair 4 of 24 devices." in summary and "T4-node1 (all 4 devices)" in summary
    assert "judged only against itself" in summary and "<code>burn-in</code>" in summary
    assert texts(rejects, "h4") == ["T4-node1 all 4 devices · T4"]
    assert re.findall(r'data-label="Serial">(.*?)<', rejects) == [f"SN-T4-{n}" for n in range(4, 8)]
    cells = re.findall(r'<i class="cell \w+" title="(.*?), .*?">(.)<', section(page, "map"))
    assert cells == [(f"GPU-T4-{n}", "✕" if 4 <= n < 8 else "✓") for n in range(24)]
    assert "only pool" not in page and not {"Ranking of the pools", "Warnings"} & set(texts(page, "h2"))
    assert "first-run" in section(page, "method") and "first-run" not in summary


def test_a_purchase_leads_with_the_answer_of_rank(tmp_path, monkeypatch):
    run = write(tmp_path / "run", {"T4": (8, 1.0), "A100": (8, 0.25)})
    prices = tmp_path / "prices.csv"
    prices.write_text("pool,price_per_hour\nT4,0.5\nA100,4\n")
    unpriced = report(tmp_path, run)
    assert texts(unpriced, "h1") == ["Which pool is the fastest?"] and "A100 is the fastest" in unpriced

    calls = []
    work_out = delivery._paid_devices
    monkeypatch.setattr(delivery, "_paid_devices", lambda evidence: calls.append(1) or work_out(evidence))
    page = report(tmp_path, run, "--prices", prices)
    assert len(calls) == 1
    summary = section(page, "summary")
    answer = texts(summary, "p")[0]
    assert texts(page, "h1") == ["Which pool should we pay for?"] and answer.startswith("T4 does the most")
    assert answer in " ".join(fleetmark("rank", run, "--prices", prices).stdout.split())
    assert "2.00× (costs" in summary and "1.00× (costs $4.00 an hour)" in summary
    assert "Nothing to send back: all 16 devices pass." in summary


def test_criteria_put_the_verdict_before_the_ranking(tmp_path):
    run = write(tmp_path / "run", {"T4": (4, 1.0), "A100": (4, 0.25)})
    page = report(tmp_path, run, "--reference", write(tmp_path / "good", {"T4": (4, 1.0)}, run_id="good"))
    assert texts(page, "h1") == ["What should we send back?"] and "A100 is the fastest" in page


@pytest.mark.parametrize(
    ("nights", "question"), [(2, "What should we send back?"), (12, "What is changing?")]
)
def test_many_nights_lead_with_what_is_changing_and_a_retest_does_not(tmp_path, nights, question):
    for night in range(nights):
        slow = ["GPU-T4-5"] if night >= nights // 2 else []
        write(tmp_path / "nights" / f"{night:02}", {"T4": (8, 1.0)}, slow, f"night-{night:02}")
    page = report(tmp_path, tmp_path / "nights")
    assert texts(page, "h1") == [question] and "night-00" not in page.partition('id="method"')[0]
    if nights > 2:
        assert "1 of 8 devices got worse." in section(page, "summary")
        assert 'title="GPU-T4-5: suddenly worse">▼' in section(page, "map")


def test_a_run_with_nothing_measured_passes_nothing(tmp_path):
    runs.finish(runs.start_run(tmp_path / "run", [runs.device(f"GPU-{n}") for n in range(2)], CASES))
    page = report(tmp_path, tmp_path / "run")
    summary = section(page, "summary")
    assert "No verdict yet on both devices." in summary and "was not run" in summary
    assert "✓" not in page and "Every planned measurement was made" not in page


def test_a_large_fleet_has_a_cell_for_each_device_and_names_only_the_bad_hosts(monkeypatch):
    values = fleets.healthy(np.random.default_rng(0), 4000, cases=2, spread=0.003)
    values[[16, 17, 3999]] *= 1.4
    judged = assessment.check(fleets.record_of(fleets.simulated(values, per_host=8)))
    (pool,) = fleet_map.of_verdicts(judged).pools
    assert [host.name for host in pool.named] == ["T4-host2", "T4-host499"]
    assert sum(len(host.cells) for host in pool.named + pool.small) == 4000 and not pool.not_drawn

    monkeypatch.setattr(fleet_map, "MAX_SMALL_CELLS", 800)
    limited = fleet_map.of_verdicts(judged)
    assert limited.pools[0].not_drawn == 4000 - 16 - 800
    assert [(mark.name, devices) for mark, devices in limited.legend] == [("fail", 3), ("pass", 3997)]

    monkeypatch.setattr(finding_lists, "MAX_LISTED_DEVICES", 1)
    (rejects,) = finding_lists.by_verdict(finding_groups.groups_of(judged))
    assert rejects.unlisted == 2 and [len(devices) for _, devices in rejects.by_cause["Too slow"]] == [1]


@pytest.mark.parametrize("marks", [fleet_map.VERDICT_MARKS, fleet_map.TREND_MARKS])
def test_no_state_is_told_by_colour_alone(marks):
    assert len({mark.symbol for mark in marks.values()}) == len(marks)


@pytest.mark.parametrize(
    ("sentence", "shown"),
    [
        ("Run `fleetmark check` now.", "Run <code>fleetmark check</code> now."),
        ("<b>`<i>&`</b>", "&lt;b&gt;<code>&lt;i&gt;&amp;</code>&lt;/b&gt;"),
        ("On no`de, run `ls`.", "On no`de, run <code>ls</code>."),
        ("One ` alone\x1b", "One ` alone "),
        ("expected `x' but got `y'", "expected `x&#39; but got `y&#39;"),
    ],
)
def test_backticks_become_code_and_all_else_stays_text(sentence, shown):
    assert templates.prose(sentence) == shown


def test_the_summary_names_what_each_pool_cannot_run():
    lacks = {"A100": ["fp8"], "T4": ["bf16", "fp8"], "V100": ["fp8", "bf16"]}
    lines = [unmeasured.Unmeasured(pool, "unsupported", 8, cases, "") for pool, cases in lacks.items()]
    assert unmeasured.sentences(fleets.record_of(fleets.simulated([[1]])), lines, [])[:2] == [
        "Not supported on A100: fp8.",
        "Not supported on T4, V100: bf16, fp8.",
    ]
