"""Plays one seed: a month of events and scheduled sweeps, and then the operator's sign-off."""

import json
import shlex
import shutil
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from tests.support.simulator import events, shortcuts
from tests.support.simulator.cluster import Cluster
from tests.support.simulator.operator import Operator
from tests.support.simulator.scoring import Scores, Trial
from tests.support.simulator.world import FIRST_NIGHT

# The first two are the ceilings of the others, which the scheduler would otherwise measure apart.
FREQUENT = [
    ("memcpy", {"direction": "device"}),
    ("gemm", {"dtype": "f16"}),
    ("memcpy", {"direction": "host_to_device"}),
]
WEEKLY = [
    *FREQUENT,
    ("memcpy", {"direction": "device_to_host"}),
    ("resnet50", {"phase": "train"}),
    ("transformer", {"phase": "decode"}),
]
TRAINING = [
    ("llm_train", {"model": "medium", "strategy": "fsdp"}),
    ("all_reduce", {"group": "pairs", "kib": 262144}),
]
REFERENCE_SHARE = 0.4  # of the stories whose first run is clean
OPTIONS_SHARE = 0.3  # of the stories, whose frequent sweep is `--workload` options instead of a file


class Story(NamedTuple):
    log: list[str]  # the events and the operator's steps
    trials: list[Trial]

    @property
    def misses(self):
        return [trial for trial in self.trials if not trial.is_met]


def play(seed, folder):
    """Play a seed in an empty folder, and leave its sweep files and its folder `runs` there."""
    folder, world, log = Path(folder).absolute(), events.draw_fleet(seed), []
    folder.mkdir(parents=True, exist_ok=True)

    def say(line):
        log.append(f"day {world.day:2}  {line.replace(str(folder), 'FOLDER')}")

    chance, scores = world.chance("habits"), Scores(world)
    operator = Operator(world, Cluster(world, folder), scores, say)
    weekly = _with_file(folder / "weekly.yaml", WEEKLY)
    frequent = _with_file(folder / "frequent.yaml", FREQUENT)
    if chance.random() < OPTIONS_SHARE:
        frequent = _with_options(FREQUENT)
    wants_reference = chance.random() < REFERENCE_SHARE
    month = events.draw_events(world)
    switches = ", in pairs on PCIe switches" if world.shares_switches else ""
    say(f"* The fleet has {len(world.hosts)} hosts of {world.gpus_per_host} GPUs{switches}.")
    training = _with_file(folder / "training.yaml", TRAINING) if events.trains(world) else None
    for rack in dict.fromkeys(host.rack for host in world.hosts.values() if host.rack):
        hosts = " ".join(host.name for host in world.hosts.values() if host.rack is rack)
        label = "" if world.labels_racks else " has no label, and"
        say(f"* {rack.name}{label} holds {hosts}. Its uplink takes {rack.uplink:.2f} times as long.")
    with shortcuts.taken():
        for day in range(events.DAYS):
            world.now = FIRST_NIGHT + timedelta(days=day)
            for event in month:
                if event.day == day:
                    say(f"* {event.happen()}")
            if day % 7 and day % 2 == 0:  # the frequent sweep runs every second night, unless the weekly does
                continue
            is_training_day = training and day in events.TRAINING_DAYS
            recorded = operator.run(training if is_training_day else frequent if day % 7 else weekly)
            advice = operator.attend()
            if day == 0 and wants_reference and _is_clean(recorded):
                operator.reference = shutil.copytree(recorded.folder, folder / "reference")
                say("Keeps the first run as the reference.")
        world.now = FIRST_NIGHT + timedelta(days=events.DAYS)
        say(f"* {events.end_month(world)}")
        operator.sign_off(advice)
    return Story(log, scores.trials)


def _with_file(path, workloads):
    """Write a sweep file, and return the command that runs it."""
    entries = "".join(f"  - {json.dumps({'name': name, 'params': params})}\n" for name, params in workloads)
    path.write_text(f"name: {path.stem}\nworkloads:\n{entries}")
    return shlex.join(["fleetmark", "run", str(path)])


def _with_options(workloads):
    words = ["fleetmark", "run"]
    for name, params in workloads:
        words += ["--workload", f"{name}:{','.join(f'{key}={value}' for key, value in params.items())}"]
    return shlex.join(words)


def _is_clean(recorded):
    return all(row["status"] == "ok" and not row["faults"] for row in recorded.rows)
