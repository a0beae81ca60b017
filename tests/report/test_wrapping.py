"""Ids, paths and commands stay whole at any width, and a table never loses text to fit."""

from dataclasses import replace

import pytest
from rich.cells import cell_len

from fleetmark.orchestrator.report import console
from fleetmark.orchestrator.report.exporters import MAX_LINES_IN_VIEW, Format, print_grid, print_notes
from fleetmark.orchestrator.report.grid import Grid
from fleetmark.orchestrator.report.result import Conclusion, Result

UUID = "GPU-5f1c2b7e-90aa-4c1d-8e55-0123456789ab"
COMMAND = f"fleetmark run standard --output 'my runs/a' --device-id {UUID}"
SENTENCE = "It is much slower than the other devices of its pool, in every case."


def test_a_line_breaks_at_spaces_but_not_in_backticks_or_a_command():
    assert console.wrap("Run `fleetmark check a b`, and then: fleetmark rank a b", 12, "  ") == [
        "Run",
        "  `fleetmark check a b`,",
        "  and then:",
        "  fleetmark rank a b",
    ]
    assert console.wrap("  one  two three", 10) == ["  one  two", "  three"]


def test_a_figure_stays_with_its_unit():
    assert console.wrap("It took 5.44 ms, at 202 TFLOP/s on 8 slots.", 13) == [
        "It took",
        "5.44 ms, at",
        "202 TFLOP/s",
        "on 8 slots.",
    ]


@pytest.mark.parametrize("has_rules", [True, False])
@pytest.mark.parametrize("width", [20, 60, 80, 160, 300])
def test_a_table_keeps_ids_and_commands_whole(width, has_rules, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    body = [[[UUID, "node-1"], ["fail"], [SENTENCE, f"Re-test: {COMMAND}"]]]
    print_grid(Grid([["device"], ["verdict"], ["findings"]], body, has_rules=has_rules), Format.table)
    printed = capsys.readouterr().out
    assert COMMAND in printed
    assert printed.count(UUID) == 2
    assert set(SENTENCE.split()) <= set(printed.split())
    assert all(len(line) <= width for line in printed.splitlines() if UUID not in line)


def test_a_note_is_one_line_in_a_pipe_and_wraps_at_a_given_width(capsys, monkeypatch):
    print_notes([SENTENCE * 4], Format.table)
    assert capsys.readouterr().out == f"• {SENTENCE * 4}\n"
    monkeypatch.setenv("COLUMNS", "40")
    print_notes([SENTENCE], Format.table)
    assert capsys.readouterr().out.splitlines() == [
        "• It is much slower than the other",
        "  devices of its pool, in every case.",
    ]
    print_notes([UUID], Format.table)
    assert capsys.readouterr().out == f"• {UUID}\n"


def printed_at(width, grid, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    print_grid(grid, Format.table)
    return capsys.readouterr().out.splitlines()


@pytest.mark.parametrize("has_rules", [True, False])
@pytest.mark.parametrize("width", [50, 61, 80, 140])
def test_figures_that_do_not_fit_go_to_further_tables_with_the_names(width, has_rules, capsys, monkeypatch):
    figures = [f"{number},000 TFLOP/s" for number in range(10, 22)]
    header = [["pool"], *([f"a long heading {number}"] for number in range(12))]
    grid = Grid(header, [[["日本 A100"], *([one] for one in figures)]], figures_from=1, has_rules=has_rules)
    lines = printed_at(width, grid, capsys, monkeypatch)
    rows = [line for line in lines if "TFLOP/s" in line]
    assert [one for row in rows for one in figures if one in row] == figures
    assert len(rows) > 1 and all("日本 A100" in row for row in rows)
    assert max(map(cell_len, lines)) <= width


def test_the_padding_after_a_figure_keeps_it_aligned(capsys, monkeypatch):
    grid = Grid([["case"], ["ms"]], [[["a"], ["1.5*"]], [["b"], ["2.5 "]]], figures_from=1, has_rules=False)
    assert printed_at(80, grid, capsys, monkeypatch)[1:3] == ["a     1.5*", "b     2.5"]


def test_a_narrow_terminal_gets_a_grids_narrow_form(capsys, monkeypatch):
    grid = Grid([["case"], ["ms"]], [[[UUID], ["1.5"]]], figures_from=1, has_rules=False)
    grid = replace(grid, if_narrow=replace(grid.with_columns([1]), row_titles=[UUID]))
    assert printed_at(80, grid, capsys, monkeypatch)[1] == f"{UUID}  1.5"
    assert printed_at(42, grid, capsys, monkeypatch)[:3] == ["   ms", UUID, "  1.5"]


@pytest.mark.parametrize(("rows", "times"), [(3, 1), (MAX_LINES_IN_VIEW, 2)])
def test_a_conclusion_that_has_scrolled_away_is_printed_again(rows, times, capsys):
    grid = Grid([["case"]], [[["gemm"]]] * rows, has_rules=False)
    Result(parts=[Conclusion("It is slower."), [grid]]).show(Format.table)
    assert capsys.readouterr().out.count("It is slower.") == times


def test_a_wrapped_line_of_wide_characters_loses_nothing(capsys, monkeypatch):
    words = [f"日本{number:02}" for number in range(20)]
    for width in range(24, 32):
        lines = printed_at(
            width, Grid([["pool"]], [[[" ".join(words)]]], has_rules=False), capsys, monkeypatch
        )
        assert " ".join(lines).split() == ["pool", *words]
