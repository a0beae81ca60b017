"""Masks a run whose secrets were stored, as it is read. Its cases get the ids that they would have today."""

import itertools
import json
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator.model import identity, masking
from fleetmark.orchestrator.model.manifest import Manifest, PlannedCase
from fleetmark.orchestrator.model.masking import Secrets
from fleetmark.orchestrator.model.secret_patterns import HINT
from fleetmark.orchestrator.store import schema

CASE_COLUMNS = ["workload", "workload_version", "params", "case", "case_id", "parent_case_id"]
TEXT_COLUMNS = ("message", "nccl_settings", "fault")
HARMLESS_HEADINGS = ("key", "pass")
MAX_ID_GUESSES = 4096


class StoredSecrets:
    """The secrets of one run, as found in its plan and its measurements. `manifest` is the masked one."""

    def __init__(self, manifest: Manifest, measurements: pa.Table) -> None:
        self.manifest = manifest
        self._secrets: Secrets | None = None
        self.new_ids = dict(manifest.get("former_case_ids", {}))
        self._cases: dict[str, PlannedCase] = {}  # the masked names, by the stored id
        if manifest.get("is_masked"):
            return
        variables = masking.in_environment()
        self._secrets = masking.joined(self._mask_cases(measurements, variables), variables.values())
        self.manifest = self._masked_manifest(self._secrets, variables)

    def table(self, table: pa.Table) -> pa.Table:
        """Mask any of the run's tables. The work is done once for each distinct text."""
        if self._secrets is None:
            return table
        if self._cases and "case_id" in table.column_names:
            ids = pa.array(list(self._cases), pa.string())
            places = pc.index_in(table["case_id"].cast(pa.string()), ids)
            for name in {"case", "params"}.intersection(table.column_names):
                masked = pa.array([dict(case)[name] for case in self._cases.values()], pa.string())
                stored = table[name].cast(pa.string())
                column = pc.if_else(stored.is_valid(), pc.coalesce(masked.take(places), stored), stored)
                table = schema.with_column(table, name, column)
        for name in ("case_id", "parent_case_id") if self.new_ids else ():
            table = _map_column(table, name, "", lambda old: self.new_ids.get(old, old))
        # An import's names are free text. Masking by name could make two of them alike.
        for name in ("case", "workload") if "imported_from" in self.manifest else ():
            table = _map_column(table, name, _hint(self._secrets), partial(self._secrets.text, by_name=False))
        for name in TEXT_COLUMNS:
            table = _map_column(table, name, _hint(self._secrets), self._secrets.text)
        return table

    def _mask_cases(self, measurements: pa.Table, variables: Mapping[str, str]) -> list[Secrets]:
        """Work out the masked names of each case that has secrets, and return those."""
        planned = {case["case_id"]: case for case in self.manifest.get("sweep", {}).get("cases", [])}
        is_import = "imported_from" in self.manifest

        def secrets_of(cases: Mapping[str, Any]) -> dict[str, Secrets]:
            named = [(case["workload"], _parsed(case["params"], is_import)) for case in cases.values()]
            return dict(zip(cases, masking.of_cases(named, variables.values()), strict=True))

        if is_import or not planned:
            hint = _hint(Secrets(variables.values()))
        elif self.new_ids or any(secrets.values for secrets in secrets_of(planned).values()):
            hint = ""  # the rows add a server's loads and a command's benchmarks
        else:
            return []
        cases: dict[str, Any] = dict(planned)
        for row in _cases_matching(measurements, hint):
            cases.setdefault(row["case_id"], row)
        parents = {key: case for key, case in cases.items() if case.get("parent_case_id") not in cases}
        # Mask the two sets separately, because a resumed run may have one case under its old and new id.
        by_id = secrets_of({key: case for key, case in parents.items() if key in self.new_ids})
        by_id |= secrets_of({key: case for key, case in parents.items() if key not in self.new_ids})
        for case_id, case in cases.items():
            secrets = by_id.get(case_id) or by_id.get(case["parent_case_id"]) or Secrets()
            if secrets.values:
                self._cases[case_id] = _masked_case(case, secrets)
                self.new_ids.setdefault(case_id, self._cases[case_id]["case_id"])
        for old, new in self.manifest.get("former_case_ids", {}).items():  # a resume has masked the plan
            if new in planned:
                self._cases[old] = planned[new]
        return list(by_id.values())

    def _masked_manifest(self, secrets: Secrets, variables: Mapping[str, str]) -> Manifest:
        manifest = self.manifest.copy()
        if self.new_ids:
            manifest["former_case_ids"] = self.new_ids
        if "cases" in manifest.get("sweep", {}):
            cases = [case | self._cases.get(case["case_id"], {}) for case in manifest["sweep"]["cases"]]
            manifest["sweep"] = {**manifest["sweep"], "cases": cases}
        if request := manifest.get("request"):
            manifest["request"] = masking.request(request, secrets, variables)
        if "warnings" in manifest:
            manifest["warnings"] = list(map(secrets.text, manifest["warnings"]))
        return manifest


