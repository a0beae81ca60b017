"""Each signal of a GPU, faulty and as its healthy look-alike, through the real binding."""

import time

import pytest

from fleetmark.orchestrator.analysis.acceptance.findings import Verdict
from fleetmark.orchestrator.analysis.health import limits
from fleetmark.orchestrator.analysis.health.faults import Source, Step
from fleetmark.orchestrator.inputs.criteria import read_criteria
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.node.checks import health_recorder
from fleetmark.orchestrator.node.hardware.inventory import take_inventory
from fleetmark.orchestrator.node.hardware.nvidia import gpu_signals
from tests.support.fleets import checked, checked_together
from tests.support.health import at_rest, recorder_of, run_around
from tests.support.nvidia import MIB

NODE_SIGNALS = ["fan_alarm", "ports", "power_supply_alarm"]
PAGES = {"remapped_rows": None, "retired_single_bit": 2, "retirement_pending": 0}
OLD_COUNTERS = {f"field_{161 + n}": None for n in range(3)} | {f"nvlink_counter_{n}": 5 for n in range(3)}

# With old recoveries and effective errors. 0xFFF is how a rate of zero is written.
BLACKWELL = {f"field_{161 + n}": None for n in range(3)} | {
    f"field_{field}": value
    for field, value in {213: 2, 214: 0, 219: 40, 220: 0xFFF, 221: 0, 222: 0xFFF}.items()
}


def first_of(run, criteria=()):
    """The first GPU's verdict and findings. The others must pass."""
    rows = {row["device_id"]: row for row in checked(run, criteria).rows}
    first = rows.pop("GPU-T4-0")
    assert [row["findings"] for row in rows.values()] == [[]] * len(rows)
    return first["verdict"], " ".join(first["findings"])


def test_a_healthy_gpu_with_a_past_has_every_signal_read_and_no_finding(gpus_of):
    gpus_of()
    listed, notes = at_rest()
    assert [(one.state, one.findings, one.unchecked) for one in listed] == [("ready", [], NODE_SIGNALS)] * 3
    assert notes == [
        "Health signals that could not be read on NVIDIA A100-SXM4-40GB were not checked: "
        f"`{'`, `'.join(NODE_SIGNALS)}`."
    ]
    assert first_of(run_around()) == ("pass", "")


@pytest.mark.parametrize(
    ("fields", "verdict", "words"),
    [
        ({"remap_failed": 1}, "fail", "Failed row remaps: 1; NVIDIA allows 0. Next step: replace the GPU."),
        ({"remap_pending": 1}, "fail", "Pending row remaps: 1; DCGM allows 0. Next step: reset"),
        ({"remapped_rows": 8}, "pass", ""),
        (PAGES | {"retired_double_bit": 61}, "fail", "Retired pages: 63; DCGM allows 62"),
        (PAGES | {"retired_double_bit": 60}, "pass", ""),
        (PAGES | {"retired_double_bit": 0, "retirement_pending": 1}, "fail", "Pending page retirements"),
        ({"ecc": 2}, "fail", "since the driver loaded: 2"),
        ({"lifetime_ecc": 9, "corrected_ecc": 10**6}, "pass", ""),
        ({"sram_exceeded": 1}, "fail", "SRAM"),
        ({"sram_errors": 3}, "pass", ""),
        ({"repair_pending": 1}, "warn", "Pending repairs"),
        ({"inforom": "!14"}, "warn", "The InfoROM: corrupted"),
        ({"field_230": 1}, "fail", "asks for: reset"),
        ({"field_230": 2}, "fail", "Next step: reboot"),
        ({"field_230": 3}, "warn", "drain peers"),
        ({"pcie_width": 4}, "fail", "The PCIe link: 4 lanes; its peers have 16 lanes. Next step: reseat"),
        ({"pcie_width": 4, "virtualization_mode": 2}, "pass", ""),
        ({"pcie_replays": 10**5, "max_pcie_gen": 4}, "pass", ""),
        ({"nvlinks": "1" * 10 + "00"}, "fail", "NVLinks that are up: 10; its peers have 12"),
        ({"nvlinks": "0" * 12}, "fail", "NVLinks that are up: 0"),
        ({"p2p_status": 5}, "warn", "reaches over NVLink: 0; its peers have 2"),
        (
            {"fabric": 2},
            "fail",
            "in progress; NVIDIA expects complete. Next step: start nvidia-fabricmanager",
        ),
        ({"fabric": 1, "fabric_version": 1}, "fail", "not started"),
        ({"fabric_status": 999}, "fail", "fabric: failed"),
        ({"fabric": 0}, "pass", ""),
        ({"fabric_mask": 0b01_10_10}, "fail", "a bad route"),
        ({"fabric_mask": 0b01_10_10, "fabric_version": 2}, "fail", "a bad route"),
        ({"fabric_mask": 0x4AA}, "fail", "misconfigured"),
        ({"fabric_summary": 2}, "fail", "health: unhealthy"),
        ({"fabric_mask": 0b10_10_01, "fabric_summary": 3}, "warn", "degraded bandwidth"),
        ({"fabric_mask": 0b10_01_10}, "warn", "recovering a route"),
        ({"fabric_summary": 3}, "warn", "limited capacity"),
        ({"fabric_mask": 0x1AA}, "pass", ""),
        (BLACKWELL, "pass", ""),
        (BLACKWELL | {"field_220": 0x20C}, "warn", "effective bit error rate: 2e-12"),
        (BLACKWELL | {"field_220": 0xA0D}, "pass", ""),
        (BLACKWELL | {"field_222": 0x109}, "warn", "symbol bit error rate: 1e-09"),
        ({"compute_mode": 2}, "warn", "prohibited"),
        ({"compute_mode": 3, "persistence_mode": 0}, "pass", ""),
        ({"ecc_mode": 0}, "warn", "ECC: off; its peers have on"),
        ({"vbios": "92.00.19.00.01"}, "warn", "The VBIOS: 92.00.19.00.01"),
        ({"gsp_firmware": "535.1"}, "warn", "The GSP firmware: 535.1"),
        ({"power_limit_mw": 250_000}, "warn", "The power limit: 250 W; its peers have 400 W"),
        ({"power_limit_mw": 450_000}, "pass", ""),
    ],
)
def test_a_state_is_judged_alike_at_rest_and_in_a_run(gpus_of, fields, verdict, words):
    gpus_of()[0].set(**fields)
    found, findings = first_of(run_around())
    assert found == verdict and words in findings
    (first, *others), _ = at_rest()
    assert first.state == ("unhealthy" if verdict == "fail" else "ready")
    assert len(first.findings) == (verdict != "pass") and words in " ".join(first.findings)
    assert [(one.state, one.findings) for one in others] == [("ready", [])] * 2


