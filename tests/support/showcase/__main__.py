"""Writes the made-up runs: `python -m tests.support.showcase FOLDER`."""

import sys
from pathlib import Path

from tests.support.showcase import stories

(parent,) = map(Path, sys.argv[1:])
fleet = (stories.acceptance, stories.repairs, stories.new_cards, stories.nightly)
for story in (stories.purchase, stories.training, *fleet):
    folder = parent / story.__name__.replace("_", "-")
    if folder.exists():
        print(f"{folder} is there already.")
    else:
        story(folder)
        print(f"Wrote {folder}")
print("These runs are examples. Their figures are made up, and no GPU was measured.")
