"""Reads one streamed reply as its bytes arrive: HTTP's framing, then server-sent events.

It is not read with aiohttp, which takes twice the CPU time for each token, and so understates a fast server.
For the same reason, an event that plainly holds only text is not decoded as JSON.
"""

import json
import re
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

MAX_UNREAD_BYTES = 1 << 20  # of a head or a line that never ends
MAX_QUOTED_CHARACTERS = 200
EVENT_PREFIXES = (b"data:", b"error:")  # older llama.cpp releases send the second
ONE_EVENT = re.compile(rb"([0-9a-fA-F]+)\r\n(data:.*\n\r?\n)\r\n")  # a chunk's size, and its content
PLAIN_TEXT = re.compile(rb'"(?:text|content)": ?"([^"\\]+)"')  # not empty, and without escapes
TEXT_FIELDS = ("content", "reasoning_content", "reasoning")  # of a chat's delta


@dataclass(frozen=True, kw_only=True)
class Reply:
    """How one request ended. Times are on the clock of `time.perf_counter`."""

    sent_at: float
    ended_at: float
    status: int | None = None  # HTTP's
    problem: str | None = None  # why the request failed; it completes "the reply ..."
    text_times: Sequence[float] = ()  # when each event with text arrived
    text_bytes: int = 0
    first_text_bytes: int = 0  # of those, how many arrived first, together
    prompt_tokens: int | None = None  # as the server counted them, as are the output tokens
    output_tokens: int | None = None

    @property
    def first_tokens(self) -> int:
        """Estimate how many tokens arrived first, together. It is exact if each event has one token."""
        assert self.output_tokens
        first_events = self.text_times.count(self.text_times[0])
        most = self.output_tokens - (len(self.text_times) - first_events)
        by_length = round(self.output_tokens * self.first_text_bytes / self.text_bytes)
        return max(1, min(max(first_events, by_length), most))


