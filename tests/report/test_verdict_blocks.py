"""The layout of what `check` prints for people."""

import json
import re
import shlex

import numpy as np
import pytest

from fleetmark.orchestrator.report.exporters import MAX_LINES_IN_VIEW
from fleetmark.orchestrator.report.terminal.verdict_blocks import MAX_BLOCKS_PER_CAUSE
from tests.report.made_up import WRONG, printed, write
from tests.support.nights import Fleet, store
from tests.support.programs import fleetmark

SLOW = {"value": 1.5}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """The mildest problem is on the first host, and the gravest on the last."""
    changes = {
        "GPU-T4-1": {"warnings": ["corrected_ecc"]},
        "GPU-T4-6": {"status": "busy", "value": None},
        **{f"GPU-T4-{n}": SLOW for n in range(8, 12)},
        ("GPU-T4-31", 0): WRONG,
    }
    return write(tmp_path_factory.mktemp("mixed"), {"T4": (32, 1.0)}, changes=changes)


def blocks(lines):
    """The lines under each title."""
    paragraphs = [paragraph.splitlines() for paragraph in "\n".join(lines).split("\n\n")]
    return {title: rest for title, *rest in paragraphs if re.match("(FAIL|NOT MEASURED|WARN)  ", title)}


def test_the_verdict_comes_first_and_then_the_gravest_problem(mixed):
    lines = printed("check", mixed, expect=1)
    assert lines[0].startswith("Send back or repair 5 of 32 devices: wrong result (1 on T4-node7); too slow")
    assert lines[1].startswith("• Of 32 devices: 5 fail, 1 not fully measured, 1 with a warning, 25 pass.")
    assert list(blocks(lines)) == [
        "FAIL  Wrong result: 1 of 4 devices on T4-node7 (T4)",
        "FAIL  Too slow: all 4 devices on T4-node2 (T4)",
        "NOT MEASURED  In use by another program: 1 of 4 devices on T4-node1 (T4)",
        "WARN  GPU memory errors: 1 of 4 devices on T4-node0 (T4)",
    ]
    assert set(re.findall(r"GPU-T4-(\d+)", " ".join(lines))) == {"1", "6", "8", "9", "10", "11", "31"}


def test_a_bad_node_has_one_block_with_one_finding_one_step_and_one_command(mixed):
    shown = blocks(printed("check", mixed, expect=1))
    (block,) = [lines for title, lines in shown.items() if "T4-node2" in title + "".join(lines)]
    *devices, finding, step, retest = block
    assert [line.split()[0] for line in devices] == [f"GPU-T4-{n}" for n in range(8, 12)]
    assert "worse than the pool's median" in finding and "Likely cause: the host" in finding
    assert step.startswith("  Next step: have the host repaired")
    assert retest == "  Re-test: fleetmark run --pool T4 --host T4-node2"


def test_rejects_has_the_whole_verdict_and_only_the_failing_blocks(mixed):
    whole, rejects = printed("check", mixed, expect=1), printed("check", mixed, "--rejects", expect=1)
    assert rejects[0] == whole[0] and list(blocks(rejects)) == list(blocks(whole))[:2]


def test_many_hosts_with_one_cause_share_a_last_block_that_names_every_device(tmp_path):
    slow = [f"GPU-T4-{4 * host}" for host in range(10)]
    run = write(tmp_path, {"T4": (40, 1.0)}, changes=dict.fromkeys(slow, SLOW))
    shown = blocks(printed("check", run, expect=1))
    rest = 10 - (MAX_BLOCKS_PER_CAUSE - 1)
    assert len(shown) == MAX_BLOCKS_PER_CAUSE
    assert list(shown)[-1] == f"FAIL  Too slow: {rest} more devices on {rest} hosts"
    named = [line.split()[0] for lines in shown.values() for line in lines if line.startswith("  GPU-")]
    assert sorted(named) == sorted(slow)


def test_a_problem_of_a_whole_pool_is_one_block(tmp_path):
    run = write(tmp_path, {"T4": (16, 1.0)}, changes={"T4": WRONG})
    shown = blocks(printed("check", run, expect=1))
    assert list(shown) == ["FAIL  Wrong result: 16 devices of T4"]
    assert not fleetmark("check", run, "--hosts", expect=1).stdout


def test_the_verdict_is_repeated_only_if_it_has_scrolled_out_of_view(tmp_path):
    run = write(tmp_path, {"T4": (16, 1.0)}, changes={"T4": WRONG})
    short, long = printed("check", run, expect=1), printed("check", run, "--details", expect=1)
    assert len(short) < MAX_LINES_IN_VIEW < len(long)
    assert short.count(short[0]) == 1 and long[0] == long[-1] == short[0]


def test_hosts_with_details_is_refused(mixed):
    done = fleetmark("check", mixed, "--hosts", "--details", expect=2)
    assert not done.stdout and "can't be combined with --details" in done.stderr


@pytest.mark.parametrize("options", [[], ["--details"]], ids=["blocks", "details"])
@pytest.mark.parametrize("width", [30, 80])
def test_ids_and_commands_are_never_split_across_lines(tmp_path, monkeypatch, width, options):
    fleet = Fleet(8)
    run = store(fleet.night(0, np.c_[[1.5] + [1] * 7]), tmp_path).location
    (row,) = json.loads(fleetmark("check", run, "--rejects", "--format", "json", expect=1).stdout)
    monkeypatch.setenv("COLUMNS", str(width))
    lines = printed("check", run, *options, expect=1)
    assert row["host"] in shlex.split(row["retest"]) and any(row["retest"] in line for line in lines)
    assert re.findall(r"GPU-[\w-]*", "\n".join(lines)) == [row["device_id"]]
    assert all(line.count("`") % 2 == 0 for line in lines)
    assert all(
        len(line) <= width for line in lines if row["device_id"] not in line and row["retest"] not in line
    )
