"""What `check` makes of the nccl-tests logs of a cluster."""

import itertools
import json
from collections import defaultdict

import pytest

from fleetmark.orchestrator.analysis.acceptance.assessment import check
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.inputs.criteria import read_criteria
from fleetmark.orchestrator.session import importing
from fleetmark.orchestrator.session.commands import options
from fleetmark.orchestrator.store.reader import read_run
from tests.support import runs
from tests.support.nccl_tests import MIB, output
from tests.support.programs import fleetmark

HOSTS = [f"n{number}" for number in range(1, 8)]
SIZES = [size * MIB for size in (64, 256, 512, 1024, 2048)]


@pytest.fixture
def record(tmp_path, monkeypatch):
    """Return a function that imports each text as a run, the oldest first."""
    monkeypatch.setattr(importing, "MAX_REPORTED_RESULTS", 0)
    numbers = itertools.count()

    def imported(text):
        path = tmp_path / f"{next(numbers)}.log"
        path.write_text(text)
        return importing.import_file(options.Import(file=path, output=str(path.with_suffix(""))))

    return lambda *texts: Record.of([imported(text) for text in texts])


def by_host(assessment):
    """Return the verdicts of each host that has one other than `pass`."""
    found = defaultdict(set)
    for one in assessment.judgements:
        found[one.device and one.device.host].add(str(one.verdict))
    return {host: "/".join(sorted(own)) for host, own in found.items() if own != {"pass"}}


def node(host, slow_sizes=(), **settings):
    speed = 440 + HOSTS.index(host)
    busbw = {size: speed / (3 if size in slow_sizes else 1) for size in settings.get("sizes", SIZES)}
    return output(busbw, **{"hosts": [host], "sizes": SIZES} | settings)


def pair(a, b, busbw=40, **settings):
    settings = {"gpus": 2, "sizes": SIZES[-2:]} | settings
    return output(busbw * (1 + (HOSTS.index(a) + HOSTS.index(b)) / 1000), hosts=[a, b], **settings)


def hung(text):
    return text.partition("#   size")[0]


def test_a_slow_pair_whose_hosts_met_no_other_shows_its_speed(record):
    found = check(record(pair("n1", "n2") + pair("n3", "n4") + pair("n5", "n6", busbw=10)))
    assert by_host(found) == dict.fromkeys(["n5", "n6"], "not_measured")
    assert "10.1 GB/s" in found.judgements[0].findings[-1].sentence


def test_tests_of_different_gpus_and_collectives_leave_nothing_missing(record):
    log = "".join(node(host, gpus=4) + node(host) for host in HOSTS[:3]) + node("n4", sizes=SIZES[:2])
    log += "".join(node(host, program="alltoall_perf", factor=7 / 8) for host in HOSTS[:3])
    assert by_host(check(record(log))) == {}


@pytest.mark.slow
def test_newer_tests_of_half_a_host_leave_the_other_half_present(record):
    assert by_host(check(record(node("n1"), *[node("n1", gpus=4)] * 3))) == {}
    found = check(record(node("n1") + node("n2"), node("n1", gpus=7) + node("n2")))
    assert [one.card.device_id for one in found.fleet.absences] == ["n1:0000:7b:00"]


@pytest.mark.parametrize(
    ("basis", "slow_sizes", "verdict"),
    [
        *(("peers", [size], "warn") for size in SIZES[3:]),
        ("peers", SIZES[3:], "fail"),
        *((basis, SIZES[1:2], "warn") for basis in ("peers", "published", "reference")),
        *((basis, SIZES, "fail") for basis in ("peers", "published", "reference")),
    ],
)
def test_only_the_largest_messages_fail_a_node_and_in_one_finding(record, basis, slow_sizes, verdict):
    model = {} if basis == "published" else {"model": "Unlisted"}
    peers = "".join(node(host, **model) for host in HOSTS[1:]) if basis == "peers" else ""
    reference = record(node("n1", **model)) if basis == "reference" else None
    found = check(record(node("n1", slow_sizes, **model) + peers), reference=reference)
    assert by_host(found).items() - {(None, "warn")} == {("n1", verdict)}
    assert len(found.judgements[0].findings) == 1


def test_a_size_that_only_the_slow_node_ran_does_not_excuse_it(record):
    sizes = [*SIZES, 16384 * MIB]
    log = node("n1", sizes, sizes=sizes, model="X") + "".join(node(host, model="X") for host in HOSTS[1:])
    assert by_host(check(record(log))) == {"n1": "fail"}


