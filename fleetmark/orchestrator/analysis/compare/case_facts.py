"""Reads from a result's label and unit what work it is of, and on how many GPUs."""

import re

from fleetmark.orchestrator.analysis.compare.pool_result import PoolResult
from fleetmark.orchestrator.model import units
from fleetmark.orchestrator.model.measurement import IMPORTED

NOT_ITEMS = ("flop/s", "b/s", "bit/s", "gop/s", "top/s", "io/s")
# One of these does more at a larger batch, as does a call that is only timed.
STEPS = re.compile(r"(steps?|its?|iters?|iterations?|batch(es)?|calls?|updates?)/s")
UNIT_SPELLINGS = {
    "tok/s": "tokens/s",
    "token/s": "tokens/s",
    "img/s": "images/s",
    "req/s": "requests/s",
    "fps": "frames/s",
    "qps": "queries/s",
    "rps": "requests/s",
}
# Whole words, so that `constraint` and `pretrained` are none. `train=false` says the opposite.
TRAINING = re.compile(
    r"(?<![a-z])((pre)?train(ing|er)?|fine.?tun(e|ing)|sft|ddp|[fh]sdp)(?![a-z]|\w*=(false|no|0)\b)",
    re.IGNORECASE,
)
INFERENCE = re.compile(r"(?<![a-z])(infer(ence)?|serv(e|er|ing)|decode|prefill)(?![a-z])", re.IGNORECASE)


def is_imported(result: PoolResult) -> bool:
    return result.implementation == IMPORTED


def is_training(result: PoolResult) -> bool:
    """Say whether a label names training, or is of a Python group workload and names no inference."""
    name = f"{result.workload} {result.case}"
    is_group = result.counts_per_rank or "group=device" in result.case
    return bool(TRAINING.search(name) or (is_group and not INFERENCE.search(name)))


def facts_of(result: PoolResult) -> list[str]:
    """Split a label into its parameters. Unlike `params`, the label has them for an import too."""
    text = result.case
    if text.lower() == result.workload.lower() or text.lower().startswith(f"{result.workload.lower()}["):
        text = text[len(result.workload) :]
    return [fact.strip() for fact in re.split(r"[\[\]]|,(?=\s*[\w.-]+=)", text) if fact.strip()]


def parameter_of(fact: str) -> str:
    name, is_parameter, _ = fact.partition("=")
    return name.strip().lower().replace("-", "_") if is_parameter else ""


def stated(result: PoolResult, parameter: str) -> int:
    """Return the count that a label gives for a parameter, or 0."""
    texts = (fact.partition("=")[2] for fact in facts_of(result) if parameter_of(fact) == parameter)
    return next((int(text) for text in texts if text.isdecimal()), 0)


def imported_gpus_per_host(result: PoolResult, gpus: int) -> int:
    """Return how many GPUs of an imported system share a host: as `nodes` says, or else as is usual."""
    if (nodes := result.nodes or stated(result, "nodes")) and gpus % nodes == 0:
        return gpus // nodes
    return min(gpus, 4 if re.search("GB[23]00|GH200", result.pool, re.IGNORECASE) else 8)


def rate_unit_of(result: PoolResult) -> str | None:
    """Return the base unit of a result's rate, such as `tokens/s`, if it has one."""
    unit = units.base((result.unit if result.higher_is_better else result.rate_unit) or "").unit
    return UNIT_SPELLINGS.get(unit, unit if unit.endswith("/s") else None)


def adds_up(unit: str | None) -> bool:
    """Say whether a rate counts items, of which twice as many GPUs can do twice as many."""
    return unit is not None and unit not in NOT_ITEMS and not STEPS.fullmatch(unit)


def without_ranks(variant: str | None) -> str:
    return re.sub(r" ?\d+ ranks", "", variant or "")
