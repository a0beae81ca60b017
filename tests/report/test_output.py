import csv
import io
import json
import subprocess
import sys

import pytest

from fleetmark.orchestrator.model import formatting
from tests.support.programs import fleetmark
from tests.support.runs import case, device, result, write_run

T4 = device("t", "Tesla T4 16GB", driver_version="535")
A100 = device("a", "NVIDIA A100-SXM4-40GB", driver_version="570")
F16, TF32 = (
    case(f"net[dtype={dtype},scene=large]", params={"dtype": dtype, "scene": "large"})
    for dtype in ("f16", "tf32")
)


@pytest.fixture
def run(tmp_path):
    results = [result(T4, 0.1287, F16), result(T4, None, TF32, status="unsupported", message="No TF32.")]
    return write_run(
        tmp_path, [T4, A100], [*results, result(A100, 0.01985, F16), result(A100, 0.02958, TF32)]
    )


def test_in_detail_pools_are_rows_and_cases_are_columns(run):
    shown = fleetmark("compare", run, "--baseline", "T4", "--format", "markdown", "--details").stdout
    assert shown.splitlines()[:6] == [
        "**net scene=large (torch)**",
        "",
        "| pool | dtype=f16 | dtype=tf32 |",
        "| --- | ---: | ---: |",
        "| Tesla T4 16GB<br>1 device | 129 ms | N/A |",
        "| NVIDIA A100-SXM4-40GB<br>1 device | 19.8 ms<br>6.48× | 29.6 ms |",
    ]
    assert "× is the speed relative to Tesla T4 16GB." in shown
    assert (
        "The driver differs. NVIDIA A100-SXM4-40GB: 570; Tesla T4 16GB: 535."
        in fleetmark("compare", run).stdout
    )


def test_data_goes_to_stdout_and_warnings_to_stderr(run):
    done = fleetmark("compare", run, run, "--case", "*tf32*", "--format", "json")
    assert [(row["devices"], row["value"]) for row in json.loads(done.stdout)] == [(1, 0.02958), (0, None)]
    assert "driver differs" in done.stderr


def test_users_text_stays_text(tmp_path):
    hostile = device("d", "=cmd|[red]<b>\x1b[2J")
    run = write_run(tmp_path, [hostile], [result(hostile, 1.0)])
    table, markdown, rows = (
        fleetmark("compare", run, "--format", f).stdout for f in ("table", "markdown", "csv")
    )
    assert "=cmd|[red]<b> [2J" in table and r"=cmd\|\[red\]\<b\>" in markdown
    assert next(csv.DictReader(io.StringIO(rows)))["pool"].startswith("'=cmd")


def test_a_wide_table_is_split_and_drops_no_figure(tmp_path):
    results = [result(T4, float(n), case(f"gemm[n={n}]")) for n in range(100, 140)]
    printed = fleetmark("compare", write_run(tmp_path, [T4], results)).stdout
    assert all(f"{n} s" in printed for n in range(100, 140)) and max(map(len, printed.splitlines())) <= 160


def test_help_compare_and_the_catalogue_need_neither_ray_nor_torch(run):
    for arguments in (["--help"], ["run", "--help"], ["compare", run], ["workloads"]):
        command = [sys.executable, "-X", "importtime", "-m", "fleetmark", *arguments]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
        assert "typer" in imported and not imported & {"ray", "torch"}


def test_the_catalogue_lists_parameters_and_defaults():
    gemm = next(
        w for w in json.loads(fleetmark("workloads", "--format", "json").stdout) if w["name"] == "gemm"
    )
    assert gemm["parameters"]["n"] == {"accepts": "whole number", "default": [8192], "cpu_default": [1024]}


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.99999, "1.00 s"), (0.0123456, "12.3 ms"), (2.5e-7, "250 ns"), (1234.5, "1,234 s")],
)
def test_times_have_three_digits(seconds, text):
    assert formatting.value(seconds, "s") == text
