"""The report's name for `model/formatting.py`."""

from fleetmark.orchestrator.model.formatting import *  # noqa: F403
