"""What the page's charts share. Importing this does not import matplotlib, which is slow to load."""

import contextlib
import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd
from markupsafe import Markup

from fleetmark.orchestrator.model import formatting

if TYPE_CHECKING:
    from fleetmark.orchestrator.report.html.canvas import Canvas

# A section draws this many pools, to keep the page small.
MAX_POOLS = 20
SENSOR_TITLES = {
    "sm_clock_mhz": "SM clock (MHz)",
    "temperature_c": "Temperature (°C)",
    "power_w": "Power (W)",
}
NOT_DRAWN = Markup(
    "<p>This chart needs matplotlib. Install it, then run <code>fleetmark report</code> on the results.</p>"
)
# matplotlib's settings belong to the whole process, so two threads must not change them at once.
_DRAWING = threading.Lock()


class Chart(NamedTuple):
    """A finished chart."""

    svg: Markup
    caption: str  # how to read it


class TableCell(NamedTuple):
    """A cell of a coloured table."""

    css_class: str
    text: str
    tooltip: str


def draw(key: str, name: str, caption: str, paint: Callable[["Canvas"], None]) -> Chart:
    """Let `paint` draw a chart, and return it as inline SVG.

    `key` must be unique in the page, as the SVG's ids are made from it. A screen reader announces `name`.
    """
    with _DRAWING, _quiet_matplotlib():
        try:
            from fleetmark.orchestrator.report.html import canvas
        except ImportError:
            # A job runs with the cluster's own packages, and the rest of its report is still worth having.
            return Chart(NOT_DRAWN, "")
        return Chart(canvas.render(key, name, paint), caption)


@contextlib.contextmanager
def _quiet_matplotlib() -> Iterator[None]:
    """Hide matplotlib's notes about its font cache and a read-only home folder, which need no action."""
    logger = logging.getLogger("matplotlib")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            # The browser draws the text with its own fonts, and matplotlib only measures it.
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
            yield
    finally:
        logger.setLevel(level)


def device_name(device_id: str, host: object) -> str:
    """Name a device with its host, as taken from a frame in which it may be missing."""
    return formatting.device_name(device_id, host if isinstance(host, str) else None)


def pools_with_peers(judged: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """Split the judged figures by pool, for the pools in which a device can be compared with another."""
    return [(pool, figures) for pool, figures in judged.groupby("pool") if figures["peers"].max() > 1][
        :MAX_POOLS
    ]