@pytest.mark.parametrize(
    ("before", "during", "verdict", "words"),
    [
        (
            {},
            {"xids": "119 119"},
            "fail",
            "Xid 119 (a GSP error): 2 during work0[n=0]; NVIDIA allows 0. Next step: reset",
        ),
        ({}, {"xids": "79", "lost": 1}, "fail", "Next step: reboot"),
        ({"xids_are_of": 2}, {"xids": "79"}, "pass", ""),
        ({}, {"xids": "94"}, "warn", "a contained memory error"),
        ({}, {"xids": "999"}, "warn", "Xid 999"),
        ({}, {"xids": "13 31 43 45 92"}, "pass", ""),
        ({}, {"corrected_ecc": 17_740}, "warn", "New corrected ECC errors: 17,700 during"),
        ({}, {"corrected_ecc": 42}, "pass", ""),
        ({}, {"corrected_ecc": 0, "pcie_replays": 0}, "pass", ""),
        ({}, {"remapped_rows": 4}, "warn", "Newly remapped rows: 1"),
        (PAGES | {"retired_double_bit": 0}, {"retired_single_bit": 3}, "warn", "Newly retired pages: 1"),
        ({}, {"sram_errors": 2}, "warn", "New uncorrected SRAM errors: 1"),
        ({}, {"pcie_replays": 231}, "warn", "New PCIe replays: 81 during work0[n=0]; DCGM allows 80"),
        ({}, {"pcie_replays": 230}, "pass", ""),
        ({"pcie_replays": "!4"}, {"pcie_replays": 10**5}, "pass", ""),
        ({}, {"field_163": 10**5}, "fail", "New NVLink CRC errors: 99,100"),
        ({}, {"field_163": 950}, "pass", ""),
        (OLD_COUNTERS, {"nvlink_counter_2": 10**5}, "fail", "NVLink CRC errors"),
        ({}, {"field_161": 8}, "warn", "New NVLink replays: 1"),
        ({}, {"field_162": 2}, "warn", "New NVLink recoveries: 1"),
        (BLACKWELL, {"field_213": 3}, "warn", "New NVLink recoveries: 1"),
        (BLACKWELL, {"field_214": 1}, "fail", "New failed NVLink recoveries: 1"),
        (BLACKWELL, {"field_219": 44}, "pass", ""),
        (BLACKWELL, {"field_221": 9}, "fail", "New NVLink symbol errors: 9"),
        ({"fabric": 2}, {"fabric": 3}, "pass", ""),
        ({"remap_failed": 1}, {"remapped_rows": "!4"}, "fail", "Failed row remaps"),
    ],
)
def test_what_happens_during_a_case_is_judged(gpus_of, before, during, verdict, words):
    gpu = gpus_of()[0]
    gpu.set(**before)
    found, findings = first_of(run_around(lambda: gpu.set(**during)))
    assert found == verdict and words in findings


