"""Matches what a user typed against pools and cases."""

import re
from collections.abc import Collection

from fleetmark.orchestrator.errors import InputError, suggest


def matches(pattern: str, text: str) -> bool:
    """A glob of `*` and `?` alone, since case names are full of brackets."""
    expression = re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".")
    return re.fullmatch(expression, text, re.IGNORECASE | re.DOTALL) is not None


def find_pool(name: str, pools: Collection[str]) -> str:
    """The pool of that name, or the only one with it as whole words: A10 is not an A100."""
    if name in pools:
        return name
    words = re.compile(rf"(?<![a-z0-9]){re.escape(name.strip())}(?![a-z0-9])", re.IGNORECASE)
    found = [pool for pool in pools if matches(name, pool)] or [pool for pool in pools if words.search(pool)]
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(f"'{name}' fits several pools: {', '.join(sorted(found))}. Name one.")
    raise InputError(f"There is no pool '{name}'. {suggest(name, pools)}")
