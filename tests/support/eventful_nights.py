"""Random histories of a small fleet, in which all that `check` weighs across runs happens now and then."""

import itertools
import random
from datetime import timedelta

from fleetmark.orchestrator.model import identity
from fleetmark.orchestrator.model.run import Run
from fleetmark.orchestrator.store import schema
from tests.support import nights, runs

DEVICES, PER_HOST = 12, 2
SINGLE = [runs.case(f"gemm[n={n}]", params={"n": n}) for n in range(3)]
COMMAND = runs.case("command")
GROUPS = [runs.case(f"all_reduce[{scope}]", group=scope) for scope in ("node", "gpu_pairs", "pairs", "pool")]
MISHAPS = [
    *({"status": status, "value": None} for status in ("crashed", "oom", "lost", "busy", "not_run")),
    {"status": "unsupported", "value": None},
    {"status": "wrong_result"},
    {"status": "error", "value": None, "warnings": ["group_fault"]},
    *({"warnings": [flag]} for flag in ("throttled", "corrected_ecc", "ecc_errors", "noisy", "host_bound")),
    *[{"warnings": ["contended"], "value": 3.0}] * 3,
    *({"value": value} for value in (0.0, 0.5, 1.5, 2.0)),
    {"digest": "odd"},
    {"timing": "events"},
    {"gpu_busy_share": 0.5},
    {"pcie_width": 8},
    {"power_limit_w": 250},
    {"started_at": None},
    *({"node_peers": 0, "value": value} for value in (0.5, 1.0, 1.5)),
]
READINGS = [
    ("remap_failed", 1),
    ("remap_pending", 1),
    ("recovery_action", "reset"),
    ("ecc_mode", "off"),
    ("corrected_ecc", 500, "", 50),
    ("xid", 1, "79"),
    ("logged_xid", 1, "48"),
    ("port_flaps", 9, "mlx5_0:1", 3),
    ("port_state", "DOWN", "mlx5_0:1"),
    ("fan_alarm", 1, "fan1"),
]
AT_REST = [
    *(("remap_failed", 0), ("remap_pending", 0), ("recovery_action", "none"), ("ecc_mode", "on")),
    *(("corrected_ecc", 0), ("port_state", "ACTIVE", "mlx5_0:1"), ("port_rate", 400, "mlx5_0:1")),
]


