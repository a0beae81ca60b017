"""What `run` and `submit` end with: the comparison, the verdict on the devices and the next command."""

from dataclasses import replace

from fleetmark.orchestrator.report.result import BoldMessage, Message, Result
from fleetmark.orchestrator.report.wording import run_ending
from fleetmark.orchestrator.session import ending
from fleetmark.orchestrator.session.commands import checking, comparing
from fleetmark.orchestrator.session.reading import read_record
from fleetmark.orchestrator.store.folder import Folder
from fleetmark.orchestrator.store.reader import read_run


def summarise(folder: Folder, is_brief: bool) -> Result:
    """Sum up a run that has ended. A preflight run has its verdicts in full instead of a comparison."""
    run = read_run(folder)
    checked = ending.verdicts(run)
    exit_code = ending.exit_code(run, checked)
    if ending.has_verdicts(run.manifest):
        result = checking.Checked(checked).result()
        messages = [Message(run_ending.next_step_after_preflight(checked, str(folder)))]
    else:
        result = comparing.of_record(read_record([folder]), is_brief=is_brief)
        messages = [
            BoldMessage(run_ending.verdict(checked)),
            Message(run_ending.next_step(checked, str(folder))),
        ]
    return replace(result, parts=[*result.parts, *messages], exit_code=exit_code)
