"""Keeps many streaming requests in flight from one thread, and times their replies."""

import json
import selectors
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fleetmark.orchestrator.model.case import Address
from fleetmark.orchestrator.node.modes.serve.reply import Reply, ReplyReader

CHECK_SECONDS = 0.1  # between looks at whether the server still lives
READ_BYTES = 1 << 16


class Stalled(Exception):
    """No open request has had any text for too long."""


@dataclass(frozen=True)
class Request:
    path: str
    body: dict[str, Any]


NextRequest = Callable[[int], Request | None]  # is told how many requests are open
OnReply = Callable[[Request, Reply], None]


@dataclass
class _Stream:
    request: Request
    connection: socket.socket
    unsent: bytes
    reader: ReplyReader


class Client:
    """Sends requests to one server, and reads their replies as they arrive.

    Each request has a connection of its own. Some servers hold a worker thread for each idle connection.
    """

    def __init__(self, address: Address, stall_timeout: float, check_server: Callable[[], None]) -> None:
        """`check_server` is called ten times a second while requests are open, and raises to end them."""
        self.text_events = 0  # received so far, on all streams
        self._address = address
        self._stall_timeout = stall_timeout
        self._check_server = check_server

    def ask(self, request: Request) -> Reply:
        """Send one request, and wait for all of its reply."""
        replies: list[Reply] = []
        requests = [request]
        self.drive(lambda _: requests.pop() if requests else None, lambda _, reply: replies.append(reply))
        return replies[0]

    def drive(self, next_request: NextRequest, on_reply: OnReply) -> None:
        """Send whatever `next_request` returns, until it returns None while no request is open."""
        with selectors.DefaultSelector() as selector:
            try:
                self._loop(selector, next_request, on_reply)
            finally:
                for key in selector.get_map().values():
                    key.data.connection.close()

    def _loop(self, selector: selectors.BaseSelector, next_request: NextRequest, on_reply: OnReply) -> None:
        open_streams = 0
        progress_at = checked_at = time.perf_counter()
        events_checked = self.text_events
        # One request for each pass, so that opening hundreds does not delay the other replies' times.
        while (request := next_request(open_streams)) or open_streams:
            if request:
                stream = self._open(request)
                selector.register(stream.connection, selectors.EVENT_WRITE, stream)
                open_streams += 1
            for key, _ in selector.select(0 if request else CHECK_SECONDS):
                stream = key.data
                if reply := self._advance(stream, selector):
                    selector.unregister(stream.connection)
                    stream.connection.close()
                    open_streams -= 1
                    progress_at = reply.ended_at
                    on_reply(stream.request, reply)
            now = time.perf_counter()
            if now - checked_at >= CHECK_SECONDS:
                self._check_server()
                if self.text_events > events_checked:
                    progress_at = now
                checked_at, events_checked = now, self.text_events
                if now - progress_at > self._stall_timeout:
                    raise Stalled

    def _open(self, request: Request) -> _Stream:
        host, port = self._address
        body = json.dumps(request.body).encode()
        head = (
            f"POST {request.path} HTTP/1.1\r\nHost: {host}:{port}\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
        )
        connection = socket.socket()
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        stream = _Stream(request, connection, head.encode() + body, ReplyReader(time.perf_counter()))
        connection.connect_ex(self._address)  # if this fails, so does the first send
        return stream

    def _advance(self, stream: _Stream, selector: selectors.BaseSelector) -> Reply | None:
        """Send or receive what the connection is ready for. Return the reply if it has ended."""
        reader = stream.reader
        try:
            if stream.unsent:
                stream.unsent = stream.unsent[stream.connection.send(stream.unsent) :]
                if not stream.unsent:
                    selector.modify(stream.connection, selectors.EVENT_READ, stream)
                return None
            data = stream.connection.recv(READ_BYTES)
            now = time.perf_counter()
            self.text_events += reader.feed(data, now)
        except BlockingIOError:
            return None
        except OSError as error:
            return reader.finish(time.perf_counter(), f"was lost with its connection ({error.strerror})")
        except ValueError:
            return reader.finish(time.perf_counter(), "was not valid HTTP")
        return reader.finish(now) if reader.is_complete or not data else None
