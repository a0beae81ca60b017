"""Ports, fans and power supplies, over made-up sysfs trees."""

from dataclasses import replace
from datetime import timedelta

import pytest

from fleetmark.orchestrator.model.errors import ClusterError
from fleetmark.orchestrator.node.checks.health_recorder import HealthRecorder
from fleetmark.orchestrator.node.hardware import host, node_signals
from fleetmark.orchestrator.node.hardware.inventory import take_inventory
from fleetmark.orchestrator.ray_backend.discovery import RACK_LABEL, Node, choose_devices
from fleetmark.orchestrator.store import schema
from tests.support.fleets import checked
from tests.support.health import DOWN, USUAL_PORTS, run_with, set_ports, write_files
from tests.support.network_model import Network
from tests.support.scheduling import gpu

HALF_RATE = {"rate": "200 Gb/sec (2X NDR)"}
NO_GID = {"gids/0": "0000:0000:0000:0000:0000:0000:0000:0000"}
NARROW = {"../../device/current_link_width": 8}
WIDTH = "../../device/current_link_width"


def changed(port, number=1):
    return [*USUAL_PORTS[:number], port, *USUAL_PORTS[number + 1 :]]


def readings(before, after=None):
    recorder = HealthRecorder(node_signals.READERS)
    set_ports(before)
    recorder.begin()
    set_ports(before if after is None else after)
    return recorder.end()


def judged(*nodes):
    """The findings of each node that has any. A node is its readings, and has three GPUs."""
    devices = [gpu(f"{node}-{n}", node) for node in range(len(nodes)) for n in range(3)]
    rows = checked(run_with(devices, [own for own in nodes for _ in range(3)])).rows
    found = {(row["host"], row["verdict"], " ".join(row["findings"])) for row in rows if row["findings"]}
    assert sum(bool(row["findings"]) for row in rows) == 3 * len(found)
    return {name: (verdict, findings) for name, verdict, findings in found}


@pytest.mark.parametrize(
    ("ports", "verdict", "words"),
    [
        (changed(DOWN), "fail", "The state of port mlx5_1:1: DOWN; its peers have ACTIVE. Next step: reseat"),
        (changed({"state": "2: INIT"}), "fail", "INIT"),
        (changed(HALF_RATE), "fail", "The rate of port mlx5_1:1: 200 Gb/s; its peers have 400 Gb/s"),
        (changed(None), "warn", "Active InfiniBand ports of its node: 4; its peers have 5"),
        ([], "warn", "Active InfiniBand ports of its node: 0"),
        (changed(NO_GID), "warn", "GIDs of port mlx5_1:1: 0"),
        (changed(NARROW), "warn", "The PCIe link of port mlx5_1:1: 8 lanes"),
        (changed({"../../fw_ver": "28.1.0"}), "warn", "adapters' firmware"),
    ],
)
def test_a_port_is_judged_against_the_other_nodes(ports, verdict, words):
    found = judged(readings(ports), *[readings(USUAL_PORTS)] * 3)
    assert list(found) == ["host0"] and found["host0"][0] == verdict and words in found["host0"][1]
    assert "mlx5_5" not in found["host0"][1] and "mlx5_4" not in found["host0"][1]


@pytest.mark.parametrize(
    "ports",
    [
        USUAL_PORTS,
        USUAL_PORTS[::-1],  # numbered otherwise
        changed({WIDTH: 0, "../../device/max_link_width": 255}),  # a virtual function
        changed({"counters/link_downed": 255, "counters/symbol_error": 65535}),
    ],
)
def test_unused_slower_and_renumbered_ports_and_old_counts_are_normal(ports):
    assert judged(readings(ports), *[readings(USUAL_PORTS)] * 3) == {}


def test_a_spare_cable_fails_nobody():
    spare, usual = readings(changed({}, 4)), readings(USUAL_PORTS)
    assert {verdict for verdict, _ in judged(spare, usual, usual).values()} == {"warn"}
    assert judged(spare, *[usual] * 7) == {}


