"""Weighs the pieces of work on which two pools are compared."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from fleetmark.orchestrator.analysis.procurement.works import Option, Work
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


class WorkWeights:
    """The weight of each piece of work. Without a weights file, the workloads weigh equally."""

    def __init__(self, options: Sequence[Option], weights: Sequence[Weight]) -> None:
        unmatched = [weight for weight in weights if not any(_fits(weight, option) for option in options)]
        for weight in unmatched:
            if not weight.may_be_total or len(unmatched) == len(weights):
                hint = suggest(weight.name, {option.result.workload for option in options})
                raise weight.record.error(f"no case matches '{weight.name}'. {hint}")
        shares = {option: _share(option, weights) for option in options}
        owners: dict[Work, set[str]] = defaultdict(set)
        for option, share in shares.items():
            owners[option.work].add(share.owner)
        # Cases that the user weighs apart, such as two batch sizes, are different work.
        self.options, self._shares = [], {}
        for option, share in shares.items():
            work = option.work
            if len(owners[work]) > 1:
                work = replace(work, conditions=(*work.conditions, share.owner), label=option.result.case)
            self.options.append(replace(option, work=work))
            self._shares[work] = share

    def has_weight(self, work: Work) -> bool:
        return self._shares[work].weight > 0

    def owner(self, work: Work) -> str:
        return self._shares[work].owner

    def required(self, works: Collection[Work]) -> list[Work]:
        """Drop the work in tf32, bf16 or fp8 that is also among these in a type that every GPU has."""
        return self._without(works, dict.fromkeys(STAND_INS, ("f32", "f16")))

    def counted(self, works: Collection[Work]) -> list[Work]:
        """Drop the work in tf32, bf16 or fp8 that has its stand-in among these.

        That holds also where no older GPU is compared, so that all pools are scored alike.
        """
        return self._without(works, STAND_INS)

    def _without(self, works: Collection[Work], stand_ins: Mapping[str, tuple[str, ...]]) -> list[Work]:
        shares = {work: self._shares[work] for work in works}
        present = {(share.family, share.number_type) for share in shares.values()}
        return [
            work
            for work, share in shares.items()
            if not any((share.family, other) in present for other in stand_ins.get(share.number_type, ()))
        ]

    def of(self, works: Collection[Work]) -> dict[Work, float]:
        """Divide each weight among the pieces of work that share it. The results sum to 1."""
        shares = {work: self._shares[work] for work in works}
        sharing = Counter(share.owner for share in shares.values())
        divided = {work: share.weight / sharing[share.owner] for work, share in shares.items()}
        total = sum(divided.values())
        return {work: weight / total for work, weight in divided.items()}


def _fits(weight: Weight, option: Option) -> bool:
    return any(
        weight.fits(label, option.result.workload) for label in (option.result.case, option.work.label)
    )


def _share(option: Option, weights: Sequence[Weight]) -> _Share:
    """Find the line whose weight a case shares. Where lines overlap, the last holds."""
    line = next((weight for weight in reversed(weights) if _fits(weight, option)), None)
    label, number_type = option.work.label, ""
    if named := TYPE_NAME.search(label):
        kind, bits = named[1].lower(), named[2]
        number_type = (kind[:2] if kind.startswith(("tf", "bf")) else "f") + bits
    family = (line.name if line else "", TYPE_NAME.sub("", label))
    if line:
        return _Share(line.name, line.weight, number_type, family)
    return _Share("" if weights else option.work.workload, 0.0 if weights else 1.0, number_type, family)
