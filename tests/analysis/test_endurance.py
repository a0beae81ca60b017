"""What `check` makes of burn-ins and digests. The rows are made up."""

import numpy as np
import pytest

from fleetmark.orchestrator.model.case import Limits
from fleetmark.orchestrator.report.data_rows import comparison_of_run
from fleetmark.orchestrator.scheduler import retest
from fleetmark.orchestrator.store import reader
from fleetmark.orchestrator.store.folder import open_folder
from fleetmark.orchestrator.store.writer import RunWriter
from tests.support import runs
from tests.support.fleets import checked, checked_together

BURN = runs.case("gemm[burn-in=1h]", limits=Limits(duration=3600))


def saved(folder, fields, case=BURN, facts=(), retries=(), sweep="burn-in", trace=(), pool="T4"):
    devices = [runs.device(str(n), pool, run_id=sweep) | dict(facts).get(n, {}) for n in range(len(fields))]
    planned = runs.planned(case)
    writer = RunWriter(
        open_folder(folder), {"run_id": sweep, "sweep": {"name": sweep, "cases": [planned]}}, devices
    )
    writer.add(
        [runs.result(d, of=case, **{"value": 1.0} | own) for d, own in zip(devices, fields, strict=True)], []
    )
    writer.add([runs.result(devices[n], 1.0, case, 2, **own) for n, own in retries], [])
    writer.add_windows(trace)
    return reader.read_run(runs.finish(writer))


def doubted(run):
    return {row["device_id"]: row["verdict"] for row in checked(run).rows if row["verdict"] != "pass"}


def keeping(*ratios, uncertainty=0.01):
    return [{"metrics": {"sustained_ratio": ratio, "sustained_uncertainty": uncertainty}} for ratio in ratios]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (keeping(0.97, 0.98, 0.96, 0.8), {"3": "fail"}),
        (keeping(0.97, 0.98, 0.96, 0.9), {"3": "warn"}),
        (keeping(0.97, 0.98, 0.96, 0.8, uncertainty=0.3), {"3": "warn"}),
        ([*keeping(0.97, 0.98, 0.96), keeping(0.8)[0] | {"value": 0.97}], {"3": "warn"}),
        ([*keeping(0.97, 0.98, 0.96), keeping(0.5)[0] | {"warnings": ["contended"]}], {"3": "warn"}),
        ([*keeping(0.97, 0.98, 0.96), keeping(0.5)[0] | {"warnings": ["host_bound"]}], {"3": "warn"}),
        (
            [{"metrics": {"sustained_ratio": 1, "lowest_ratio": low}} for low in (0.9, 0.95, 0.3)],
            {"2": "warn"},
        ),
        ([{"warnings": ["unchecked"]}, {"warnings": ["light_burn"]}, {}], dict.fromkeys("01", "warn")),
        (keeping(0.98, 0.7), dict.fromkeys("01", "warn")),
        (keeping(0.7, 0.71, 0.69), dict.fromkeys("012", "warn")),
        (keeping(*np.random.default_rng(0).normal(0.95, 0.015, 200)), {}),
    ],
)
def test_only_a_sag_well_beyond_the_peers_fails(tmp_path, fields, expected):
    assert doubted(saved(tmp_path, fields)) == expected


def test_a_burn_in_is_not_run_again_and_its_retest_loads_the_whole_node(tmp_path):
    burnt = saved(tmp_path / "burnt", [{}] * 5 + [{"value": 2.0}])
    other = saved(tmp_path / "other", [{}] * 6, runs.case(), sweep="standard")
    assert not retest.outliers_to_retest(burnt, ["T4"])
    both, _ = reader.read_runs([burnt.folder, other.folder])
    assert checked_together(both).rows[0]["retest"] == "fleetmark run burn-in --pool T4 --host 5"


def test_wear_is_judged_and_summed(tmp_path):
    fields = [
        {"warnings": ["corrected_ecc"], "metrics": {"new_corrected_ecc": 2, "first_throttle_s": 90}},
        {"warnings": ["remapped_rows"], "metrics": {"new_corrected_ecc": 1, "first_throttle_s": 40}},
        {"warnings": ["fell_off"], "status": "lost", "value": None},
        {},
    ]
    run = saved(tmp_path, fields)
    assert doubted(run) == {"0": "warn", "1": "fail", "2": "fail"}
    (row,) = comparison_of_run(run).to_pylist()
    assert (row["new_corrected_ecc"], row["first_throttle_s"], row["new_remapped_rows"]) == (3, 40, None)


@pytest.mark.parametrize(
    ("digests", "expected"),
    [
        ("aab", {"2": "fail"}),
        ("aaaabc", {"4": "fail", "5": "fail"}),
        ("aaabb", {"3": "warn", "4": "warn"}),
        ("ab", dict.fromkeys("01", "warn")),
        ("abcd", dict.fromkeys("0123", "warn")),
        ("aaaa", {}),
    ],
)
def test_a_device_fails_for_bits_that_it_alone_gave(tmp_path, digests, expected):
    assert doubted(saved(tmp_path, [{"digest": digest} for digest in digests])) == expected


def test_other_models_and_software_may_give_other_bits(tmp_path):
    fields = [{"digest": "a"}] * 3 + [
        {"digest": "b"},
        {"digest": "c"},
        {"digest": "d", "software_stack": "old"},
    ]
    rows = checked(saved(tmp_path, fields, facts={3: {"name": "L4"}, 4: {"driver_version": "535"}})).rows
    # The device with another driver has no peers for its speed, and that is all.
    assert {row["device_id"]: row["basis"] for row in rows if row["verdict"] != "pass"} == {"4": "none"}
    assert all(len(row["findings"]) <= 1 for row in rows)


@pytest.mark.parametrize(
    "first", [{"digest": "b"}, {"status": "wrong_result", "value": None, "warnings": ["contended"]}]
)
def test_a_later_attempt_does_not_make_up_for_corruption(tmp_path, first):
    run = saved(tmp_path, [first, *[{"digest": "a"}] * 3], retries=[(0, {"digest": "a"})])
    assert doubted(run) == {"0": "fail"}


def test_what_an_earlier_or_unfinished_burn_in_showed_stands(tmp_path):
    fell = {"status": "lost", "value": None, "warnings": ["fell_off"]}
    window = {
        "device_id": "1",
        "case_id": BURN.case_id,
        "attempt": 1,
        "warnings": ["throttled"],
        "message": "Hot.",
    }
    assert doubted(saved(tmp_path, [fell, {}, {}], retries=[(0, {})], trace=[window])) == dict.fromkeys(
        "01", "fail"
    )


def test_a_finding_follows_a_device_into_a_renamed_pool(tmp_path):
    saved(tmp_path / "a", [{"digest": digest} for digest in "aaab"])
    saved(tmp_path / "b", [{}] * 4, sweep="later", pool="rack1")
    both, _ = reader.read_runs([tmp_path / "a", tmp_path / "b"])
    assert checked_together(both).counts == {"fail": 2, "pass": 6}


def test_a_memory_test_that_found_little_room_is_no_pass(tmp_path):
    fields = [{"metrics": {"covered_share": share}} for share in (0.88, 0.01, 0.88)]
    assert doubted(saved(tmp_path, fields, runs.case("memory_test"))) == {"1": "warn"}
