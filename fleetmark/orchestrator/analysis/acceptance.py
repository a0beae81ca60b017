"""A verdict for each device."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from fleetmark.orchestrator.analysis import contract, outliers
from fleetmark.orchestrator.analysis.causes import Causes
from fleetmark.orchestrator.analysis.contract import Finding
from fleetmark.orchestrator.analysis.devices import Values, distinct_ids
from fleetmark.orchestrator.records import GOOD_STATUSES, NOT_ATTEMPTED, Row
from fleetmark.orchestrator.report import units
from fleetmark.orchestrator.sheets.terms import VERSIONS, Criterion
from fleetmark.orchestrator.store.reader import Run

VERDICTS = ("fail", "not_measured", "warn", "pass")  # the gravest first
HEALTH = {
    "ecc_errors": "has uncorrected ECC errors",
    "throttled": "was throttled",
    "power_limited": "has a lowered power limit",
}
FACTS = ["pool", "host", "serial", "pci_address"]
COLUMNS = ["device_id", "verdict", "findings", *FACTS, "case", "measured", "required", "cause", "retest"]
MOST_FINDINGS = 5


@dataclass(frozen=True)
class Acceptance:
    rows: list[Row]
    notes: list[str]
    judged: pd.DataFrame

    @property
    def counts(self) -> Counter[str]:
        return Counter(row["verdict"] for row in self.rows if row["device_id"])

    @property
    def has_findings(self) -> bool:
        return any(row["verdict"] in VERDICTS[:2] for row in self.rows)


def check(runs: Sequence[Run], values: Values, criteria: Sequence[Criterion] = ()) -> Acceptance:
    listed = [
        device | {"run": run}
        for run in runs
        for device in run.devices.select(["device_id", "fault", *FACTS, *VERSIONS]).to_pylist()
    ]
    names = distinct_ids(pd.DataFrame(listed, columns=["device_id", "pool"]))
    devices = {
        name: device | {"device_id": name, "id": device["device_id"]}
        for name, device in zip(names, listed, strict=True)
    }
    judged = outliers.judge(values.frame)
    found: dict[str | None, list[Finding]] = defaultdict(list)
    for finding in (
        *_faults(values),
        *_lacking(values),
        *contract.breaches(criteria, values, devices),
        *_slow(judged, devices),
        *_slow_hosts(judged),
    ):
        found[finding.device_id].append(finding)
    for name in devices.keys() - set(judged["device_id"].unique()) - found.keys():
        found[name].append(Finding(name, "not_measured", "It has no measurement."))
    if missing := sum(run.shortfall for run in runs):
        found[None].append(Finding(None, "not_measured", f"{missing} of the GPUs expected never came."))
    rows = [_row(device, found.get(name, [])) for name, device in devices.items()]
    rows += [_row({"device_id": None, "pool": finding.pool}, [finding]) for finding in found.get(None, [])]
    worst = judged.groupby("device_id")["worse"].max().to_dict()
    rows.sort(key=lambda row: (VERDICTS.index(row["verdict"]), -worst.get(row["device_id"], 0)))
    return Acceptance(rows, _notes(judged), judged)


def _faults(values: Values) -> Iterator[Finding]:
    counted, measured = values.counted, values.frame
    bad = counted[~counted["status"].isin(GOOD_STATUSES)]
    if len(bad):
        made_up = pd.MultiIndex.from_frame(bad[["device_id", "case_id"]]).isin(
            pd.MultiIndex.from_frame(measured[["device_id", "case_id"]])
        )
        bad = bad[~(made_up & bad["status"].isin(NOT_ATTEMPTED))]
    works = set(measured[["pool", "case_id"]].drop_duplicates().itertuples(index=False, name=None))
    bad = bad.assign(
        fails=[
            status == "wrong_result" or (status not in NOT_ATTEMPTED and (pool, case) in works)
            for status, pool, case in bad[["status", "pool", "case_id"]].to_numpy()
        ]
    )
    # A case that fails on a whole pool is the software's fault or the model's limit, not one card's.
    for row in bad.drop_duplicates(["device_id", "status", "fails"]).itertuples():
        why = f"{row.case}: {row.status}. {row.message if isinstance(row.message, str) else ''}".rstrip()
        yield Finding(row.device_id, "fail" if row.fails else "not_measured", why, row.case, row.status, "ok")
    for flag, words in HEALTH.items():
        for row in (
            counted.loc[values.flags.index[values.flags == flag]].drop_duplicates("device_id").itertuples()
        ):
            why = (
                f"It {words}, as {row.case} showed. {row.message if isinstance(row.message, str) else ''}"
            ).rstrip()
            yield Finding(row.device_id, "fail", why, row.case, flag, "no health fault", flag)
    for row in measured[measured["contended"]].drop_duplicates("device_id").itertuples():
        yield Finding(
            row.device_id, "warn", f"{row.case} was measured only while another program used the device."
        )


def _lacking(values: Values) -> Iterator[Finding]:
    """A device with no figure, and no failure, for a case that most of its pool has one for."""
    counted = values.counted
    for row in counted[(counted["status"] == "ok") & ~(counted["value"] > 0)].itertuples():
        yield Finding(row.device_id, "fail", f"{row.case} gave {row.value:g} {row.unit}.", row.case)
    told = counted.loc[counted["status"] != "unsupported", ["pool", "case", "device_id"]]
    members = counted[["pool", "device_id"]].drop_duplicates().groupby("pool")["device_id"].agg(set)
    counts = told.groupby(["pool", "case"])["device_id"].nunique()
    named: set[str] = set()
    for (pool, case), count in counts.items():
        if len(members[pool]) / 2 <= count < len(members[pool]):
            having = set(told.loc[(told["pool"] == pool) & (told["case"] == case), "device_id"])
            for name in members[pool] - having - named:
                named.add(name)
                yield Finding(name, "not_measured", f"It has no figure for {case}, as its peers have.", case)


def _slow_hosts(judged: pd.DataFrame) -> Iterator[Finding]:
    """Among a few hosts, a slow one moves the median and the MAD, and so has no outliers."""
    for _, own in judged[~judged["contended"] & ~judged["host_bound"]].groupby("pool"):
        if (
            1 < own["host"].nunique() < outliers.SURE_POOL
            and own["device_id"].nunique() >= outliers.SURE_POOL
        ):
            hosts = own.groupby("host")["worse"].median()
            for host, worse in hosts.items():
                if (gap := (1 + worse) / (1 + hosts.drop(host).median()) - 1) > 2 * outliers.WORSE:
                    why = f"Its host is {gap:.0%} slower than the pool's others, in the typical case."
                    for name in own.loc[own["host"] == host, "device_id"].unique():
                        yield Finding(name, "warn", why, cause="the host")


def _slow(judged: pd.DataFrame, devices: dict[str, Row]) -> Iterator[Finding]:
    # With no outlier to be had, a large gap is still worth a look.
    small = (judged["peers"] < outliers.SURE_POOL) | (judged["worse"] > 2 * outliers.WORSE)
    slow = judged[
        (judged["is_outlier"] | (small & (judged["worse"] > outliers.WORSE))) & ~judged["contended"]
    ]
    if slow.empty:
        return
    slow = slow.assign(fails=slow["is_certain"] & ~slow["noisy"] & ~slow["host_bound"])
    slow = slow.sort_values(["fails", "worse"], ascending=False).groupby("device_id").head(MOST_FINDINGS + 1)
    causes, explained = Causes(judged, devices), set()
    for row in slow.to_dict("records"):
        sign = -1 if row["more_is_better"] else 1
        bar = row["median"] + sign * max(outliers.WORSE * row["median"], outliers.MADS * row["mad"])
        value, median = (units.value(row[name], row["unit"]) for name in ("value", "median"))
        why = f"{row['case']} is {row['worse']:.1%} worse than the pool's median: {value} against {median}."
        why += "" if row["fails"] else f" Not proof, as {_doubt(row)}."
        cause = None
        if row["device_id"] not in explained:
            explained.add(row["device_id"])
            cause = "; ".join(causes.of(row)) or None
        required = f"{'at least' if row['more_is_better'] else 'at most'} {units.value(bar, row['unit'])}"
        why += f" The bar is {required}." if row["fails"] else ""
        why += f" Likely cause: {cause}." if cause else ""
        yield Finding(
            row["device_id"], "fail" if row["fails"] else "warn", why, row["case"], value, required, cause
        )


def _doubt(row: Row) -> str:
    if flag := next((flag for flag in ("noisy", "host_bound") if row[flag]), None):
        return f"the case is {flag}"
    if row["peers"] < outliers.SURE_POOL:
        return "the pool is too small"
    return "chance could do that in so many cases" if row["is_outlier"] else "the pool varies widely"


def _row(device: Row, findings: list[Finding]) -> Row:
    row = {name: device.get(name) for name in ("device_id", *FACTS)}
    if not findings:
        return row | {"verdict": "pass", "findings": []}
    first, *rest = sorted(findings, key=lambda finding: VERDICTS.index(finding.verdict))
    sentences = [finding.sentence for finding in (first, *rest)]
    return row | {
        "verdict": first.verdict,
        "findings": sentences[:MOST_FINDINGS] + ["There are more."] * (len(sentences) > MOST_FINDINGS),
        "case": first.case,
        "measured": first.measured,
        "required": first.required,
        "cause": next((finding.cause for finding in (first, *rest) if finding.cause), None),
        "retest": _retest(device) if device["device_id"] else None,
    }


def _retest(device: Row) -> str | None:
    manifest = device["run"].manifest
    if "imported_from" in manifest:
        return None
    asked = manifest.get("request") or {"sweep": manifest.get("sweep", {}).get("name")}
    words = ["fleetmark", "run", *filter(None, [asked["sweep"]])]
    for option, name in (("--workload", "workloads"), ("--set", "overrides")):
        words += [word for value in asked.get(name, ()) for word in (option, value)]
    is_cpu = manifest.get("sweep", {}).get("device") == "cpu"
    return shlex.join([*words, *["--device", "cpu"] * is_cpu, "--device-id", device["id"]])


def _notes(judged: pd.DataFrame) -> list[str]:
    notes = []
    for pool, own in judged.drop_duplicates("group").groupby("pool"):
        if (size := own["peers"].max()) < outliers.LEAST_POOL:
            notes.append(
                f"{pool} has {units.count(size, 'device')}, too few to find an "
                "outlier; only faults and criteria can fail them."
            )
        elif size < outliers.SURE_POOL:
            notes.append(f"{pool} has only {size} devices, so only a very large gap fails one.")
        if flat := ((own["mad"] == 0) & (own["peers"] >= outliers.LEAST_POOL)).sum():
            notes.append(
                f"In {units.count(flat, 'case')} most of {pool} has the very same "
                "value, a MAD of zero, so any gap over 5% is an outlier."
            )
    return notes
