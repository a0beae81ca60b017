"""JSON records, read as a table."""

import json

import pytest

from fleetmark.orchestrator.model.errors import InputError

RECORDS = [
    {"gpu": {"id": "a", "name": "T4"}, "result": {"rate": 1.5, "p99_s": 0.25}, "tags": [1]},
    {"gpu": {"id": "b", "name": "T4"}, "result": {"rate": 2e3, "p99_s": None}, "status": "ok"},
]
COLUMNS = {"device_id": "gpu.id", "pool": "gpu.name", "value": "result.rate"}
LINES = "\n".join(map(json.dumps, RECORDS))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("array.json", json.dumps(RECORDS, indent="\t")),
        ("lines.jsonl", LINES),
        ("joined.txt", "".join(json.dumps([record], indent=1) for record in RECORDS)),
        ("wrapped.json", json.dumps({"errors": [], "run": 7, "results": RECORDS})),
        ("pandas.json", json.dumps(dict(enumerate(RECORDS)))),
    ],
)
def test_records_are_mapped_like_a_csv(imported, name, text):
    rows = imported(text, name, COLUMNS, ["result.p99_s"], case="serve", unit="tokens/s")
    assert [(row.device_id, row.value, dict(row.metrics)) for row in rows] == [
        ("a", 1.5, {"result_p99_s": 0.25}),
        ("b", 2000, {}),
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (LINES[:-9], "line 2: this is not valid JSON"),
        (json.dumps(RECORDS)[:-1], "cut short"),
        (f"{LINES}\n7", "line 3: this is not a JSON object"),
        ('{"a":' * 5000, "line 1"),
        ('{"gpu": "a"}', "no header with the columns gpu_id"),
        ("[]", "no header"),
    ],
    ids=range(6),
)
def test_broken_json_is_refused_with_its_line(imported, text, words):
    with pytest.raises(InputError, match=words):
        imported(text, "results.json", COLUMNS, case="serve", unit="tokens/s")