def _masked_case(case: Mapping[str, Any], secrets: Secrets) -> PlannedCase:
    """Mask a case's names. An import's case keeps its id, which was not made from its parameters."""
    params = _parsed(case["params"])
    masked, case_id = secrets.params(params), case["case_id"]

    def id_of(values: Mapping[str, Any], names: tuple[str, ...]) -> str:
        return identity.case_id(
            case["workload"], case["workload_version"], {key: values[key] for key in names}
        )

    # An id leaves out the parameters at their defaults, which a run doesn't record. So try subsets of
    # the label's parameters until one gives the stored id.
    shown = [name for name in params if f"{name}=" in case["case"]]
    subsets = (names for size in range(len(shown), -1, -1) for names in itertools.combinations(shown, size))
    for names in itertools.chain([tuple(params)], itertools.islice(subsets, MAX_ID_GUESSES)):
        if id_of(params, names) == case["case_id"]:
            case_id = id_of(masked, names)
            break
    label = secrets.label(case["case"], params)
    return {"case_id": case_id, "case": label, "params": identity.canonical(masked)}


def _parsed(params: str, is_import: bool = False) -> dict[str, Any]:
    """Read a case's parameters. In an imported table, a column such as `key` holds no secret."""
    try:
        values = dict(json.loads(params, parse_constant=str))
    except (ValueError, TypeError):  # the file was edited
        return {}
    return {
        name: value for name, value in values.items() if not (is_import and name.lower() in HARMLESS_HEADINGS)
    }


def _hint(secrets: Secrets) -> str:
    """Return a regex, for Python or Arrow, that any text with a secret matches."""
    words = (max(re.findall(r"[A-Za-z0-9]+", value), key=len, default="")[:32] for value in secrets.values)
    return "|".join([HINT, *words])


def _matching(column: pa.ChunkedArray, hint: str) -> pa.Array:
    """Return the distinct texts of a column that match a regex."""
    distinct = column.unique().cast(pa.string()).drop_null()
    return (
        distinct.filter(pc.match_substring_regex(distinct, hint, ignore_case=True))
        if len(distinct)
        else distinct
    )


def _cases_matching(measurements: pa.Table, hint: str) -> list[dict[str, Any]]:
    """List the distinct cases whose parameters may have a secret."""
    suspects = _matching(measurements["params"], hint)
    if not len(suspects):
        return []
    rows = measurements.select(CASE_COLUMNS).filter(pc.is_in(measurements["params"], suspects))
    return rows.unify_dictionaries().group_by(CASE_COLUMNS, use_threads=False).aggregate([]).to_pylist()


def _map_column(table: pa.Table, name: str, hint: str, change: Callable[[str], str]) -> pa.Table:
    """Apply `change` to the texts of a column that match `hint`, if the table has that column."""
    if name not in table.column_names or table[name].null_count == table.num_rows:
        return table
    old = _matching(table[name], hint)
    new = pa.array(map(change, old.to_pylist()), pa.string())
    if new.equals(old):
        return table
    stored = table[name].cast(pa.string())
    column = pc.coalesce(new.take(pc.index_in(stored, old)), stored)
    return schema.with_column(table, name, column)
