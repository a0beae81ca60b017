"""Takes URIs and local folders out of what goes to a vendor. A run's secrets are masked when it is read."""

import json
import re
from collections import defaultdict
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator.model import identity

# These name the hardware, join the tables or give a figure its meaning, so they stay as they are.
KEPT_COLUMNS = (
    *("run_id", "device_id", "parent_id", "host", "pool", "name", "serial", "pci_address", "rack"),
    *("case_id", "parent_case_id", "group_id", "unit", "digest", "signal", "part"),
)

PRIVATE_TEXT = re.compile(
    r"""
      (?P<uri>\b[a-z][a-z0-9+.-]{0,31}://(?:[^\s/]*@|[^\s/:]*:\S*@)?(?:\[[0-9a-f:]+\])?[^\s'"\],)]*)
    | (?<=['"])(?P<quoted_path>(?:~|\.\.?)?/[^'"\n]+)(?=['"])
    | (?<![\w.%/)\]>~])(?P<path>(?:~\w*|\.\.?)?(?:/+[^\s/'",:;=()\[\]]+)+)
    """,
    re.IGNORECASE | re.VERBOSE,
)
SYSTEM_PATHS = ("/dev/", "/proc/", "/sys/")  # they say where a reading came from, and nothing of the site
HOME = re.compile(r"/(?:home|Users)/[^/]+/?")


class Redactor:
    """Replaces each private text with a numbered placeholder, so that what differed still differs.

    The same text gets the same placeholder everywhere, so criteria still fit the cases that they name.
    """

    def __init__(self) -> None:
        self._numbers: dict[str, dict[str, int]] = defaultdict(dict)

    def text(self, text: str) -> str:
        return PRIVATE_TEXT.sub(self._replacement, text)

    def path(self, path: str) -> str:
        """Keep only the name of a file."""
        if HOME.fullmatch(path):
            return self._placeholder("folder", path)
        folder, slash, name = path.rpartition("/")
        return f"{self._placeholder('folder', folder)}/{name}" if slash else name

    def value(self, value: Any) -> Any:
        """Redact all the texts in a value that was read from JSON."""
        if isinstance(value, dict):
            return {
                self.text(key): self._params(item) if key == "params" else self.value(item)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if not isinstance(value, str):
            return value
        if value.startswith(("/", "~/")) and not value.startswith(SYSTEM_PATHS):  # it may have spaces
            return self.text(self.path(value)) if ":" not in value else self.text(value)
        return self.text(value)

    def table(self, table: pa.Table) -> pa.Table:
        """Redact the columns of text."""
        for number, field in enumerate(table.schema):
            if field.name in KEPT_COLUMNS or not pa.types.is_string(field.type):
                continue
            redact = self._params if field.name == "params" else self.text
            distinct = table[field.name].drop_null().unique()
            redacted = pa.array(map(redact, distinct.to_pylist()), field.type)
            table = table.set_column(number, field, redacted.take(pc.index_in(table[field.name], distinct)))
        return table

    def _params(self, params: Any) -> Any:
        """Redact a case's parameters, which are JSON in a text, and must stay so."""
        try:
            parsed = json.loads(params)
            redacted = self.value(parsed)
            return params if redacted == parsed else identity.canonical(redacted)
        except (ValueError, TypeError):
            return self.value(params)

    def _replacement(self, match: re.Match[str]) -> str:
        if match["uri"]:
            return self._placeholder("uri", match["uri"])
        path = match["quoted_path"] or match["path"]
        return path if path.startswith(SYSTEM_PATHS) else self.text(self.path(path))

    def _placeholder(self, kind: str, private: str) -> str:
        if re.fullmatch(rf"<{kind}-\d+>", private):  # from an evidence file that is packed again
            return private
        numbers = self._numbers[kind]
        return f"<{kind}-{numbers.setdefault(private, len(numbers) + 1)}>"
