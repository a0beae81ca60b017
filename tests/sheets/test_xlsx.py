import datetime

import openpyxl
import pytest

import fleetmark as library
from fleetmark.orchestrator.inputs.criteria import read_criteria
from fleetmark.orchestrator.inputs.prices.reader import read_prices
from fleetmark.orchestrator.inputs.weights import read_weights
from fleetmark.orchestrator.model.errors import InputError
from tests.support.programs import fleetmark


@pytest.fixture
def workbook(tmp_path):
    def save(*rows, formats=None, cover=None):
        book = openpyxl.Workbook()
        if cover:
            book.active.append([cover])
        sheet = book.create_sheet("Data")
        for row in rows:
            sheet.append(row)
        for cell, number_format in (formats or {}).items():
            sheet[cell].number_format = number_format
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return save


def test_quotes_keep_their_precision_and_the_currency_of_their_format(workbook):
    rows = (
        ["Offer"],
        [],
        [None, "Pool", "Price per hour", "GPUs"],
        [None, "A10G", 1.006, 1],
        [None, "A100", 32, 8],
    )
    path = workbook(*rows, formats={"C4": "#,##0.00\\ [$€-407]", "C5": '0.00\\ "€"'}, cover="Dear buyer")
    warnings = []
    prices = read_prices(path, warn=warnings.append)
    assert [(price.per_hour, price.currency) for price in prices] == [(1.006, "€"), (4, "€")]
    assert prices[1].source.endswith("book.xlsx, row 5 of sheet Data")
    assert len(warnings) == 1 and "sheet Sheet" in warnings[0]


def test_a_percentage_is_read_as_it_is_shown(workbook):
    (term,) = read_criteria(workbook(["case", "min"], ["gemm", 0.9], formats={"B2": "0%"}))
    assert term.bounds[0].text == "90%"
    assert read_weights(workbook(["workload", "weight"], ["gemm", 3]))[0].weight == 3


def test_a_formula_without_a_result_is_not_an_empty_cell(workbook):
    with pytest.raises(InputError, match="row 2 of sheet Data: gpus '#NOT CALCULATED'"):
        read_prices(workbook(["pool", "price_per_hour", "gpus"], ["A100", 32, "=2*4"]))


def test_a_damaged_workbook_is_named(tmp_path):
    (tmp_path / "cut.xlsx").write_bytes(b"PK\x03\x04")
    with pytest.raises(InputError, match=r"cut\.xlsx as an Excel workbook"):
        read_prices(tmp_path / "cut.xlsx")


def test_results_are_imported_from_a_workbook(workbook, tmp_path):
    header = ["device_id", "pool", "case", "value", "unit", "time"]
    path = workbook(header, [0, "T4", "gemm", 1.125, "s", datetime.datetime(2026, 3, 1, 14, 30)])
    fleetmark("import", path, "--output", tmp_path / "run")
    (row,) = library.load(tmp_path / "run").itertuples()
    assert (row.device_id, row.value, row.started_at.isoformat()) == ("0", 1.125, "2026-03-01T14:30:00+00:00")
