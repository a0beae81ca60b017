import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetmark.orchestrator.node.modes.serve.reply import ReplyReader

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
USAGE = {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}


def event(value, ending=b"\n\n"):
    return b"data: " + json.dumps(value).encode() + ending


def text(words):
    return event({"choices": [{"text": words}]})


def read(*pieces):
    """Piece n arrives at second n."""
    reader = ReplyReader(sent_at=0)
    for second, piece in enumerate(pieces, start=1):
        reader.feed(piece, second)
    return reader.finish(len(pieces))


def cut(data, positions):
    ends = sorted({0, len(data), *(position % len(data) for position in positions)})
    return [data[start:end] for start, end in itertools.pairwise(ends)]


def test_the_first_token_is_the_first_event_with_text():
    role = event({"choices": [{"delta": {"role": "assistant", "content": ""}}]}, b"\r\n\r\n")
    thought = event({"choices": [{"delta": {"content": None, "reasoning_content": "so"}}]})
    last = event({"choices": [{"delta": {"content": "yes"}, "finish_reason": "length"}]})
    reply = read(HEAD + b"\r\n", role, b": ping\n\n", thought, last, event(USAGE), b"data: [DONE]\n\n")
    assert (reply.problem, list(reply.text_times), reply.text_bytes) == (None, [4, 5], 5)
    assert (reply.prompt_tokens, reply.output_tokens) == (7, 3)


def test_every_token_is_timed_where_each_event_is_a_packet():
    events = [text("a")] * 9 + [event(USAGE), b"data: [DONE]\n\n", b""]
    chunks = [b"%x\r\n%s\r\n" % (len(piece), piece) for piece in events]
    reply = read(HEAD + b"Transfer-Encoding: chunked\r\n\r\n", *chunks)
    assert (reply.problem, list(reply.text_times), reply.output_tokens) == (None, [*range(2, 11)], 3)


@given(st.lists(st.integers(0, 10_000)), st.lists(st.integers(0, 10_000)))
def test_chunks_and_packets_may_end_anywhere(chunk_ends, packet_ends):
    body = text("") + text("a\r\n0\r\n\r\n") + text("é") * 9 + event(USAGE) + b"data: [DONE]\n\n"
    chunks = b"".join(b"%X;x=1\r\n%s\r\n" % (len(piece), piece) for piece in cut(body, chunk_ends))
    reply = read(*cut(HEAD + b"Transfer-Encoding: Chunked\r\n\r\n" + chunks + b"0\r\n\r\n", packet_ends))
    assert (reply.problem, reply.output_tokens) == (None, 3)
    assert (len(reply.text_times), reply.text_bytes) == (10, 26)


def chunked(*events):
    chunks = [b"%x\r\n%s\r\n" % (len(piece), piece) for piece in (*events, b"")]
    return read(HEAD + b"Transfer-Encoding: chunked\r\n\r\n", *chunks)


@pytest.mark.parametrize(
    "error",
    [
        event({"error": "dead"}),
        event({"choices": [{"text": "a"}], "error": {"message": "dead"}}),
        event({"object": "error", "message": "dead"}),
        event({"choices": [{"text": "a", "finish_reason": "error"}]}),
        b"event: error\n" + event({"message": "dead"}),
        b"error: dead\n\n",
    ],
)
def test_an_error_anywhere_fails_the_reply(error):
    assert "error" in chunked(*[text("a")] * 9, error, *[text("a")] * 9, event(USAGE)).problem


def test_only_generated_text_is_text_whatever_it_says():
    others = event({"text": "ping"}), event({"choices": [{"text": ""}], "error": None}), b"data:\n\n"
    reply = chunked(text("error"), *others, text('"error": 1'), event(USAGE))
    assert (reply.problem, list(reply.text_times)) == (None, [2, 6])


@pytest.mark.parametrize(
    ("packets", "tokens", "first"),
    [
        ([[" extraordinary"], ["."], ["."]], 3, 1),
        ([[" a", " b"], [" c"]], 3, 2),
        ([[" a b c d"], [" e f g h"]], 8, 4),
        ([[" a"], [" b c d e f g h"]], 8, 1),
        ([[" a b c"]], 3, 3),
    ],
)
def test_the_first_text_may_hold_several_tokens(packets, tokens, first):
    usage = event({"usage": {"completion_tokens": tokens}})
    assert chunked(*(b"".join(map(text, packet)) for packet in packets), usage).first_tokens == first


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (b"HTTP/1.1 400 Bad\r\nContent-Length: 8\r\n\r\ntoo long", "HTTP status 400: too long"),
        (HEAD + b'\r\n{"choices": []}', "not a stream"),
        (HEAD + b"Transfer-Encoding: chunked\r\n\r\n90\r\n" + text("a"), "cut off"),
        (HEAD + b"\r\n" + text("a") + event({"error": {"message": "dead"}}), "an error: dead"),
        (HEAD + b'\r\nerror: {"message": "context is full"}\n\n', "an error: context is full"),
        (b"", "never came"),
    ],
)
def test_a_bad_reply_says_what_was_wrong(response, words):
    assert words in read(response).problem


def test_another_protocol_is_refused():
    with pytest.raises(ValueError):
        read(b"SSH-2.0-OpenSSH\r\n")
