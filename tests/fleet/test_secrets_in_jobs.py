"""A submitted job gets its secrets, and neither the dashboard nor the run shows them."""

import json
import urllib.request

import pytest

import fleetmark as library
from tests.support.programs import fleetmark, write_sweep


@pytest.mark.slow
def test_a_job_shows_neither_the_laptops_secrets_nor_the_nodes(cluster, tmp_path):
    script = f'echo "$@" | tee {tmp_path}/seen; exit 1'
    entry = {
        "name": "job",
        "command": ["sh", "-c", script, "sh", "{t}", "{env:UNLISTED}"],
        "params": {"t": "x"},
    }
    options = ["--set", "t=FAKE-laptop", "--pool", "V100", "--address", cluster.dashboard]
    done = fleetmark(
        *("submit", write_sweep(tmp_path, entry), *options, "--output", tmp_path / "run"),
        env=cluster.environment | {"VENDOR_TOKEN": "FAKE-laptop"},
        expect=1,
    )
    assert (tmp_path / "seen").read_text().strip() == f"FAKE-laptop {cluster.environment['UNLISTED']}"

    login = {"Authorization": f"Bearer {cluster.environment['RAY_AUTH_TOKEN']}"}
    request = urllib.request.Request(f"{cluster.dashboard}/api/jobs/", headers=login)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as jobs:
        listed = jobs.read().decode()
    manifest = (tmp_path / "run" / "run.json").read_text()
    assert json.loads(manifest)["request"]["overrides"] == ["t=<secret:VENDOR_TOKEN>"]
    everything = done.stdout + done.stderr + listed + manifest + library.load(tmp_path / "run").to_csv()
    assert "entry_point" in listed and "FAKE" not in everything and "canary" not in everything
