import pytest

from fleetmark.orchestrator.node.roofline import Roofline
from tests.support import runs

ROW = {"status": "ok", "warnings": [], "message": None, "threads": 1, "value": 2.0}
MINE = ROW | {"bytes": 10, "flops": 100, "dtype": "f16"}
BEST = ROW | {"bytes": 100, "flops": 200}
CONTENDED = {"warnings": ["contended"], "message": "Others took time."}


def roofline(*answers):
    asked = []

    def measure(case):
        asked.append(case)
        return answers[min(len(asked), len(answers)) - 1]

    return Roofline("gpu", measure), asked


def test_each_ceiling_is_measured_once_for_its_type_and_threads():
    roof, asked = roofline(BEST)
    for row in (MINE, MINE, MINE | {"dtype": "f32"}, MINE | {"threads": 2, "flops": None}):
        assert roof.add_to(runs.case("mine"), row)["copy_share"] == pytest.approx(0.1)
    assert roof.add_to(runs.case("mine"), MINE)["matmul_share"] == pytest.approx(0.5)
    seen = [(case.params.get("dtype"), case.limits.threads) for case in asked]
    assert seen == [(None, 1), ("f16", 1), ("f32", 1), (None, 2)]


def test_the_sweeps_own_case_is_the_ceiling():
    roof, asked = roofline(BEST)
    (gemm,), _ = runs.expand(workloads=["gemm:dtype=f16"], kind="gpu")
    (memcpy,), _ = runs.expand(workloads=["memcpy:direction=device"], kind="gpu")
    assert roof.add_to(gemm, ROW | {"flops": 400, "dtype": "f16"})["matmul_share"] == 1
    assert roof.add_to(memcpy, ROW | {"bytes": 20})["copy_share"] == 1
    row = roof.add_to(runs.case("mine"), MINE)
    assert (row["copy_share"], row["matmul_share"], asked) == (0.5, 0.25, [])


@pytest.mark.parametrize(
    ("answer", "tries"), [(BEST | CONTENDED, 3), ({"status": "wrong_result", "message": "Others differ."}, 1)]
)
def test_a_doubtful_ceiling_gives_no_share_and_says_why(answer, tries):
    roof, asked = roofline(answer)
    for _ in range(2):
        row = roof.add_to(runs.case("mine"), ROW | {"bytes": 1})
        assert "copy_share" not in row and row["warnings"] == ["no_ceiling"] and "Others" in row["message"]
    assert len(asked) == tries


def test_a_passing_refusal_is_tried_again_with_the_threads_that_the_kernel_used():
    roof, asked = roofline({"status": "busy", "message": "Taken."}, BEST)
    row = roof.add_to(
        runs.case("local"), ROW | {"bytes": 10, "threads": 64, "metrics": {"threads_used": 2.0}}
    )
    assert row["copy_share"] == pytest.approx(0.1) and [case.limits.threads for case in asked] == [2, 2]
