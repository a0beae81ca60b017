"""Replaces secrets with `<secret>`: in cases, in options, and in what programs print."""

import contextlib
import functools
import json
import os
import re
import urllib.parse
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fleetmark.orchestrator.model import identity, secret_patterns
from fleetmark.orchestrator.model.placeholders import VARIABLE
from fleetmark.orchestrator.model.secret_patterns import MASKED, Name, Span, is_secret, kind_of

MASK = "<secret>"
# A shorter value would match by chance. From MIN_WORD_LENGTH, a secret is masked where it stands as a word.
MIN_LENGTH = 8
MIN_WORD_LENGTH = 3
# These keys of a command's case say how its output is read, and may well speak of tokens.
PARSING_KEYS = ("parser", "regex", "unit", "json-key")
PLAIN_WORD = re.compile(r"[A-Za-z][a-z_-]{0,15}|[a-z]{0,4}\d{1,3}|\d+")
# A comma ends the value of `--set` only where the next `key=` begins, so `n=1,2,dtype=f16` has two sizes.
NEXT_KEY = re.compile(r",(?=\s*\w+\s*=)")
# An argument that is one assignment, whose value may then have any character.
ASSIGNMENT = re.compile(r"([\w.-]+)=((?:(?! -|[ ,;&][\w.-]+=).)+)", re.DOTALL)
SCRIPT_OPTION = re.compile(r"-[a-z]*c")  # as in `sh -c`
# The variables whose values a program's output may show.
PUBLIC_VARIABLE = re.compile(
    r"FLEETMARK_HOST|"
    r"\w+_VISIBLE_DEVICES|\w+_NUM_THREADS|HOSTNAME|LANG|LC_\w+|TERM|RAY_ADDRESS|CONDA_DEFAULT_ENV|USER|LOGNAME"
)
PUBLIC_URI_OPTIONS = ("endpoint_override", "region", "scheme", "anonymous")

_given: set[str] = set()  # the secrets of the cases that this process has run


