"""The picture of a run's learning curves."""

import math
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pdmbrl.reports.figures import png_bytes

_COLUMNS = 3


def learning_curve_png(history: Mapping[str, Sequence[tuple[int, float]]]) -> bytes:
    """One panel for each tag of `history` (tag -> [(step, value)]), returns first."""
    tags = sorted((tag for tag in history if history[tag]), key=lambda tag: "return" not in tag)
    columns = max(1, min(_COLUMNS, len(tags)))
    rows = max(1, math.ceil(len(tags) / columns))
    figure = Figure(figsize=(4.0 * columns, 2.8 * rows))
    # Fixed margins: matplotlib's automatic layout would take longer than a small run.
    figure.subplots_adjust(0.18 / columns, 0.18 / rows, 1 - 0.05 / columns, 1 - 0.12 / rows, 0.27, 0.45)
    for index, tag in enumerate(tags):
        axes = figure.add_subplot(rows, columns, index + 1)
        steps, values = zip(*history[tag], strict=True)
        axes.plot(steps, values, marker="." if len(steps) < 30 else None, linewidth=1.3)
        axes.set_title(tag.replace("/", ": ").replace("_", " "), fontsize=10, y=1.02)
        axes.set_xlabel("step")
        axes.xaxis.set_label_coords(0.5, -0.14)
        axes.yaxis.set_label_coords(-0.2, 0.5)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        axes.yaxis.set_major_locator(MaxNLocator(4))
    if not tags:
        figure.text(0.5, 0.5, "Nothing was logged.", ha="center")
    return png_bytes(figure)
