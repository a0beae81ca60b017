"""The name under which `run_ending` knows `verdict_text.self_judged`."""

from fleetmark.orchestrator.report.wording.verdict_text import self_judged as self_judged
