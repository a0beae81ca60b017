import json
import random
import subprocess
import sys

import pytest

from fleetmark.orchestrator.inputs.importers.conversion import to_tables
from fleetmark.orchestrator.inputs.importers.outside_result import ImportRequest
from fleetmark.orchestrator.inputs.importers.registry import default_for
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.samples import summarize
from fleetmark.orchestrator.model.status import Status
from tests.support.programs import ROOT
from tests.support.runs import measurements_of

HEADER = "device_id,pool,case,value,unit,power\n"


@pytest.fixture
def imported(tmp_path):
    def read(text, name="results.csv", columns=None, metrics=(), **constants):
        path = tmp_path / name
        path.write_text(text)
        read.warnings = []
        request = ImportRequest(path, constants, columns or {}, read.warnings.append, metrics)
        return measurements_of(to_tables(default_for(path).read(request), "run", request.warn))

    return read


def test_repeated_rows_are_samples_in_one_unit(imported):
    timed, missing, rate = imported(
        HEADER + "a,T4,gemm,N/A,,\na,T4,gemm,1000,us,70\na,T4,gemm,3,ms,72\nb,T4,gemm,N/A,,\n"
        "b,T4,copy,500,GB/s,\nb,T4,copy,1.5,TB/s,"
    )
    assert (timed.samples, timed.unit, timed.power_w, timed.warnings) == ([0.001, 0.003], "s", 71, ())
    assert (missing.status, missing.case_id) == (Status.UNSUPPORTED, timed.case_id)
    assert (rate.value, rate.unit, rate.higher_is_better) == (1000, "GB/s", True)


def test_the_ids_of_imported_cases_never_change(imported):
    rows = imported(HEADER + "a,T4,gemm,1,ms,\na,T4,copy,1,GB/s,\na,T4,none,N/A,,")
    assert [row.case_id for row in rows] == ["ffca603078f954dc", "42a12f7c8630631d", "ddd776c8ff25cc24"]


@pytest.mark.parametrize(
    ("second_row", "words"),
    [
        ("a,A100,gemm,1,ms,", "line 3: a has the pool 'A100' here, and 'T4' above"),
        ("b,T4,gemm,1,GB/s,", "line 3: gemm is in GB/s here"),
        ("b,T4,score,1,points,", "line 3: say whether more points is better"),
    ],
)
def test_rows_that_do_not_fit_together_are_refused(imported, second_row, words):
    with pytest.raises(InputError, match=words):
        imported(HEADER + "a,T4,gemm,1,ms,\n" + second_row)


def test_the_suffix_chooses_the_format_and_set_names_the_device(imported):
    (spconv,) = imported("basic-L[f32|ConvAlgo.Native|forward] 12.5", "a.LOG", dtype="tf32", device_id="x")
    assert spconv.case == "spconv_net[algo=Native,dtype=tf32,phase=forward,scene=large]"
    assert (spconv.value, spconv.pool, spconv.device_id) == (0.0125, "a", "x")
    report = json.dumps({"benchmarks": [{"name": "BM_a<int>/8", "error_occurred": True}]})
    (google,) = imported(report, "b.json", pool="P")
    assert (google.workload, google.status, google.pool) == ("BM_a", Status.ERROR, "P")


@pytest.mark.parametrize("module", ["importers.registry", "google_benchmark_report"])
def test_what_help_and_case_processes_import_loads_no_library(module):
    code = f"import sys, fleetmark.orchestrator.inputs.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert not {"pydantic", "pandas", "pyarrow", "yaml", "charset_normalizer"} & set(loaded)


def values(rows):
    return {(row.device_id, row.case): row.value if row.status == "ok" else row.status for row in rows}


def test_several_columns_form_an_id_and_a_host(imported):
    columns = {"device_id": "rack,box,slot", "host": "rack,box", "value": "ms"}
    text = "rack,box,slot,ms\nr0,1,11,1\nr0,11,1,2\nr0,11,2,3"
    rows = imported(text, columns=columns, pool="P", case="job", unit="ms")
    assert [(row.device_id, row.host) for row in rows] == [
        ("r0/1/11", "r0/1"),
        ("r0/11/1", "r0/11"),
        ("r0/11/2", "r0/11"),
    ]
    assert not imported.warnings


def test_several_value_columns_become_cases(imported):
    columns = {"device_id": "card", "pool": "card", "value": "vision,speech"}
    rows = imported("card,vision,speech\nA,100,N/A\nB,200,30", columns=columns, case="train", unit="items/s")
    assert values(rows) == {
        ("A", "train[benchmark=vision]"): 100,
        ("B", "train[benchmark=vision]"): 200,
        ("A", "train[benchmark=speech]"): "unsupported",
        ("B", "train[benchmark=speech]"): 30,
    }
    time, rate = imported("card,Vision (ms),Speech (words/s)\nA,100,9", columns=columns)
    assert (time.case, time.value, time.higher_is_better) == ("vision", 0.1, False)
    assert (rate.case, rate.unit, rate.higher_is_better) == ("speech", "words/s", True)


def test_a_case_may_be_named_total_and_no_total_becomes_a_device(imported):
    rows = imported(
        "case,device_id,pool,value,unit\ntotal,a,P,8,ms\nf,a,P,3,ms\n# b is away\n#c,c,P,3,ms\n"
        "f,Total,P,3,ms\nf,Average,P,3,ms\nf,all,P Total,3,ms\nf,#3,P,4,ms"
    )
    assert values(rows) == {("a", "total"): 0.008, ("a", "f"): 0.003, ("#3", "f"): 0.004}
    assert [warning.partition(", ")[2] for warning in imported.warnings] == [
        "lines 4, 5: left out as a comment.",
        "lines 6, 7, 8: left out as a total.",
    ]


