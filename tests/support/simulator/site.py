"""A simulated fleet for a test to take through a story of its own."""

from datetime import timedelta

import fleetmark as library
from tests.support.showcase.speeds import A100
from tests.support.simulator import commands, world
from tests.support.simulator.cluster import Cluster
from tests.support.simulator.world import Fault

NIGHTLY = "fleetmark run --workload gemm:dtype=f16 --workload memcpy:direction=device,host_to_device"
WEEKLY = f"{NIGHTLY} --workload resnet50:phase=train"
MODELS = "fleetmark run --workload transformer:phase=decode"


class Site:
    """A fleet of A100s, its folder of runs, and what its operator can do."""

    def __init__(self, folder, hosts=4, gpus=4, shares_switches=False):
        self.world = world.World(1, gpus, 0.004, shares_switches)
        self.hosts = [self.world.add_host(A100) for _ in range(hosts)]
        self._cluster = Cluster(self.world, folder)
        self.runs = self._cluster.runs

    def night(self, command=NIGHTLY, after_days=1):
        self.world.now += timedelta(days=after_days)
        return self._cluster.run(command).folder

    def break_card(self, kind, host=1, slot=2, **details):
        host = self.hosts[host]
        card = None if slot is None else host.cards[slot]
        host.faults.append(Fault(kind, host, card, **details))
        return card and card.device_id

    def hold(self, host, *slots):
        self.hosts[host].jobs = [world.Job(frozenset(slots), last_day=999)] if slots else []

    def warm(self, throttles=False):
        self.world.warm_room = world.WarmRoom({}, 1.16, throttles)

    def check(self, *runs, **options):
        return library.check(*runs or [self.runs], **options)

    def blocked(self, *runs, **options):
        """The devices that fail or are not measured."""
        rows = self.check(*runs, **options).dropna(subset="device_id")
        rows = rows[rows["verdict"].isin(["fail", "not_measured"])]
        return dict(zip(rows["device_id"], rows["verdict"], strict=True))

    def follow_advice(self, **options):
        """Run each re-test that is printed for a blocked device, and return the commands."""
        rows = self.check(**options).query("verdict in ['fail', 'not_measured']")
        printed = list(dict.fromkeys(one for line in rows["retest"] for one in commands.split(line)))
        for command in printed:
            self.night(command, after_days=0)
        return printed

    def ids(self, host):
        return [card.device_id for card in self.hosts[host].cards]
