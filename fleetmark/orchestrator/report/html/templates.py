"""Loads the report's templates, set up so that users' text stays text."""

import re

import jinja2
from markupsafe import Markup, escape

from fleetmark.orchestrator.model import formatting
from fleetmark.orchestrator.report import console

# A backtick within a word, as a name may have, opens or closes nothing.
CODE_SPAN = re.compile(r"(?<![\w`])`([^`\s](?:[^`]*[^`\s])?)`(?![\w`])")
# A browser would break a GPU's UUID at any of its hyphens.
DEVICE_ID = re.compile(r"\b(?:GPU|MIG)-[0-9a-f-]{36}\b")


def load(name: str) -> jinja2.Template:
    """Return a template of this package, which escapes all that it is given but Markup."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(str(__package__), ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"prose": prose, "counted": formatting.count, "thousands": "{:,}".format}
    return environment.get_template(name)


def prose(sentence: str) -> Markup:
    """Escape a sentence, and show what it has in `backticks` as code."""
    parts = CODE_SPAN.split(console.printable(sentence))
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else _with_whole_ids(part)
        for index, part in enumerate(parts)
    )


def _with_whole_ids(text: str) -> Markup:
    return Markup(DEVICE_ID.sub(r'<span class="uuid">\g<0></span>', str(escape(text))))


def _shown(value: object) -> object:
    """Show None as nothing, and plain text without control characters. Markup stays as it is."""
    if value is None:
        return ""
    return console.printable(value) if type(value) is str else value
