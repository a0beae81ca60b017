import re

import pytest

from fleetmark.orchestrator.inputs.importers.conversion import to_tables
from fleetmark.orchestrator.inputs.importers.outside_result import ImportRequest
from fleetmark.orchestrator.inputs.importers.registry import default_for
from fleetmark.orchestrator.model.errors import InputError
from tests.support.nccl_tests import MIB, output
from tests.support.runs import measurements_of

LARGE = "all_reduce[gpus=8,group=node,kib=262144]"


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def imported(tmp_path, warnings):
    """Return a function that gives a log's rows of rank 0, and keeps all the rows in its `ranks`."""

    def read(text, name="vendor.log", encoding="utf-8", **constants):
        path = tmp_path / name
        path.write_bytes(text.encode(encoding))
        results = default_for(path).read(ImportRequest(path, constants, columns={}, warn=warnings.append))
        read.ranks = measurements_of(to_tables(results, "run", warnings.append))
        return [row for row in read.ranks if row.group_rank == 0]

    return read


def statuses(rows):
    return [row.status for row in rows]


def with_more_columns(text):
    text = text.replace("#wrong", "#wrong i_min i_max").replace("i_max\n", "i_max timestamp\n")
    text = re.sub(r"(\.\d\d +0)(?=\s)", r"\1 1.00 2.00", text)
    return text.replace("2.00\n", "2.00  2026-03-01 12:00:00\n")


def prefixed(prefix):
    return lambda text: "".join(prefix + line for line in text.splitlines(keepends=True))


@pytest.mark.parametrize(
    "text",
    [
        output(),
        output(program=None),
        output(old=True, check="2e-07"),
        output().replace("\n", "\r\n"),
        with_more_columns(output()),
        output().replace("#wrong", "\x1b[1m#wrong\x1b[0m"),
        output().replace(" time ", " cputime "),
        prefixed("[1,0]<stdout>:")(output()),
        prefixed(" 0: ")(output()),
        prefixed("2026-03-01T12:00:00.5Z ")(output()),
        output().replace("-1 ", "-1node1:7:7 [0] NCCL INFO Launch mode\nnode1:7:9 [1] NCCL INFO 16 rings\n "),
    ],
)
def test_each_layout_gives_the_same_figure(imported, text):
    row = imported(text)[-1]
    assert (row.case, row.pool, row.host) == (LARGE, "NVIDIA H100 80GB HBM3", "node1")
    assert (row.value, row.unit) == (pytest.approx(1174.41e-6, rel=1e-4), "s")
    assert row.metrics == {"algbw": 228.57, "busbw": 400, "in_place_algbw": 228.57, "in_place_busbw": 400}


@pytest.mark.parametrize(
    ("name", "encoding"), [("a.txt", "utf-16"), ("slurm-7.out", "utf-8"), ("a", "utf-8")]
)
def test_a_log_is_recognised_by_its_content(imported, name, encoding):
    assert imported(output(), name, encoding)[-1].case == LARGE


def test_wrong_values_fail_their_size_and_no_good_repeat_clears_them(imported):
    rows = imported(output() + output(wrong={MIB: "1e+06"}) + output())
    assert statuses(rows) == ["ok", "wrong_result", "ok"] and "1,000,000 wrong" in rows[1].message
    assert len(rows[0].samples) == 3


def test_out_of_bounds_values_that_no_row_shows_fail_every_size(imported):
    assert statuses(imported(output(old=True, check="1e+00", out_of_bounds=4))) == ["wrong_result"] * 3


def test_a_run_that_broke_off_keeps_its_rows_and_has_an_error(imported, warnings):
    whole_rows = output().partition("# Out of")[0]
    assert statuses(imported(whole_rows)) == ["ok"] * 3 and "cut short" in warnings.pop()
    assert statuses(imported(whole_rows[:-20])) == ["ok", "ok", "error"]
    rows = imported(whole_rows + "node1: Test NCCL failure common.cu:961 'unhandled system error'\n")
    assert statuses(rows) == ["ok", "ok", "error"] and "unhandled system error" in rows[-1].message
    never_began = output(hosts=["node2"]).partition("#   size")[0]
    assert statuses(imported(never_began + output())) == ["error", "ok", "ok", "ok"]


def test_cells_that_do_not_fit_the_header_are_not_taken_for_wrong_values(imported):
    assert statuses(imported(output().replace("root", "root note"))) == ["error"] * 3


def test_a_row_whose_time_and_bandwidth_disagree_is_not_believed(imported):
    row = imported(output().replace("400.00", "100.00"))[-1]
    assert row.status == "error" and "says 100 GB/s" in row.message


