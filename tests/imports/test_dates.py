"""The spellings of a date, and the columns that hold one."""

import json
from datetime import datetime, timezone

import pytest

from fleetmark.orchestrator.inputs.importers import dates
from fleetmark.orchestrator.model.errors import InputError

DAY, AFTERNOON = datetime(2026, 3, 2), datetime(2026, 3, 2, 14, 30, 5)
JOB = {"device_id": "a", "pool": "P", "case": "job", "unit": "ms"}


def times_of(rows):
    return [row.started_at and row.started_at.astimezone(timezone.utc).replace(tzinfo=None) for row in rows]


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-02",
        "2026/3/2",
        "2026.03.02",
        "20260302",
        "2 March 2026",
        "Mar 2nd, 2026",
        "02-Mar-26",
        "2026年3月2日",
    ],
)
def test_a_day_is_read_in_any_clear_spelling(text):
    assert dates.read([text]).tolist() == [DAY]


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-02T14:30:05Z",
        "2026-03-02 20:00:05+05:30",
        "2026-03-02 16:30:05 UTC+2",
        "2026-03-02 15:30:05 +0100 CET",
        "2026/03/02-14:30:05",
        "2026-03-02_14-30-05",
        "20260302_143005",
        "20260302T143005Z",
        "Mon Mar  2 15:30:05 CET 2026",
        "Mon, 02 Mar 2026 14:30:05 GMT",
        "March 2, 2026 2:30:05 PM",
        "1772461805",
        "1772461805.0",
        "1772461805000",
        "1772461805000000000",
    ],
)
def test_a_moment_is_read_in_any_clear_spelling(text):
    assert dates.read([text]).tolist() == [AFTERNOON]


@pytest.mark.parametrize(
    "text",
    [
        *(
            "02/03/2026",
            "2.3.2026",
            "02-03-26",
            "02 03 2026",
            "2/3/2026 14:30",
            "25/03/26",
            "260302",
            "020326",
        ),
        *(
            "March 2026",
            "2 March",
            "14:30",
            "Monday",
            "yesterday",
            "12.5",
            "2026-13-01",
            "2026-02-30",
        ),
        *("1970-01-01", "2026-03-02 14:30 IST", "2026-03-02 14:61", "9" * 40, "202603"),
    ],
)
def test_an_ambiguous_partial_or_impossible_date_is_refused(text):
    with pytest.raises(dates.DateError) as refusal:
        dates.read(["2026-03-01", "1772461805", text])
    assert refusal.value.index == 2


def test_other_dates_or_an_option_settle_the_order():
    assert dates.read(["02/03/2026", "13/03/2026"])[0] == DAY
    assert dates.read(["3/2/26", "3/13/26"])[0] == DAY
    assert dates.read(["26-03-02"], "ymd")[0] == dates.read(["02.03.2026"], "dmy")[0] == DAY
    assert dates.read(["03/03/2026"])[0] == datetime(2026, 3, 3)
    with pytest.raises(dates.DateError):  # a file with both orders settles nothing
        dates.read(["13/03/2026", "03/13/2026", "02/03/2026"])


def test_a_refusal_names_the_line_the_value_and_a_fix_that_works(imported):
    text = "value,date\n1,2026-01-01\n2,02/03/2026"
    with pytest.raises(InputError, match=r"line 3: .*'02/03/2026'.*--set date_order=dmy"):
        imported(text, **JOB)
    assert times_of(imported(text, **JOB, date_order="dmy"))[1] == DAY


@pytest.mark.parametrize(
    ("headings", "cells", "expected"),
    [
        ("Date", "2 Mar 2026", DAY),
        ("timestamp", "1772461805", AFTERNOON),
        ("Started at", "2026-03-02 14:30:05", AFTERNOON),
        ("date,time", "2026-03-02,14:30:05", AFTERNOON),
        ("date,time", "2026-03-02,12.5", DAY),
        ("date", "46083", DAY),
        ("time", "46083", None),
        ("Fecha", "2026-03-02", DAY),
        ("launch_time", "2026-03-02 14:30:05", AFTERNOON),
        ("cuda", "12.4.10", None),
        ("time", "12.5", None),
        ("time", "00:01:30", None),
        ("purchase_date", "2024-01-01", None),
    ],
)
def test_the_column_of_dates_is_found_and_a_duration_is_none(imported, headings, cells, expected):
    assert times_of(imported(f"value,{headings}\n1,{cells}", **JOB)) == [expected]


@pytest.mark.parametrize(
    "text",
    [
        "time\n1,2026-03-02\n1,soon",
        "time\n1,2026-13-45",
        "time\n1,2 March",
        "time\n1,yesterday",
        "date\n1,17",
    ],
)
def test_an_unread_date_never_becomes_today(imported, text):
    with pytest.raises(InputError, match="is not a date"):
        imported(f"value,{text}", **JOB)


def test_a_row_without_a_date_joins_the_only_night_and_is_refused_among_several(imported):
    (row,) = imported("value,time\n1,2026-03-02\n3,", **JOB)
    assert (row.value, times_of([row])) == (0.002, [DAY])
    with pytest.raises(InputError, match="line 3"):
        imported("value,time\n1,2026-03-02\n3,\n1,2026-03-03", **JOB)


def test_google_benchmark_s_report_has_its_own_date(imported):
    report = {"context": {"date": "2026-03-02T15:30:05+01:00"}, "benchmarks": [{"name": "a", "real_time": 1}]}
    assert times_of(imported(json.dumps(report), "report.json")) == [AFTERNOON]
    assert times_of(imported(json.dumps(report), "report.json", time="2 March 2026")) == [DAY]
