"""Findings grouped by host and cause."""

import numpy as np
import pytest

from fleetmark.orchestrator.analysis.acceptance import assessment
from fleetmark.orchestrator.inputs.criteria import read_criteria
from fleetmark.orchestrator.model.flags import REMEDIES, Flag
from fleetmark.orchestrator.report.finding_groups import groups_of
from fleetmark.orchestrator.report.wording import verdict_summary
from tests.support.fleets import checked, healthy, record_of, simulated


def fleet(slow=(), wrong=(), devices=64, cases=3, criteria=()):
    values = healthy(np.random.default_rng(1), devices, cases, spread=0.002)
    values[list(slow)] *= 2 + np.arange(len(slow))[:, None] / 50
    status = np.full(values.shape, "ok", dtype=object)
    status[list(wrong), 0] = "wrong_result"
    return assessment.check(record_of(simulated(values, per_host=8, status=status)), criteria)


def test_a_slow_host_is_one_group_after_a_wrong_result():
    wrong, slow = groups_of(fleet(slow=range(8, 16), wrong=[40]))
    assert (wrong.cause, wrong.host, wrong.extent) == ("Wrong result", "T4-host5", "1 of 8 devices")
    assert wrong.retests == ["fleetmark run standard --pool T4 --host T4-host5"]
    assert (slow.cause, slow.host, slow.extent) == ("Too slow", "T4-host1", "all 8 devices")
    assert [device.device_id for device in slow.devices] == [f"GPU-T4-{n}" for n in range(8, 16)]
    assert len({device.figure for device in slow.devices}) == 8
    assert slow.retests == ["fleetmark run standard --pool T4 --host T4-host1"]


def test_some_cards_of_a_host_are_not_the_host():
    (group,) = groups_of(fleet(slow=[8, 9]))
    assert not group.is_whole_host and group.extent == "2 of 8 devices"
    assert group.retests == ["fleetmark run standard --pool T4 --host T4-host1"]


def test_a_graver_cause_takes_a_card_out_of_its_hosts_group():
    wrong, slow = groups_of(fleet(slow=range(8), wrong=[3]))
    assert [(one.device_id, one.other_causes) for one in wrong.devices] == [("GPU-T4-3", ["Too slow"])]
    assert slow.extent == "7 of 8 devices"


def test_criteria_do_not_repeat_what_a_group_already_says(tmp_path):
    (tmp_path / "terms.csv").write_text("pool,case,max\nT4,work0*,1.5 s\n")
    criteria = read_criteria(tmp_path / "terms.csv")
    wrong, slow = groups_of(fleet(slow=range(8, 16), wrong=[40], criteria=criteria))
    (sentence,) = wrong.main_findings
    assert "wrong result" in sentence and any("the criteria cover" in one for one in wrong.findings)
    (sentence,) = slow.main_findings
    assert sentence.startswith("8 of them also miss the criteria. On GPU-T4-15: work0[n=0] gave")
    for device in slow.devices:
        assert not device.main_findings and any("the criteria require" in one for one in device.findings)


@pytest.mark.parametrize("devices", [2, 16])
def test_a_pool_that_throttles_points_to_the_site(devices):
    run = simulated(np.ones((devices, 1)), warnings={(n, 0): ["throttled"] for n in range(devices)})
    found = assessment.check(record_of(run))
    headline = verdict_summary.headline(found, groups_of(found))
    assert headline.startswith("Do not accept") and "Send back" not in headline
    assert headline.endswith("The site's cooling or power may be the cause.")


@pytest.mark.parametrize("hot", [[0], range(4)], ids=["one device", "the whole pool"])
def test_a_remedy_that_the_node_stored_is_said_once(hot):
    remedy = REMEDIES[Flag.ECC_ERRORS]
    flags = {(n, 0): ["ecc_errors"] for n in hot}
    run = simulated(np.ones((4, 1)), warnings=flags, message=f"It has 2 errors. Next step: {remedy}")
    (group,) = groups_of(assessment.check(record_of(run)))
    sentences = [*group.findings, *(one for device in group.devices for one in device.findings)]
    assert group.action == remedy and sentences and not any(remedy in one for one in sentences)
    assert checked(run).rows[0]["findings"][0].count(remedy) == 1
