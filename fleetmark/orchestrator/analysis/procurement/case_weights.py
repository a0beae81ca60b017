"""Weighs the cases on which two pools are compared."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from fleetmark.orchestrator.analysis.compare.pool_result import PoolResult
from fleetmark.orchestrator.analysis.record.comparability import CaseKey
from fleetmark.orchestrator.inputs.weights import Weight
from fleetmark.orchestrator.model.errors import suggest

TYPE_NAME = re.compile(r"(?<![a-z0-9])(tf|bf|bfloat|f|fp|float)(8|16|32)(?![a-z0-9])", re.IGNORECASE)
# The types that only newer GPUs have, each with the types that every GPU has and that rank GPUs much alike.
STAND_INS = {"tf32": ("f32", "f16"), "bf16": ("f16",), "f8": ("f16",)}


class _Share(NamedTuple):
    owner: str  # the pattern or the workload whose weight the case shares
    weight: float
    number_type: str  # empty if the label names none
    family: tuple[str, str]  # the same for cases that differ only in that, and share a weight


class CaseWeights:
    """The weight of each case. Without a weights file, the workloads weigh equally."""

    def __init__(self, results: Collection[PoolResult], weights: Sequence[Weight]) -> None:
        unmatched = [weight for weight in weights if not any(_fits(weight, result) for result in results)]
        for weight in unmatched:
            if not weight.may_be_total or len(unmatched) == len(weights):
                hint = suggest(weight.name, {result.workload for result in results})
                raise weight.record.error(f"no case matches '{weight.name}'. {hint}")
        examples = {result.key: result for result in results}
        self._shares = {key: _share(result, weights) for key, result in examples.items()}

    def has_weight(self, case: CaseKey) -> bool:
        return self._shares[case].weight > 0

    def owner(self, case: CaseKey) -> str:
        return self._shares[case].owner

    def required(self, cases: Collection[CaseKey]) -> list[CaseKey]:
        """Drop each case in tf32, bf16 or fp8 that is also among these in a type that every GPU has."""
        return self._without(cases, dict.fromkeys(STAND_INS, ("f32", "f16")))

    def counted(self, cases: Collection[CaseKey]) -> list[CaseKey]:
        """Drop each case in tf32, bf16 or fp8 that has its stand-in among these.

        That holds also where no older GPU is compared, so that all pools are scored on the same cases.
        """
        return self._without(cases, STAND_INS)

    def _without(self, cases: Collection[CaseKey], stand_ins: Mapping[str, tuple[str, ...]]) -> list[CaseKey]:
        shares = {case: self._shares[case] for case in cases}
        present = {(share.family, share.number_type) for share in shares.values()}
        return [
            case
            for case, share in shares.items()
            if not any((share.family, other) in present for other in stand_ins.get(share.number_type, ()))
        ]

    def of(self, cases: Collection[CaseKey]) -> dict[CaseKey, float]:
        """Divide each weight among those of the cases that share it. The results sum to 1."""
        shares = {case: self._shares[case] for case in cases}
        sharing = Counter(share.owner for share in shares.values())
        divided = {case: share.weight / sharing[share.owner] for case, share in shares.items()}
        total = sum(divided.values())
        return {case: weight / total for case, weight in divided.items()}


def _fits(weight: Weight, result: PoolResult) -> bool:
    return weight.fits(result.case, result.workload)


def _share(result: PoolResult, weights: Sequence[Weight]) -> _Share:
    """Find the line whose weight a case shares. Where lines overlap, the last holds."""
    line = next((weight for weight in reversed(weights) if _fits(weight, result)), None)
    number_type = ""
    if named := TYPE_NAME.search(result.case):
        kind, bits = named[1].lower(), named[2]
        number_type = (kind[:2] if kind.startswith(("tf", "bf")) else "f") + bits
    family = (line.name if line else "", TYPE_NAME.sub("", result.case))
    if line:
        return _Share(line.name, line.weight, number_type, family)
    return _Share(result.workload, 0.0 if weights else 1.0, number_type, family)
