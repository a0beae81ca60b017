import itertools

import pytest

from fleetmark.orchestrator.inputs.text_file import read_text
from fleetmark.orchestrator.model.errors import InputError

SHAPES = [
    "a: {}",
    "a: {} ",
    "pool;price_per_hour\r\nT4;0,5{}",
    "case,max\nx,5 {}s",
    "A100,1.25\n" * 400 + "{}",
]
WESTERN = ["", "€", "é", "µ", "°", "\xa0", "™", "éè", "Größe"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_one_unusual_character_in_a_small_file_reads_right(tmp_path, encoding):
    words = WESTERN if encoding == "cp1252" else [*WESTERN, "日本語", "Привет", "😀"]
    for shape, word in itertools.product(SHAPES, words):
        (tmp_path / "file").write_bytes(shape.format(word).encode(encoding))
        assert read_text(tmp_path / "file", 1 << 20) == shape.format(word)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_an_empty_file_is_empty_text(tmp_path, encoding):
    (tmp_path / "file").write_bytes("".encode(encoding))
    assert read_text(tmp_path / "file", 1 << 20) == ""


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_needs_its_byte_order_mark(tmp_path, encoding):
    (tmp_path / "file").write_bytes("\ufeffa: €".encode(encoding))
    assert read_text(tmp_path / "file", 1 << 20) == "a: €"
    (tmp_path / "file").write_bytes("a: €".encode(encoding))
    with pytest.raises(InputError, match="byte order mark"):
        read_text(tmp_path / "file", 1 << 20)
