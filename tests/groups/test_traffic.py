"""Collectives against their ports, their transport, and the floor. The runs are made up."""

import itertools
from dataclasses import replace
from datetime import datetime, timedelta, timezone

import pytest

from fleetmark.orchestrator.analysis.acceptance import assessment
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.analysis.acceptance.rules import traffic
from fleetmark.orchestrator.analysis.statistics.thresholds import PORT_WARNING_SHARE
from fleetmark.orchestrator.model import identity
from fleetmark.orchestrator.model.health import HealthReading
from fleetmark.orchestrator.model.run import Run
from fleetmark.orchestrator.report import finding_groups
from fleetmark.orchestrator.report.exporters.host_list import failing_hosts
from fleetmark.orchestrator.report.wording.verdict_summary import headline
from fleetmark.orchestrator.store import schema
from tests.support import runs
from tests.support.fleets import record_of
from tests.support.nccl_tests import MIB, output
from tests.support.programs import fleetmark

H100, A100, V100 = "NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-80GB", "Tesla V100-SXM2-32GB"
GDR, TCP = "NET/IB/GDRDMA", "NET/Socket"
ON_TCP, NO_GDR = "Traffic between nodes uses TCP", "No GPUDirect RDMA"
SLOW, COLLAPSED = "Slower than its network ports", "Too slow for any link"
START = datetime(2026, 3, 1, tzinfo=timezone.utc)


def rdma(number, gigabits, layer="InfiniBand", state="ACTIVE"):
    values = {"port_state": state, "port_rate": gigabits, "port_layer": layer}
    return [
        (name, f"{layer}{gigabits}_{n}:1", value) for n in range(number) for name, value in values.items()
    ]


def ethernet(*rates):
    return [("ethernet_rate", f"eth{n}", rate) for n, rate in enumerate(rates)]


def run_of(
    busbw,
    signals=(),
    transport=GDR,
    *,
    nodes=3,
    gpus=2,
    model=H100,
    gen=5,
    workload="all_reduce",
    group="pairs",
    kib=262144,
    day=0,
    **columns,
):
    """One case on every group. `busbw` and `transport` may be functions of the group's nodes."""
    run_id, when = f"run{day}", START + timedelta(days=day)
    devices = [
        runs.device(f"GPU-{node}-{n}", "pool", f"n{node}", run_id, kind="gpu") | {"name": model}
        for node in range(nodes)
        for n in range(gpus)
    ]
    params = {"group": group, "kib": kib}
    case = runs.case(identity.label(workload, params), params=params, group=group)
    rows = []
    for members in itertools.combinations(range(nodes), {"node": 1, "pairs": 2, "pool": nodes}[group]):
        rate, used = (one(members) if callable(one) else one for one in (busbw, transport))
        ranks = [device for device in devices if int(device["host"][1:]) in members]
        shared = {
            "group_id": str(members),
            "group_scope": group,
            "group_size": len(ranks),
            "bytes": kib << 10,
        }
        shared |= {
            "metrics": {"busbw": rate},
            "started_at": when,
            "pcie_gen": gen,
            "pcie_width": 16,
        } | columns
        for rank, device in enumerate(ranks):
            # Only the first rank of a node uses the network.
            own = f"{used}, P2P" if used and rank % gpus == 0 else used and "P2P"
            rows.append(runs.result(device, 0.5 / rate, case, group_rank=rank, nccl_transport=own, **shared))
    readings = [
        replace(
            HealthReading(device_id=device["device_id"], signal=signal, part=part, read_at=when),
            **{"text" if isinstance(value, str) else "after": value},
        )
        for device in devices
        for signal, part, value in signals
    ]
    sweep = {"name": "network", "cases": [runs.planned(case)]}
    manifest = {"run_id": run_id, "state": "finished", "started_at": when.isoformat(), "sweep": sweep}
    tables = schema.table(devices, schema.DEVICES), schema.table(rows, schema.MEASUREMENTS)
    return Run(run_id, manifest, *tables, health=schema.table(readings, schema.HEALTH))


def check(*given):
    return assessment.check(record_of(*given))


def findings(*given):
    """What the rule alone finds, which is several times quicker than a whole check."""
    return list(traffic.transports_and_rates(FleetResults(record_of(*given))))


def found(*given):
    """The hosts with each verdict and problem. A whole pool's is under None."""
    hosts = {}
    for finding in findings(*given):
        host = finding.device_id and f"n{finding.device_id.split('-')[1]}"
        hosts.setdefault((finding.verdict, finding.problem.name), set()).add(host)
    return hosts


