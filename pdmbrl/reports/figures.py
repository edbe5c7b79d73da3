"""Figures as PNG bytes, drawn without a display or any global state."""

import io

from matplotlib.figure import Figure


def png_bytes(figure: Figure) -> bytes:
    """The picture alone: no software version, path or time."""
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=120, metadata={"Software": None})
    return buffer.getvalue()
