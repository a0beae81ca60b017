"""Training at several sizes, as a run in memory. No figure here was measured."""

import numpy as np

from tests.support.fleets import simulated

TOKENS = 1000  # of one rank in a step


def trained(pool, seconds, per_host=4, label="llm_train[group={},model=m,strategy=ddp]", **columns):
    """`seconds` has the time of a step by the devices in a group: one number, or one for each device."""
    sizes = np.array(list(seconds))
    devices = max(*sizes, per_host, *(np.size(times) for times in seconds.values()))
    groups = ["device" if n == 1 else "node" if n == per_host else f"{n // per_host}_nodes" for n in sizes]
    labels = [label.format(group) for group in groups]

    def of_groups(values):
        return np.where(sizes > 1, np.array(values, object), None)

    columns = {
        "case": labels,
        "case_id": labels,
        "workload": label.partition("[")[0],
        "item_count": TOKENS,
        "item_name": "tokens",
        "power_w": 300,
        "group_size": of_groups(sizes.tolist()),
        "group_scope": of_groups(["node" if group == "node" else "pool" for group in groups]),
        "group_id": of_groups([[f"{pool}-{n}-{device // n}" for n in sizes] for device in range(devices)]),
    } | columns
    values = np.column_stack([np.broadcast_to(times, devices) for times in seconds.values()])
    return simulated(values, pool, per_host, **columns)
