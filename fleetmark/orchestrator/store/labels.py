"""Applies `LABEL=RUN` and `--pool` to runs that were read. Nothing stored is changed."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator.model.errors import InputError, suggest
from fleetmark.orchestrator.model.gpus.names import LABEL_SEPARATOR
from fleetmark.orchestrator.model.pool_matching import fits_pool
from fleetmark.orchestrator.model.run import AnyRun
from fleetmark.orchestrator.store import schema

# A path or a URI that has `=` in it has a slash or a colon before that.
LABELLED = re.compile(r"([^=/\\:]+)=(.+)", re.DOTALL)


def split_label(argument: str) -> tuple[str, str]:
    """Split `LABEL=RUN`. There is no label if a folder has that very name, such as `date=2026-03-01`."""
    match = LABELLED.fullmatch(argument)
    if not match or os.path.exists(argument):
        return "", argument
    return match[1].strip(), match[2]


def with_label(run: AnyRun, label: str) -> AnyRun:
    """Put the label before the name of each of the run's pools."""
    if not label:
        return run

    def labelled(table: pa.Table) -> pa.Table:
        pools = pc.binary_join_element_wise(label, table["pool"], LABEL_SEPARATOR)
        return schema.with_column(table, "pool", pools)

    return replace(run, label=label, devices=labelled(run.devices), measurements=labelled(run.measurements))


def with_only_pools(runs: Iterable[AnyRun], patterns: Sequence[str]) -> Iterator[AnyRun]:
    """Keep the devices of the pools that fit a pattern, and the runs that have any. Each must fit some."""
    all_pools = set()
    for run in runs:
        pools = run.devices["pool"].unique().to_pylist()
        all_pools.update(pools)
        if kept := [pool for pool in pools if any(fits_pool(pattern, pool) for pattern in patterns)]:
            is_kept = pc.field("pool").isin(pa.array(kept, pa.string()))
            devices = run.devices.filter(is_kept)
            is_of_kept_device = pc.field("device_id").isin(devices["device_id"].combine_chunks())
            yield replace(
                run,
                devices=devices,
                measurements=run.measurements.filter(is_kept),
                health=run.health and run.health.filter(is_of_kept_device),
                flagged_windows=run.flagged_windows and run.flagged_windows.filter(is_of_kept_device),
            )
    for pattern in patterns:
        if not any(fits_pool(pattern, pool) for pool in all_pools):
            raise InputError(f"No pool fits --pool {pattern}. {suggest(pattern, all_pools)}")
