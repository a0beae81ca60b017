"""A bare all-reduce benchmark. Arguments: seconds for each size, then sizes in KiB."""

import json
import statistics
import sys
import time

import torch
import torch.distributed as dist


def batch(buffer, calls):
    dist.barrier()
    started = time.perf_counter()
    for _ in range(calls):
        dist.all_reduce(buffer)
    seconds = torch.tensor([(time.perf_counter() - started) / calls])
    dist.broadcast(seconds, 0)
    return seconds.item()


dist.init_process_group("gloo")
figures = {}
for kib in map(int, sys.argv[2:]):
    buffer = torch.ones(kib * 256)
    batch(buffer, 10)
    each = batch(buffer, 20)
    calls = max(1, round(0.025 / each))
    figures[kib] = statistics.median(
        batch(buffer, calls) for _ in range(int(float(sys.argv[1]) / each / calls))
    )
if dist.get_rank() == 0:
    print(json.dumps(figures))
dist.destroy_process_group()
