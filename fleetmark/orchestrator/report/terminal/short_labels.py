"""Names each case in a few words, such as `gemm f16`: only what tells it from the others."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence

from fleetmark.orchestrator.analysis.compare.pool_result import PoolResult
from fleetmark.orchestrator.analysis.record.comparability import CaseKey
from fleetmark.orchestrator.report.terminal.headings import CASE_ID_DIGITS, Fact, label_facts

# These values mean nothing without their parameter's name.
VAGUE_VALUES = ("true", "false", "null", "yes", "no", "on", "off", "none", "auto", "default")
# What is added, in this order, to labels that would be the same.
DISTINCTIONS: Sequence[Callable[[PoolResult], str | None]] = (
    lambda case: case.implementation,
    lambda case: case.variant,
    lambda case: case.node_load,
    lambda case: f"v{case.workload_version}",
    lambda case: f"#{case.case_id[:CASE_ID_DIGITS]}",
)


def short_labels(results: Sequence[PoolResult], files: Collection[tuple[str, str]]) -> dict[CaseKey, str]:
    """Return a different label for each case. `files` are the names and digests of the cases' inputs."""
    cases: dict[CaseKey, PoolResult] = {}
    for result in results:
        if result.key not in cases or (result.rate_unit and not cases[result.key].rate_unit):
            cases[result.key] = result
    facts = {key: label_facts(case, files) for key, case in cases.items()}
    sizes = Counter(case.workload for case in cases.values())
    uses = Counter((cases[key].workload, fact) for key in cases for fact in facts[key])

    alike: dict[str, list[PoolResult]] = defaultdict(list)
    for key, case in cases.items():
        words = [
            short_word(fact)
            for fact in sorted(facts[key], key=lambda fact: fact.name == "burn-in")
            if _is_essential(fact, case)
            or (uses[case.workload, fact] < sizes[case.workload] and fact.name != "implementation")
        ]
        # An imported name such as conv[3x3] fp16 stays as it was written.
        is_whole = case.workload + "".join(words) == case.case and "[" in case.case
        alike[case.case if is_whole else " ".join([case.workload, *words])].append(case)
    labels: dict[CaseKey, str] = {}
    for label, group in alike.items():
        labels |= _told_apart(label, group)
    return {key: labels[key] for key in cases}


def _is_essential(fact: Fact, case: PoolResult) -> bool:
    """Say whether the figure can't be read without a fact, even if all the workload's cases share it."""
    return fact.name in (None, "burn-in", "group") or (fact.name == "dtype" and case.rate_unit == "FLOP/s")


def short_word(fact: Fact) -> str:
    """Write a fact without its parameter's name, if the value is clear by itself."""
    return fact.text if fact.text[:1].isalpha() and fact.text.lower() not in VAGUE_VALUES else str(fact)


def _told_apart(label: str, cases: Sequence[PoolResult]) -> dict[CaseKey, str]:
    remarks: dict[CaseKey, tuple[str | None, ...]] = {case.key: () for case in cases}
    for distinction in DISTINCTIONS:
        longer = {case.key: (*remarks[case.key], distinction(case)) for case in cases}
        if len(set(longer.values())) > len(set(remarks.values())):
            remarks = longer
    joined = {key: ", ".join(filter(None, own)) for key, own in remarks.items()}
    return {key: f"{label} ({text})" if text else label for key, text in joined.items()}
