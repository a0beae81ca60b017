"""Loads a sweep from a file, a suite or `--workload` options, and applies the command line's settings."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from fleetmark.orchestrator.inputs import yaml_nodes
from fleetmark.orchestrator.inputs.sweeps import command_line
from fleetmark.orchestrator.inputs.sweeps.entry import Entry, Setting
from fleetmark.orchestrator.inputs.sweeps.program_cases import request_fields
from fleetmark.orchestrator.inputs.sweeps.spec import EntrySpec, LimitSettings, SweepSettings, SweepSpec
from fleetmark.orchestrator.inputs.text_file import read_text
from fleetmark.orchestrator.inputs.yaml_nodes import YamlNode, match_name
from fleetmark.orchestrator.model import masking
from fleetmark.orchestrator.model.case import Command, Waits
from fleetmark.orchestrator.model.errors import InputError, suggest
from fleetmark.orchestrator.model.serving import Server

SUITES = {path.stem: path for path in sorted(Path(__file__).with_name("suites").glob("*.yaml"))}
DEFAULT_SUITE = "quick"
MAX_BYTES = 1 << 20  # far above any real sweep, and PyYAML is slow on more
# `--set` takes these names for parameters, since a user's workload may have parameters so named.
SETTINGS_WITH_OPTIONS = {"duration": "--duration", "pairing": "--exhaustive"}


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """A sweep whose keys and settings are valid. Its workloads and parameters are not yet checked."""

    name: str
    entries: list[Entry]
    overrides: dict[str, YamlNode]  # the parameters that `--set` gives to every workload that has them
    waits: Waits
    # Those of the environment's secrets that it has, by name. No other may travel with a submitted job.
    variables: dict[str, str] = field(default_factory=dict, repr=False)


@contextlib.contextmanager
def masking_errors() -> Iterator[None]:
    """Mask the secrets in an error about a sweep, which may quote any of its values."""
    try:
        yield
    except InputError as error:
        raise InputError(masking.message(str(error), by_name=False)) from None


@masking_errors()
def load(
    sweep: str | None,
    workloads: Sequence[str] = (),
    overrides: Sequence[str] = (),
    duration: str | None = None,
    exhaustive: bool = False,
) -> Sweep:
    """Load a file or suite, or else the `--workload` options. `overrides` are the `--set` options."""
    if sweep is not None and workloads:
        raise InputError("Give either a sweep or --workload, not both.")
    text = ""
    if workloads:
        root = command_line.parse_workloads(workloads)
        folder = Path.cwd()
        default_name = "command line"
    else:
        path = _locate(DEFAULT_SUITE if sweep is None else sweep)
        text = read_text(path, MAX_BYTES)
        root = yaml_nodes.parse(text, str(path))
        folder = path.parent.absolute()
        default_name = path.stem
    spec = SweepSpec.model_validate(root)

    setting_nodes, params = _split_overrides(overrides)
    if exhaustive:
        setting_nodes["pairing"] = YamlNode("exhaustive", "--exhaustive")
    forced = _validate_settings(setting_nodes)
    shared = _given_settings(spec)

    entries = [_entry(item, folder, shared | _given_settings(item) | forced) for item in spec.workloads]
    if duration is not None:
        entries = _with_duration(entries, _validate_settings({"duration": YamlNode(duration, "--duration")}))
    if workloads:
        entries = [_with_secrets(entry, params) for entry in entries]
    wait_keys = [declared.name for declared in fields(Waits)]
    waits = {key: setting.value for key, setting in (shared | forced).items() if key in wait_keys}
    written = "\n".join([text, *workloads, *overrides])
    return Sweep(
        name=spec.name or default_name,
        entries=entries,
        overrides=command_line.unmasked(params),
        waits=Waits(**waits),
        variables={
            name: value
            for name, value in masking.in_environment().items()
            if value in written or f"<secret:{name}>" in written
        },
    )


def _with_secrets(entry: Entry, overrides: dict[str, YamlNode]) -> Entry:
    """Put back the secrets of a `--workload` option, except those that `--set` replaces."""
    own = {key: node for key, node in entry.params.items() if match_name(key, overrides) is None}
    return replace(entry, params=entry.params | command_line.unmasked(own))


def _locate(sweep: str) -> Path:
    """Return the path of a suite, or of a file."""
    if sweep in SUITES:
        return SUITES[sweep]
    if os.path.exists(sweep) or os.sep in sweep or "." in sweep:
        if sweep.endswith(".py"):
            raise InputError(f"{sweep} is a Python file, not a sweep. Run it with --workload {sweep}.")
        return Path(sweep)
    raise InputError(f"'{sweep}' is neither a file nor a suite. {suggest(sweep, SUITES)}")


def _split_overrides(options: Sequence[str]) -> tuple[dict[str, YamlNode], dict[str, YamlNode]]:
    """Sort what the `--set` options assign into settings and workloads' parameters."""
    settings: dict[str, YamlNode] = {}
    params: dict[str, YamlNode] = {}
    for option in options:
        for key, node in command_line.parse_override(option).items():
            if key in SweepSettings.model_fields and key not in SETTINGS_WITH_OPTIONS:
                settings[key] = node
            else:
                params.pop(match_name(key, params) or key, None)
                params[key] = node
    return settings, params


