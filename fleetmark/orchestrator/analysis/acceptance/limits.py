"""Holds figures to a limit. A published figure, a reference run and a contract's term each set one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from fleetmark.orchestrator.analysis.acceptance.findings import (
    MISSES_CRITERIA,
    POSSIBLY_SLOW,
    TOO_SLOW,
    UNCHECKED_CRITERION,
    Basis,
    Finding,
    Numbers,
    Verdict,
    limit_sentence,
    only_a_warning,
)
from fleetmark.orchestrator.model import formatting
from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.formatting import at_least_or_most, digits

SKIPPED_WORK = "It may have skipped the work, or the GPU model, data type or unit may be mislabelled."


@dataclass(frozen=True, kw_only=True)
class Limit:
    """A least or greatest allowed value, and what it rests on."""

    basis: Basis
    unit: str
    is_min: bool = True
    fail_at: float
    warn_at: float | None = None  # a stricter bar. A contract has none
    tolerance: float = 1e-9  # a share of `fail_at`, so that rounding fails no value that is right on it
    grounds: str = ""  # where the bars come from, as in "a healthy T4 gives 240 GB/s"

    def is_missed_by(self, values: pd.Series) -> pd.Series:
        """Mark the values that deserve a finding."""
        return self._fails(values) if self.warn_at is None else self._is_beyond(values, self.warn_at)

    def finding(
        self, row: Any, value: float, doubts: Sequence[str] = (), comparison: str | None = None
    ) -> Finding:
        """Judge and word a row whose value misses the limit.

        Any of `doubts` keeps it from failing its device, as does a noisy figure's if it reaches the limit.
        `comparison` replaces the first sentence, which by default gives the value and the grounds.
        """
        is_contract = self.basis == Basis.CRITERIA
        at_best = value * math.exp(row.doubt if self.is_min else -row.doubt)
        if not is_contract and self._fails(value) and not self._fails(at_best):
            doubts = [*doubts, Flag.NOISY.meaning]
        fails = self._fails(value) and not doubts
        bar = self.fail_at if fails or self.warn_at is None else self.warn_at
        measured, allowed = self._written(value, bar)
        required = at_least_or_most(allowed, self.is_min)
        if is_contract:
            # A doubtful figure neither meets the contract nor shows that the device can't.
            verdict = Verdict.FAIL if fails else Verdict.NOT_MEASURED
            problem = MISSES_CRITERIA if fails else UNCHECKED_CRITERION
            reason = f"the criteria require {required}."
            if doubts:
                reason += f" This can't fail the device, because {' and '.join(doubts)}."
            sentence = f"{row.case} gave {measured}; {reason}"
        else:
            verdict, problem = (Verdict.FAIL, TOO_SLOW) if fails else (Verdict.WARN, POSSIBLY_SLOW)
            if fails:
                reason = limit_sentence(allowed, self.is_min)
            elif doubts:
                reason = only_a_warning(doubts[0])
            else:
                reason = f"It should give {required}, but software or the site may explain the gap."
            sentence = f"{comparison or f'{row.case} gave {measured}; {self.grounds}.'} {reason}"
        return Finding(
            verdict,
            problem,
            sentence,
            device_id=row.device_id,
            case=row.case,
            basis=self.basis,
            measured=measured,
            required=required,
            numbers=Numbers(value, bar, self.unit),
            figure=None if is_contract else f"{measured} in {row.case}",
            kind=f"{self.basis} in {row.case}" if is_contract else self.basis,
            may_be_of_site=not is_contract,
        )

    def _fails(self, value: Any) -> Any:
        slack = self.tolerance * abs(self.fail_at)
        return self._is_beyond(value, self.fail_at - slack if self.is_min else self.fail_at + slack)

    def _is_beyond(self, value: Any, bar: float) -> Any:
        return value < bar if self.is_min else value > bar

    def _written(self, value: float, bar: float) -> tuple[str, str]:
        """Write a value and a bar with their unit, and with more digits if three would look equal."""
        if self.basis == Basis.REFERENCE:
            return formatting.value(value, self.unit), formatting.value(bar, self.unit)
        measured, allowed = digits(value), digits(bar)
        if measured == allowed:
            measured, allowed = f"{value:,.5g}", f"{bar:,.5g}"
        if self.basis == Basis.CRITERIA:
            allowed = f"{bar:g}"  # as the contract has it
        return f"{measured} {self.unit}".rstrip(), f"{allowed} {self.unit}".rstrip()
