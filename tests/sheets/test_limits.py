"""Each limit on size is checked before the parsing that it guards."""

import zipfile

import openpyxl
import pytest
import yaml

from fleetmark.orchestrator.inputs import yaml_nodes
from fleetmark.orchestrator.inputs.prices.reader import LAYOUT, read_prices
from fleetmark.orchestrator.inputs.sheets import sheet
from fleetmark.orchestrator.inputs.sheets.table import Table
from fleetmark.orchestrator.model.errors import InputError


@pytest.fixture
def forbid(monkeypatch):
    def replace(owner, name):
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail(f"{name} was reached"))

    return replace


@pytest.mark.parametrize(("suffix", "mebibytes"), [("csv", 16), ("xlsx", 16), ("yaml", 2), ("json", 2)])
def test_a_file_past_the_limit_is_refused_unread(tmp_path, suffix, mebibytes):
    with (tmp_path / f"huge.{suffix}").open("wb") as file:
        file.truncate((mebibytes << 20) + 1)
    with pytest.raises(InputError, match=f"larger than the limit of {mebibytes} MiB"):
        read_prices(tmp_path / f"huge.{suffix}")


def test_yaml_is_not_parsed_past_its_last_allowed_value(monkeypatch):
    monkeypatch.setattr(yaml_nodes, "MAX_VALUES", 50)
    with pytest.raises(InputError, match=r"line 5\d: the limits"):
        yaml_nodes.parse("- a\n" * 1000 + "}not yaml", "file")


@pytest.mark.parametrize(
    "text",
    [
        "[" * 5000,
        "&a [*a]",
        f"- &a {'x' * 100_000}\n" + "- *a\n" * 100,
        "- &n0 [a]\n" + "".join(f"- &n{n + 1} [{f'*n{n},' * 9}]\n" for n in range(9)),
    ],
    ids=["deep", "circular", "long alias", "nested aliases"],
)
def test_small_yaml_that_expands_is_refused(text):
    with pytest.raises(InputError, match="the limits"):
        yaml_nodes.parse(text, "file")


def test_too_many_rows_never_become_records(tmp_path, forbid):
    forbid(Table, "records")
    (tmp_path / "p.csv").write_text("pool,price_per_hour\n" + "T4,1\n" * (sheet.MAX_ROWS + 1))
    with pytest.raises(InputError, match="10,000 rows"):
        read_prices(tmp_path / "p.csv")


@pytest.mark.parametrize(("columns", "rows", "words"), [(5000, 1, "columns"), (1000, 20_000, "cells")])
def test_short_rows_are_not_filled_up_to_a_wide_header(tmp_path, columns, rows, words):
    header = ",".join(["pool", "price_per_hour", *(f"c{n}" for n in range(columns))])
    (tmp_path / "p.csv").write_text(f"{header}\n" + "T4,1\n" * rows)
    with pytest.raises(InputError, match=f"the limit is .* {words}"):
        read_prices(tmp_path / "p.csv")


def test_yaml_items_with_keys_of_their_own_are_not_filled_up(tmp_path):
    (tmp_path / "p.yaml").write_text(yaml.dump([{f"c{n}": 1} for n in range(2001)]))
    with pytest.raises(InputError, match="2,000 columns"):
        read_prices(tmp_path / "p.yaml")


def test_a_workbook_that_unpacks_past_the_limit_is_not_opened(tmp_path, forbid):
    forbid(openpyxl, "load_workbook")
    with zipfile.ZipFile(tmp_path / "p.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", bytes(33 << 20))
    with pytest.raises(InputError, match="unpacks to more than the limit of 32 MiB"):
        read_prices(tmp_path / "p.xlsx")


@pytest.mark.parametrize("expands_by", ["gaps", "merging"])
def test_a_small_workbook_whose_cells_expand_is_refused(tmp_path, expands_by):
    book = openpyxl.Workbook()
    for row in [["pool", "price_per_hour"], ["T4", 1, "x" * 10_000], *[["T4", 1]] * 20]:
        book.active.append(row)
    if expands_by == "merging":
        book.active.merge_cells("C2:C22")
    else:
        for row in range(1, 20):
            book.active[f"XFD{row}"].number_format = "0.0"
    book.save(tmp_path / "p.xlsx")
    with pytest.raises(InputError, match="its cells come to more"):
        sheet.read_table(tmp_path / "p.xlsx", LAYOUT, print, max_bytes=100_000)
