"""Verdicts on the runs of a real, healthy H100, and on copies in which it is made slower."""

import shutil

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import fleetmark as library
from tests.support.programs import ROOT

RUNS = ROOT / "results" / "gpu-proof" / "2027-01-03"


@pytest.mark.parametrize("suite", ["quick", "standard", "burn-in"])
def test_it_passes_by_published_figures(suite):
    assert library.check(RUNS / suite)[["verdict", "basis"]].values.tolist() == [["pass", "published"]]


@pytest.mark.parametrize(
    ("case", "share", "verdict"),
    [
        ("memcpy[direction=device,mib=1024]", 0.7, "fail"),
        ("gemm[dtype=bf16,n=8192]", 0.7, "warn"),  # at its power limit, where only a gross gap fails
        ("gemm[dtype=bf16,n=8192]", 0.35, "fail"),
    ],
)
def test_at_a_share_of_its_speed_in_one_case_it_does_not_pass(tmp_path, case, share, verdict):
    run = shutil.copytree(RUNS / "standard", tmp_path / "run")
    rows = pq.read_table(run / "measurements.parquet")
    times = pc.if_else(pc.equal(rows["case"], case), pc.divide(rows["value"], share), rows["value"])
    pq.write_table(
        rows.set_column(rows.column_names.index("value"), "value", times), run / "measurements.parquet"
    )
    assert library.check(run)["verdict"].tolist() == [verdict]
