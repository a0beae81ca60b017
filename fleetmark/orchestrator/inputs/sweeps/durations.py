"""Reads a length of time, such as a burn-in's: 90, 10m or 1h30m."""

import re

from fleetmark.orchestrator.inputs.yaml_nodes import YamlNode
from fleetmark.orchestrator.model import units

NUMBER = r"\d{1,9}(?:\.\d{1,9})?"
MAX_DAYS = 30  # longer is more likely a wrong unit


def parse_duration(node: YamlNode) -> float:
    """Return the duration in seconds. A number without a unit is in seconds."""
    seconds = in_seconds(node.text("duration"))
    if seconds is None:
        raise node.error(f"duration must be a time such as 90s, 10m, 1h30m or 2d, not '{node.value}'.")
    seconds = round(seconds, 3)  # so that 1.1h and 66m are the same case
    if not 1 <= seconds <= MAX_DAYS * units.DAY.size:
        raise node.error(f"duration must be from 1 s to {MAX_DAYS} days, not '{node.value}'.")
    return seconds


def in_seconds(text: str) -> float | None:
    """Add up the parts of a text such as 1h30m. Return None if it is not a duration."""
    text = text.strip().lower()
    if re.fullmatch(NUMBER, text):
        return float(text)
    if not re.fullmatch(rf"(?:{NUMBER} *[a-z]+ *)+", text):
        return None
    total = 0.0
    for number, unit in re.findall(rf"({NUMBER}) *([a-z]+)", text):
        size = units.duration_seconds(unit)
        if size is None:
            return None
        total += float(number) * size
    return total
