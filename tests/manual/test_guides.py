"""The README and the guides say what their commands really do. pages.py describes their code blocks."""

import difflib
import re
import shlex
import subprocess

import pytest
import typer

import fleetmark
from fleetmark.orchestrator.cli import app
from tests.manual import outputs, pages, refresh
from tests.manual.clone import Clone
from tests.support import runs
from tests.support.programs import ROOT
from tests.support.without_ray import WithoutRay

each_page = pytest.mark.parametrize("page", pages.PAGES, ids=lambda page: page.name)
# What makes each suite small enough for two busy cores. `standard` and `quick` have tests of their own.
SMALL_SIZES = {
    "burn-in": ["--duration", "1s", "--set", "mib=4", "--set", "n=64"],
    "network": ["--set", "kib=4"],
    "preflight": ["--set", "kib=4", "--set", "mib=4", "--set", "n=64"],
}


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    return Clone(tmp_path_factory.mktemp("clone"))


def disagreements(markdown, clone):
    """Follow a page, and return a diff for each output that is not as the page shows it."""
    clone.start_over()
    return [
        "\n".join(difflib.unified_diff(command.output, outputs.as_shown(command, printed), command.text))
        for _, results in clone.follow(markdown)
        for command, printed in results
        if not outputs.agrees(command, printed)
    ]


def scripts(page):
    return [block.text for block in pages.blocks(page.read_text(encoding="utf-8")) if block.language == "sh"]


def fleetmark_commands(page):
    """The arguments of each `fleetmark` in a page's `sh` blocks."""
    commands = [words for script in scripts(page) for words in pages.simple_commands(script)]
    return [words[1:] for words in commands if words[0] == "fleetmark"]


def parsed(arguments):
    """The values that the real command line makes of these arguments, without running the command."""
    name, *rest = arguments
    return typer.main.get_command(app).commands[name].make_context(name, rest).params


@each_page
@pytest.mark.slow
def test_the_commands_print_what_the_page_shows(page, clone):
    found = disagreements(page.read_text(encoding="utf-8"), clone)
    assert not found, "\n\n".join([*found, "If that is as meant, run `python -m tests.manual.refresh`."])


@pytest.mark.slow
def test_your_own_model_runs_on_a_real_ray(tmp_path):
    markdown = (ROOT / "docs" / "guides" / "benchmark-your-model.md").read_text(encoding="utf-8")
    assert disagreements(markdown, Clone(tmp_path, use_ray=True)) == []


@each_page
def test_the_commands_for_a_cluster_are_valid(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for block in pages.blocks(page.read_text(encoding="utf-8")):
        if "file" in block.options:
            (tmp_path / block.options["file"]).write_text(block.text, encoding="utf-8")

    for script in scripts(page):
        subprocess.run(["bash", "-n"], input=script, text=True, check=True)
        for target in re.findall(r"^make ([\w-]+)", script, re.MULTILINE):
            assert re.search(f"^{target}:", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert fleetmark_commands(page)
    for arguments in fleetmark_commands(page):
        values = parsed(arguments)
        if arguments[0] in ("run", "submit"):
            sweep = {name: values[name] or () for name in ("workloads", "overrides")}
            assert runs.expand(values["sweep"], **sweep, kind="gpu")[0], arguments


@pytest.mark.slow
@pytest.mark.parametrize("suite", SMALL_SIZES)
def test_the_commands_for_a_cluster_run_at_small_sizes(suite, tmp_path):
    commands = [arguments for page in pages.PAGES for arguments in fleetmark_commands(page)]
    command = shlex.join(next(arguments for arguments in commands if arguments[1:2] == [suite])[1:])
    on_cpus = shlex.split(re.sub(r"--(address|expect-gpus|output) \S+", "", command))
    quickly = [*SMALL_SIZES[suite], "--set", "min_time=0", "--set", "time_budget=0.1", "--output", tmp_path]
    # Shared cores drift apart in speed, and a burn-in would fail the slower of two peers.
    pools = {"a": "first", "b": "second"} if suite == "burn-in" else {}

    WithoutRay({"a": "", "b": ""}, pools).fleetmark("run", *on_cpus, *quickly)

    assert set(fleetmark.load(tmp_path).query("status == 'ok'").host) == {"a", "b"}


def test_an_unknown_option_is_found():
    with pytest.raises(Exception, match="No such option"):
        parsed(["submit", "standard", "--expected-gpus", "8"])


@pytest.mark.parametrize(
    ("shown", "printed", "agrees"),
    [
        ("│ 9.99× │\n╰───╯", "│ 10.0×   │\n╰─────╯", True),
        ("257 TFLOP/s at $1,200.50", "258 TFLOP/s at $1,200.49", True),
        ("1.25×", "1.27×", False),
        ("10 devices fail", "11 devices fail", False),
        ("A100 of node01", "A101 of node01", False),
        ("since 2026-03-21", "since 2026-03-22", False),
        ("fail", "fail\nand more", False),
    ],
)
def test_only_spacing_and_rounding_may_differ(shown, printed, agrees):
    assert outputs.agrees(pages.Command("", shown.splitlines()), printed) == agrees


def test_a_stale_output_is_found_and_refreshed(clone):
    page = "Text\n```console head=2\n$ echo a\n{}$ seq \\\n  3\n{}```\n```console\n$ echo 1.50\n1.51\n```\n"
    stale = page.format("b\nc\n", "")
    assert len(disagreements(stale, clone)) == 2
    assert refresh.refreshed(stale, clone) == page.format("a\n", "1\n2\n...\n")


def test_another_exit_code_is_found(clone):
    with pytest.raises(AssertionError, match="exited with 0"):
        disagreements("```console exit=1\n$ true\n```\n", clone)