class History:
    """One seed's runs. Some seeds have few mishaps and some many."""

    def __init__(self, seed):
        self._random = random.Random(seed)
        self._rate = self._random.choice([0.01, 0.04, 0.15])
        self._swaps = [0] * DEVICES
        self.runs = [self._night(number) for number in range(self._random.randint(4, 7))]

    def _happens(self, chance):
        return self._random.random() < chance

    def _night(self, number):
        run_id, began = f"{self._random.getrandbits(24):06x}", nights.FIRST_NIGHT + timedelta(days=number)
        manifest = {
            "format_version": 1,
            "run_id": run_id,
            "state": "finished",
            "started_at": began.isoformat(),
        }
        if self._happens(0.85):
            manifest["request"] = {}
        if self._happens(0.15):  # after the next nights
            began += timedelta(days=2.5)
            manifest["resumed_at"] = [began.isoformat()]
        devices = self._devices(run_id)
        if self._happens(0.2):  # a re-test
            devices = devices[:4]
            manifest["request"] = {"selection": {"hosts": sorted({device["host"] for device in devices})}}
        if self._happens(0.1):
            manifest["replaced_by"] = {devices[0]["device_id"]: devices[1]["device_id"]}
        cases = [case for case in (*SINGLE, COMMAND, *GROUPS) if self._happens(_chance_of(case))] or SINGLE
        manifest["sweep"] = {"name": "nightly", "device": "gpu", "cases": list(map(runs.planned, cases))}
        rows = [row for case in cases for row in self._rows(case, devices, self._conditions(began))]
        self._random.shuffle(rows)
        health = [row | {"read_at": began} for device in devices for row in self._health(device)]
        return Run(
            run_id,
            manifest,
            schema.table(devices, schema.DEVICES),
            schema.table(rows, schema.MEASUREMENTS),
            health=schema.table(health, schema.HEALTH),
        )

    def _devices(self, run_id):
        driver = "575.1" if self._happens(0.2) else "570.1"
        relabelled = f"node{self._random.randrange(DEVICES // PER_HOST)}" if self._happens(0.15) else None
        devices = []
        for n in range(DEVICES):
            host, index = f"node{n // PER_HOST}", n % PER_HOST
            self._swaps[n] += self._happens(self._rate / 3)
            name = f"{host}:{index}" if self._happens(self._rate / 3) else f"GPU-{n}.{self._swaps[n]}"
            pool = "spare" if host == relabelled else "A100"
            facts = {"name": nights.MODEL, "kind": "gpu", "index": index, "driver_version": driver}
            facts |= {"power_limit_w": 400, "default_power_limit_w": 400}
            if not self._happens(self._rate):
                devices.append(runs.device(name, pool, host, run_id) | facts)
        return devices

    def _conditions(self, began):
        """What all of a night's rows of one case have."""
        usual = {"timing": "gated", "gpu_busy_share": 0.99, "digest": "usual", "software_stack": "torch 2"}
        usual |= {
            "node_peers": 1,
            "pcie_width": 16,
            "pcie_gen": 4,
            "power_limit_w": 400,
            "flops": 1e9,
            "started_at": began,
        }
        changes = [
            {"implementation_version": 2},
            {"software_stack": "torch 3", "digest": "other"},
            {"pcie_width": None},
            {"node_load": "alone"},
            {"node_peers": 0},
            {"params": '{"n":9}'},
            {"status": "unsupported", "value": None, "started_at": None},
        ]
        return usual | (self._random.choice(changes) if self._happens(0.25) else {})

    def _rows(self, case, devices, conditions):
        for group in self._groups(case, devices):
            attempts = 2 if self._happens(2 * self._rate) else 1
            for attempt in range(1, attempts + 1):
                reason = self._random.choice(["retry", "retest", "resume"]) if attempt > 1 else "first"
                for rank, device in enumerate(group):
                    fields = conditions | {"attempt_reason": reason}
                    if case.group:
                        group_id = identity.group_id(member["device_id"] for member in group)
                        fields |= {"group_id": group_id, "group_scope": case.group}
                        fields |= {"group_rank": rank, "group_size": len(group), "digest": None}
                    yield from self._attempt(case, device, attempt, fields)

    def _groups(self, case, devices):
        hosts = dict.fromkeys(device["host"] for device in devices)
        nodes = [[device for device in devices if device["host"] == host] for host in hosts]
        whole = [node for node in nodes if len(node) == PER_HOST]
        return {
            None: [[device] for device in devices],
            "node": nodes,
            "gpu_pairs": whole,
            "pairs": [first + second for first, second in itertools.pairwise(whole)],
            "pool": [devices, devices[1:]] if self._happens(0.2) else [devices],
        }[case.group]

    def _attempt(self, case, device, attempt, fields):
        reports_benchmarks = case is COMMAND and not self._happens(self._rate)
        for benchmark in ("read", "write") if reports_benchmarks else (None,):
            row = (
                runs.result(device, self._random.gauss(1, 0.004), case, attempt, benchmark=benchmark) | fields
            )
            if case is COMMAND and not benchmark:
                row |= {"status": "crashed", "value": None}
            elif self._happens(self._rate):
                row |= self._random.choice(MISHAPS)
            yield row

    def _health(self, device):
        if self._happens(0.1):
            return []
        readings = [(s, None, *part) if self._happens(0.3) else (s, v, *part) for s, v, *part in AT_REST]
        readings += [reading for reading in READINGS if self._happens(self._rate)]
        key = {"run_id": device["run_id"], "device_id": device["device_id"], "case_id": "", "seconds": 1.0}
        return [key | nights.reading(*reading) for reading in readings]


def _chance_of(case):
    """Pairs are slow to judge, so few nights have them."""
    return 0.15 if case.group in ("pairs", "gpu_pairs") else 0.8
