"""Recognises secrets by their names and their shapes. `masking.py` replaces what is found here."""

import functools
import re
from collections.abc import Iterator
from enum import Enum

Span = tuple[int, int]

# Any text in which `spans` finds something matches this, in any letter case. Arrow can search for it too.
HINT = (
    r"token|secret|pass|pw|key|auth|cred|cookie|bearer|sig|pat\b|@|-u\b|-user"
    r"|hf_|sk-|gh[pousr]_|github_pat_|glpat-|nvapi-|xox[a-z]-|a[ks]ia|aiza|ya29\.|eyj"
)
SHAPE = re.compile(
    r"""(?<![A-Za-z0-9])(?:
          (?:hf|gh[pousr])_[A-Za-z0-9]{20,} | github_pat_\w{20,}  # Hugging Face, GitHub
        | (?:sk|glpat|nvapi|xox[a-z])-(?=[\w-]{0,40}[A-Za-z0-9]{10})[\w-]{16,}  # OpenAI, NVIDIA and others
        | A[KS]IA[A-Z0-9]{16,} | AIza[\w-]{30,} | ya29\.[\w.-]{20,}  # AWS, Google
        | (?<!-)eyJ[\w-]{8,}\.[\w-]{4,}\.[\w-]*  # a JSON web token
      ) | -----BEGIN[A-Z ]*PRIVATE\ KEY-----(?s:.*?)(?:-----END[A-Z ]*-----|\Z)""",
    re.VERBOSE,
)
# A port before a path, or an image's tag before its digest, is no password.
URL_LOGIN = re.compile(
    r"""(?:(?<=://)[^\s/:@'"]*:(?!\d+/)(?:(?!://)[^\s'"@])*(?:@[^\s/'"@,]*)*|(?:(?<=http://)|(?<=https://))[^\s/:@'",]+)"""
    r"(?=@(?!sha256:))"
)
# What may come before a value: `name=`, `"name": `, `--name ` or `'--name', `.
NAMED = re.compile(r"""(?<![\w.-])([\w.-]{1,96})(?:(\\?["']? *[=:](?![=:]|//) *)|["'], *|[ \t]+)""")
VALUE = re.compile(
    r"""(?:(?:Bearer|Basic|Token)\ +)?
        (?: \\?"(?:(?:Bearer|Basic|Token)\ +)?([^"\n]*?)\\?" | '(?:(?:Bearer|Basic|Token)\ +)?([^'\n]*)'
          | (\{env:\w+\}) | ((?:[^\s,;&'"]|[,&](?![\s'"&]|$|[\w.-]+=))+)(?<![\]}).:\\&]) )""",
    re.VERBOSE | re.IGNORECASE,
)
COOKIES = re.compile(r"""([^'"\n]+)""")
LOGIN_OPTIONS = ("-u", "--user", "--proxy-user")  # curl's
LOGIN = re.compile(r"[^\s:$]+:(?!\d{1,5}$)[^\s$]+")

CERTAIN_WORD = re.compile(
    r"\w*(?:secret|passw(?:or)?d|passphrase|(?:api|access|license)key|authtoken)"
    r"|credentials?|creds|authorization|cookie|bearer"
)
LIKELY_WORD = re.compile(r"\w*token|key|pass|pwd?|auth|pat|sig|signature")
# These make `key` or `token` certain, as in `api_key`.
CREDENTIAL_WORDS = {"api", "access", "auth", "private", "license", "account", "hf"}
# These show that a likely word is an ordinary setting, as in `sort_key`, `eos_token` or `--no-auth`.
WORK_WORDS = {
    *("sort", "group", "cache", "partition", "primary", "json", "input", "output", "text", "label", "metric"),
    *("per", "first", "next", "max", "min", "num", "eos", "bos", "pad", "unk", "sep", "mask", "stop"),
    *("forward", "backward", "render", "compiler", "opt", "no", "skip", "enable", "disable"),
}
# A name that ends in one of these is about a secret, and holds none.
ABOUT_WORDS = {
    *("file", "path", "dir", "name", "env", "stdin", "type", "mode", "length", "len", "size", "bits"),
    *("helper", "source", "provider", "backend", "store"),
}

