"""The `{name}` placeholders in the arguments of a command or a server, and `{env:NAME}`."""

import re
from collections.abc import Iterable, Mapping

PLACEHOLDER = re.compile(r"(?<!\$)\{([\w-]+)\}")  # ${name} is a shell's
VARIABLE = re.compile(r"(?<!\$)\{env:(\w+)\}")  # filled in on the node


def names_in(words: Iterable[str]) -> set[str]:
    """Return the names of the placeholders in these words."""
    return {name for word in words for name in PLACEHOLDER.findall(word)}


def fill(word: str, texts: Mapping[str, str]) -> str:
    """Replace each `{name}` that has a text. Any other braces are the program's own, and stay."""
    return PLACEHOLDER.sub(lambda placeholder: texts.get(placeholder[1], placeholder[0]), word)
