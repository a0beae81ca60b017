"""A device that is only slow makes the exit code 1, however the run was started, and the run is kept."""

import json
import subprocess

import pytest

import fleetmark as library
from tests.support.programs import RAY, fleetmark, write_sweep
from tests.support.sweeps import SPEED

pytestmark = pytest.mark.slow


def test_a_slow_device_fails_submit_and_a_job_that_resumes_its_run(cluster, tmp_path):
    slow = cluster.gpus[-1].uuid
    script = f'[ "$CUDA_VISIBLE_DEVICES" = {slow} ] && echo speed: 50 || echo speed: 100'
    sweep = write_sweep(tmp_path, {"name": "speed", "command": ["sh", "-c", script], "parse": SPEED})
    remote, fetched = tmp_path / "remote", tmp_path / "fetched"
    options = ["--pool", "A100", "--remote-output", remote, "--output", fetched, "--format", "json"]
    done = fleetmark(
        "submit", sweep, *options, "--address", cluster.dashboard, env=cluster.environment, expect=1
    )
    assert [row["devices_failed"] for row in json.loads(done.stdout)] == [0]
    assert library.check(fetched, rejects=True)["device_id"].tolist() == [slow]

    resume = [RAY.removesuffix("ray") + "fleetmark", "run", "--resume", "--output", str(remote)]
    job = [RAY, "job", "submit", "--address", cluster.dashboard, "--", *resume]
    retried = subprocess.run(job, env=cluster.environment, capture_output=True, text=True, timeout=300)
    assert retried.returncode == 1 and "Send back" in retried.stdout
    assert library.check(remote, rejects=True)["device_id"].tolist() == [slow]
