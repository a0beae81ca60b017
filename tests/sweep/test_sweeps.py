import dataclasses
import json
import pickle
import re
import textwrap

import numpy as np
import pytest

from fleetmark.orchestrator.inputs.sweeps import loader
from fleetmark.orchestrator.inputs.sweeps.expand import Expansion
from fleetmark.orchestrator.inputs.sweeps.spec import LimitSettings, SweepSettings
from fleetmark.orchestrator.model.case import Limits, Waits
from fleetmark.orchestrator.model.errors import InputError
from tests.support.runs import expand

MINE = """
    from pathlib import Path
    from fleetmark import workload

    @workload(version={version}, axes={{"n": [1, 2]}})
    def mine(device, n: int, mode: str = "no"{more}): ...

    @workload
    def other(device, loose=1, weights: Path | None = None): ...
"""


@pytest.fixture
def cases(tmp_path):
    def read(text, encoding="utf-8", **options):
        (tmp_path / "sweep.yaml").write_bytes(textwrap.dedent(text).encode(encoding))
        return expand(tmp_path / "sweep.yaml", **options)[0]

    return read


@pytest.fixture
def write_mine(tmp_path):
    return lambda version=1, more="": (tmp_path / "mine.py").write_text(
        textwrap.dedent(MINE).format(version=version, more=more)
    )


def labels(cases):
    return [case.label for case in cases]


def test_lists_multiply_and_settings_are_inherited(cases):
    found = cases(
        r"""
        time_budget: 4
        min_time: 3
        workloads:
          - gemm
          - name: spconv_net
            params: {scene: [basic, large], dtype: [f16, tf32], phase: forward}
            timeout: 60
          - name: vendor_copy
            command: [nvbandwidth, -t, 010, no]
            parse: {regex: 'SUM \S+ ([\d.]+)', unit: GB/s}
        """,
        kind="gpu",
    )
    assert len(found) == 9 and found[2].label == "gemm[dtype=f16,n=8192]"
    assert found[4].label == "spconv_net[dtype=f16,phase=forward,scan=synthetic,scene=basic]"
    assert found[4].limits == Limits(time_budget=4, min_time=3, timeout=60)
    assert found[8].command.argv == ("nvbandwidth", "-t", "010", "no") and found[8].command.higher_is_better


def test_the_suites():
    on_cpu, on_gpu = expand()[0], expand("quick", kind="gpu")[0]
    assert {c.workload for c in on_cpu} == {c.workload for c in on_gpu} == {"gemm", "memcpy", "spconv_net"}
    assert not any("f16" in case.label for case in on_cpu)
    assert len({case.case_id for case in expand("spconv", kind="gpu")[0]}) == 8


def test_the_command_line_gives_the_same_cases_as_a_file(cases):
    from_file = cases("workloads: [{name: gemm, params: {n: [64, 128], dtype: f16}}]")
    assert expand(workloads=["gemm:n=64,128,dtype=f16"])[0] == from_file
    assert expand(workloads=["gemm:dtype=F16, n=[64, 128]", "gemm:n=64,dtype=f16"])[0] == from_file
    assert cases("workloads: [gemm]", overrides=["n=64,128", "dtype=f16"]) == from_file


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_sweep_is_read_however_it_was_saved(cases, encoding):
    assert labels(cases("Workloads:\r\n\r\n- Name: GEMM # é\r\n", encoding)) == ["gemm[dtype=f32,n=1024]"]


def test_a_binary_sweep_is_refused(tmp_path):
    (tmp_path / "s.yaml").write_bytes(bytes(range(256)))
    with pytest.raises(InputError, match=r"s\.yaml is not text"):
        expand(tmp_path / "s.yaml")


def test_the_command_line_outranks_an_entry_and_an_entry_the_sweep(tmp_path):
    (tmp_path / "s.yaml").write_text(
        "retries: 1\ntimeout: 70\nthreads: 4\nbusy_wait: 5\nlost_timeout: 6\n"
        "workloads: [{name: gemm, retries: 3, timeout: 80, Node_Load: ALONE}]"
    )
    sweep = loader.load(str(tmp_path / "s.yaml"), overrides=["timeout=90,busy_wait=7"])
    (case,) = Expansion(sweep).cases("cpu", {})
    assert case.limits == Limits(retries=3, timeout=90, threads=4, node_load="alone")
    assert sweep.waits == Waits(busy_wait=7, lost_timeout=6)


