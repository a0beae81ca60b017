"""An OpenAI-compatible server with known delays, and the faults of real ones. It runs no model.

Token n of a reply is sent `--ttft + n * --tpot` seconds after its request came, whatever the concurrency.
With `--slots`, the model of a batching engine decides when instead.
A word is a token. It uses the standard library alone, so it starts at once under `python -S`.
"""

import argparse
import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

PROGRAM = [sys.executable, "-S", __file__, "--port", "{port}"]
STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
FAULTS = (
    *("die", "segfault", "oom", "hang", "ping", "blank"),  # of the server
    *("short", "empty", "cut", "refuse", "event", "midway", "inflated", "no-usage"),  # of a reply
)


def arguments():
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--ttft", type=float, default=0.01)
    parser.add_argument("--tpot", type=float, default=0.001)
    parser.add_argument("--slots", type=int, help="how many requests the engine runs at once")
    parser.add_argument("--loading", type=float, default=0, help="seconds of answering 503")
    parser.add_argument("--tokens-per-event", type=int, default=1)
    parser.add_argument("--tokens-per-word", type=float, default=1)
    parser.add_argument("--context", type=int, default=10**6, help="prompts are cut to this")
    parser.add_argument("--chat-only", action="store_true")
    parser.add_argument("--strict", action="store_true", help="refuse fields that are not OpenAI's")
    parser.add_argument("--models", nargs="*", default=["mock"])
    parser.add_argument("--fault", choices=FAULTS)
    parser.add_argument("--from-concurrency", type=int, default=1, help="at which the fault begins")
    parser.add_argument("--every", type=int, default=1, help="the fault hits one request in this many")
    parser.add_argument("--worker", action="store_true", help="start a child that ignores SIGTERM")
    parser.add_argument("--log", type=Path, help="gets a line of JSON for the start, and for each request")
    return parser.parse_args()


def chunk(event):
    text = b"data: %s\n\n" % (event if isinstance(event, bytes) else json.dumps(event).encode())
    return b"%x\r\n%s\r\n" % (len(text), text)


def log(**fields):
    if options.log:
        with options.log.open("a") as file:
            file.write(json.dumps(fields) + "\n")


