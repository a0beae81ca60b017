"""Ends a report with a checksum, which tells a page that Fleetmark can write again from one that it can't."""

import re
import zlib

MARK = b"\n<!-- fleetmark-crc32:"
# How a page of any release starts. Those of earlier releases have no checksum.
HEAD = re.compile(
    rb'\s*<!doctype html>\s*<html lang="en">\s*<head>\s*(<meta [^>]*>\s*)*<title>Fleetmark report\b'
)


def add(page: bytes) -> bytes:
    """Return the page with its checksum."""
    return b"%b%b%08x -->\n" % (page, MARK, zlib.crc32(page))


def is_as_written(content: bytes) -> bool:
    """Say whether a file is a report of Fleetmark's that shows no sign of an edit."""
    page, mark, _ = content.rpartition(MARK)
    return content == add(page) if mark else bool(HEAD.match(content))