class ReplyReader:
    """Takes the bytes of one HTTP response, each piece with the time at which it arrived."""

    def __init__(self, sent_at: float) -> None:
        self.is_complete = False
        self._sent_at = sent_at
        self._status: int | None = None  # None until the head is read
        self._is_chunked = False
        self._bytes_left: int | None = None  # of the current chunk, or of a body with a Content-Length
        self._unread = b""  # of the head, or of a chunk's size line
        self._unfinished_line = b""
        self._other_text = b""  # the start of a body that is not made of events
        self._is_between_chunks = False  # no chunk or line is half read
        self._has_events = False
        self._is_error_event = False  # a line `event: error` has announced the next data
        self._error: object = None  # the first that the server sent
        self._usage: dict[str, Any] = {}
        self._text_times = array("d")
        self._text_bytes = self._first_text_bytes = 0

    def feed(self, data: bytes, now: float) -> int:
        """Read the next bytes, and count their events with text. Raises ValueError if they are not HTTP."""
        before = len(self._text_times)
        # Nearly every piece is one whole chunk with one token, and those need a third of the time this way.
        if self._is_between_chunks and (one := ONE_EVENT.fullmatch(data)) and int(one[1], 16) == len(one[2]):
            self._read_event(one[2], now)
        else:
            self._read_any(data, now)
            self._is_between_chunks = self._is_chunked and not (
                self._bytes_left or self._unread or self._unfinished_line
            )
        return len(self._text_times) - before

    def finish(self, now: float, problem: str | None = None) -> Reply:
        """Sum up the reply, once it is complete or its connection has ended for the given reason."""
        if self._unfinished_line.startswith(EVENT_PREFIXES):
            self._read_event(self._unfinished_line, now)
        return Reply(
            sent_at=self._sent_at,
            ended_at=now,
            status=self._status,
            problem=self._stated_problem() or problem or self._missing_part(),
            text_times=self._text_times,
            text_bytes=self._text_bytes,
            first_text_bytes=self._first_text_bytes,
            prompt_tokens=_count(self._usage.get("prompt_tokens")),
            output_tokens=_count(self._usage.get("completion_tokens")),
        )

    def _read_event(self, line: bytes, now: float) -> None:
        self._has_events = True
        if self._is_error_event:
            line, self._is_error_event = b"error:" + line.partition(b":")[2], False
        is_plain = b'"choices"' in line and b"error" not in line and b"_tokens" not in line
        if is_plain and (plain := PLAIN_TEXT.search(line)):
            size = len(plain[1])
        else:
            event = _decode(line)
            self._error = self._error or _error_of(event)
            if isinstance(event.get("usage"), dict):
                self._usage = event["usage"]
            size = len(_text_of(event).encode(errors="replace"))
        if size:
            self._text_times.append(now)
            self._text_bytes += size
            if now == self._text_times[0]:
                self._first_text_bytes += size

    def _read_any(self, data: bytes, now: float) -> None:
        if self._status is None:
            data = self._read_head(data)
            if self._status is None:
                return
        if self._is_chunked:
            data = self._without_chunk_framing(data)
        elif self._bytes_left is not None:
            self._bytes_left -= len(data)
            self.is_complete = self._bytes_left <= 0
        *lines, self._unfinished_line = (self._unfinished_line + data).split(b"\n")
        for line in lines:
            if line.startswith(EVENT_PREFIXES):
                self._read_event(line, now)
            elif line.startswith(b"event:"):
                self._is_error_event = line.partition(b":")[2].strip() == b"error"
            elif line and len(self._other_text) < MAX_QUOTED_CHARACTERS:
                self._other_text += line
        if len(self._unread) + len(self._unfinished_line) > MAX_UNREAD_BYTES:
            raise ValueError("a line has no end")

    def _read_head(self, data: bytes) -> bytes:
        """Collect the status line and the headers. Once they are whole, return what follows them."""
        head, end, body = (self._unread + data).partition(b"\r\n\r\n")
        if not head.startswith(b"HTTP/"[: len(head)]) or len(head) > MAX_UNREAD_BYTES:
            raise ValueError("it has no status line")
        if not end:
            self._unread = head
            return b""
        self._unread = b""
        status_line, *lines = head.lower().split(b"\r\n")
        headers = {name: value.strip() for name, _, value in (line.partition(b":") for line in lines)}
        self._status = int(status_line.partition(b" ")[2][:3])
        self._is_chunked = b"chunked" in headers.get(b"transfer-encoding", b"")
        if not self._is_chunked and b"content-length" in headers:
            self._bytes_left = int(headers[b"content-length"])
        return body

    def _without_chunk_framing(self, data: bytes) -> bytes:
        """Return the body's bytes among these. A chunk may begin or end anywhere in them."""
        data, self._unread = self._unread + data, b""
        pieces = []
        position = 0
        while position < len(data):
            if self._bytes_left:
                piece = data[position : position + self._bytes_left]
                pieces.append(piece)
                position += len(piece)
                self._bytes_left -= len(piece)
                continue
            end = data.find(b"\n", position)
            if end < 0:
                self._unread = data[position:]
                break
            size = data[position:end].partition(b";")[0].strip()
            position = end + 1
            if size:  # or else it is the line break that ends a chunk
                self._bytes_left = int(size, 16)
                if self._bytes_left <= 0:
                    self.is_complete = True
                    break
        return b"".join(pieces)

    def _stated_problem(self) -> str | None:
        """Return the error that the server gave, in its status or in an event."""
        if self._status not in (None, 200):
            return f"had HTTP status {self._status}: {self._quoted_body()}"
        if error := self._error:
            message = error.get("message", error) if isinstance(error, dict) else error
            return f"had an error: {_quote(str(message))}"
        return None

    def _missing_part(self) -> str | None:
        if self._status is None:
            return "never came, as the server closed the connection"
        if not self.is_complete and (self._is_chunked or self._bytes_left):
            return "was cut off"
        if not self._has_events:
            return f"was not a stream of events: {self._quoted_body()}"
        return None

    def _quoted_body(self) -> str:
        return _quote((self._other_text + self._unfinished_line).decode(errors="replace"))


def _decode(line: bytes) -> dict[str, Any]:
    """Return an event's JSON object. Anything else, such as [DONE], gives an empty one."""
    kind, _, text = line.decode(errors="replace").partition(":")
    try:
        value = json.loads(text)
    except ValueError:
        value = text
    if kind == "error":
        return value if isinstance(value, dict) and value.get("error") else {"error": value or "(no text)"}
    return value if isinstance(value, dict) else {}


def _error_of(event: dict[str, Any]) -> object:
    """Return the error that an event reports, if any."""
    match event:
        case {"error": error} if error:
            return error
        case {"object": "error"}:
            return event
        case {"choices": [{"finish_reason": "error"}, *_]}:
            return "its finish_reason was error"
    return None


def _text_of(event: dict[str, Any]) -> str:
    """Return an event's generated text. A chat's first event holds only the role."""
    match event:
        case {"choices": [{"text": str(text)}, *_]}:
            return text
        case {"choices": [{"delta": dict(delta)}, *_]}:
            return "".join(str(delta.get(name) or "") for name in TEXT_FIELDS)
    return ""


def _count(value: object) -> int | None:
    return value if isinstance(value, int) else None


def _quote(text: str) -> str:
    printable = "".join(char if char.isprintable() else " " for char in text[:MAX_QUOTED_CHARACTERS])
    return " ".join(printable.split()).rstrip(".") or "(no text)"
