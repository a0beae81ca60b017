"""Replays one simulated story, keeps its runs, and prints its events, the operator's steps and its misses."""

import argparse
import tempfile
from pathlib import Path

from tests.support.simulator.story import play

parser = argparse.ArgumentParser("python -m tests.support.simulator", description=__doc__)
parser.add_argument("seed", type=int)
parser.add_argument("folder", type=Path, nargs="?", help="new or empty; by default, a temporary one")
arguments = parser.parse_args()
folder = arguments.folder or Path(tempfile.mkdtemp(prefix=f"fleetmark-story-{arguments.seed}-"))
if folder.exists() and any(folder.iterdir()):
    parser.error(f"{folder} is not empty.")
story = play(arguments.seed, folder)
print(*story.log, "", *(story.misses or ["Nothing was missed."]), sep="\n")
print(f"\nFOLDER is {folder}. Its runs are simulated, and no GPU was measured.")
raise SystemExit(bool(story.misses))
