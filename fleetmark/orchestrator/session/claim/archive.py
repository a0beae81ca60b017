"""The layout and the limits of an evidence file. docs/exports.md describes it."""

import os
import re
import zipfile
from typing import TypedDict

from fleetmark.orchestrator.analysis.acceptance.assessment import Assessment
from fleetmark.orchestrator.store.reader import Where

FORMAT_VERSION = 1
INDEX = "evidence.json"
CRITERIA = "criteria.json"
RUN_FOLDER = re.compile(r"(?:runs|reference)/[0-9]{1,6}")
# `check` unpacks these files and no others, so no name in a zip can lead out of the temporary folder.
UNPACKED_FILE = re.compile(
    rf"{RUN_FOLDER.pattern}/(?:run\.json|(?:devices|measurements|health|telemetry)\.parquet)|{re.escape(CRITERIA)}"
)

MAX_FILES = 20_000
MAX_UNPACKED_BYTES = 2 << 30
MAX_JSON_BYTES = 64 << 20
# Parquet is compressed too, so a small file can fill the memory. These hold for each table.
MAX_TABLE_BYTES = 2 << 30
MAX_TABLE_VALUES = 500_000_000


class PackedRun(TypedDict):
    folder: str
    label: str  # from `LABEL=RUN`, or empty


class _OptionalKeys(TypedDict, total=False):
    max_age_s: float


class Index(_OptionalKeys):
    """The content of evidence.json."""

    format_version: int
    fleetmark_version: str
    runs: list[PackedRun]
    reference: list[PackedRun]
    has_criteria: bool
    verdicts: dict[str, list[str]]  # see `verdicts_of`


def verdicts_of(assessment: Assessment) -> dict[str, list[str]]:
    """Return the verdict of each device by its id, and those about links and pools by their names."""
    verdicts: dict[str, list[str]] = {}
    for judgement in assessment.judgements:
        if judgement.device:
            subject = judgement.device.device_id
        else:
            finding = judgement.findings[0]
            subject = " and ".join(finding.nodes) or finding.pool or "the fleet"
        verdicts.setdefault(subject, []).append(judgement.verdict.value)
    return verdicts


def differing(ours: dict[str, list[str]], theirs: dict[str, list[str]]) -> list[str]:
    """List the devices, links and pools whose verdicts are not the same in both."""
    return sorted(name for name in ours.keys() | theirs.keys() if ours.get(name) != theirs.get(name))


def is_meant(run: Where) -> bool:
    """Say whether an argument names an evidence file, rather than a run folder."""
    if not isinstance(run, str | os.PathLike):
        return False
    path = os.path.expanduser(run)
    if "://" in path or os.path.isdir(path):
        return False
    return path.lower().endswith(".zip") or (os.path.isfile(path) and zipfile.is_zipfile(path))
