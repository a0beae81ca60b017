"""Fleets held to an earlier good run, and to criteria that are shares or links. The rows are made up."""

from types import SimpleNamespace

import numpy as np
import pytest

from fleetmark.orchestrator.analysis.acceptance.findings import Basis
from fleetmark.orchestrator.analysis.acceptance.limits import Limit
from fleetmark.orchestrator.inputs.criteria import read_criteria
from fleetmark.orchestrator.model.errors import InputError
from tests.support.cards import H100, card_run
from tests.support.fleets import checked, checked_together, healthy, simulated


@pytest.fixture
def pool():
    generator = np.random.default_rng(0)
    return lambda devices=8, cases=6: healthy(generator, devices, cases)


@pytest.fixture
def terms(tmp_path):
    def read(text):
        (tmp_path / "terms.csv").write_text(text)
        return read_criteria(tmp_path / "terms.csv")

    return read


def verdicts(found):
    return [row["verdict"] for row in sorted(found.rows, key=lambda row: row["device_id"] or "")]


@pytest.mark.parametrize("devices", [1, 8])
@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.09, "warn"), (1.3, "fail"), (0.01, "warn")])
def test_a_reference_judges_any_workload(pool, devices, factor, verdict):
    found = checked(simulated(np.full((devices, 6), factor)), reference=simulated(pool(), run_id="good"))
    assert found.counts == {verdict: devices} and "against itself" not in found.tally
    assert "reference" in found.rows[0]["basis"]


def test_a_reference_of_other_software_fails_only_a_large_loss():
    good = card_run("Some card", "gemm", "f16", [100] * 3, device={"driver_version": "550"}, run_id="good")

    def counts(rate, driver):
        run = card_run("Some card", "gemm", "f16", rate, device={"driver_version": driver})
        return checked(run, reference=good).counts

    assert [counts(82, "550"), counts(82, "570"), counts(60, "570")] == [
        {"fail": 1},
        {"warn": 1},
        {"fail": 1},
    ]


def test_a_reference_that_can_judge_nothing_is_refused_and_a_partial_one_is_said(pool):
    run = simulated(pool())
    for reference, words in (
        (run, "is being checked"),
        (simulated(pool(), "A100", run_id="good"), "no case"),
    ):
        with pytest.raises(InputError, match=words):
            checked(run, reference=reference)
    found = checked(run, reference=simulated(pool(cases=5), run_id="good"))
    assert found.notes[-1] == "The reference run has no comparable result for work0[n=5] on T4."


def test_a_pool_that_the_reference_lacks_has_no_verdict_however_well_its_devices_agree(pool):
    runs = [simulated(pool()), simulated(2 * pool(), "A100", run_id="other")]
    found = checked_together(runs, reference=simulated(pool(), run_id="good"))
    doubted = [(row["pool"], row["verdict"], row["basis"]) for row in found.rows if row["verdict"] != "pass"]
    assert doubted == [("A100", "not_measured", "reference")]


def test_without_a_basis_nothing_passes_and_peers_alone_are_said(pool):
    alone, together = checked(simulated(pool(1))), checked(simulated(pool()))
    assert (alone.rows[0]["verdict"], alone.rows[0]["basis"]) == ("warn", "none")
    assert {(row["verdict"], row["basis"]) for row in together.rows} == {("pass", "peers")}
    assert "T4 was judged only against itself" in together.tally


@pytest.mark.parametrize(
    ("share", "failing"),
    [("90%", 1), ("95 % of published", 2), ("82% of the datasheet", 2), ("93% of median", 1), ("50%", 0)],
)
def test_a_criterion_may_be_a_share(terms, share, failing):
    run = card_run(H100, "memcpy", "device", [2900, 2900, 2900, 2720, 2500])
    found = checked(run, terms(f"pool,case,min\nH100 SXM,memcpy,{share}"))
    breaches = [row for row in found.rows if any("the criteria require" in text for text in row["findings"])]
    assert [row["verdict"] for row in breaches] == ["fail"] * failing


def test_a_bare_share_is_of_the_reference_or_else_of_the_median(terms):
    criteria, run = terms("pool,case,min\nT4,*,96%"), simulated([[1.05]] * 5)
    assert checked(run, criteria, simulated([[1.0]], run_id="good")).counts == {"fail": 5}
    found = checked(run, criteria)
    assert found.counts == {"pass": 5} and "against itself" in found.tally
    assert checked(simulated([[1.0]]), criteria).counts == {"not_measured": 1}


def test_a_case_that_is_measured_in_percent_is_held_to_the_number(terms):
    run = simulated([[80.0]], unit="%", higher_is_better=True)
    assert [verdicts(checked(run, terms(f"pool,case,min\nT4,*,{least}%"))) for least in (75, 85)] == [
        ["pass"],
        ["fail"],
    ]


@pytest.mark.parametrize("term", ["pcie_width\nT4,16", "PCIe width\nT4,x16", "pcie_gen\nT4,Gen 4"])
def test_a_criterion_holds_the_link_at_its_best(terms, term):
    width = np.array([[8, 16], [8, 8], [None, None]], object)
    gen = np.array([[1, 4], [3, 3], [None, None]], object)
    found = checked(simulated(np.ones((3, 2)), pcie_width=width, pcie_gen=gen), terms(f"pool,{term}"))
    assert verdicts(found) == ["pass", "fail", "not_measured"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("pool,pcie_width\nT4,wide", "line 2: pcie_width"),
        ("pool,case,min\nT4,*,90% of best", "not a known kind of percentage"),
    ],
)
def test_a_term_that_cannot_be_read_is_refused(terms, text, words):
    with pytest.raises(InputError, match=words):
        terms(text)


@pytest.mark.parametrize(
    ("basis", "value", "doubts", "verdict", "required"),
    [
        (Basis.PUBLISHED, 79, [], "fail", 80),
        (Basis.PUBLISHED, 80, [], "warn", 90),
        (Basis.REFERENCE, 79, ["it was hot"], "warn", 90),
        (Basis.CRITERIA, 79, [], "fail", 80),
        (Basis.CRITERIA, 79, ["it was hot"], "not_measured", 80),
    ],
)
def test_a_limit_fails_only_what_is_beyond_it_without_doubt(basis, value, doubts, verdict, required):
    limit = Limit(basis=basis, unit="GB/s", fail_at=80, warn_at=None if basis == Basis.CRITERIA else 90)
    finding = limit.finding(SimpleNamespace(doubt=0, device_id="GPU-0", case="memcpy"), value, doubts)
    assert (finding.verdict, finding.basis, finding.numbers) == (verdict, basis, (value, required, "GB/s"))


def test_rounding_fails_no_figure_that_is_right_on_a_term(terms):
    run = simulated([[0.1 + 0.2], [0.3], [0.301]])
    assert verdicts(checked(run, terms("case,max\nwork0*,300 ms\n"))) == ["pass", "pass", "fail"]
