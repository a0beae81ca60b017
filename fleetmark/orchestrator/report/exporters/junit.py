"""Writes verdicts as JUnit XML: a test suite for each pool, and a test case for each device."""

from collections import Counter, defaultdict
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from fleetmark.orchestrator.analysis.acceptance.findings import Verdict
from fleetmark.orchestrator.report.exporters.verdict_export import VerdictExport, visible
from fleetmark.orchestrator.report.wording.verdict_text import VerdictRow

NO_POOL = "fleet"
FACTS = (
    *("verdict", "basis", "host", "serial", "pci_address"),
    *("case", "measured_value", "required_value", "unit", "measured_at"),
)


def write_verdicts(export: VerdictExport) -> None:
    """Write the document, in ASCII, so that no locale can spoil a name."""
    by_pool: dict[str, list[VerdictRow]] = defaultdict(list)
    for row in export.shown_rows:
        by_pool[row.pool or NO_POOL].append(row)
    root = Element("testsuites", name="fleetmark check")
    for pool, rows in by_pool.items():
        suite = SubElement(root, "testsuite", name=_text(pool))
        seen: Counter[str] = Counter()
        for row in rows:
            # CI systems show only one of the cases that share a name.
            name = row.device_id or row.host or "the whole pool"
            seen[name] += 1
            if seen[name] > 1:
                name = f"{name} ({seen[name]})"
            case = SubElement(suite, "testcase", classname=_text(pool), name=_text(name))
            _describe(case, row, export.fails_on_warning)
        _add_counts(suite)
    _add_counts(root)
    ElementTree.indent(root)
    print('<?xml version="1.0" encoding="UTF-8"?>')
    print(ElementTree.tostring(root, encoding="us-ascii").decode())


def _describe(case: Element, row: VerdictRow, fails_on_warning: bool) -> None:
    """Add a row's outcome and facts. The facts are output, as Jenkins allows a test case no properties."""
    facts = {name: getattr(row, name) for name in FACTS}
    output = [f"{name}={visible(str(value), keep='')}" for name, value in facts.items() if value is not None]
    lines = [f"Host: {row.host}"] if row.host else []
    lines += row.findings
    if row.retest:
        lines.append(f"Re-test: {row.retest}")
    if row.verdict == Verdict.WARN and not fails_on_warning:
        output += ["", *lines]
    elif row.verdict != Verdict.PASS:
        tag = "error" if row.verdict == Verdict.NOT_MEASURED else "failure"
        outcome = SubElement(case, tag, type=row.verdict.value, message=_text(row.findings[0]))
        outcome.text = _text("\n".join(lines))
    SubElement(case, "system-out").text = _text("\n".join(output))


def _add_counts(element: Element) -> None:
    for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
        element.set(attribute, str(len(element.findall(f".//{tag}"))))


def _text(text: str) -> str:
    """Spell out the control characters that XML 1.0 can't hold, even as references."""
    return visible(text, keep="\n\t")
