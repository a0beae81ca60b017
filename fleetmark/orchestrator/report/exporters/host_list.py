"""Lists the hosts to drain or to resume, as words that are safe for `xargs scontrol` or `kubectl`."""

import re

from fleetmark.orchestrator.analysis.acceptance.assessment import Assessment, Judgement
from fleetmark.orchestrator.analysis.acceptance.findings import (
    MISSING_DEVICE,
    WRONG_TOGETHER,
    Finding,
    Verdict,
)
from fleetmark.orchestrator.analysis.acceptance.rules.faults import LOST
from fleetmark.orchestrator.analysis.acceptance.rules.pairs import SlowGpuLink
from fleetmark.orchestrator.analysis.acceptance.rules.reference_run import NOT_IN_REFERENCE
from fleetmark.orchestrator.model.formatting import count, listed

# One word that is no option, no range or list of Slurm's, and nothing that xargs or a shell would read.
PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")
EVERY_NODE = "ALL"  # to scontrol, in any case of letters


def failing_hosts(assessment: Assessment, fails_on_warning: bool) -> tuple[list[str], list[str]]:
    """Return the hosts with a failed, lost or missing GPU, and notes on what the list can't show.

    A device that was not measured may only have been busy, so it lists its host only if a warning would.
    A cause that the whole pool shares lists no host.
    """
    failing = {Verdict.FAIL, Verdict.NOT_MEASURED, Verdict.WARN} if fails_on_warning else {Verdict.FAIL}
    hosts, unmeasured, hostless = set(), set(), []
    for judgement in assessment.judgements:
        host = _host(judgement)
        own = [one for one in judgement.findings if not one.is_shared or judgement.device is None]
        is_failing = any(finding.verdict in failing or _is_gone(finding) for finding in own)
        if is_failing and host:
            hosts.add(host)
        elif is_failing:
            hostless.append(_subject(judgement))
        elif judgement.verdict == Verdict.NOT_MEASURED and host:
            unmeasured.add(host)
    listable, notes = _safe_names(hosts, "failing host")
    if hostless:
        notes.append(
            f"No single host is known for the findings about {listed(list(dict.fromkeys(hostless)))}."
        )
    if unmeasured - hosts:
        notes.append(
            f"Not fully measured, and not in the list of hosts: {listed(sorted(unmeasured - hosts))}. "
            "`--fail-on warn` lists these too."
        )
    return listable, notes


def passing_hosts(assessment: Assessment, fails_on_warning: bool) -> tuple[list[str], list[str]]:
    """Return the hosts that can return to service, and notes.

    Each of their devices passes or has only a warning, and so does each link that they are an end of.
    """
    passing = {Verdict.PASS} if fails_on_warning else {Verdict.PASS, Verdict.WARN}
    others = [
        one.findings[0] for one in assessment.judgements if not one.device and one.verdict not in passing
    ]
    links = {finding.nodes for finding in others if finding.nodes}
    pools = {finding.pool for finding in others if finding.problem in (WRONG_TOGETHER, NOT_IN_REFERENCE)}
    hosts, held = set(), set()
    for judgement in assessment.judgements:
        if (device := judgement.device) and device.host:
            hosts.add(device.host)
            is_at_a_link = any(finding.nodes in links for finding in judgement.findings)
            if judgement.verdict not in passing or is_at_a_link or device.pool in pools:
                held.add(device.host)
    return _safe_names(hosts - held, "passing host")


def _is_gone(finding: Finding) -> bool:
    return finding.device_id is not None and finding.problem in (MISSING_DEVICE, LOST)


def _safe_names(hosts: set[str], noun: str) -> tuple[list[str], list[str]]:
    """Return the hosts in order, without any that a command could misread, and a note on those."""
    unsafe = {host for host in hosts if not PLAIN_NAME.fullmatch(host) or host.upper() == EVERY_NODE}
    names = ", ".join(map(repr, sorted(unsafe)))
    left_out = count(len(unsafe), noun)
    note = f"The list of hosts leaves out {left_out} whose name a command could misread: {names}."
    return sorted(hosts - unsafe), [note] if unsafe else []


def _host(judgement: Judgement) -> str | None:
    """Return the one host that a judgement is about. Either end of a link between nodes may be good."""
    if judgement.device:
        return judgement.device.host
    finding = judgement.findings[0]
    return finding.nodes[0] if isinstance(finding, SlowGpuLink) else None


def _subject(judgement: Judgement) -> str:
    if judgement.device:
        return judgement.device.device_id
    finding = judgement.findings[0]
    if finding.nodes:
        return f"the link between {finding.node_names}"
    return f"the pool {finding.pool}" if finding.pool else "the fleet"
