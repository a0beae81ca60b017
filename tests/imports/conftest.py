import pytest

from fleetmark.orchestrator.inputs.importers.conversion import to_tables
from fleetmark.orchestrator.inputs.importers.outside_result import ImportRequest
from fleetmark.orchestrator.inputs.importers.registry import default_for
from tests.support.runs import measurements_of


@pytest.fixture
def imported(tmp_path):
    """Return a function that imports a text, and gives its measurements. Its keywords are `--set`."""

    def read(text, name="results.csv", columns=None, metrics=(), **constants):
        path = tmp_path / name
        path.write_text(text)
        read.warnings = []
        request = ImportRequest(path, constants, columns or {}, read.warnings.append, metrics)
        return measurements_of(to_tables(default_for(path).read(request), "run", request.warn))

    return read
