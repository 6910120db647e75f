"""Figures inside an HTML page."""

import base64
import io

import matplotlib
from matplotlib.figure import Figure


def data_url(figure: Figure) -> str:
    """The figure as a data URL of an SVG picture, which can run no script inside an ``img`` element."""
    svg = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
