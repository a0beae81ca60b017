"""Matches what a user typed against cases, hosts and devices."""

import fnmatch
import re


def matches(pattern: str, text: str) -> bool:
    """Match a glob, in any letter case. Only `*` and `?` are wildcards, as case labels have brackets."""
    return fnmatch.fnmatchcase(text.lower(), pattern.lower().replace("[", "[[]"))


def fits_case(pattern: str, case: str, workload: str) -> bool:
    """Say whether a pattern is a glob of the case's label, or the name of its workload."""
    return matches(pattern, case) or pattern.lower() == workload.lower()


def has_words(words: str, text: str) -> bool:
    """Say whether the text has these as whole words, so that A10 is not found in A100."""
    return re.search(rf"(?<![a-z0-9]){re.escape(words.strip())}(?![a-z0-9])", text, re.IGNORECASE) is not None


def fits_device_id(pattern: str, device_id: str) -> bool:
    """Match a UUID by its start, as CUDA does. Other ids end in a number, and must match whole."""
    if pattern and device_id.startswith(("GPU-", "MIG-")):
        return device_id.lower().startswith(pattern.lower())
    return device_id == pattern
