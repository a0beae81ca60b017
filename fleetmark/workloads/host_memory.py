"""The host's memory, as far as this process's container may have it."""

import re
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")


def read(path: str | Path) -> str:
    """A file of /proc or /sys, empty where this system lacks it."""
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return ""


def counter(path: str | Path, name: str) -> int:
    match = re.search(rf"^{name}:?\s+(\d+)", read(path), re.MULTILINE)
    return int(match[1]) if match else 0


def memory() -> tuple[int, int]:
    """Available and total bytes, within the container's limit."""
    machine = psutil.virtual_memory()
    for folder, limit_file, used_file, prefix in (
        (CGROUP, "memory.max", "memory.current", ""),
        (CGROUP / "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    ):
        limit, used = read(folder / limit_file), read(folder / used_file)
        if limit.isdigit() and used.isdigit() and int(limit) < machine.total:
            cache = sum(
                counter(folder / "memory.stat", f"{prefix}{age}_file") for age in ("active", "inactive")
            )
            free = int(limit) - int(used) + cache
            return min(machine.available, free), int(limit)
    return machine.available, machine.total
