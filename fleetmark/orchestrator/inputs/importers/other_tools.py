"""Recognises the output of well-known tools that have no importer, so that the error can say so."""

import re
from pathlib import Path

from fleetmark.orchestrator.inputs.importers.outside_result import MAX_BYTES
from fleetmark.orchestrator.inputs.text_file import read_text
from fleetmark.orchestrator.model.errors import InputError

HEAD_CHARACTERS = 1 << 16
# What the start of each tool's output has in it.
SIGNATURES = {
    "DCGM": r"DCGM (GPU )?Diagnostic|Successfully ran diagnostic|\|\s*Diagnostic\s*\|\s*Result",
    "SuperBench": r"[\w:-]+/return_code",
    "nvbench": r"\"nvbench\"|nv/cold/|# Benchmark Results",
    "milabench": r"milabench|\"event\":\s*\"config\"",
    "nvbandwidth": r"nvbandwidth",
    "gpu-burn": r"proc'd:|Burning for \d+ seconds",
    "MLPerf": r":::MLLOG|MLPerf Results Summary",
    "hyperfine": r"\"exit_codes\"|Time \(mean ± ",
    "pytest-benchmark": r"\"machine_info\"",
    "vLLM's or SGLang's benchmark": r"Serving Benchmark Result|\"(mean|median)_ttft_ms\"",
    "nvidia-smi": r"NVIDIA-SMI \d|NVSMI LOG|<nvidia_smi_log>",
}


def recognise(path: Path) -> str | None:
    """Name the tool that a file comes from, if it is one of these."""
    if not path.is_file():
        return None
    try:
        head = read_text(path, MAX_BYTES)[:HEAD_CHARACTERS]
    except InputError:
        return None
    return next((tool for tool, signature in SIGNATURES.items() if re.search(signature, head)), None)
