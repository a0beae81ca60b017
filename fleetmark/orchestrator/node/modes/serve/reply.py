"""Reads one streamed reply as its bytes arrive: HTTP's framing, then server-sent events.

It is not read with aiohttp, which takes twice the CPU time for each token, and so understates a fast server.
For the same reason, only the events up to the first token are decoded, and the last few.
"""

import json
import re
from collections import deque
from dataclasses import dataclass
from typing import Any

LAST_EVENTS = 4  # enough for the last token, the finish reason, the usage and [DONE]
MAX_UNREAD_BYTES = 1 << 20  # of a head or a line that never ends
MAX_QUOTED_CHARACTERS = 200
EVENT_PREFIXES = (b"data:", b"error:")  # older llama.cpp releases send the second
ONE_EVENT = re.compile(rb"([0-9a-fA-F]+)\r\n(data:.*\n\r?\n)\r\n")  # a chunk's size, and its content
TEXT_FIELDS = ("content", "reasoning_content", "reasoning")  # of a chat's delta


@dataclass(frozen=True, kw_only=True)
class Reply:
    """How one request ended. Times are on the clock of `time.perf_counter`."""

    sent_at: float
    ended_at: float
    status: int | None = None  # HTTP's
    problem: str | None = None  # why the request failed; it completes "the reply ..."
    first_token_at: float | None = None
    last_token_at: float | None = None
    prompt_tokens: int | None = None  # as the server counted them, as are the output tokens
    output_tokens: int | None = None


class ReplyReader:
    """Takes the bytes of one HTTP response, each piece with the time at which it arrived."""

    def __init__(self, sent_at: float) -> None:
        self.is_complete = False
        self.last_event_at = sent_at  # a comment that only keeps the connection alive is no event
        self._sent_at = sent_at
        self._status: int | None = None  # None until the head is read
        self._is_chunked = False
        self._bytes_left: int | None = None  # of the current chunk, or of a body with a Content-Length
        self._unread = b""  # of the head, or of a chunk's size line
        self._unfinished_line = b""
        self._other_text = b""  # the start of a body that is not made of events
        self._is_between_tokens = False  # the first has come, and no chunk or line is half read
        self._first_token_at: float | None = None
        self._last_events: deque[tuple[float, bytes]] = deque(maxlen=LAST_EVENTS)

    def feed(self, data: bytes, now: float) -> None:
        """Read the next bytes. Raises ValueError if they are not HTTP."""
        # Nearly every piece is one whole chunk with one token, and those need a third of the time this way.
        if self._is_between_tokens and (one := ONE_EVENT.fullmatch(data)) and int(one[1], 16) == len(one[2]):
            self._last_events.append((now, one[2]))
            self.last_event_at = now
            return
        self._read_any(data, now)
        self._is_between_tokens = (
            self._is_chunked
            and self._first_token_at is not None
            and not (self._bytes_left or self._unread or self._unfinished_line)
        )

    def finish(self, now: float, problem: str | None = None) -> Reply:
        """Sum up the reply, once it is complete or its connection has ended for the given reason."""
        events = [(at, _decode(line)) for at, line in self._last_events]
        usages = [event["usage"] for _, event in events if isinstance(event.get("usage"), dict)]
        usage = usages[-1] if usages else {}
        return Reply(
            sent_at=self._sent_at,
            ended_at=now,
            status=self._status,
            problem=self._stated_problem([event for _, event in events]) or problem or self._missing_part(),
            first_token_at=self._first_token_at,
            last_token_at=max((at for at, event in events if event.get("choices")), default=None),
            prompt_tokens=_count(usage.get("prompt_tokens")),
            output_tokens=_count(usage.get("completion_tokens")),
        )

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
                self._last_events.append((now, line))
                self.last_event_at = now
                if self._first_token_at is None and _has_text(_decode(line)):
                    self._first_token_at = now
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

    def _stated_problem(self, events: list[dict[str, Any]]) -> str | None:
        """Return the error that the server gave, in its status or in an event."""
        if self._status not in (None, 200):
            return f"had HTTP status {self._status}: {self._quoted_body()}"
        for event in events:
            if error := event.get("error"):
                message = error.get("message", error) if isinstance(error, dict) else error
                return f"ended in an error: {_quote(str(message))}"
        return None

    def _missing_part(self) -> str | None:
        if self._status is None:
            return "never came, as the server closed the connection"
        if not self.is_complete and (self._is_chunked or self._bytes_left):
            return "was cut off"
        if not self._last_events:
            return f"was not a stream of events: {self._quoted_body()}"
        return None

    def _quoted_body(self) -> str:
        return _quote((self._other_text + self._unfinished_line).decode(errors="replace"))


def _decode(line: bytes) -> dict[str, Any]:
    """Return an event's JSON object. Anything else, such as [DONE], gives an empty one."""
    kind, _, text = line.partition(b":")
    try:
        value = json.loads(text.decode(errors="replace"))
    except ValueError:
        return {}
    if kind == b"error":
        return {"error": value}
    return value if isinstance(value, dict) else {}


def _has_text(event: dict[str, Any]) -> bool:
    """Tell whether an event holds generated text. A chat's first event holds only the role."""
    match event:
        case {"choices": [{"text": str(text)}, *_]}:
            return bool(text)
        case {"choices": [{"delta": dict(delta)}, *_]}:
            return any(delta.get(name) for name in TEXT_FIELDS)
    return False


def _count(value: object) -> int | None:
    return value if isinstance(value, int) else None


def _quote(text: str) -> str:
    printable = "".join(char if char.isprintable() else " " for char in text[:MAX_QUOTED_CHARACTERS])
    return " ".join(printable.split()).rstrip(".") or "(no text)"