def test_each_header_holds_for_the_rows_below_it(imported):
    rows = imported(
        "device_id,pool,case,value,power,unit\na,P,c,1,250,ms\ndevice_id,pool,case,power,value,unit\n"
        "b,P,c,250,1,ms\nHost,Device ID,Pool,Case,Value,Unit\nh,c,P,c,1,ms"
    )
    assert [(row.value, row.power_w) for row in rows] == [(0.001, 250), (0.001, 250), (0.001, None)]
    with pytest.raises(InputError, match=r"line 3: the column 'value \(s\)' was 'value \(ms\)' above"):
        imported("case,value (ms)\nc,1\ncase,value (s)\nc,1", device_id="a", pool="P")


@pytest.mark.parametrize(
    ("row", "outcome", "words"),
    [
        ("x,T4,gemm,0,ms,", "error", "value must be above 0"),
        ("x,T4,gemm,FAILED,ms,", "error", "'FAILED' is not a number"),
        ("x,T4,gemm,-1,ms,", "error", "value must be above 0"),
        ("x,T4,gemm,#DIV/0!,ms,", "error", "'#DIV/0!' is not a number"),
        ("x,T4,gemm,1e999,ms,", "error", "is not a number"),
        ("x,T4,gemm,,ms,", "not_run", "value is empty"),
        ("x,T4,gemm,NaN,ms,", "error", "'NaN' is not a number"),
        ("x,T4,gemm,1,ms,[Unknown Error]", 0.001, "That reading is left out"),
        ("x,T4,gemm,1,ms,70000 mW", 0.001, "power can't be in 'mW'"),
    ],
)
def test_a_bad_cell_costs_one_row_and_is_named(imported, row, outcome, words):
    rows = values(imported(f"{HEADER}a,T4,gemm,1,ms,\n{row}\nb,T4,gemm,2,ms,"))
    assert rows.pop(("x", "gemm"), None) == outcome
    assert rows == {("a", "gemm"): 0.001, ("b", "gemm"): 0.002}
    (warning,) = imported.warnings
    assert "results.csv, line 3: " in warning and words in warning


def test_a_file_without_one_good_row_is_refused(imported):
    with pytest.raises(InputError, match="line 2: value 'fast' is not a number"):
        imported(HEADER + "a,T4,gemm,fast,ms,\nb,T4,gemm,slow,ms,")


def test_placeholders_are_missing_readings_and_a_count_may_be_zero(imported):
    a, b = imported(HEADER + "a,T4,gemm,1,ms,[Not Supported]\nb,T4,gemm,2000 us,ms,70.5 W")
    assert (a.power_w, b.power_w, b.value, imported.warnings) == (None, 70.5, 0.002, [])
    (errors,) = imported(HEADER + "a,T4,ecc,0,errors,", higher_is_better="no")
    assert (errors.status, errors.value) == ("ok", 0)


def test_metrics_are_kept_and_an_unused_column_is_named(imported):
    text = "batch,tokens,TTFT p99 (ms),vendor\n1,90,20,x\n1,110,40 ms,x\n8,500,-,x"
    options = {"columns": {"value": "tokens", "case": "batch"}, "metrics": ["ttft p99"]}
    one, eight = imported(text, **options, device_id="a", pool="P", unit="tokens/s")
    assert (one.metrics, eight.metrics) == ({"ttft_p99_ms": 30}, {})
    assert len(imported.warnings) == 1 and "The column 'vendor'" in imported.warnings[0]


def test_many_rows_are_summed_up_as_a_few_would_be(imported):
    generator = random.Random(0)
    results = [(f"d{generator.randrange(3000)}", generator.uniform(1, 2000)) for _ in range(20_000)]
    expected = {}
    for device, value in results:
        expected.setdefault(device, []).append(value)
    rows = imported(HEADER + "".join(f"{device},T4,copy,{value!r},GB/s\n" for device, value in results))
    assert [row.device_id for row in rows] == list(expected)
    for row in rows:
        plain = summarize(expected[row.device_id])
        assert (row.samples, row.value, row.uncertainty) == (plain.samples, plain.value, plain.uncertainty)


def test_statistics_are_totals_only_in_place_of_a_device(imported):
    rows = "".join(
        f"mean,{name},max,all,c,1,s\n" for name in ("a", "Average (2 GPUs)", "TOTAL(2)", "All GPUs")
    )
    assert list(values(imported("stat,device_id,host,pool,case,value,unit\n" + rows))) == [("a", "c")]


def test_columns_that_differ_only_in_brackets_stay_apart(imported):
    text = "Tokens/s (batch 1),Tokens/s (batch 8),TTFT (p50),TTFT (p90),TTFT (p99),power (kW)\n1,8,5,7,9,0.7"
    options = {"columns": {"value": "Tokens/s (batch 1),Tokens/s (batch 8)"}, "metrics": ["TTFT (p99)"]}
    rows = imported(text, **options, device_id="a", pool="P", unit="tokens/s")
    assert [(row.value, row.metrics, row.power_w) for row in rows] == [
        (n, {"ttft_p99": 9}, None) for n in (1, 8)
    ]


def test_one_decimal_comma_does_not_multiply_the_other_rows(imported):
    with pytest.raises(InputError, match=r"line 2: value '1\.200' could be"):
        imported(HEADER + 'a,T4,g,1.200,s\nb,T4,g,"1,2",s')