@pytest.mark.parametrize(
    ("model", "count", "everywhere", "on_first", "expected"),
    [
        ("T4", 3, {"nvlinks": None}, {"pcie_width": 8}, []),
        ("T4", 3, {"nvlinks": None}, {"pcie_width": 4}, ["unhealthy"]),
        ("A10", 3, {"nvlinks": None}, {"pcie_width": 8}, ["ready"]),
        ("A10", 3, {}, {"nvlinks": "0" * 12}, []),  # no bridge
        ("A10", 3, {}, {"nvlinks": "1" * 4 + "0" * 8}, ["ready"]),
        ("A100", 1, {}, {"nvlinks": "0" * 12}, []),  # passed to a VM alone
        ("A100", 1, {}, {"nvlinks": "1" * 10 + "00"}, ["ready"]),
        ("A100", 2, {"nvlinks": "0" * 12}, {}, ["ready"] * 2),
        (
            "A100",
            2,
            {"nvlinks": "0" * 12, "name": "NVIDIA PG506-232", "fabric": 0, "p2p_status": 5},
            {},
            ["ready"] * 2,
        ),
        ("A100", 3, {"pcie_width": 4}, {}, ["ready"] * 3),
        ("A100", 4, {"pcie_width": 4}, {"pcie_width": 16}, ["unhealthy"] * 3),
        ("V100", 4, {"nvlinks": "111110"}, {"nvlinks": "111100"}, ["ready"]),
        ("V100", 8, {"nvlinks": "111111"}, {"nvlinks": "111100"}, ["unhealthy"]),
        ("GH200", 1, {"pcie_width": 1, "nvlinks": "0" * 18}, {}, []),
    ],
)
def test_links_are_judged_by_model_and_peers(gpus_of, model, count, everywhere, on_first, expected):
    gpus_of(model, count, **everywhere)[0].set(**on_first)
    assert [one.state for one in at_rest()[0] if one.findings] == expected


@pytest.mark.parametrize("wiring", [{"fabric": 3}, {"nvlink_far_end": 2}, {"p2p_status": 0}])
@pytest.mark.parametrize(
    ("fault", "state"),
    [
        ({"nvlinks": "0" * 12}, "unhealthy"),
        ({"nvlinks": "1" * 10 + "00"}, "unhealthy"),
        ({"pcie_width": 8}, "unhealthy"),
        ({}, "ready"),
    ],
)
def test_a_model_that_the_table_lacks_is_judged_by_what_it_reports(gpus_of, wiring, fault, state):
    gpus_of(name="NVIDIA Z900", **{"fabric": None, "p2p_status": 5} | wiring)[0].set(**fault)
    first, *others = at_rest()[0]
    assert (first.state, bool(first.findings)) == (state, bool(fault))
    assert not any(one.findings for one in others)


def test_an_unknown_card_without_a_bridge_and_an_unknown_superchip_are_healthy(gpus_of):
    card, bridged, superchip = gpus_of(name="NVIDIA Z900", fabric=None, p2p_status=5)
    card.set(nvlinks="0" * 12, pcie_width=8)
    bridged.set(pcie_width=8)
    superchip.set(name="NVIDIA GZ900", c2c=1, pcie_width=1, compute=f"0 0 {30_000 * MIB}")
    assert [(one.state, one.findings) for one in at_rest()[0]] == [("ready", [])] * 3


def test_blackwells_counters_take_the_place_of_the_older_ones(gpus_of):
    gpus_of("B200", 1, **BLACKWELL)
    assert at_rest()[0][0].unchecked == NODE_SIGNALS


@pytest.mark.parametrize(("work", "verdict"), [(1e9, "warn"), (None, "pass")])
def test_the_pcie_generation_counts_only_under_load(gpus_of, work, verdict):
    gpus_of(max_pcie_gen=4)
    assert first_of(run_around(pcie_gen=[[1], [4], [4]], bytes=work))[0] == verdict


def test_a_link_that_widens_under_load_is_fine(gpus_of):
    gpus_of()[0].set(pcie_width=2)
    assert first_of(run_around(pcie_width=16))[0] == "pass"


