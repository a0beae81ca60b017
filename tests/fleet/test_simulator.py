"""Simulated months of a fleet, whose operator follows the advice of `check`. No GPU is measured.

`python -m tests.support.simulator SEED` prints the story of a seed that fails.
"""

import json

import pandas as pd
import pytest

import fleetmark
from tests.support.showcase.speeds import A100
from tests.support.simulator import commands, scoring, world
from tests.support.simulator.cluster import Cluster
from tests.support.simulator.story import play

# Between them, these have every kind of event.
QUICK_SEED = 11
REPLAYED_SEED = 61
SEEDS = (QUICK_SEED, 4, 10, 22, 34, 38)


def stored(folder):
    """The content of each file of a story's runs, without the story's own path."""
    return {
        path.relative_to(folder): path.read_bytes().replace(bytes(folder), b"")
        for path in folder.glob("runs/*/*")
    }


def two_hosts(shares_switches=False):
    fleet = world.World(0, gpus_per_host=4, spread=0.005, shares_switches=shares_switches)
    return fleet, fleet.add_host(A100), fleet.add_host(A100)


def seconds(recorded, card):
    rows = fleetmark.load(recorded.folder)
    return rows[rows.device_id == card.device_id].value.iloc[-1]


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_the_advice_misses_nothing(seed, tmp_path):
    story = play(seed, tmp_path)
    assert not story.misses, "\n".join(story.log)


@pytest.mark.slow
def test_a_seed_replays_exactly(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    story = play(REPLAYED_SEED, first)
    assert not story.misses, "\n".join(story.log)
    assert play(REPLAYED_SEED, second) == story
    assert len(stored(first)) > 50
    assert stored(first) == stored(second)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("verdict", "missed"),
    [
        ("pass", {scoring.CAUGHT}),
        ("fail", {scoring.HEALTHY_UNLISTED, scoring.CLEARED, scoring.SIGNED_OFF}),
    ],
)
def test_a_check_that_always_says_the_same_is_scored_down(verdict, missed, tmp_path, monkeypatch):
    def check(runs, reference):
        rows = pd.read_parquet(max(runs.iterdir()) / "devices.parquet").assign(verdict=verdict)
        hosts = sorted(set(rows.host)) if verdict == "fail" else []
        rows.attrs.update(exit_code=int(verdict == "fail"), hosts=hosts)
        return rows

    monkeypatch.setattr(fleetmark, "check", check)
    assert {miss.score for miss in play(QUICK_SEED, tmp_path).misses} == missed


def test_a_card_knows_which_neighbours_run_beside_it(tmp_path):
    fleet, host, _ = two_hosts(shares_switches=True)
    card, cluster = host.cards[0], Cluster(fleet, tmp_path)
    host.faults.append(world.Fault(world.LOAD_DEPENDENT, host, card, slowdown=1.5, least_load=0.9))
    copy = "fleetmark run --workload memcpy:direction=host_to_device"
    alone = seconds(cluster.run(f"{copy} --device-id {card.device_id}"), card)
    beside_all = seconds(cluster.run(f"{copy} --host {host.name}"), card)
    host.jobs.append(world.Job(frozenset({3}), last_day=0))
    beside_its_switch_mate = seconds(cluster.run(copy), card)
    assert [beside_its_switch_mate / alone, beside_all / alone] == pytest.approx([2, 3], rel=0.05)


def test_a_lost_card_is_lost_in_one_run_and_absent_from_the_next(tmp_path):
    fleet, host, _ = two_hosts()
    card, cluster = host.cards[1], Cluster(fleet, tmp_path)
    host.faults.append(world.Fault(world.LOST, host, card))
    runs = [cluster.run("fleetmark run --workload gemm:dtype=f16") for _ in range(2)]
    statuses = [{row["status"] for row in run.rows if row["device_id"] == card.device_id} for run in runs]
    assert statuses == [{"lost"}, set()]


def test_joined_commands_run_as_they_are_printed(tmp_path):
    fleet, *_ = two_hosts()
    line = (
        f"fleetmark submit --workload gemm:dtype=f16 --pool A100 --host node02 --output '{tmp_path}/a; b'; "
        "fleetmark run --workload memcpy:direction=device"
    )
    first, second = map(Cluster(fleet, tmp_path).run, commands.split(line))
    assert (first.folder, second.folder.parent) == (tmp_path / "a; b", tmp_path / "runs")
    assert (first.whole_hosts, second.whole_hosts) == ({"node02"}, {"node01", "node02"})
    manifest = json.loads((first.folder / "run.json").read_bytes())
    assert manifest["request"]["selection"]["hosts"] == ["node02"]
    assert manifest["started_at"].startswith("2026-03-01T02:00")