@pytest.mark.parametrize(
    ("signals", "busbw", "expected"),
    [
        ([], 2.2, [("warn", ON_TCP)]),
        (rdma(2, 200) + ethernet(10), 2.2, [("fail", ON_TCP)]),
        (rdma(2, 200, "Ethernet"), 2.2, [("fail", ON_TCP)]),
        (rdma(4, 100, "Unknown"), 2.2, [("fail", ON_TCP)]),
        (rdma(1, 25, "Ethernet") + ethernet(25), 2.8, [("warn", ON_TCP)]),
        (rdma(2, 25, "Ethernet") + ethernet(25, 25), 2.2, [("warn", ON_TCP)]),
        ([*rdma(1, 100, "Ethernet"), ("port_pcie_width", "Ethernet100_0:1", None)], 2.2, [("warn", ON_TCP)]),
        (rdma(2, 200, state="DOWN") + ethernet(10), 1.1, [("warn", ON_TCP)]),
        ([("driverless_adapters", "", 8), *ethernet(10)], 1.1, [("warn", ON_TCP)]),
        (ethernet(1), 0.11, []),
        (ethernet(0.1), 0.011, []),
        (ethernet(1, 25), 2.2, []),
        (ethernet(100), 1.5, [("warn", SLOW)]),
        (ethernet(1, 25), 0.11, [("warn", SLOW)]),
        (ethernet(25), 0.11, [("fail", SLOW)]),
    ],
)
def test_tcp_is_healthy_only_on_plain_ethernet_at_its_rate(signals, busbw, expected):
    assert list(found(run_of(busbw, signals, TCP))) == expected


@pytest.mark.parametrize(("ports", "verdict"), [(2, "warn"), (8, "fail")])
def test_tcp_with_no_rate_fails_only_beside_a_roce_fabric(ports, verdict):
    assert list(found(run_of(2.2, rdma(ports, 25, "Ethernet"), TCP, kib=4))) == [(verdict, ON_TCP)]


@pytest.mark.parametrize(("signals", "fails"), [([], False), (rdma(2, 200), True)])
def test_a_pool_on_tcp_is_told_once_and_nothing_is_drained_or_sent_back(signals, fails):
    checked = check(run_of(2.2, signals, TCP, nodes=2))
    [group] = groups = finding_groups.groups_of(checked)
    assert (group.cause, len(group.devices), len(group.retests), checked.has_findings) == (
        ON_TCP,
        4,
        1,
        fails,
    )
    assert failing_hosts(checked, False)[0] == [] and "Send back" not in headline(checked, groups)


def test_two_nodes_at_the_rate_of_their_ports_pass_on_that_basis():
    checked = check(run_of(2.8, ethernet(25), TCP, nodes=2))
    assert set(checked.counts) == {"pass"} and checked.speed_bases == {"pool": ["ports"]}


def test_one_node_on_tcp_is_that_nodes_fault_until_a_later_run():
    def with_n0(slow, fast):
        return lambda nodes: slow if 0 in nodes else fast

    bad = run_of(with_n0(2.2, 90), rdma(2, 400), with_n0(TCP, GDR), nodes=4)
    assert found(bad) == {("fail", ON_TCP): {"n0"}}
    assert failing_hosts(check(bad), False)[0] == ["n0"]
    assert not check(bad, run_of(90, rdma(2, 400), nodes=4, day=1)).has_findings


def test_any_later_case_on_rdma_clears_tcp_and_an_earlier_one_does_not():
    tcp = run_of(2.2, rdma(2, 400), TCP, workload="all_gather", group="pool", day=1)
    assert not found(tcp, run_of(90, rdma(2, 400), day=2))
    assert list(found(tcp, run_of(90, rdma(2, 400), day=0))) == [("fail", ON_TCP)]


@pytest.mark.parametrize(
    ("transport", "setting"), [(TCP, "NCCL_IB_DISABLE=1"), ("NET/IB", "NCCL_NET_GDR_LEVEL=LOC")]
)
def test_the_users_own_setting_is_the_cause(transport, setting):
    caused = findings(run_of(60, rdma(2, 400), transport, nccl_settings=f"NCCL_ALGO=Ring, {setting}"))
    assert {finding.cause for finding in caused} == {setting}


@pytest.mark.parametrize(
    ("model", "transport", "expected"),
    [
        (H100, "NET/IB", [("warn", NO_GDR)]),
        (H100, "NET/AWS Libfabric", [("warn", NO_GDR)]),
        (H100, "NET/IB, NET/IB/GDRDMA", []),
        ("NVIDIA GB200", "P2P", []),
        ("NVIDIA GeForce RTX 4090", "NET/IB", []),
    ],
)
def test_rdma_needs_gpudirect_where_the_gpu_has_it(model, transport, expected):
    assert list(found(run_of(45, rdma(1, 400), transport, model=model))) == expected


