"""Simulated actors that train. No figure here was measured."""

import math
from dataclasses import replace

from fleetmark.orchestrator.model.measurement import Attempt, Measurement, failure
from fleetmark.orchestrator.model.status import Status
from fleetmark.workloads.llm_train.shape import MODELS
from tests.support.showcase.actors import Actors, _conditions

# By pool: the dense peak in TFLOP/s, and the bus bandwidths within a node and between nodes in GB/s.
CLUSTERS = {"A100": (312, 215, 88), "V100": (125, 110, 11)}


class TrainingActors(Actors):
    async def run(self, device_id, case):
        if case.workload != "llm_train":  # a ceiling
            return await super().run(device_id, case)
        _, card = self._cards[device_id]
        self._calls[device_id] += 1
        shape, strategy = MODELS[case.params["model"]], case.params["strategy"]
        ranks = case.rank_info.size if case.group else 1
        memory = shape.peak_bytes(strategy, ranks)
        if shape.dtype not in card.tflops:
            return Attempt([failure(Status.UNSUPPORTED, f"{card.name} has no {shape.dtype}.")])
        if memory > card.gib << 30:
            why = f"With {strategy}, this model needs {memory / 2**30:.0f} GiB on each device."
            return Attempt([failure(Status.UNSUPPORTED, why)])

        peak, within, between = CLUSTERS[card.pool]
        flops = shape.flops_per_token * shape.tokens
        compute = flops / (0.6 * card.tflops[shape.dtype] * 1e12)
        sent = shape.parameters * (10 if strategy == "fsdp" else 8) * (ranks - 1) / ranks
        bandwidth = between / (1 + 0.15 * math.log2(case.nodes)) if case.nodes else within
        wait = 0.4 * sent / bandwidth / 1e9  # the rest is hidden behind the arithmetic
        group = case.rank_info.rendezvous if case.group else device_id  # whose ranks all have one time
        measurement = self._timed(compute + wait, case.case_id, group)
        metrics = {
            "tokens_per_second": shape.tokens * ranks / measurement.value,
            "mfu": flops / measurement.value / peak / 1e12,
            "compute_seconds": compute,
            "compute_uncertainty": 0.002,
            "wait_seconds": max(0, measurement.value - compute),
        }
        work = Measurement(
            flops=flops,
            item_count=shape.tokens,
            item_name="tokens",
            dtype=shape.dtype,
            peak_memory_bytes=memory,
        )
        measurement = replace(measurement, metrics=metrics, started_at=self._began).filled_from(work)
        return Attempt([measurement.filled_from(_conditions(card, case, measurement))])
