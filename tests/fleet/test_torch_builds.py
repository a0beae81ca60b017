"""A torch that can't run on a GPU is found in discovery, and the advice mends it."""

import re
from collections import Counter
from dataclasses import replace

import pytest
import yaml

import fleetmark as library
from fleetmark.orchestrator.node.hardware.inventory import take_inventory
from fleetmark.orchestrator.ray_backend.discovery import Node, choose_devices
from tests.support.health import at_rest
from tests.support.pretend import pretend_node
from tests.support.without_ray import WithoutRay

DRIVERS = {470: 11040, 550: 12040, 570: 12080, 580: 13000}


def advised(node, *groups):
    """The build that each GPU is told to install, if any. Each group of indices is a node of its own."""
    inventory = take_inventory({})
    nodes = [
        Node(
            node_id=f"n{number}",
            host=f"n{number}",
            gpus=len(group),
            inventory=replace(inventory, gpus=[inventory.gpus[index] for index in group]),
        )
        for number, group in enumerate(groups or [range(len(node.gpus))])
    ]
    problems = [device.torch_problem for device in choose_devices(nodes, "gpu").devices]
    return [why and re.search(r"torch==\S+\+(cu\d+) --index-url \S+/\1`$", why)[1] for why in problems]


@pytest.mark.parametrize(
    ("models", "driver", "cuda", "expected"),
    [
        (["T4", "V100", "A100"], 580, "13.0", [None, "cu126", None]),
        (["T4", "V100", "A100"], 550, "13.0", ["cu126"] * 3),
        (["T4", "V100", "A100"], 550, None, ["cu126"] * 3),
        (["T4", "V100", "A100", "A10", "H100"], 550, "12.6", [None] * 5),
        (["T4"], 470, "12.6", ["cu118"]),
        (["A100", "B200"], 580, "12.6", [None, "cu130"]),
        (["A100", "B200"], 570, "13.0", ["cu129"] * 2),
    ],
)
def test_one_build_is_advised_for_the_whole_cluster(fake_node, models, driver, cuda, expected):
    node = fake_node(*models)
    node.set(driver=f"{driver}.1", cuda=DRIVERS[driver])
    node.install_torch(cuda)
    assert advised(node, *([index] for index in range(len(models)))) == expected


def test_where_no_build_serves_all_each_node_gets_its_own(fake_node):
    node = fake_node("V100", "A100", "B200", "A100")
    node.set(driver="580.1", cuda=DRIVERS[580])
    node.install_torch(None)
    assert advised(node, [0, 1], [2, 3]) == ["cu126", "cu126", "cu130", "cu130"]


@pytest.mark.parametrize(
    ("architectures", "expected"),
    [("sm_80 sm_90a", [None, "cu129"]), ("sm_86 compute_86", ["cu129", None]), ("unknown", [None, None])],
)
def test_a_build_of_ones_own_is_judged_by_its_own_kernels(fake_node, architectures, expected):
    node = fake_node("A100", "B200")
    node.install_torch("12.8", architectures)
    assert advised(node) == expected


def test_a_missing_torch_is_found_and_one_that_is_no_wheel_is_not_judged(fake_node, monkeypatch):
    node = fake_node("V100")
    node.install_torch("13.0")
    (node.folder / "site" / "torch" / "version.py").unlink()
    assert advised(node) == [None]
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    assert advised(node) == ["cu126"]


def test_devices_does_not_call_such_a_gpu_ready_and_still_finds_a_fault(fake_node):
    node = fake_node("V100", "V100", "T4")
    node.install_torch("12.9")
    node.gpus[0].set(ecc=1)
    assert [one.state for one in at_rest()[0]] == ["unhealthy", "unsupported", "ready"]


@pytest.fixture
def node(tmp_path, nvidia_libraries):
    return pretend_node(tmp_path / "node", nvidia_libraries, ["V100", "V100", "A100"])


def run(node, *arguments, **options):
    return WithoutRay({"old": "0,1", "new": "2"}, **node.environment).fleetmark("run", *arguments, **options)


@pytest.mark.slow
def test_a_run_says_it_once_measures_the_rest_and_resumes_after_the_install(node, tmp_path):
    node.install_torch("12.9")
    workloads = [{"name": "nap", "command": ["true"]}, {"name": "memcpy", "params": {"direction": "device"}}]
    workloads.append({"name": "all_reduce", "params": {"group": "node", "kib": 4}})
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump({"time_budget": 0.03, "workloads": workloads}))
    done = run(node, tmp_path / "sweep.yaml", "--output", tmp_path / "run", expect=1)
    assert done.stderr.split("[1/")[0].count("pip install") == 1
    rows = library.load(tmp_path / "run").query("host == 'old'")
    assert Counter(zip(rows["workload"], rows["status"], strict=True)) == {
        ("nap", "ok"): 2,
        ("memcpy", "unavailable"): 2,
        ("all_reduce", "unavailable"): 2,
    }
    assert "fail" not in set(library.check(tmp_path / "run")["verdict"])

    node.install_torch("12.6")
    run(node, "--resume", "--output", tmp_path / "run")
    assert set(library.compare(tmp_path / "run").query("pool.str.contains('V100')")["status"]) == {"ok"}


def test_a_run_that_could_measure_nothing_is_refused_but_commands_still_run(node, tmp_path):
    node.install_torch(None)
    done = run(node, "quick", "--output", tmp_path / "run", expect=3)
    assert done.stderr.count("pip install") == 1 and not (tmp_path / "run").exists()
    (tmp_path / "sweep.yaml").write_text("workloads: [{name: nap, command: ['true']}]")
    assert "torch" not in run(node, tmp_path / "sweep.yaml", "--output", tmp_path / "run").stderr.replace(
        str(tmp_path), ""
    )