class Secrets:
    """Masks the values that it knows wherever they stand, and any that `secret_patterns` recognises."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self.stand_ins = dict.fromkeys(known, MASK)  # maps each known value to the text shown for it
        self._certain = set(self.stand_ins)  # the others were found only under a name such as `key`

    def add(self, known: Iterable[str]) -> None:
        """Add values that are certainly secrets."""
        for value in known:
            self.stand_ins.setdefault(value, MASK)
            self._certain.add(value)

    def learn(self, params: Mapping[str, Any]) -> "Secrets":
        """Add the secrets in a case's parameters to the known values."""

        def note(text: str, name: str, is_argument: bool) -> str:
            for (start, end), given_by in _recognised(text, name, is_argument):
                secret = text[start:end]
                password = secret.partition(":")[2] if not VARIABLE.fullmatch(secret) else ""
                for value in filter(None, (secret, password)):
                    self.stand_ins.setdefault(value, MASK)
                    if kind_of(given_by) != Name.LIKELY:
                        self._certain.add(value)
            return text

        _map_texts(params, note)
        # A parameter may be only a part of a secret, as in `--auth {who}:{phrase}`.
        for text in (value for value in params.values() if isinstance(value, str)):
            if _is_distinct(text) and any(text in secret for secret in self.stand_ins):
                self.stand_ins.setdefault(text, MASK)
        return self

    @property
    def values(self) -> frozenset[str]:
        """Return the known values that are not shown."""
        return frozenset(value for value, shown in self.stand_ins.items() if value != shown)

    def may_be_work(self, value: str) -> bool:
        """Say whether a known value is a plain word under a name such as `key`, and so may be no secret."""
        return value not in self._certain and bool(PLAIN_WORD.fullmatch(value))

    def text(self, text: str, by_name: bool = True) -> str:
        """Mask a text. Without `by_name`, a value is not masked only for the name that stands before it."""
        return self._replace(text, (span for span, _ in secret_patterns.spans(text, by_name)))

    def params(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Mask a case's parameters, which include its command line."""

        def mask(text: str, name: str, is_argument: bool) -> str:
            return self._replace(text, (span for span, _ in _recognised(text, name, is_argument)))

        return _map_texts(params, mask)

    def label(self, label: str, params: Mapping[str, Any]) -> str:
        """Mask the label that was made from these parameters."""
        for name, shown in self.params(params).items():
            label = label.replace(f"{name}={identity.show(params[name])}", f"{name}={identity.show(shown)}")
        return label

    def option(self, option: str, variables: Mapping[str, str]) -> str:
        """Mask the text of a `--set` or a `--workload`.

        The value of one of `variables` becomes `<secret:NAME>`, so that it can be read from there again.
        """
        names = {value: f"<secret:{name}>" for name, value in variables.items() if name.isidentifier()}
        stored = Secrets()
        stored.stand_ins = self.stand_ins | names

        def masked(assignment: str) -> str:
            key, equals, value = assignment.partition("=")
            name = key.rpartition(":")[2].strip()
            items = [item.strip(" '\"[]") for item in value.split(",")]
            hidden = [item for item in items if is_secret(name, item) and self.stand_ins.get(item) != item]
            if VARIABLE.fullmatch(value.strip("'\"")):
                return assignment
            if hidden:
                return key + equals + names.get(value.strip("'\""), MASK)
            return stored.text(key, by_name=False) + equals + stored.text(value)

        return ",".join(map(masked, NEXT_KEY.split(option)))

    def _replace(self, text: str, recognised: Iterable[Span]) -> str:
        spans = [*recognised, *(match.span() for match in MASKED.finditer(text))]
        for value in self.stand_ins:
            spans += _occurrences(value, text)
        merged: list[list[int]] = []
        for start, end in sorted(spans):
            if merged and start < merged[-1][1]:
                merged[-1][1] = max(merged[-1][1], end)
            else:
                merged.append([start, end])
        pieces, done = [], 0
        for start, end in merged:
            secret = text[start:end]
            shown = secret if MASKED.fullmatch(secret) else self.stand_ins.get(secret, MASK)
            pieces += [text[done:start], shown]
            done = end
        return "".join([*pieces, text[done:]])


def of_cases(cases: Sequence[tuple[str, Mapping[str, Any]]], known: Iterable[str]) -> list[Secrets]:
    """Find the secrets of each case, given as its workload and parameters. Masked cases stay distinct.

    Cases may differ only in values that look like secrets. Plain words, as in `key: [customer, timestamp]`,
    are then left as they are, and other values become `<secret-1>`, `<secret-2>` and so on.
    """
    texts = [identity.canonical(params) for _, params in cases]
    found = [
        Secrets().learn(params) if re.search(secret_patterns.HINT, text, re.IGNORECASE) else Secrets()
        for (_, params), text in zip(cases, texts, strict=True)
    ]
    # A value that is a secret in one case is masked in all, whatever its parameter is called there.
    certain = {value for secrets in found for value in secrets.values if not secrets.may_be_work(value)}
    in_json = {
        value: identity.canonical(value)[1:-1] for value in sorted({*known, *certain}) if _is_distinct(value)
    }
    alike: dict[str, list[Secrets]] = defaultdict(list)
    for (workload, params), text, secrets in zip(cases, texts, found, strict=True):
        secrets.add(value for value, written in in_json.items() if written in text)
        if secrets.stand_ins:
            alike[identity.canonical([workload, secrets.params(params)])].append(secrets)
    for group in alike.values():
        shared = frozenset.intersection(*(secrets.values for secrets in group))
        varied = [(secrets, value) for secrets in group for value in secrets.stand_ins if value not in shared]
        is_work = all(secrets.may_be_work(value) for secrets, value in varied)
        numbers: dict[str, int] = {}
        for secrets, value in varied:
            number = numbers.setdefault(value, len(numbers) + 1)
            secrets.stand_ins[value] = value if is_work else f"<secret-{number}>"
    return found


def joined(all_secrets: Iterable[Secrets], known: Iterable[str] = ()) -> Secrets:
    """Return the secrets of several cases together, for text that belongs to none of them."""
    together = Secrets(known)
    for secrets in all_secrets:
        for value, shown in secrets.stand_ins.items():
            if shown != value or value not in together.stand_ins:
                together.stand_ins[value] = shown if shown == value else MASK
    return together


def request(options: Mapping[str, Any], secrets: Secrets, variables: Mapping[str, str]) -> dict[str, Any]:
    """Mask a run's options, as run.json has them."""
    return dict(options) | {
        name: [secrets.option(option, variables) for option in options[name]]
        for name in ("workloads", "overrides")
        if name in options
    }


def masked_keys(options: Iterable[str]) -> set[str]:
    """Return, in lower case, the parameters to which these stored `--set` options gave a secret."""
    assignments = (part.partition("=") for option in options for part in NEXT_KEY.split(option))
    return {key.strip().lower() for key, _, value in assignments if MASKED.search(value)}


def in_environment() -> dict[str, str]:
    """Return the secrets among this process's variables, by name. Of a URL, only its login is one."""
    return dict(_in_variables(tuple(os.environ.items())))


def remember(secrets: Iterable[str]) -> None:
    """Have `output` and `message` mask these values from now on, in this process."""
    _given.update(secrets)


def message(text: str, by_name: bool = True) -> str:
    """Mask the secrets of this process's environment and cases, and any that can be recognised."""
    return Secrets([*_given, *in_environment().values()]).text(text, by_name)


def output(text: str) -> str:
    """Mask what a program printed or raised. Do so before shortening it, which could cut a secret in two.

    Any variable may be private, so each value becomes `$NAME`. A path stays, unless shown as the variable's.
    """
    text = Secrets(_given).text(text, by_name=False)
    variables = {name: value for name, value in os.environ.items() if not PUBLIC_VARIABLE.fullmatch(name)}
    with contextlib.suppress(OSError, ValueError):
        token = os.environ.get("RAY_AUTH_TOKEN_PATH") or os.path.expanduser("~/.ray/auth_token")
        variables["RAY_TOKEN"] = Path(token).read_text().strip()
    for name, value in sorted(variables.items(), key=lambda pair: -len(pair[1])):
        if value and value in text:
            text = re.sub(rf"\b{re.escape(name)}(=|['\"]?: ['\"]){re.escape(value)}", rf"{name}\1…", text)
            if len(value) >= MIN_LENGTH and not os.path.exists(os.path.join("/", value)):
                text = text.replace(value, f"${name}")
    return message(text)


def without_secrets(text: str) -> str:
    """Remove a URI's login, so that it still names its place, and any option that could be a key."""
    text = re.sub(r"://[^/@:\s]*:\S*@", "://", text)
    return re.sub(rf"([?&](?!(?:{'|'.join(PUBLIC_URI_OPTIONS)})=)\w+=)[^&\s']*", r"\1…", text)


@functools.lru_cache(1)
def _in_variables(variables: tuple[tuple[str, str], ...]) -> dict[str, str]:
    found = {}
    for name, value in variables:
        if is_secret(name, value.strip()):
            if len(value.strip()) > MIN_WORD_LENGTH and not (value[0] == "/" and os.path.exists(value)):
                found[name] = value.strip()
        elif secret_patterns.SHAPE.fullmatch(value):
            found[name] = value
        elif login := secret_patterns.URL_LOGIN.search(value):
            password = login[0].partition(":")[2]
            if len(password) >= MIN_LENGTH:
                found[f"{name}'s password"] = password
    return found


def _is_distinct(value: str) -> bool:
    """Say whether a value is unlikely to be in a case by chance, unlike a short word or a size."""
    return len(value) >= MIN_LENGTH or (len(value) > MIN_WORD_LENGTH and not PLAIN_WORD.fullmatch(value))


def _recognised(text: str, name: str, is_argument: bool) -> Iterator[tuple[Span, str]]:
    """Yield the secrets in a text that stands under a parameter's name, or after an option."""
    assignment = ASSIGNMENT.fullmatch(text) if is_argument and not SCRIPT_OPTION.fullmatch(name) else None
    if is_secret(name, text):
        yield (0, len(text)), name
    elif assignment and is_secret(*assignment.groups()):
        yield assignment.span(2), assignment[1]
    else:
        yield from secret_patterns.spans(text)


def _map_texts(
    value: Any, change: Callable[[str, str, bool], str], name: str = "", is_argument: bool = False
) -> Any:
    """Apply `change(text, name, is_argument)` to each text and number in a value of JSON's types."""
    if isinstance(value, Mapping):
        return {
            key: item
            if key in PARSING_KEYS and "command" in value
            else _map_texts(item, change, name if kind_of(name) == Name.CERTAIN else str(key))
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        names = [
            str(before) if secret_patterns.is_value_of(str(before), str(item)) else name
            for before, item in zip(["", *value], value, strict=False)
        ]
        return [_map_texts(item, change, its, True) for item, its in zip(value, names, strict=True)]
    text = identity.show(value)
    changed = change(text, name, is_argument)
    return value if changed == text else changed


def _occurrences(value: str, text: str) -> Iterator[Span]:
    """Yield where a value stands in a text: as it is, or as a URL, JSON or Python would write it."""
    if len(value) < MIN_WORD_LENGTH:
        yield from [(0, len(text))] if value == text else []
        return
    for form in _spellings(value):
        if form in text:
            pattern = re.escape(form)
            if len(value) < MIN_LENGTH:
                pattern = rf"(?<![A-Za-z0-9]){pattern}(?![A-Za-z0-9])"
            yield from (match.span() for match in re.finditer(pattern, text))


@functools.lru_cache(1024)
def _spellings(value: str) -> set[str]:
    in_url = urllib.parse.quote(value, safe="", errors="replace")
    return {value, in_url, json.dumps(value)[1:-1], repr(value)[1:-1]}
