"""Words the health faults and notes of `devices`."""

from fleetmark.orchestrator.analysis.health.faults import HealthFault


def sentence(fault: HealthFault) -> str:
    return fault.finding().text()


def note(text: str) -> str:
    return text