# Rates that others have reported of working clusters. The ports and the shapes approximate theirs.
@pytest.mark.parametrize(
    ("busbw", "signals", "shape"),
    [
        # https://github.com/NVIDIA/nccl-tests/issues/100
        (91, rdma(4, 200), {"model": A100, "gen": 4}),
        # https://github.com/NVIDIA/nccl/issues/527
        (57, rdma(4, 100, "Unknown"), {"model": A100, "gen": 4}),
        (29.6, rdma(4, 100, "Unknown"), {"model": A100, "gen": 4, "group": "pool", "nodes": 4}),
        # https://github.com/NVIDIA/nccl/issues/412
        (15.3, rdma(1, 200), {"model": A100, "gen": 4, "group": "pool", "nodes": 12}),
        # https://github.com/NVIDIA/nccl-tests/issues/232
        (41, rdma(4, 400, "Ethernet"), {"gpus": 1, "kib": 32768}),
        # https://kubernetes.recipes/recipes/ai/nccl-all-reduce-perf-benchmark-multi-node
        (35, rdma(4, 400, "Ethernet"), {"model": "NVIDIA H200 NVL"}),
        # https://github.com/NVIDIA/nccl/issues/1272
        (18.3, rdma(4, 200), {"workload": "send_recv", "gpus": 4}),
    ],
)
def test_reported_rates_meet_the_bar_of_their_ports(busbw, signals, shape):
    fleet = FleetResults(record_of(run_of(busbw, signals, **{"nodes": 2, "gpus": 8} | shape)))
    assert all(one.busbw >= PORT_WARNING_SHARE * one.reach for one in fleet.traffic) and fleet.traffic


@pytest.mark.parametrize(
    ("workload", "busbw", "expected"),
    [
        ("all_reduce", 300, []),
        ("all_reduce", 90, [("warn", SLOW)]),
        ("all_reduce", 14, [("fail", SLOW)]),
        ("all_to_all", 70, []),
        ("all_to_all", 5, [("fail", SLOW)]),
        ("send_recv", 14, []),
        ("send_recv", 2, [("fail", SLOW)]),
    ],
)
def test_each_collective_is_held_to_the_ports_that_it_uses(workload, busbw, expected):
    signals = rdma(10, 400) + rdma(2, 100, "Ethernet")
    assert list(found(run_of(busbw, signals, workload=workload, nodes=2, gpus=8))) == expected


def test_slow_uplinks_fail_nobody_and_a_far_slower_node_fails_alone():
    def racks(nodes):
        return 90 if max(nodes) < 3 else 12

    assert not found(run_of(racks, rdma(2, 400), nodes=5))
    assert not found(run_of(12, rdma(2, 400), nodes=5, group="pool"))
    one_slow = run_of(lambda nodes: 2 if 0 in nodes else 90, rdma(2, 400), nodes=4)
    assert found(one_slow) == {("fail", SLOW): {"n0"}}


def test_a_slow_pool_group_fails_the_pool_and_no_device_until_it_is_fast():
    slow = run_of(2, rdma(2, 400), group="pool")
    assert found(slow) == {("fail", SLOW): {None}} and check(slow).has_findings
    assert not found(slow, run_of(80, rdma(2, 400), group="pool", day=1))


@pytest.mark.parametrize(
    ("busbw", "shape", "is_collapsed"),
    [
        (0.05, {"group": "node", "model": "Unheard-of"}, True),
        (0.05, {"group": "pool", "nodes": 1}, True),
        (0.5, {"group": "node", "model": V100}, True),
        (0.05, {}, True),
        (0.05, {"group": "pool"}, True),
        (0.05, {"group": "node", "kib": 1024}, False),
        (0.05, {"implementation": "gloo"}, False),
        (0.05, {"warnings": ["contended"]}, False),
        (0.08, {"group": "node", "model": "GTX 1060", "gen": 1, "pcie_width": 1}, False),
        (0.11, {}, False),
        (0.027, {"workload": "all_to_all", "gpus": 8}, False),  # eight GPUs share 1 Gb/s
    ],
)
def test_a_collapse_needs_no_table_and_no_ports(busbw, shape, is_collapsed):
    assert list(found(run_of(busbw, transport=None, **shape))) == [("fail", COLLAPSED)] * is_collapsed


@pytest.mark.parametrize(
    ("case", "nodes", "columns"),
    [
        ("send_recv[gpus=8,group=node,kib=262144]", 1, {"implementation": "imported"}),
        ("all_reduce[gpus=16,group=pool,kib=262144,nodes=2]", 2, {"implementation": "imported"}),
        ("nccl[benchmark=all_reduce/gpus:8/kib:262144]", 2, {"implementation": "command"}),
    ],
)
def test_a_result_of_one_device_for_a_whole_test_has_the_floor_too(case, nodes, columns):
    run = run_of(1, nodes=1, gpus=1, group="node")
    row = runs.result(run.devices.to_pylist()[0], 5, runs.case(case), metrics={"busbw": 0.05}, **columns)
    [finding] = findings(replace(run, measurements=schema.table([row], schema.MEASUREMENTS)))
    assert (finding.verdict, finding.problem.name) == ("fail", COLLAPSED)
    assert finding.cause.endswith("network") == (nodes > 1)


def test_an_imported_collapse_fails_without_peers(tmp_path):
    (tmp_path / "one.log").write_text(output(0.05, sizes=(256 * MIB,), program="sendrecv_perf", factor=1))
    fleetmark("import", tmp_path / "one.log", "--output", tmp_path / "one")
    printed = fleetmark("check", tmp_path / "one", expect=1).stdout
    assert COLLAPSED in printed and "Nothing could judge" not in printed and "Send back" not in printed