class Connection(asyncio.Protocol):
    streams = 0
    requests = 0
    is_faulty = False

    def connection_made(self, transport):
        self.transport, self.received, self.is_streaming = transport, b"", False

    def connection_lost(self, error):
        self.end_stream()

    def end_stream(self):
        Connection.streams -= self.is_streaming
        self.is_streaming = False

    def data_received(self, data):
        self.received += data
        head, end, body = self.received.partition(b"\r\n\r\n")
        length = head.lower().partition(b"content-length:")[2].split()
        if end and len(body) >= (int(length[0]) if length else 0):
            self.route(head.split()[1].decode(), json.loads(body or "{}"))

    def route(self, path, body):
        self.is_chat = path == "/v1/chat/completions"
        if time.monotonic() < ready_at:
            self.answer(503, {"error": {"message": "Loading model"}})
        elif path == "/v1/models":
            self.answer(200, {"data": [{"id": name} for name in options.models]})
        elif not self.is_chat and (path != "/v1/completions" or options.chat_only):
            self.answer(404, {"detail": "Not Found"})
        elif options.strict and "ignore_eos" in body:
            self.answer(422, {"detail": "Unexpected fields in the request"})
        else:
            self.generate(body)

    def answer(self, status, value):
        text = json.dumps(value).encode()
        self.transport.write(b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%s" % (status, len(text), text))
        self.transport.close()

    def generate(self, body):
        self.started, self.is_streaming = loop.time(), True
        Connection.streams += 1
        Connection.requests += 1
        Connection.is_faulty |= Connection.streams >= options.from_concurrency
        log(body=body, streams=Connection.streams)
        self.fault = options.fault if self.is_faulty and not self.requests % options.every else None
        prompt = body["messages"][0]["content"] if self.is_chat else body["prompt"]
        counted = round(len(prompt.split()) * options.tokens_per_word) + (20 if self.is_chat else 0)
        self.prompt_tokens = min(counted, options.context)
        self.length = max(1, body["max_tokens"] // 2) if self.fault == "short" else body["max_tokens"]
        self.token = self.event(" word" * options.tokens_per_event)
        end_process_if(self.fault)
        if self.fault == "refuse":
            self.end_stream()
            self.answer(500, {"error": {"message": "the queue is full"}})
            return
        self.transport.write(STREAM_HEAD + self.event(""))  # as a chat's role, which is no token
        if self.fault in ("ping", "blank"):
            self.keep_alive(b"8\r\n: ping\n\n\r\n" if self.fault == "ping" else self.event(""))
        elif self.fault == "hang":
            print("waiting for the GPU")
        elif self.fault in ("empty", "inflated"):
            self.transport.write(self.event("a" if self.fault == "inflated" else ""))
            self.finish()
        elif options.slots:
            engine.jobs.append(Job(self.prompt_tokens, self.length, owner=self))
            has_work.set()
        else:
            self.schedule(min(options.tokens_per_event, self.length))

    def event(self, text, finish_reason=None):
        content = {"delta": {"content": text}} if self.is_chat else {"text": text}
        choice = {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}
        names = {"id": f"cmpl-{'0' * 32}", "object": "text_completion", "created": 1_700_000_000}
        return chunk({**names, "model": options.models[0], "choices": [choice], "usage": None})

    def keep_alive(self, data):
        if not self.transport.is_closing():
            self.transport.write(data)
            loop.call_later(0.05, self.keep_alive, data)

    def schedule(self, tokens):
        loop.call_at(self.started + options.ttft + (tokens - 1) * options.tpot, self.send_tokens, tokens)

    def send_tokens(self, tokens):
        """Send the event that brings the reply to this many tokens."""
        if self.transport.is_closing():
            return
        rest = tokens % options.tokens_per_event
        self.transport.write(self.event(" word" * rest) if rest else self.token)
        if self.fault == "midway" and tokens == 1:
            self.transport.write(chunk({"error": {"message": "a worker was lost"}}))
        if tokens == self.length:
            self.finish()
        elif not options.slots:
            self.schedule(min(tokens + options.tokens_per_event, self.length))

    def finish(self):
        self.end_stream()
        usage = {"prompt_tokens": self.prompt_tokens, "completion_tokens": self.length}
        last = {"choices": [], "usage": None if self.fault == "no-usage" else usage}
        if self.fault == "event":
            last = {"error": {"message": "the engine is dead"}}
        if self.fault != "cut":
            self.transport.write(self.event("", "length") + chunk(last) + chunk(b"[DONE]") + b"0\r\n\r\n")
        self.transport.close()


async def run_engine():
    """Take the engine's steps. Each is due when the last was, so that this process's delays don't add up."""
    while await has_work.wait():
        due = loop.time()
        seconds, served = engine.step()
        while seconds:
            due += seconds
            await asyncio.sleep(due - loop.time())
            # The next step is planned before the client can answer, however quick it is.
            ended = [(job.owner, job.generated) for job in served]
            seconds, served = engine.step() if engine.jobs else (0, [])
            for connection, tokens in ended:
                connection.send_tokens(tokens)
        has_work.clear()


def end_process_if(fault):
    if fault == "segfault":
        print("about to crash")
        os.kill(os.getpid(), signal.SIGSEGV)
    if fault == "oom":
        print("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB")
        print("  a frame of a long traceback\n" * 500, "Engine core failed. See the root cause above.")
        os._exit(1)
    if fault == "die":
        print("the engine gave up", file=sys.stderr)
        os._exit(3)


def join_stand_in_gpus():
    """Appear in the process list of each stand-in GPU that this process is shown, and return their UUIDs."""
    uuids = []
    for name in filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")):
        for file in Path(os.environ["FAKE_NVIDIA"]).glob("*/uuid"):
            if name in (file.parent.name, file.read_text()):
                uuids.append(file.read_text())
                with file.with_name("compute").open("a") as processes:
                    processes.write(f"{os.getpid()} {os.getpid()} {400 << 20}\n")
    return uuids


if __name__ == "__main__":
    options = arguments()
    ready_at = time.monotonic() + options.loading
    pids = [os.getpid()]
    if options.worker:
        pids.append(
            subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 3000"], start_new_session=True).pid
        )
    gpus = join_stand_in_gpus() if "FAKE_NVIDIA" in os.environ else []
    log(pids=pids, gpus=gpus, visible=os.environ.get("CUDA_VISIBLE_DEVICES"), argv=sys.argv[1:])
    loop = asyncio.new_event_loop()
    listener = socket.create_server((options.host, options.port))
    loop.run_until_complete(loop.create_server(Connection, sock=listener, backlog=4096))
    if options.slots:
        from engine_model import Engine, Job  # beside this script

        engine, has_work = Engine(slots=options.slots), asyncio.Event()
        loop.run_until_complete(run_engine())
    loop.run_forever()