MASKED = re.compile(r"<secret(?:-\d+|:(\w+))?>")
# A switch, a shell's variable or a regex's group, or what has been masked already.
NO_VALUE = re.compile(
    rf"|true|false|yes|no|on|off|none|null|…|\$\{{?(?-i:[A-Z_][A-Z0-9_]*)\}}?|(?:\$\(|\([\\\[.?]|\\[sd]).*"
    rf"|{MASKED.pattern}",
    re.IGNORECASE | re.DOTALL,
)
SETTING = re.compile(
    r"[-+]?\d{1,5}(?:\.\d*)?(?:e[-+]?\d+)?(?:[kmg]i?b?|[mun]?s)?|auto|all|both|forward|backward|fwd|bwd",
    re.IGNORECASE,
)
RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?=.*[A-Za-z0-9]{10})[\w+=-]{12,}")


class Name(Enum):
    """How surely a name is that of a secret."""

    ORDINARY = 0
    POSSIBLE = 1  # `token_prod`, `key_dtype`: only a value that looks random is a secret
    LIKELY = 2  # `key`, `ngc_token`: any value is, except a small number or a setting
    CERTAIN = 3  # `password`, `api_key`


@functools.lru_cache(4096)
def kind_of(name: str) -> Name:
    """Classify the name of an option, a variable, a parameter or a header, by its words."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    if not words or words[-1] in ABOUT_WORDS or name == "PWD":
        return Name.ORDINARY
    *others, last = words
    if any(map(CERTAIN_WORD.fullmatch, words)):
        return Name.CERTAIN
    if not LIKELY_WORD.fullmatch(last):
        return Name.POSSIBLE if any(map(LIKELY_WORD.fullmatch, others)) else Name.ORDINARY
    if others and others[-1] in CREDENTIAL_WORDS:
        return Name.CERTAIN
    return Name.POSSIBLE if others and others[-1] in WORK_WORDS else Name.LIKELY


def is_secret(name: str, value: str) -> bool:
    """Say whether a value is a secret because of its name."""
    if name in LOGIN_OPTIONS:
        return bool(LOGIN.fullmatch(value))
    kind = kind_of(name)
    if kind == Name.ORDINARY or NO_VALUE.fullmatch(value):
        return False
    if kind == Name.POSSIBLE:
        return bool(RANDOM.fullmatch(value))
    is_count = name.lower().endswith("token") and re.fullmatch(r"\d{1,9}", value)
    is_field = name.lower().endswith("key") and re.fullmatch(r"[a-z]{1,7}", value)  # no issued key is a word
    return kind == Name.CERTAIN or not (is_count or is_field or SETTING.fullmatch(value))


def is_value_of(option: str, word: str) -> bool:
    """Say whether a word of a command line is the value of the word before it, and not the next option."""
    is_option = option.startswith("-") and "=" not in option and " " not in option
    return is_option and not re.fullmatch(r"-|--[a-z\d_.-]*(?:=.*)?|-[a-zA-Z][a-z_-]*\d?(?:=.*)?", word)


def spans(text: str, by_name: bool = True) -> Iterator[tuple[Span, str]]:
    """Yield where each secret lies in a text, with the name that gave it away, if one did."""
    for pattern in (SHAPE, URL_LOGIN):
        yield from ((match.span(), "") for match in pattern.finditer(text) if "$" not in match[0][:1])
    found_up_to = 0
    for named in NAMED.finditer(text) if by_name else ():
        name, is_assigned = named.groups()
        if named.end() < found_up_to or (kind_of(name) == Name.ORDINARY and name not in LOGIN_OPTIONS):
            continue
        value = (COOKIES if is_assigned and name.endswith("Cookie") else VALUE).match(text, named.end())
        if not value or not value.lastindex or not is_secret(name, value[value.lastindex]):
            continue
        if is_assigned or name == "Bearer" or is_value_of(name, value[0]):
            found_up_to = value.end()
            yield value.span(value.lastindex), name