@pytest.mark.parametrize(
    "label", ["all_gather[group=node,kib={}]", "nccl[benchmark=all_gather/gpus:2/kib:{}]"]
)
@pytest.mark.parametrize(("slow_kib", "verdict"), [(16384, "warn"), (262144, "fail")])
def test_the_same_holds_for_a_run_s_own_nodes(tmp_path, label, slow_kib, verdict):
    devices = [runs.device(f"{host}-{gpu}", host=host) for host in HOSTS for gpu in range(2)]
    rows = [
        runs.result(
            device,
            kib * (1 + number // 2 / 1000) * (2 if (device["host"], kib) == ("n1", slow_kib) else 1) / 1e9,
            runs.case(label.format(kib), group="node"),
            group_id=device["host"],
            group_rank=number % 2,
            group_size=2,
        )
        for kib in (16384, 262144)
        for number, device in enumerate(devices)
    ]
    run = read_run(runs.write_run(tmp_path, devices, rows))
    assert by_host(check(Record.of([run]))) == {"n1": verdict}


def test_a_bad_gpu_is_found_among_overlapping_groups(record):
    def group(host, gpus):
        return node(host, SIZES if host == "n1" and 0 in gpus else (), gpus=gpus, model="X")

    log = "".join(group(host, gpus) for host in HOSTS for gpus in itertools.combinations(range(4), 3))
    assert check(record(log)).rejected_ids == {"n1:0000:0b:00"}


@pytest.mark.parametrize("old", [False, True])
def test_a_node_that_hangs_with_every_partner_leaves_them_passing(record, old):
    def test_of(a, b):
        text = pair(a, b, old=old).replace(
            f"maxBytes {SIZES[-1]}", f"maxBytes {64 * SIZES[-1]}"
        )  # more than fits
        return hung(text) if a == "n1" else text

    found = by_host(check(record("".join(itertools.starmap(test_of, itertools.combinations(HOSTS, 2))))))
    assert found == {"n1": "fail"}


def all_pairs(is_slow):
    """Test every pair of hosts, each time on other GPUs, as a batch system would."""
    return [
        pair(a, b, 10 if is_slow(a, b) else 40, gpus=[number % 4, 4 + number % 3])
        for number, (a, b) in enumerate(itertools.combinations(HOSTS, 2))
    ]


def test_a_slow_network_between_two_switches_fails_no_device(record):
    found = check(record("".join(all_pairs(lambda a, b: a <= "n5" < b))))
    assert by_host(found) == {None: "warn"}
    racks = found.fleet.meshes[-1].diagnosis.racks
    assert sorted(list(rack.nodes) for rack in racks) == [HOSTS[:5], HOSTS[5:]]


def test_a_slow_node_fails_until_a_re_test_is_fast(record):
    log = "".join(all_pairs(lambda a, _: a == "n1"))
    found = check(record(log))
    assert by_host(found) == {"n1": "fail"} and len(found.judgements[0].findings) == 1
    retest = "".join(itertools.starmap(pair, itertools.combinations(HOSTS[:3], 2)))
    assert by_host(check(record(log, retest))) == {}


@pytest.mark.slow
def test_pairs_with_a_file_each_are_judged_together(record):
    logs = [pair(a, b, 10 if a == "n1" else 40) for a, b in itertools.combinations(HOSTS[:4], 2)]
    assert by_host(check(record(*logs))).keys() == {"n1"}


def test_a_gpu_that_met_only_a_bad_node_passes_with_its_host(record):
    log = "".join(
        hung(pair(a, b, gpus=[6, 7])) if a == "n1" else pair(a, b)
        for a, b in itertools.combinations(HOSTS, 2)
    )
    assert by_host(check(record(log))) == {"n1": "fail"}


def test_an_older_figure_does_not_excuse_a_hang(record):
    logs = ["".join(all_pairs(lambda *_: False)), hung(pair("n1", "n2"))]
    assert by_host(check(record(*logs))) == dict.fromkeys(["n1", "n2"], "not_measured")
    assert by_host(check(record(*logs, pair("n1", "n2")))) == {}


def test_one_hung_pair_is_a_warning_for_both_ends_whichever_gpus_it_had(record):
    log = hung(pair("n1", "n2", gpus=[6, 7])) + "".join(all_pairs(lambda *_: False)[1:])
    assert by_host(check(record(log))) == {"n1": "warn", "n2": "warn", None: "warn"}


def test_criteria_hold_each_host_and_spare_a_slow_node_s_partners(record, tmp_path):
    (tmp_path / "terms.csv").write_text("pool,case,min\nH100,all_reduce*nodes=2*,30 GB/s\n")
    log = "".join(all_pairs(lambda a, _: a == "n1")) + "".join(map(node, HOSTS))
    assert by_host(check(record(log), read_criteria(tmp_path / "terms.csv"))).keys() == {"n1"}


@pytest.mark.parametrize(("repeats", "verdict"), [(1, "warn"), (3, "fail")])
def test_a_slow_link_fails_if_its_test_was_repeated(record, repeats, verdict):
    slow, *others = all_pairs(lambda a, b: (a, b) == ("n1", "n2"))
    found = by_host(check(record(slow * repeats + "".join(others))))
    assert found == {"n1": "warn", "n2": "warn", None: verdict}


def test_a_slow_group_of_nodes_stands_out_among_like_groups_and_fails_no_device(record):
    log = "".join(output(40 if rack else 20, hosts=[f"{rack}{n}" for n in "abc"]) for rack in range(5))
    assert by_host(check(record(log))) == dict.fromkeys(["0a", "0b", "0c"], "warn")


@pytest.mark.slow
def test_an_import_without_ranks_is_ranked_on_the_same_scale(tmp_path):
    (tmp_path / "new.log").write_text(output(200, model="Slow", sizes=[256 * MIB]))
    (tmp_path / "old.csv").write_text(
        'device_id,pool,case,value,unit\nbox,Fast,"all_reduce[gpus=8,group=node,kib=262144]",0.00117441,s\n'
    )
    for name in ("new.log", "old.csv"):
        fleetmark("import", name, "--output", f"runs/{name}", cwd=tmp_path)
    done = fleetmark("rank", "runs", "--case", "all_reduce", "--format", "json", cwd=tmp_path)
    speeds = {row["pool"]: row["score"] for row in json.loads(done.stdout)}
    assert speeds["Fast"] / speeds["Slow"] == pytest.approx(2, rel=1e-3)