@pytest.mark.parametrize(("count", "verdict"), [(4, "fail"), (6, "warn")])
def test_a_port_that_is_down_on_most_nodes_may_be_a_spare_on_the_rest(count, verdict):
    found = judged(*[readings(changed(DOWN))] * count, *[readings(USUAL_PORTS)] * (8 - count))
    assert [verdict for verdict, _ in found.values()] == [verdict] * count


@pytest.mark.parametrize(
    ("port", "words"),
    [
        (HALF_RATE, "other ports have 400"),
        (NARROW, "other ports have 16"),
        (NO_GID, "other ports have 1"),
        (DOWN, None),
    ],
)
def test_a_lone_node_is_judged_by_its_other_ports(port, words):
    found = judged(readings([port, {}, {}, {}]))
    assert found == {} if words is None else found["host0"][0] == "warn" and words in found["host0"][1]


def test_roce_without_any_visible_gid_is_normal():
    assert judged(*[readings([NO_GID | {"link_layer": "Ethernet"}] * 2)] * 2) == {}


@pytest.mark.parametrize(
    ("after", "verdict", "words"),
    [
        (DOWN, "fail", "DOWN; earlier in the run it was ACTIVE"),
        (None, "fail", "gone; earlier in the run"),
        ({"counters/link_downed": 4}, "warn", "went down: 1"),
        ({"counters/link_downed": 9}, "fail", "in a day: 6; Azure's health checks allow 5"),
        ({"counters/link_downed": 255}, "fail", "in a day: 252"),
        ({"counters/symbol_error": 5000}, "warn", "New symbol errors of port mlx5_1:1: 4,988"),
        ({"counters/symbol_error": 14}, None, None),
    ],
)
def test_what_a_port_does_during_a_case(after, verdict, words):
    found = judged(readings([{}, {}], [{}, after]))
    assert found == {} if verdict is None else found["host0"][0] == verdict and words in found["host0"][1]


@pytest.mark.parametrize(("hours_apart", "verdict"), [(1, "fail"), (24, "warn")])
def test_flaps_are_counted_by_the_day(hours_apart, verdict):
    flap = [row for row in readings([{}], [{"counters/link_downed": 4}]) if row.growth]
    rows = [replace(flap[0], read_at=flap[0].read_at + timedelta(hours=n * hours_apart)) for n in range(6)]
    assert judged(rows)["host0"][0] == verdict


def test_a_counter_that_has_stopped_is_unchecked():
    run = run_with([gpu("0", 0)], [readings([{"counters/link_downed": 255}])])
    assert any("were not checked" in note and "port_flaps" in note for note in checked(run).notes)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"fan2_alarm": 1, "fan2_min": 600}, "The fan alarm fan2_alarm of chip (hwmon0): raised"),
        ({"fan2_fault": 1}, "fan2_fault"),
        ({"in1_label": "vin", "in1_lcrit_alarm": 1}, "The power supply alarm in1_lcrit_alarm"),
        ({"fan2_alarm": 1, "fan2_min": 0}, None),  # an empty header
        ({"in1_label": "+12V", "in1_alarm": 1}, None),
        ({"fan2_alarm": 0, "in1_label": "vin", "in1_lcrit_alarm": 0}, None),
    ],
)
def test_alarms_of_fans_and_power_supplies(files, words):
    write_files(node_signals.SENSOR_CHIPS / "hwmon0", files | {"name": "chip"})
    found = judged(readings([]))
    assert found == {} if words is None else found["host0"][0] == "warn" and words in found["host0"][1]


def test_an_older_driver_warns():
    devices = [gpu(str(n), n, driver_version=version) for n, version in enumerate(["550.1", *["570.8"] * 3])]
    first, *others = checked(run_with(devices, [[]] * 4)).rows
    assert first["findings"][0].startswith("The driver: 550.1; its peers have 570.8.")
    assert [row["verdict"] for row in (first, *others)] == ["warn", "pass", "pass", "pass"]


