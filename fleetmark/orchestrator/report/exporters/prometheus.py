"""Writes verdicts in Prometheus's text format, for node_exporter's textfile collector.

The collector drops a whole file that has a timestamp, a repeated series, or text that is not UTF-8.
"""

import io
import math
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from types import SimpleNamespace

from fleetmark.orchestrator.analysis.acceptance.findings import Verdict
from fleetmark.orchestrator.report.exporters.verdict_export import VerdictExport, visible

DEVICE = ("device_id", "host", "pool", "serial")
# The name of each gauge after `fleetmark_`, its labels and its meaning.
GAUGES = {
    "check_failed": ((), "1 if check exits with 1."),
    "run_timestamp_seconds": ((), "When the newest run was measured."),
    "devices": (("pool", "verdict"), "The devices of a pool that have this verdict."),
    "device_verdict": ((*DEVICE, "verdict"), "1 for the verdict of a device, and 0 for the others."),
    "device_measured_timestamp_seconds": (DEVICE, "When a device was last measured."),
    "device_measured_value": (
        (*DEVICE, "case", "unit"),
        "What was measured, in the gravest finding of a device.",
    ),
    "device_required_value": (
        (*DEVICE, "case", "unit"),
        "What was required, in the gravest finding of a device.",
    ),
    "fleet_findings": (("pool", "host", "case", "verdict"), "The findings about a link or a whole pool."),
}
COUNTS = ("devices", "fleet_findings")


def write_verdicts(export: VerdictExport) -> None:
    """Write every metric that has a value, as gauges."""
    from prometheus_client import generate_latest  # slow to import
    from prometheus_client.core import GaugeMetricFamily

    series: dict[tuple[str, ...], float] = defaultdict(float)
    for name, labels, value in _samples(export):
        key = (name, *(visible(str(label or ""), keep="\n") for label in labels))
        series[key] = series[key] + value if name in COUNTS else value
    gauges = {
        name: GaugeMetricFamily(f"fleetmark_{name}", meaning, labels=labels)
        for name, (labels, meaning) in GAUGES.items()
    }
    for (name, *texts), value in series.items():
        gauges[name].add_metric(texts, value)
    collector = SimpleNamespace(collect=lambda: [gauge for gauge in gauges.values() if gauge.samples])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # whatever the locale of a cron job
    sys.stdout.write(generate_latest(collector).decode())


def _samples(export: VerdictExport) -> Iterator[tuple[str, Sequence[str | None], float]]:
    """Yield a gauge's name, the values of its labels, and its value, which for COUNTS is to be added."""
    yield "check_failed", (), export.has_failed
    if export.measured_at:
        yield "run_timestamp_seconds", (), export.measured_at.timestamp()
    # Each verdict has a series, so that an alert sees a 0 rather than a series that went away.
    for row in export.rows:
        if row.device_id is not None:
            yield from (("devices", (row.pool, one), row.verdict == one) for one in Verdict)
    for row in export.shown_rows:
        if row.device_id is None:
            yield "fleet_findings", (row.pool, row.host, row.case, row.verdict), 1
            continue
        device = (row.device_id, row.host, row.pool, row.serial)
        yield from (("device_verdict", (*device, one), row.verdict == one) for one in Verdict)
        if row.measured_at:
            time = datetime.fromisoformat(row.measured_at)
            yield "device_measured_timestamp_seconds", device, time.timestamp()
        for name, value in (("measured", row.measured_value), ("required", row.required_value)):
            if value is not None and math.isfinite(value):
                yield f"device_{name}_value", (*device, row.case, row.unit), value
