"""Words for how a process ended."""

import re
import signal

from fleetmark.orchestrator.node.redaction import redact

TAIL_BYTES = 8192
OUTPUT_LIMIT = 256 << 20  # beyond this a process is flooding, and is stopped


def ending(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    names = {number.value: number.name for number in signal.Signals}
    return f"died of {names.get(-code, f'signal {-code}')}"


def last_words(output: bytes) -> str:
    """The end of a process's output, as one printable line."""
    text = redact(output[-TAIL_BYTES:].decode(errors="replace")).partition("\nExtension modules:")[0]
    text = re.sub(r".*\[c10d\] The hostname of the client socket.*", "", text)  # torch's, and harmless
    if "Current thread" in text:  # the one that crashed
        text = re.sub(r"(?m)^Thread 0x.*\n(  .*\n)*", "", text)
    if crash := re.search(r"Fatal Python error.*?most recent call first\):\n[^\n]*", text, re.DOTALL):
        text = text[: crash.end()]  # the rest of the stack is the harness
    text = "".join(char if char.isprintable() else " " for char in text)
    return f" Its last output: {' '.join(text.split())[-400:]}" if text.strip() else ""
