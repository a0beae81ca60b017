"""Reads a user's file, up to a size limit, as bytes or as text in the encoding that their editor chose."""

from pathlib import Path

from bs4.dammit import UnicodeDammit

from fleetmark.orchestrator.model.errors import InputError


def read_bytes(path: Path, max_bytes: int) -> bytes:
    """Read a file, or refuse it unread if it is too large."""
    too_large = InputError(f"{path} is larger than the limit of {max_bytes >> 20:,} MiB.")
    try:
        with path.open("rb") as file:
            if path.stat().st_size > max_bytes:
                raise too_large
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error
    if len(data) > max_bytes:  # a pipe has no size to check beforehand
        raise too_large
    return data


def read_text(path: Path, max_bytes: int) -> str:
    """Read a file in the encoding that its byte order mark names, or else in UTF-8 or Windows-1252."""
    text = UnicodeDammit(read_bytes(path, max_bytes), user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    if text[:2].count("\0") == 1:
        raise InputError(f"{path} is not text, or is UTF-16 without a byte order mark. Save it as UTF-8.")
    return text
