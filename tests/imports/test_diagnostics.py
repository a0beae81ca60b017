"""The results of SuperBench, DCGM and gpu-fryer, and what `check` makes of them. All are made up."""

import json

import pytest

import fleetmark
from fleetmark.orchestrator.model.errors import InputError


@pytest.fixture
def verdicts(tmp_path, monkeypatch):
    """Return a function that imports each host's text, and gives the verdicts of those that don't pass."""
    monkeypatch.setattr("fleetmark.orchestrator.session.importing.MAX_REPORTED_RESULTS", 0)

    def check(**texts):
        for host, text in texts.items():
            (tmp_path / host).write_text(text)
            options = {"host": host, "pool": "X1"}
            fleetmark.import_results(tmp_path / host, output=tmp_path / "runs" / host, constants=options)
        rows = fleetmark.check(tmp_path / "runs")
        return {row.device_id: row.verdict for row in rows.itertuples() if row.verdict != "pass"}

    return check


def statuses(rows):
    return {(row.device_id, json.loads(row.params)["test"]): row.status for row in rows}


def superbench_node(node, codes, flops, training=0):
    record = {f"gemm-flops/return_code:{rank}": code for rank, code in enumerate(codes)}
    record |= {f"gemm-flops/fp32_flops:{rank}": value for rank, value in enumerate(flops)}
    record |= {f"models/pytorch-net/return_code:{rank}": training for rank in range(len(codes))}
    record |= {} if training else {"models/pytorch-net/fp16_train_throughput": 300}
    return json.dumps(record | {"node": node, "monitor/gpu_temperature:0": 50, "new/score": 1}) + "\n"


def test_superbench_gives_a_figure_to_its_own_gpu_after_a_failed_rank(imported):
    rows = imported(superbench_node("n", [0, 32, 0, 34], [100, 102]), "results-summary.jsonl", pool="X1")
    assert {row.device_id: (row.pool, row.status, row.value, row.unit) for row in rows} == {
        "n:gpu0": ("X1", "ok", 100, "GFLOP/s"),
        "n:gpu1": ("X1", "error", None, None),
        "n:gpu2": ("X1", "ok", 102, "GFLOP/s"),
        "n:gpu3": ("X1", "unsupported", None, None),
        "n": ("X1 nodes", "ok", 300, "samples/s"),
    }
    assert ["new/score" in warning for warning in imported.warnings] == [True]


def test_a_superbench_return_code_fails_its_gpu_or_node(verdicts):
    nodes = [superbench_node(name, [0] * 4, [100] * 4) for name in "abcde"]
    nodes += [superbench_node("f", [0, 0, 32, 0], [100] * 3), superbench_node("g", [0] * 4, [100] * 4, 4)]
    assert verdicts(all="".join(nodes)) == {"f:gpu2": "fail", "g": "fail"}


def test_superbench_ranks_that_outnumber_the_gpus_are_no_gpus(imported):
    ranks = {"gemm-flops/fp32_flops": 2, "kernel-launch/wall_time": 2, "gpu-sm-copy-bw/dtoh": 8}
    node = {f"{name}:{rank}": 1 + rank for name, size in ranks.items() for rank in range(size)}
    rows = imported(json.dumps({"node": "a", "gemm-flops/return_code:0": 0} | node), "r.jsonl")
    assert {row.device_id for row in rows} == {"a", "a:gpu0", "a:gpu1"}


def dcgm(version, **tests):
    """Write a diagnostic in which each test has a status for each GPU, and after it any warning."""

    def result(gpu, text):
        status, _, warning = text.partition(" ")
        entity = {"entity_group": "GPU", "entity_id": gpu} if version == 4 else {"gpu_id": str(gpu)}
        return entity | {"status": status} | ({"warnings": [{"warning": warning}]} if warning else {})

    entries = [
        {"name": name, "results": [result(*pair) for pair in enumerate(texts)]}
        for name, texts in tests.items()
    ]
    if version == 4:
        for entry, texts in zip(entries, tests.values(), strict=True):
            entry["test_summary"] = {"status": "Fail" if "Fail" in str(texts) else "Pass"}
    title = "DCGM Diagnostic" if version == 4 else "DCGM GPU Diagnostic"
    return json.dumps({title: {"test_categories": [{"category": "Hardware", "tests": entries}]}}, indent=1)


@pytest.mark.parametrize("version", [3, 4])
def test_dcgm_fails_only_the_gpu_that_failed(verdicts, version):
    pcie = [
        "Pass",
        "Fail It is slow.",
        "Skip",
        "Warn It is warm.",
        "Fail Persistence mode is disabled.",
        "Pass",
    ]
    text = "starting\n" + dcgm(version, software=["Pass"] * 6, pcie=pcie, eud=["Skip"] * 6) + "\nexit 226"
    assert verdicts(a=text) == {
        "a:gpu1": "fail",
        "a:gpu2": "not_measured",
        "a:gpu3": "warn",
        "a:gpu4": "not_measured",
    }