@pytest.mark.parametrize(
    "trouble", [{"pcie_replays": None}, {"pcie_replays": "!4"}, {"hang_pcie_replays": 1}]
)
def test_an_unsupported_forbidden_or_hanging_call_costs_only_its_signal(gpus_of, monkeypatch, trouble):
    monkeypatch.setattr(health_recorder, "TIMEOUT_SECONDS", 2)
    (gpu,) = gpus_of(count=1)
    gpu.set(remap_failed=1, **trouble)
    recorder = recorder_of(take_inventory({}).gpus[0])
    rows = {row.signal: row for row in recorder.end()}
    unchecked = {signal for signal, row in rows.items() if row.unchecked}
    assert unchecked == {"pcie_replays", "retired_pages", "retirement_pending", *NODE_SIGNALS}
    assert rows["remap_failed"].after == 1 and rows["pcie_replays"].after is None
    # A call that still hangs is not waited for again.
    monkeypatch.setattr(health_recorder, "TIMEOUT_SECONDS", 600)
    assert recorder.end() == []
    gpu.set(hang_pcie_replays=None, pcie_replays=151)
    while not (changed := recorder.end()):
        time.sleep(0.02)
    assert [(row.signal, row.after, row.growth) for row in changed] == [("pcie_replays", 151, None)]


def test_no_growth_is_lost_between_two_cases_or_over_a_failed_reading(gpus_of, monkeypatch):
    monkeypatch.setattr(health_recorder, "FRESH_SECONDS", 0)
    (gpu,) = gpus_of(count=1)
    recorder = recorder_of(take_inventory({}).gpus[0])
    recorder.end()
    gpu.set(pcie_replays=950, xids="48", corrected_ecc="!4")
    recorder.begin()
    gpu.set(corrected_ecc=90)
    grown = {
        (row.signal, row.part): (row.growth, row.is_between_cases) for row in recorder.end() if row.growth
    }
    assert grown == {
        ("xid", ""): (1, True),
        ("xid", "48"): (1, True),
        ("pcie_replays", ""): (800, True),
        ("corrected_ecc", ""): (50, False),
    }


def test_a_busy_and_faulty_gpu_is_unhealthy(gpus_of):
    first, second, _ = gpus_of()
    first.set(remap_failed=1, compute="0 4242 0")
    second.add_process()
    assert [one.state for one in at_rest()[0]] == ["unhealthy", "busy", "ready"]


def test_a_shared_power_cap_is_one_note_unless_a_criterion_forbids_it(gpus_of, tmp_path):
    gpus_of(power_limit_mw=300_000, ecc_mode=0)
    listed, notes = at_rest()
    assert [(one.state, one.findings) for one in listed] == [("ready", [])] * 3
    assert "capped at 300 W" in notes[0] and "ECC is off on 3 devices" in notes[1]
    run = run_around(warnings={(n, 0): ["power_limited"] for n in range(3)}, power_limit_w=300.0)
    assert checked(run).counts == {"pass": 3} and sum("capped" in note for note in checked(run).notes) == 1
    terms = tmp_path / "terms.csv"
    for term, verdict in {"100%": "fail", "350 W": "fail", "300": "pass", "75 %": "pass"}.items():
        terms.write_text(f"pool,power_limit\nT4,{term}\n")
        assert checked(run, read_criteria(terms)).counts == {verdict: 3}
    terms.write_text("pool,power_limit\nT4,1 kg\n")
    with pytest.raises(InputError, match="power_limit must be"):
        read_criteria(terms)


@pytest.mark.parametrize(("model", "state"), [("GH200", "ready"), ("A100", "unknown")])
def test_page_cache_on_a_superchip_is_no_competitor(gpus_of, model, state):
    gpus_of(model, 1, compute=f"0 0 {30_000 * MIB}")
    assert at_rest()[0][0].state == state


@pytest.mark.parametrize(
    ("fault", "afterwards", "verdict"),
    [
        ({"remap_pending": 1}, {"remap_pending": 0}, "pass"),
        ({"remap_pending": 1}, {"remapped_rows": "!4"}, "fail"),
        ({"xids": "119"}, {}, "pass"),
    ],
)
def test_a_newer_run_clears_a_repaired_state_and_an_event_that_asks_for_a_reset(
    gpus_of, fault, afterwards, verdict
):
    gpu = gpus_of()[0]
    old = run_around(lambda: gpu.set(**fault), run_id="1")
    gpu.set(**afterwards)
    new = run_around(run_id="2")
    for runs in ([old, new], [new, old]):
        assert {row["device_id"]: row["verdict"] for row in checked_together(runs).rows}[
            "GPU-T4-0"
        ] == verdict


def test_a_new_signal_takes_a_reader_and_a_limit(gpus_of, monkeypatch):
    monkeypatch.setitem(
        gpu_signals.READERS, "heat", lambda card: gpu_signals.pynvml.nvmlDeviceGetTemperature(card, 0)
    )
    limit = limits.MaxValue(
        "heat", "The idle temperature", Verdict.WARN, Source.FLEETMARK, Step.RESEAT, allowed=70
    )
    monkeypatch.setattr(limits, "LIMITS", [*limits.LIMITS, limit])
    gpus_of()[0].set(temperature=80)
    assert at_rest()[0][0].findings[0].startswith("The idle temperature: 80; Fleetmark allows 70.")
    assert first_of(run_around())[0] == "warn"
