"""Writes planned re-tests as shell commands."""

import shlex

from fleetmark.orchestrator.analysis.acceptance.retest_plans import RetestPlan


def command(plan: RetestPlan) -> str:
    """Write one re-test."""
    words = ["fleetmark", plan.command]
    if plan.sweep:
        words.append(plan.sweep)
    if plan.exhaustive:
        words.append("--exhaustive")
    options = {
        "--workload": plan.workloads,
        "--set": plan.overrides,
        "--duration": [plan.duration],
        "--device": ["cpu"] if plan.on_cpus else [],
        "--address": [plan.address],
        "--pool": [plan.pool],
        "--host": plan.hosts,
        "--output": [plan.output],
    }
    for flag, values in options.items():
        words += [word for value in values if value for word in (flag, value)]
    return shlex.join(words)
