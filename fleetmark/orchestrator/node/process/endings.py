"""Describes how a process ended."""

import re
import signal

from fleetmark.orchestrator.model import masking

TAIL_BYTES = 8192  # of a process's output, which hold a crash's stack
MAX_QUOTED_CHARACTERS = 400
MAX_OUTPUT_BYTES = 256 << 20  # beyond this a process is flooding, and is stopped


def describe_exit(code: int) -> str:
    """Complete a sentence about a process, from its exit code or negated signal."""
    if code >= 0:
        return f"exited with status {code}"
    names = {number.value: number.name for number in signal.Signals}
    return f"died of {names.get(-code, f'signal {-code}')}"


def last_output(output: bytes) -> str:
    """Quote the end of a process's output on one line, after a space. Empty if it printed nothing."""
    text = masking.output(output[-TAIL_BYTES:].decode(errors="replace")).partition("\nExtension modules:")[0]
    text = re.sub(r".*\[c10d\] The hostname of the client socket.*", "", text)  # torch's, and harmless
    if "Current thread" in text:  # the one that crashed
        text = re.sub(r"(?m)^Thread 0x.*\n(  .*\n)*", "", text)
    if crash := re.search(r"Fatal Python error.*?most recent call first\):\n[^\n]*", text, re.DOTALL):
        text = text[: crash.end()]  # the rest of the stack is the harness
    text = "".join(char if char.isprintable() else " " for char in text)
    return f" Its last output: {' '.join(text.split())[-MAX_QUOTED_CHARACTERS:]}" if text.strip() else ""
