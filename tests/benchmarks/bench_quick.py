"""How long a first-time user waits."""

import tempfile

from tests.benchmarks.common import seconds, verdict
from tests.support.programs import FLEETMARK


def main():
    with tempfile.TemporaryDirectory() as folder:
        runs = [seconds([*FLEETMARK, "run", "--output", f"{folder}/{n}"]) for n in range(3)]
        verdict("quick, three runs", ", ".join(f"{run:.0f} s" for run in runs), "under 60 s", max(runs) < 60)
        for arguments in (["--help"], ["compare", f"{folder}/0"]):
            print(f"{arguments[0]}: {min(seconds([*FLEETMARK, *arguments]) for _ in range(3)):.2f} s")