def test_dcgm_fails_a_whole_host_beside_one_that_passed(verdicts):
    hosts = {"a": dcgm(4, pcie=["Pass"] * 6), "b": dcgm(4, pcie=["Fail It is slow."] * 2)}
    assert verdicts(**hosts) == {"b:gpu0": "fail", "b:gpu1": "fail"}


@pytest.mark.parametrize("warning", ["A memory mismatch on GPU 0.", "GPU 0 has 2 double-bit errors."])
def test_a_memory_fault_needs_no_peer(verdicts, warning):
    assert verdicts(a=dcgm(4, memory=[f"Fail {warning}"])) == {"a:gpu0": "fail"}


def test_one_failed_iteration_counts_and_two_hosts_are_not_merged(imported):
    runs = [dcgm(4, pcie=[status]) for status in ("Pass", "Pass", "Fail")]
    (row,) = imported('{"iterations": [' + ",".join(runs) + "]}", "diag.json")
    assert row.status == "error"
    with pytest.raises(InputError, match="several diagnostics"):
        imported("\n".join(runs), "diag.json")
    with pytest.raises(InputError, match="no driver"):
        imported('{"DCGM Diagnostic": {"runtime_error": "no driver"}}', "diag.json")


@pytest.mark.parametrize(
    "pcie",
    [
        [("PCIe", "Pass - GPUs: 0, 2"), ("", "Fail - GPU: 1"), ("Warning", "GPU 1 is sl"), ("", "ow.")],
        [
            ("pcie", "Fail"),
            ("", "GPU0: Pass"),
            ("", "GPU1: Fail"),
            ("Warning: GPU1", "It is slow."),
            ("", "GPU2: Pass"),
        ],
    ],
)
def test_dcgms_table(imported, pcie):
    cells = [
        ("Diagnostic", "Result"),
        ("GPU Device IDs Detected", "2330,2330,2330"),
        ("Denylist", "Pass"),
        *pcie,
    ]
    cells.append(("Diagnostic", "Skip - All"))
    text = "".join(f"| {name:26}| {cell:47}|\n" for name, cell in cells) + f"+{'-' * 27}+{'-' * 48}+\n"
    rows = imported(text, "diag.txt", host="a")
    by_test = {"denylist": ["ok"] * 3, "pcie": ["ok", "error", "ok"], "diagnostic": ["not_run"] * 3}
    assert statuses(rows) == {(f"a:gpu{n}", test): by_test[test][n] for test in by_test for n in range(3)}
    assert [row.message.endswith("is slow.") for row in rows if row.status == "error"] == [True]
    pasted = text.replace(" - GPU", "\xa0- GPU").replace("\n", "\r")
    assert statuses(imported(pasted, "diag.txt", host="a")) == statuses(rows)
    with pytest.raises(InputError, match="not understood"):
        imported(text.replace("Fail", "Fail!"), "diag.txt", host="a")
    with pytest.raises(InputError, match="cut short"):
        imported(text[:-100], "diag.txt", host="a")


def uuid(gpu):
    return f"{gpu:08}-0000-0000-0000-000000000000"


def fryer(speeds, *problems, first=0):
    lines = [f'Detected GPU #{gpu}: "X1" ({uuid(first + gpu)})' for gpu in range(len(speeds))]
    lines.append("Using precision(s):  BF16 ")
    lines += [f"GPU #{gpu}: {speed:6} Gflops/s (min: 1, max: 2, dev: 0)" for gpu, speed in enumerate(speeds)]
    lines.append("Some GPUs are not healthy. Reasons:" if problems else "All GPUs seem healthy")
    return "\n".join([*lines, *(f"  - GPU {problem}" for problem in problems), ""])


def test_gpu_fryer_fails_the_gpus_that_it_names_and_those_that_did_no_work(verdicts):
    log = fryer(
        [700, 700, 500, 699, 701, 700, 700], "2 - GPU is not performing as expected", "3 - GPU is throttled"
    )
    assert verdicts(a=log + fryer([0], first=7)) == {f"GPU-{uuid(gpu)}": "fail" for gpu in (2, 3, 7)}


def test_a_gpu_fryer_log_that_is_cut_short_or_mixed_passes_nothing(imported):
    log = fryer([700, 700])
    (row, _) = imported(log, "fryer.log")
    assert (row.pool, row.case, row.value, row.unit) == ("X1", "gpu_fryer[dtype=bf16]", 700, "GFLOP/s")
    assert {row.status for row in imported(log[: log.index("All")], "fryer.log")} == {"not_run"}
    mixed = "\n".join(f"{line}\n{line}" for line in log.splitlines())
    with pytest.raises(InputError, match="mixes several runs"):
        imported(mixed, "fryer.log")