def test_a_slow_node_cites_the_port_that_explains_it(tmp_path):
    network = Network(8, per_node=2, slow={3: 2})
    usual, slow = readings(USUAL_PORTS), readings(changed(HALF_RATE))
    rows = [
        replace(row, device_id=device.device_id)
        for device in network.devices
        for row in (slow if device.host == "host3" else usual)
    ]
    run = replace(network.sweep(tmp_path / "run"), health=schema.table(rows, schema.HEALTH))
    (sentence,) = (text for text in checked(run).rows[0]["findings"] if "is at fault" in text)
    assert "A port fault on host3 may explain it. The rate of port mlx5_1:1: 200 Gb/s" in sentence


@pytest.fixture
def node_with(fake_node, tmp_path, monkeypatch):
    """Makes a node with no NVIDIA GPU, and one PCI device."""
    fake_node().set(init_error=9)
    monkeypatch.setattr(host, "PCI_DEVICES", tmp_path / "pci")

    def make(address, vendor, kind, ray_gpus, **fields):
        write_files(host.PCI_DEVICES / address, {"vendor": vendor, "class": kind})
        return Node(node_id="n", host="n", gpus=ray_gpus, cpus=1, inventory=take_inventory({}), **fields)

    return make


@pytest.mark.parametrize(
    ("vendor", "kind", "name"), [("0x1002", "0x120000", "AMD"), ("0x8086", "0x038000", "Intel")]
)
def test_another_vendors_gpu_is_not_supported(node_with, vendor, kind, name):
    for ray_gpus, wanted in ((8, "auto"), (0, "gpu")):
        with pytest.raises(ClusterError, match=f"{name} GPUs are not supported") as refusal:
            choose_devices([node_with("0000:29:00.0", vendor, kind, ray_gpus)], wanted)
        assert "driver" not in str(refusal.value)
    desktop = choose_devices([node_with("0000:29:00.0", vendor, kind, 0)], "auto")
    assert desktop.kind == "cpu" and "not supported" in desktop.warnings[0]


def test_a_display_of_another_vendor_does_not_hide_nvidias_missing_driver(node_with, fake_node):
    fake_node().set(init_error=12)
    node_with("0000:01:00.0", "0x10de", "0x030200", 0)
    with pytest.raises(ClusterError, match="Install the NVIDIA driver"):
        choose_devices([node_with("0000:29:00.0", "0x1002", "0x030000", 0)], "auto")


def test_a_processors_own_graphics_are_no_gpu_node_and_a_rack_label_is_kept(node_with):
    node = node_with("0000:00:02.0", "0x8086", "0x030000", 0, labels={RACK_LABEL: "r7"})
    assert node.inventory.unsupported_vendor is None
    assert choose_devices([node], "cpu").devices[0].rack == "r7"


def test_only_real_ethernet_interfaces_that_are_up_have_a_rate(tmp_path):
    interfaces = {
        "eth0": ("ice", {}),
        "eth1": ("ice", {"operstate": "down"}),
        "eth2": ("ice", {"speed": -1}),
        "eth3": ("hv_netvsc", {}),
        "ib0": ("mlx5_core", {"type": 32}),
        "veth0": (None, {}),
    }
    for name, (driver, files) in interfaces.items():
        write_files(node_signals.INTERFACES / name, {"speed": 25000, "type": 1, "operstate": "up"} | files)
        if driver:
            (tmp_path / driver).mkdir(exist_ok=True)
            (node_signals.INTERFACES / name / "device").mkdir()
            (node_signals.INTERFACES / name / "device" / "driver").symlink_to(tmp_path / driver)
    write_files(node_signals.PCI_DEVICES, {"a/class": "0x020700", "b/class": "0x020000"})
    assert node_signals.other_networking() == {("ethernet_rate", "eth0"): 25, ("driverless_adapters", ""): 1}


def test_what_keeps_nccl_from_the_ports_is_read(monkeypatch):
    set_ports([{}])
    monkeypatch.setattr(node_signals, "VERBS_LIBRARY", "libabsent.so")
    assert node_signals.other_networking() == {("rdma_access", ""): "libibverbs is not installed"}
    monkeypatch.setenv("NCCL_IB_DISABLE", "1")
    assert node_signals.other_networking() == {("rdma_access", ""): "NCCL_IB_DISABLE=1 is set"}
