"""A bare training loop over `llm_train`'s small model. Arguments: the seconds to time, and the strategy."""

import json
import statistics
import sys
import time

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard

from fleetmark.workloads.llm_train.model import Llama, initial_weight
from fleetmark.workloads.llm_train.shape import MODELS

SHAPE, CPU = MODELS["small"], torch.device("cpu")


def tokens_per_second(strategy, seconds):
    model = Llama(SHAPE, CPU).to_empty(device=CPU)
    for name, weight in model.named_parameters():
        weight.data.copy_(initial_weight(SHAPE, name, weight.shape, CPU))
    if strategy == "ddp":
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    else:
        for unit in (*model.stages, model):
            fully_shard(unit, reshard_after_forward=unit is not model.stages[-1])
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    def step():
        started = time.perf_counter()
        text = torch.randint(SHAPE.vocabulary, (SHAPE.batch, SHAPE.context + 1))
        optimiser.zero_grad()
        model(text[:, :-1], text[:, 1:]).backward()
        optimiser.step()
        return time.perf_counter() - started

    warm = torch.tensor([step() for _ in range(5)][-1])
    dist.broadcast(warm, 0)
    times = [step() for _ in range(max(6, int(seconds / warm)))]
    return SHAPE.tokens * dist.get_world_size() / statistics.median(times)


torch.set_num_threads(1)
dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
figure = tokens_per_second(sys.argv[2], float(sys.argv[1]))
if dist.get_rank() == 0:
    print(json.dumps(figure))
dist.destroy_process_group()