def _validate_settings(nodes: dict[str, YamlNode]) -> dict[str, Setting]:
    """Validate settings from the command line, by the rules for those in a file."""
    if not nodes:
        return {}
    return _given_settings(SweepSettings.model_validate(YamlNode(nodes, "the command line")))


def _given_settings(section: LimitSettings) -> dict[str, Setting]:
    return {
        key: Setting(getattr(section, key), node)
        for key, node in section.nodes.items()
        if key in SweepSettings.model_fields
    }


def _entry(spec: EntrySpec, folder: Path, settings: dict[str, Setting]) -> Entry:
    entry = Entry(
        node=spec.node,
        folder=folder,
        settings={key: setting for key, setting in settings.items() if key in LimitSettings.model_fields},
        name=spec.nodes.get("name"),
        file=spec.nodes.get("file"),
        params=spec.params,
        device=spec.device,
        command=_command(spec, folder),
        items=spec.parse.nodes.get("items") if spec.parse else None,
        version=spec.version,
        server=_server(spec, folder),
        group=spec.group,
    )
    entry.check_min_time()
    return entry


def _server(spec: EntrySpec, folder: Path) -> Server | None:
    if spec.serve is None:
        return None
    request = request_fields(spec.request)
    return Server(
        argv=spec.serve, loads=(), cwd=str(folder), request=request, stall_timeout=spec.stall_timeout
    )


def _command(spec: EntrySpec, folder: Path) -> Command | None:
    if spec.command is None:
        return None
    command = Command(argv=spec.command, cwd=str(folder), repeat=spec.repeat)
    if spec.parse is None:
        return command
    return replace(
        command,
        parser=spec.parse.parser,
        regex=spec.parse.regex,
        json_key=spec.parse.json_key,
        metrics=tuple((name, node.value) for name, node in spec.parse.metrics.items()),
        unit=spec.parse.unit,
        higher_is_better=bool(spec.parse.higher_is_better),
        fail=spec.parse.fail,
        item_name=spec.parse.item_name,
    )


def _with_duration(entries: list[Entry], duration: dict[str, Setting]) -> list[Entry]:
    """Replace the durations that the sweep has. If it has none, make every entry a burn-in."""
    has_burn_in = any("duration" in entry.settings for entry in entries)
    updated = []
    for entry in entries:
        if has_burn_in and "duration" not in entry.settings:
            updated.append(entry)
        else:
            updated.append(replace(entry, settings=entry.settings | duration))
    return updated
