"""No line that could change an answer is dropped as a total or a comment, or loses a part of its meaning."""

import pytest

import fleetmark as library
from fleetmark.orchestrator.inputs.criteria import read_criteria
from fleetmark.orchestrator.inputs.prices.reader import read_prices
from fleetmark.orchestrator.inputs.sheets.layout import Layout
from fleetmark.orchestrator.inputs.sheets.sheet import read_sheet
from fleetmark.orchestrator.model.errors import InputError
from tests.support.programs import fleetmark

# The A100 is four times as fast as the T4, except in `sum`.
SPEEDS = {("net", "train"): 400, ("net", "infer"): 400, ("sum", "train_sum"): 25}


@pytest.fixture
def saved(tmp_path):
    def save(text, name="file.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dropped")
    rows = [
        f"{pool}-{n},{pool},{workload},{case},{speed if pool == 'A100' else 100},images/s\n"
        for (workload, case), speed in SPEEDS.items()
        for pool in ("T4", "A100")
        for n in range(3)
    ]
    (folder / "r.csv").write_text("device_id,pool,workload,case,value,unit\n" + "".join(rows))
    fleetmark("import", folder / "r.csv", "--output", folder / "run")
    return folder / "run"


@pytest.mark.parametrize("name", ["All GPUs", "All\xa0GPUs", "all", "Any", "every pool"])
def test_a_term_for_all_gpus_holds_every_pool(run, saved, name):
    criteria = saved(f"pool,case,min\nT4,train,50 images/s\n{name},infer,200 images/s")
    rows = library.check(run, criteria=criteria)
    assert set(rows.loc[rows["verdict"] == "fail", "pool"]) == {"T4"}


@pytest.mark.parametrize(
    ("line", "code"), [("Total,,,6", 0), ("Total,,,7", 1), ("Total,train,1 images/s,", 1), ("Mean,,,1", 1)]
)
def test_a_total_in_a_contract_is_a_term(run, saved, line, code):
    criteria = saved(f"pool,case,min,count\nT4,,,3\n{line}")
    fleetmark("check", run, "--criteria", criteria, expect=code)


@pytest.mark.parametrize(
    "text", ["note,pool,count\nfirst,T4,1\n# see annex,A100,8", "pool,count\nT4,1\n#REF!,8\n# V100,2"]
)
def test_a_note_or_a_broken_cell_does_not_make_a_comment_of_a_term(saved, text):
    assert [line.count for line in read_criteria(saved(text))] == [1, 8]


def test_blank_pools_under_two_models_are_not_taken_for_every_pool(saved):
    with pytest.raises(InputError, match=r"line 5: .*line 3"):
        read_criteria(saved("pool,case,max\nA100,a,1 s\n,b,1 s\nT4,a,4 s\n,b,4 s"))


def test_a_unit_in_a_criterions_heading_counts(saved):
    (line,) = read_criteria(saved("case,min (TFLOP/s),Power limit (%)\ngemm,250,100"))
    assert (line.bounds[0].value, line.power_limit.text) == (250e12, "100%")
    with pytest.raises(InputError, match="number of devices"):
        read_criteria(saved("pool,Count (nodes)\nT4,8"))


@pytest.mark.parametrize(
    ("read", "text"),
    [
        (read_criteria, "A100:\n  - {case: gemm, min: 9 s}"),
        (read_prices, "- {pool: T4, price_per_hour (JPY): 80}\n- {pool: A100, price_per_hour (USD): 4}"),
        (read_prices, "- {pool: T4, price_per_hour: 1, Price per hour: 2}"),
    ],
)
def test_no_key_of_a_yaml_table_is_lost(saved, read, text):
    with pytest.raises(InputError, match=r"t\.yaml, line"):
        read(saved(text, "t.yaml"))


@pytest.mark.parametrize(
    ("text", "winner"),
    [
        ("workload,weight\nnet,1\nsum,3", "T4"),
        ("workload,weight\nnet,75%\nsum,25%\nTotal,100%", "A100"),
        ("group,workload,weight\nOverall,sum,3\nModels,net,1\nTotal,,4", "T4"),
        ("workload,case,weight\nsum,train*,3\nnet,train*,1", "T4"),
    ],
)
def test_a_weight_is_a_total_only_if_it_fits_no_case(run, saved, text, winner):
    assert library.rank(run, weights=saved(text))["pool"].iloc[0] == winner


@pytest.mark.parametrize("lines", ["net,1\nAll,1", "Total,1", "net,70%\nsum,0.3", "net,1\nsum,much"])
def test_weights_that_are_not_understood_are_refused(run, saved, lines):
    with pytest.raises(InputError, match=r"file\.csv, line"):
        library.rank(run, weights=saved(f"workload,weight\n{lines}"))


def test_a_row_that_names_its_subject_is_no_total(saved):
    text = "part,device,case,value\ntotal,a,f,1\nx,b,f,1\nTotal,,,2\nx,all,f,2\nx,all,ring,7"
    table = read_sheet(saved(text), Layout([("device", "value")], ["value"], subjects=["device"]), print)
    assert table.lines.tolist() == [2, 3, 6]


@pytest.mark.parametrize(
    ("lines", "codes"),
    [
        ("T4,1,1\nA100,16,8", (0, 0)),
        ("T4,1,1\nA100,16,8\nH100,30,", (0, 0)),
        ("T4,4,4\nA100,16,", (2, 2)),
        ("T4,1,1\nA100,0.8,1\nA100,9,1", (0, 0)),
        ("T4,1,1\nA100 40GB,0.8,1\nA100 80GB,9,1", (2, 2)),
        ("T4,1,1\nA100 40GB,8,1\nA100 80GB,9,1", (1, 0)),
        ("T4,1,1\nA1OO,2,1", (1, 0)),
        ("L4,1,1", (2, 1)),
    ],
)
def test_prices_that_leave_the_winner_open_give_no_clean_ranking(run, saved, lines, codes):
    prices = saved(f"pool,price_per_hour,gpus\n{lines}")
    for command, code in zip(("rank", "cost"), codes, strict=True):
        fleetmark(command, run, "--prices", prices, expect=code)
