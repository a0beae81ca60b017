"""Writes verdicts in Prometheus's text format, for node_exporter's textfile collector.

The collector drops a whole file that has a timestamp, a repeated series, or text that is not UTF-8.
"""

import io
import math
import sys
from collections import Counter
from collections.abc import Mapping
from datetime import datetime

from fleetmark.orchestrator.analysis.acceptance.findings import Verdict
from fleetmark.orchestrator.report.exporters.verdict_export import VerdictExport, visible

Labels = tuple[tuple[str, str], ...]


def write_verdicts(export: VerdictExport) -> None:
    """Write every metric, as gauges."""
    device_verdicts: dict[Labels, float] = {}
    measured: dict[Labels, float] = {}
    required: dict[Labels, float] = {}
    times: dict[Labels, float] = {}
    other_findings: Counter[Labels] = Counter()
    for row in export.shown_rows:
        if row.device_id is None:
            other_findings[_labels(pool=row.pool, host=row.host, case=row.case, verdict=row.verdict)] += 1
            continue
        device = _labels(device_id=row.device_id, host=row.host, pool=row.pool, serial=row.serial)
        # Each verdict has a series, so that an alert sees a 0 rather than a series that went away.
        for verdict in Verdict:
            device_verdicts[device + _labels(verdict=verdict)] = int(row.verdict == verdict)
        if row.measured_at:
            times[device] = datetime.fromisoformat(row.measured_at).timestamp()
        for series, value in ((measured, row.measured_value), (required, row.required_value)):
            if value is not None and math.isfinite(value):
                series[device + _labels(case=row.case, unit=row.unit)] = value

    counts = Counter((row.pool, row.verdict) for row in export.rows if row.device_id is not None)
    pools = dict.fromkeys(pool for pool, _ in counts)
    devices = {
        _labels(pool=pool, verdict=verdict): counts[pool, verdict] for pool in pools for verdict in Verdict
    }
    newest_run: dict[Labels, float] = {(): export.measured_at.timestamp()} if export.measured_at else {}

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # whatever the locale of a cron job
    _write("check_failed", "1 if check exits with 1.", {(): int(export.has_failed)})
    _write("run_timestamp_seconds", "When the newest run was measured.", newest_run)
    _write("devices", "The devices of a pool that have this verdict.", devices)
    _write("device_verdict", "1 for the verdict of a device, and 0 for the others.", device_verdicts)
    _write("device_measured_timestamp_seconds", "When a device was last measured.", times)
    _write("device_measured_value", "What was measured, in the gravest finding of a device.", measured)
    _write("device_required_value", "What was required, in the gravest finding of a device.", required)
    _write("fleet_findings", "The findings about a link or a whole pool.", other_findings)


def _labels(**values: str | None) -> Labels:
    return tuple((name, _escaped(value or "")) for name, value in values.items())


def _escaped(text: str) -> str:
    """Write a label's value. The format has escapes for a backslash, a quote and a line feed only."""
    return visible(text, keep="\n").replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")


def _write(name: str, meaning: str, series: Mapping[Labels, float]) -> None:
    if not series:
        return
    print(f"# HELP fleetmark_{name} {meaning}")
    print(f"# TYPE fleetmark_{name} gauge")
    for labels, value in series.items():
        pairs = ",".join(f'{label}="{text}"' for label, text in labels)
        print(f"fleetmark_{name}{{{pairs}}} {value}" if pairs else f"fleetmark_{name} {value}")
