import pytest

from fleetmark.orchestrator.report.html import canvas, page


@pytest.fixture
def whole_reports():
    """Lets a test's imports write their report, and gives every report its charts."""


@pytest.fixture(autouse=True)
def _cheap_reports(request, monkeypatch):
    """Reports take most of the time of an import or an evidence file, and few tests look at them."""
    if "whole_reports" not in request.fixturenames:
        monkeypatch.setattr(canvas, "render", lambda *_: "")
        monkeypatch.setattr(page, "save", lambda _: None)
