"""nccl-tests' output as launchers, loggers and hangs leave it."""

import json
import re
from datetime import datetime, timezone

import pytest

from fleetmark.orchestrator.model.errors import InputError
from tests.support.nccl_tests import output
from tests.support.programs import fleetmark

WARNING = "node1:9:12 [0] transport/net_ib.cc:253 NCCL WARN NET/IB : 2 4 Got async event"


def in_rows(text):
    """Put a text at both places where nccl-tests flushes a row."""
    return re.sub(r"(?m)(-1|\.\d\d +0)(?= .*\d$)", lambda cell: cell[0] + text, output())


def prefixed(prefix, text):
    return "".join(prefix + line for line in text.splitlines(keepends=True))


def facts(rows):
    return [(row.device_id, row.case, row.status, row.value, row.metrics) for row in rows]


@pytest.mark.parametrize(
    "text",
    [
        prefixed("[1,0]<stdout>:", in_rows("[1,0]<stdout>:")),
        prefixed("[job-7@1,0]<stdout>: ", in_rows("[job-7@1,0]<stdout>: ")),
        prefixed("[1,0]<stdout>:", in_rows(f"[1,3]<stdout>:{WARNING}\n[1,0]<stdout>:")),
        in_rows(f"\n{WARNING}\n"),
        in_rows(f"\n[2026-07-09 12:00:00] {WARNING}\n"),
        in_rows(f"[2026-07-09 12:00:00] {WARNING}\n\nlibibverbs: 3 ports are down\n"),
        prefixed("[0] ", output()),
        prefixed("[pod/launcher-0] INFO ", output()),
    ],
)
def test_tags_and_warnings_change_nothing(imported, text):
    rows = imported(text, "job.log")
    assert facts(rows) == facts(imported(output(), "job.log")) and not rows[0].started_at


@pytest.mark.parametrize("name", ["all_reduce.dat.2", "out.csv", "job.o123", "results.json"])
def test_a_log_is_recognised_under_any_name(imported, name):
    assert imported(output(), name)[0].workload == "all_reduce"


def test_a_table_is_read_under_a_log_s_name(imported):
    assert imported("device_id\tpool\tcase\tvalue\tunit\na\tP\tjob\t1\ts", "results.txt")[0].value == 1


def test_aggregated_and_graph_launches_are_other_cases(imported):
    def case_id(settings):
        return imported(output().replace("(factor)", f"(factor) {settings}"), "job.log")[0].case_id

    plain = case_id("")
    assert case_id("warmup iters: 1 iters: 50 agg iters: 1 validation: 1 graph: 0 unalign: 0") == plain
    assert len({plain, case_id("agg iters: 100 graph: 0"), case_id("agg iters: 1 graph: 10")}) == 3


@pytest.mark.parametrize("cut_at", ["#   size", "   268435456     67108864"])
def test_a_node_that_hung_does_not_pass_until_a_re_test_finishes(tmp_path, cut_at):
    def verdicts(name, text, expect):
        (tmp_path / f"{name}.log").write_text(text)
        fleetmark("import", tmp_path / f"{name}.log", "--output", tmp_path / "runs" / name)
        done = fleetmark("check", tmp_path / "runs", "--format", "json", expect=expect)
        return {row["host"]: row["verdict"] for row in json.loads(done.stdout)}

    whole = output(430)
    hung = whole[: whole.index(cut_at)]
    assert verdicts("first", output(430, hosts=["b"]) + hung, expect=1) == {"node1": "fail", "b": "pass"}
    assert verdicts("second", whole, expect=0) == {"node1": "pass", "b": "pass"}


def test_runs_whose_lines_are_mixed_are_refused(imported):
    a, b = (prefixed(f"{host}: ", output(hosts=[host])).splitlines(keepends=True) for host in "ab")
    for lines in (
        [line for pair in zip(a, b, strict=True) for line in pair],
        a[:14] + b[:14] + a[14:] + b[14:],
    ):
        with pytest.raises(InputError):
            imported("".join(lines), "all.log")


def test_unnamed_machines_that_differ_are_not_merged(imported):
    fast, slow = output(hosts=["localhost"]), output(100, hosts=["localhost"])
    assert len(imported(fast + fast, "a.log")[0].samples) == 2
    with pytest.raises(InputError, match="--set host"):
        imported(fast + fast + slow, "a.log")
    assert len(imported(fast + slow, "a.log", host="one")[0].samples) == 2


def test_a_log_s_timestamps_date_its_runs(imported):
    rows = imported("".join(prefixed(f"2026-03-0{day}T12:00:00Z ", output()) for day in (1, 2)), "a.log")
    assert [row.started_at for row in rows[::24]] == [
        datetime(2026, 3, day, 12, tzinfo=timezone.utc) for day in (1, 2)
    ]


@pytest.mark.parametrize("dropped", ["[1-6]", "[2-7]"])
def test_a_shortened_list_of_ranks_is_refused_and_blames_no_node(imported, dropped):
    with pytest.raises(InputError, match="Rank"):
        imported(re.sub(rf"#  Rank +{dropped} .*\n", "", output()), "a.log")
