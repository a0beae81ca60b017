"""Workbooks of several sheets, and merged cells."""

import openpyxl
import pytest

import fleetmark as library
from fleetmark.orchestrator.inputs.criteria import read_criteria
from fleetmark.orchestrator.inputs.prices.reader import read_prices
from fleetmark.orchestrator.inputs.weights import read_weights
from fleetmark.orchestrator.model.errors import InputError
from tests.support.programs import fleetmark

TERMS = ["pool", "case", "min"]
T4_TERMS = [TERMS, ["T4", "train", "150 images/s"]]
QUOTES = ["pool", "price_per_hour"]
RESULTS = ["device_id", "pool", "case", "value", "unit"]


@pytest.fixture
def book(tmp_path):
    def save(sheets, hidden=(), merged=()):
        workbook = openpyxl.Workbook()
        workbook.remove(workbook.active)
        for name, rows in sheets.items():
            sheet = workbook.create_sheet(name)
            sheet.sheet_state = "hidden" if name in hidden else "visible"
            for row in rows:
                sheet.append(row)
            for cells in merged:
                sheet.merge_cells(cells)
        workbook.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return save


def terms(path):
    return [(line.pool, line.case, line.bounds[0].number) for line in read_criteria(path)]


def test_every_sheet_with_the_header_is_read_in_its_own_order(book):
    other = [
        ["Second lot"],
        [None, "Min", "Pool", "Case"],
        [None, "# agreed"],
        [None, "9 s", "A100", "infer"],
    ]
    path = book({"Cover": [["Dear vendor"]], "One": T4_TERMS, "Two": other})
    assert terms(path) == [("T4", "train", 150), ("A100", "infer", 9)]


def test_an_error_names_its_sheet(book):
    with pytest.raises(InputError, match="row 2 of sheet Two: min"):
        terms(book({"One": T4_TERMS, "Two": [TERMS, ["A100", "train", "fast"]]}))


def test_one_workbook_may_hold_every_kind_of_table_and_notes(book):
    path = book(
        {
            "Legend": [["pool", "The model"], ["min", "The least speed"], ["price_per_hour", "In dollars"]],
            "Prices": [[*QUOTES, "gpus"], ["T4", 2, 4]],
            "Weights": [["case", "weight"], ["train", 3]],
            "Terms": T4_TERMS,
        }
    )
    assert terms(path) == [("T4", "train", 150)]
    assert [price.per_hour for price in read_prices(path)] == [0.5]
    assert [weight.weight for weight in read_weights(path)] == [3]


@pytest.mark.parametrize(
    ("read", "first", "second"),
    [
        (read_criteria, T4_TERMS, [["pool", "cuont"], ["A100", 8]]),
        (read_criteria, T4_TERMS, [["GPU", "test", "min"], ["A100", "train", "9 images/s"]]),
        (read_prices, [QUOTES, ["T4", 1]], [["GPU", "price_per_hour"], ["A100", 4]]),
        (read_weights, [["workload", "weight"], ["a", 1]], [["workload", "share"], ["b", 4]]),
    ],
)
def test_a_sheet_with_a_misnamed_column_is_not_passed_over(book, read, first, second):
    with pytest.raises(InputError, match="row 1 of sheet Two"):
        read(book({"One": first, "Two": second}))
    assert len(read(book({"One": first, "Two": second}, hidden=["Two"]))) == 1


def test_a_hidden_sheet_is_refused_only_if_it_could_change_the_answer(book):
    expected = [("T4", "train", 150)]
    assert terms(book({"Terms": T4_TERMS, "Copy": T4_TERMS, "Blank": [TERMS]}, ["Copy", "Blank"])) == expected
    assert terms(book({"Cover": [["Hello"]], "Terms": T4_TERMS}, hidden=["Terms"])) == expected
    with pytest.raises(InputError, match="hidden sheet Old"):
        terms(book({"Terms": T4_TERMS, "Old": [TERMS, ["T4", "infer", "9 images/s"]]}, hidden=["Old"]))


def test_a_sheet_named_after_a_model_holds_the_terms_of_that_model(book):
    names = ["T4", "Acme H100 SXM terms", "A100 and V100"]
    path = book({name: [["case", "min"], ["train", f"{n} s"]] for n, name in enumerate(names, start=1)})
    assert terms(path) == [("T4", "train", 1), ("H100 SXM", "train", 2), ("*", "train", 3)]


def test_lines_that_only_their_sheets_tell_apart_are_refused(book):
    with pytest.raises(InputError, match=r"sheet Final: .* sheet Draft"):
        terms(book({"Draft": T4_TERMS, "Final": [TERMS, ["T4", "train", "120 images/s"]]}))
    with pytest.raises(InputError, match=r"sheet Serving: .* sheet Training"):
        read_weights(book({name: [["case", "weight"], ["a", len(name)]] for name in ("Training", "Serving")}))


def test_a_sheet_named_after_a_pool_does_not_bind_the_others(book, tmp_path):
    rows = [[f"{pool}{n}", pool, "train", 100, "images/s"] for pool in ("east", "west") for n in range(2)]
    fleetmark("import", book({"Results": [RESULTS, *rows]}), "--output", tmp_path / "run")
    with pytest.raises(InputError, match="row 2 of sheet East"):
        library.check(tmp_path / "run", criteria=book({"East": [["case", "min"], ["train", "200 images/s"]]}))


def test_currencies_in_the_titles_of_two_sheets_are_not_mixed(book):
    with pytest.raises(InputError, match="one currency"):
        read_prices(book({"A": [["In JPY"], QUOTES, ["T4", 80]], "Prices USD": [QUOTES, ["A100", 4]]}))


def test_a_merged_cell_counts_for_all_its_rows_and_no_others(book):
    rows = [
        ["Terms of the order"],
        ["pool", "case", "Limits"],
        [None, None, "min", "max"],
        ["A100", "train", "9 s"],
        [None, "infer"],
        [],
        [None, "copy", "1 s"],
    ]
    path = book({"Terms": rows}, merged=["A1:D1", "A2:A3", "B2:B3", "C2:D2", "A4:A6", "C4:C5"])
    assert terms(path) == [("A100", "train", 9), ("A100", "infer", 9), ("*", "copy", 1)]


def test_a_remark_beside_a_sheets_table_is_no_fault_but_a_figure_is(book):
    assert len(terms(book({"Terms": [TERMS, ["T4", "train", "9 s", None, "ask Ann"]]}))) == 1
    with pytest.raises(InputError, match="'8' is in column 4"):
        terms(book({"Terms": [TERMS, ["T4", "train", "9 s", 8]]}))


def test_merged_hosts_are_imported_for_all_their_devices(book, tmp_path):
    rows = [[f"node{n // 2}", n % 2, "T4", "train", 100, "images/s"] for n in range(4)]
    path = book({"Results": [["host", *RESULTS], *rows]}, merged=["A2:A3", "A4:A5"])
    fleetmark("import", path, "--output", tmp_path / "run")
    assert sorted(library.load(tmp_path / "run")["host"]) == ["node0", "node0", "node1", "node1"]


def test_a_sheets_name_is_a_column_that_an_import_can_map(book, tmp_path):
    sheets = {
        host: [RESULTS, *([n, "T4", "train", value, "images/s"] for n in range(4))]
        for host, value in (("alpha", 100), ("beta", 50))
    }
    fleetmark("import", book(sheets), "--column", "host=sheet", "--output", tmp_path / "run")
    rows = library.load(tmp_path / "run")
    assert rows.groupby("host")["value"].agg(list).to_dict() == {"alpha": [100] * 4, "beta": [50] * 4}
