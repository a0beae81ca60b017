"""Verifies the calls of a burn-in that follow the first."""

import dataclasses
import time
from typing import Any

from fleetmark.orchestrator.node.checks.verify_watcher import VerifyWatcher
from fleetmark.workloads import bits, verification
from fleetmark.workloads.api import Benchmark, CannotRun, WrongResult
from fleetmark.workloads.extras import BuiltIn

MAX_CHECKING_SHARE = 0.1  # of the time, for a reference that must be worked out anew
TRIALS = 3  # calls after the first that must give its bits, for an output to count as repeatable
MODEL_STEADY_CALLS = 100  # equal outputs in a row
MODEL_TOLERANCE = 0.1  # between two passes of a built-in model, whose kernels may add in any order


class OutputVerifier:
    """Compares a repeatable output bit for bit at every call, and verifies any other now and then."""

    def __init__(self, benchmark: Benchmark, first: Any) -> None:
        """`first` is the output that was verified."""
        self._benchmark = benchmark
        self.checked_calls = 0
        self.stray_outputs = 0  # outputs that passed the check, but differed after a run of equal ones
        self._was_steady: bool | None = None
        self._is_model = isinstance(benchmark, BuiltIn) and benchmark.checks_once
        if self._is_model:  # a first training step changes the weights, and no later one does
            first = self._call()
        self._bits = [piece.clone() for piece in bits.of(first)]
        self._values = [leaf.clone() for leaf in bits.leaves(first)] if self._is_model else []
        self._next_check_at = 0.0
        self._is_repeatable = bool(self._bits) and (
            benchmark.deterministic or self._is_model or self._trials_repeat()
        )
        has_check = bool(benchmark.expected or benchmark.verify) and not self._is_model
        has_exact_bits = bool(self._bits) and (benchmark.deterministic or self._is_model)
        self._has_nothing_to_call = not has_check and not has_exact_bits
        # A doubted `verify` is still called, as it may assert a part of what it was meant to check.
        is_doubted = isinstance(benchmark.verify, VerifyWatcher) and benchmark.verify.doubt is not None
        self.cannot_check = self._has_nothing_to_call or (is_doubted and not has_exact_bits)

    def check(self, output: Any) -> None:
        """Check one call's output, and raise `WrongResult` if it is wrong."""
        if self._has_nothing_to_call:
            return
        if not self._is_repeatable:
            if time.monotonic() >= self._next_check_at:
                self._verify_anew()
            return
        self.checked_calls += 1
        if bits.same(output_bits := bits.of(output), self._bits):
            return
        benchmark = self._benchmark
        if benchmark.deterministic:
            raise WrongResult(
                f"The output differs from the verified one {bits.difference(output_bits, self._bits)}."
            )
        if self._is_model:
            self._compare_model(output)
        elif benchmark.verify:
            verification.judge(benchmark, output)
        elif benchmark.expected:
            verification.compare(output, benchmark.expected(), benchmark.tolerance)
        if self._was_steady is None:  # an output that is not a model's was repeatable in its trials
            self._was_steady = not self._is_model or self.checked_calls > MODEL_STEADY_CALLS
        if self._was_steady:
            self.stray_outputs += 1

    def _compare_model(self, output: Any) -> None:
        """Compare a built-in model's output with its earlier one, in any order of rows."""
        got = list(bits.leaves(output))
        try:
            verification.compare(got, self._values, MODEL_TOLERANCE)
        except WrongResult:
            # On a GPU, spconv numbers its output voxels in any order.
            got, want = ([leaf.sort(dim=0).values for leaf in leaves] for leaves in (got, self._values))
            verification.compare(got, want, MODEL_TOLERANCE)

    def _trials_repeat(self) -> bool:
        """Tell whether a few more calls give the same bits. They are verified: one may be the fault."""
        repeated = []

        def run() -> Any:
            output = self._benchmark.run()
            repeated.append(bits.same(bits.of(output), self._bits))
            return output

        for trial in range(TRIALS):
            try:
                verification.run_and_verify(dataclasses.replace(self._benchmark, run=run))
            except WrongResult as wrong:
                if trial:
                    raise
                raise CannotRun(
                    f"Burn-in needs a check that holds for every call, and the second failed it. {wrong}"
                ) from wrong
        return all(repeated)

    def _call(self) -> Any:
        if self._benchmark.setup:
            self._benchmark.setup()
        return self._benchmark.run()

    def _verify_anew(self) -> None:
        """Verify a fresh call against its reference, and put the next check off to bound their cost."""
        started = time.monotonic()
        verification.run_and_verify(self._benchmark)
        self.checked_calls += 1
        self._next_check_at = started + (time.monotonic() - started) / MAX_CHECKING_SHARE