def test_every_limit_and_wait_is_a_key_of_a_sweep():
    limits = {field.name for field in dataclasses.fields(Limits)}
    assert set(LimitSettings.model_fields) == limits
    assert set(SweepSettings.model_fields) == limits | {field.name for field in dataclasses.fields(Waits)}


def test_a_pickled_expansion_does_not_depend_on_pydantics_version(tmp_path):
    (tmp_path / "s.yaml").write_text(
        "min_time: 1\nworkloads: [gemm, {name: a, command: [ls], parse: {regex: (x), unit: s}}]"
    )
    expansion = Expansion(loader.load(str(tmp_path / "s.yaml"), overrides=["n=8,retries=1"]))
    pickled = pickle.dumps(expansion)
    assert b"pydantic" not in pickled
    assert pickle.loads(pickled).cases("gpu", {}) == expansion.cases("gpu", {})


def test_anchors_and_merges_work(cases):
    found = cases("workloads: [&a {name: gemm, params: {n: 8}}, {<<: *a, params: {n: 1e2}}]")
    assert [case.params["n"] for case in found] == [8, 100]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("workloads:\n- gemm\n- gem", "line 3: unknown workload 'gem'. Did you mean 'gemm'?"),
        (
            "workloads:\n- name: gemm\n  params:\n    dtpye: f16",
            "line 4: unknown parameter 'dtpye' for gemm. Did you mean 'dtype'?",
        ),
        (
            "workloads:\n- name: gemm\n  params: {dtype: fp16}",
            "line 3: dtype can't be 'fp16'. Did you mean 'f16'?",
        ),
        ("workloads: [{name: gemm, device: gpu, params: {m: 1}}]", "unknown parameter 'm'"),
        (
            "time_budgt: 1\nworkloads: [gemm]",
            "line 1: unknown key 'time_budgt' in the sweep. Did you mean 'time_budget'?",
        ),
        (
            "workloads:\n- name: gemm\n  param: {}",
            "line 3: unknown key 'param' in a workload entry. Did you mean 'params'?",
        ),
        ("workloads: [{name: gemm, params: {n: 0}}]", "n must be at least 1"),
        ("workloads: [{name: gemm, params: {n: 1.5}}]", "n must be a whole number"),
        ("workloads: [{name: gemm, params: {n: 8.000}}]", "without separators"),
        ("workloads: [{name: gemm, params: {n: []}}]", "empty list"),
        ("workloads: [{name: gemm, params: {n: [8,192,000]}}]", "at least 1"),
        ("workloads: [{name: spconv_net, params: {dtype: bf16}}]", "dtype can't be 'bf16'"),
        ("workloads: [{name: spconv_net, params: {scan: absent.npz}}]", "line 1: Can't read"),
        ("workloads: [gemm]\nworkloads: [memcpy]", "line 2: 'workloads' is given twice"),
        ("workloads: [gemm, {name: gemm, min_time: 1}]", "already in the sweep"),
        ("min_time: 9\ntime_budget: 2\nworkloads: [gemm]", "min_time (9 s) is more than time_budget"),
        ("time_budget: .nan\nworkloads: [gemm]", "must be a number"),
        ("workloads: [gemm\nname: x", "not valid YAML"),
        ("workloads:\n\t- gemm", "Replace the tabs"),
        ("name:\xa0x\nworkloads: [gemm]", "Replace the non-breaking spaces"),
        ("", "lists no workloads"),
        ("- gemm", "must be a mapping"),
        ("workloads: &loop [*loop]", "levels"),
        ("workloads: [{name: gemm, device: gpu}]", "no case for a CPU"),
        ("workloads: [{name: a, command: ls -l}]", "without a shell"),
        ("workloads: [{command: [ls]}]", "needs a `name:`"),
        ("workloads: [{name: a, command: [ls]}, {name: a, command: [pwd]}]", "already in the sweep"),
        (
            "workloads: [{name: a, command: [ls], parse: google-benchmarks}]",
            "Did you mean 'google-benchmark'?",
        ),
        ("workloads: [{name: a, command: [ls], parse: {regex: '(', unit: s}}]", "regex is not valid"),
        ("workloads: [{name: a, command: [ls], parse: {regex: x, unit: s}}]", "exactly one (group)"),
        ("workloads: [{name: a, command: [ls], parse: {regex: (x), unit: points}}]", "higher_is_better"),
        ("workloads: [{name: gemm, repeat: 2}]", "'repeat' needs a `command:`"),
        (
            f"workloads: [{{name: memcpy, params: {{mib: {list(range(1, 10_002))}}}}}]",
            "limit of 10,000 cases",
        ),
        ("workloads:\n- name: gemm\n  retries:\n    -1", "line 4: retries must be at least 0, not -1."),
        ("workloads:\n- gemm\n- {name: memcpy, threads: [1, 2]}", "line 3: threads must be a single value."),
        ("workloads: [gemm]\nnode_load: alon", "line 2: node_load can't be 'alon'. Did you mean 'alone'?"),
        ("workloads: [gemm]\nWorkloads: [memcpy]", "line 2: 'workloads' is given twice"),
        ("workload: [gemm]", "Did you mean 'workloads'?"),
        ("workloads: [{name: gemm, busy_wait: 1}]", "unknown key 'busy_wait' in a workload entry"),
        ("workloads:\n- name: a\n  command:\n  - ls\n  - [x]", "line 5: each word of a command must be text"),
        ("workloads: [{name: a, command: [ls], parse: {regex: (x)}}]", "parse needs 'unit'."),
        ("workloads: [{name: a, command: [ls], parse: {regex: (x), unti: s}}]", "Did you mean 'unit'?"),
        ("workloads: [{name: a, command: [ls], file: a.py}]", "'file' can't be combined with a `command:`"),
        ("#" * (1 << 20) + "\n", "limit of 1 MiB"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_is_refused_with_its_place(cases, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        cases(text)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sweep": "quik"}, "Did you mean 'quick'?"),
        ({"sweep": "quick", "workloads": ["gemm"]}, "not both"),
        ({"workloads": ["gemm:n"]}, "--workload gemm:n: expected key=value"),
        ({"workloads": ["gemm:n=4,096"]}, "without separators"),
        ({"overrides": ["retries=many"]}, "--set retries=many: retries must be a whole number, not 'many'."),
        ({"overrides": ["scna=x"]}, "--set scna=…: unknown parameter 'scna'"),
    ],
)
def test_a_mistake_on_the_command_line_is_refused(options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        expand(**options)


def test_a_file_gives_all_its_workloads_or_the_named_one(cases, write_mine):
    write_mine()
    assert labels(cases("workloads: [{file: mine.py}]")) == ["mine[n=1]", "mine[n=2]", "other[weights=none]"]
    found = cases("workloads: [{file: mine.py, name: other, params: {loose: [2, '2x', 0.5, true, [1, 2]]}}]")
    assert json.dumps([case.params["loose"] for case in found]) == '[2, "2x", 0.5, true, [1, 2]]'
    with pytest.raises(InputError, match="Did you mean 'mode'"):
        cases("workloads: [{file: mine.py, params: {mod: 1}}]")


@pytest.mark.parametrize(
    ("source", "message"),
    [("def (", "SyntaxError"), ("\nimport absent", "'absent' (bad.py, line 2)"), ("", "defines no workload")],
)
def test_a_file_that_does_not_load_is_refused(cases, tmp_path, source, message):
    (tmp_path / "bad.py").write_text(source)
    with pytest.raises(InputError, match=re.escape(message)):
        cases("workloads: [{file: bad.py}]")


def test_a_case_id_survives_a_new_parameter_but_not_a_new_version(cases, write_mine):
    def first_id(params="{}", **changes):
        write_mine(**changes)
        return cases(f"workloads: [{{file: mine.py, params: {params}}}]")[0].case_id

    assert (
        first_id() == first_id(more=", scale: float = 1") == first_id("{scale: 1}", more=", scale: float = 1")
    )
    assert len({first_id(), first_id(version=2), first_id("{mode: yes}")}) == 3


def test_the_id_of_a_released_case_never_changes():
    assert expand(workloads=["gemm:n=8192,dtype=f16"])[0][0].case_id == "9db5e7dd6068182d"


def test_an_input_file_counts_by_its_content(tmp_path):
    for name, height in (("a.npy", 0), ("b.npy", 0), ("c.npy", 1)):
        np.save(tmp_path / name, [[0, 0, height]])
    a, b, c = (expand(workloads=[f"spconv_net:scan={tmp_path}/{name}.npy"])[0][0] for name in "abc")
    assert a.case_id == b.case_id != c.case_id
    assert "scan=a.npy@" in a.label and str(tmp_path) not in json.dumps(a.params)


def test_the_users_thread_count_is_kept_and_rays_is_not(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert expand()[0][0].limits.threads == 3
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", '{"runtime_env": {}}')
    assert expand()[0][0].limits.threads is None
