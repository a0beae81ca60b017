"""How many of the lines that only a GPU reaches are executed by the tests, and which are not.

Of the code that runs beside a device, a line counts as the GPU's if only tests of stand-in GPUs execute it.
A line that no test executes counts if its file is for GPUs alone, or the block around it speaks of one.
"""

import ast
import os
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import coverage

from tests.benchmarks.common import verdict
from tests.support.programs import ROOT

ON_STAND_IN_GPUS = [
    "tests/rehearsal",
    "tests/health",
    *(f"tests/fleet/test_{name}.py" for name in ("scheduling", "torch_builds")),
    *(f"tests/serve/test_{name}.py" for name in ("scheduling", "whole_runs")),
    *(
        f"tests/workloads/test_{name}.py"
        for name in ("on_blackwell", "cuda_assembly", "cuda_kernels", "requantize_cuda")
    ),
    *(f"tests/node/test_{name}.py" for name in ("affinity", "cuda_clock", "gpu_checks", "inventory")),
    *(f"tests/node/test_{name}.py" for name in ("nccl", "odd_gpus", "pci")),
]
ON_CPUS = [
    *("tests/node", "tests/workloads", "tests/sweep", "tests/groups/test_failing_ranks.py"),
    *("tests/cli/test_workload_suite.py", "tests/cli/test_selftest_on_a_cpu.py"),
    *(f"--ignore={path}" for path in ON_STAND_IN_GPUS),
]
BESIDE_A_DEVICE = (
    "orchestrator/node/**/*.py",
    "orchestrator/session/selftest/probes.py",
    "workloads/**/*.py",
)
GPU_WORDS = re.compile(r"gpu|cuda|nccl|nvml|triton", re.IGNORECASE)
PROBES = ROOT / "fleetmark" / "orchestrator" / "session" / "selftest" / "probes.py"
SETTINGS = """
[run]
patch = subprocess, fork, _exit
include = */fleetmark/*, */fleetmark-*/*/probes.py
data_file = {folder}/coverage
"""


def measured(folder, tests):
    folder.mkdir()
    settings = folder / "settings"
    settings.write_text(SETTINGS.format(folder=folder))
    pytest = ["-m", "pytest", "-q", "--tb=line", "--numprocesses=2", "--dist=loadgroup", *tests]
    environment = os.environ | {"COVERAGE_RCFILE": str(settings)}
    subprocess.run([sys.executable, "-m", "coverage", "run", *pytest], cwd=ROOT, env=environment, check=False)
    result = coverage.Coverage(config_file=str(settings))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a process that was killed leaves half a file
        result.combine()
    data = result.get_data()
    for path in data.measured_files():
        if path.endswith(PROBES.name):  # a case runs a copy of it, in a temporary folder
            data.add_lines({str(PROBES): data.lines(path)})
    return result


def is_numba(path):
    """numba compiles these files' functions, so Python never executes their lines."""
    return "workloads" in path.parts and (path.name == "cpu.py" or path.parent.name == "compiled")


def is_about_gpus(path, number):
    source = path.read_text()
    blocks = [
        node
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.If | ast.Try) and node.lineno <= number <= node.end_lineno
    ]
    innermost = max(blocks, key=lambda node: node.lineno, default=None)
    text = ast.get_source_segment(source, innermost) if innermost else ""
    return "nvidia" in path.parts or path.stem == "affinity" or bool(GPU_WORDS.search(text))


def main():
    files = sorted(path for pattern in BESIDE_A_DEVICE for path in (ROOT / "fleetmark").glob(pattern))
    total = missed = 0
    with tempfile.TemporaryDirectory() as folder:
        cpu, gpu = measured(Path(folder, "cpu"), ON_CPUS), measured(Path(folder, "gpu"), ON_STAND_IN_GPUS)
        for path in (path for path in files if not is_numba(path)):
            missed_on_cpus, missed_on_gpus = (set(run.analysis2(str(path))[3]) for run in (cpu, gpu))
            never = [line for line in sorted(missed_on_cpus & missed_on_gpus) if is_about_gpus(path, line)]
            total, missed = total + len(missed_on_cpus - missed_on_gpus) + len(never), missed + len(never)
            lines = path.read_text().splitlines()
            for number in never:
                print(f"{path.relative_to(ROOT)}:{number}: {lines[number - 1].strip()}")
    share = 1 - missed / total
    verdict("GPU lines executed", f"{total - missed} of {total}, {share:.1%}", "95%", share >= 0.95)


if __name__ == "__main__":
    main()