@pytest.mark.parametrize(
    ("text", "label"),
    [
        (output(hosts=["a", "b"]), "all_reduce[gpus=16,group=pool,kib=262144,nodes=2]"),
        (
            output(op="max").replace("float", "half"),
            "all_reduce[dtype=half,gpus=8,group=node,kib=262144,op=max]",
        ),
        (output(sizes=[8]), "all_reduce[bytes=8,gpus=8,group=node]"),
        (output(program="alltoall_perf_mpi", factor=7 / 8), "all_to_all[gpus=8,group=node,kib=262144]"),
        (output(program=None, factor=7 / 8), "reduce_scatter[gpus=8,group=node,kib=262144]"),
        (output(program=None, op="none", factor=7 / 8), "all_gather[gpus=8,group=node,kib=262144]"),
    ],
)
def test_other_work_is_another_case(imported, text, label):
    assert imported(text)[-1].case == label


def test_a_collective_that_the_log_leaves_open_must_be_named(imported):
    text = output(old=True, op="", factor=7 / 8, check="N/A")
    with pytest.raises(InputError, match="--set workload=NAME, such as all_gather or all_to_all"):
        imported(text)
    assert imported(text, workload="alltoall")[0].workload == "all_to_all"
    assert imported(text, "nccl_allgather.log")[0].workload == "all_gather"
    assert imported("$ ./build/alltoall_perf -g 8\n" + text)[0].workload == "all_to_all"
    with pytest.raises(InputError, match="not of all_reduce"):
        imported(text, workload="all_reduce")


def test_each_rank_has_a_row_and_they_go_node_by_node(imported):
    imported(output(hosts=["b", "a"], gpus=2, sizes=[MIB]) + output(hosts=["a", "b"], gpus=2, sizes=[MIB]))
    assert [(row.group_rank, row.host, row.device_id) for row in imported.ranks] == [
        (0, "a", "a:0000:0b:00"),
        (1, "a", "a:0000:1b:00"),
        (2, "b", "b:0000:0b:00"),
        (3, "b", "b:0000:1b:00"),
    ]
    (shared,) = {(row.group_id, row.group_size, row.bytes, len(row.samples)) for row in imported.ranks}
    assert shared[1:] == (4, MIB, 2)


@pytest.mark.parametrize(
    ("text", "scope"),
    [
        (output(gpus=2), "node"),
        (output(gpus=[0, 1]) + output(gpus=[1, 2]), "node"),
        (output(gpus=[0, 1]) + output(gpus=[1, 2]) + output(gpus=[0, 2]), "gpu_pairs"),
        (output(hosts="ab"), "pairs"),
        (
            re.sub(
                r"(Rank +(\d).*Group) +0",
                lambda m: f"{m[1]} {int(m[2]) % 2}",
                output(hosts="ab", gpus=2, factor=1),
            ),
            "pairs",
        ),
        (re.sub(r"0 (Pid 4711 on +b)", r"1 \1", output(hosts="ab", gpus=2, factor=1)), "pool"),
        (output(hosts="ab", gpus=2).replace("b device  0 [0x0b]", "a device  2 [0x2b]"), "pool"),
        (output(hosts="abc"), "pool"),
    ],
)
def test_the_scope_follows_from_the_hosts(imported, text, scope):
    assert {row.group_scope for row in imported(text)} == {scope}


def test_a_gpu_is_the_same_device_in_every_test(imported):
    def devices(text, name="vendor.log"):
        imported(text, name)
        return {row.device_id for row in imported.ranks}

    newer = re.sub(r"\[0x(..)\]", r"[0000:\1:00]", output())
    assert devices(output(gpus=4) + output(gpus=[2, 7]) + newer, "again.log") == devices(output())
    unnamed = output(hosts=["localhost"])
    assert devices(unnamed, "a.log").isdisjoint(devices(unnamed, "b.log"))
    without_buses = re.sub(r"\[0x..\]", "[0x00]", output())
    for text in (without_buses, re.sub(r"device +\d", "device 0", without_buses)):
        assert devices(text) == {f"node1:gpu{n}" for n in range(8)}


def test_set_names_a_single_host_and_never_joins_several(imported, warnings):
    for host in ("localhost", "node1"):
        row = imported(output(hosts=[host]), host="rack7", device_id="box", pool="P")[0]
        assert (row.host, row.device_id, row.pool) == ("rack7", "box:0000:0b:00", "P")
    rows = imported(output(hosts="a") + output(hosts="b"), host="rack7")
    assert {row.host for row in rows} == {"a", "b"} and "several hosts" in warnings[0]


def test_a_test_of_mixed_models_is_no_peer_of_the_others(imported):
    mixed = output(hosts="ab", gpus=1, model="H100").replace("H100", "T4", 1)
    assert {row.pool for row in imported(mixed + output(hosts="b", model="H100"))} == {"H100 + T4", "H100"}


def test_what_is_left_out_or_unchecked_is_named(imported, warnings):
    assert len(imported(output(sizes=[0, MIB], check="N/A"))) == 1
    assert "0 bytes" in warnings[0] and "without validation" in warnings[1]


def test_a_table_without_its_ranks_is_refused(imported):
    with pytest.raises(InputError, match="no '# Rank' lines"):
        imported(re.sub("#  Rank.*\n", "", output()))
