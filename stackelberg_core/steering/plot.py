"""The dose-response plot."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stackelberg_core.steering.summary import Line

_ACROSS = 3


def dose_response(summary: Sequence[Line]) -> bytes:
    """A PNG with a panel for each concept."""
    lines = [line for line in summary if line.task is None]
    concepts = list(dict.fromkeys(line.concept for line in lines if line.concept))
    down, across = -(-len(concepts) // _ACROSS), min(_ACROSS, len(concepts))
    figure = Figure((max(6.0, 3.2 * across), 2.8 * down + 0.6), layout="constrained")
    panels = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
    for axes, concept in zip(panels, concepts, strict=False):
        _draw(axes, concept, [line for line in lines if line.concept == concept and line.difference is not None])
    for axes in panels[len(concepts) :]:
        axes.remove()
    neutral = "no score" if lines[0].mean is None else f"{lines[0].mean:.3f}"
    figure.supylabel(f"Score less neutral's ({neutral})", fontsize="medium")
    figure.legend(*panels[0].get_legend_handles_labels(), frameon=False, loc="outside upper right", ncols=3)
    figure.savefig(image := io.BytesIO(), format="png", dpi=130)
    return image.getvalue()


def _draw(axes: Axes, concept: str, lines: Sequence[Line]) -> None:
    steered = [(line.intensity, line.difference, line.low, line.high) for line in lines if line.condition == "steered"]
    intensity, difference, low, high = np.array(sorted([(0.0, 0.0, 0.0, 0.0), *steered]), dtype=float).T
    axes.axhline(0, color="#999", linewidth=0.8)
    axes.plot(intensity, difference, "o-", color="#1f5fa8", label="steered")
    axes.vlines(intensity, low, high, color="#1f5fa8", alpha=0.4, linewidth=3, label="95% interval")
    for line in lines:
        if line.condition == "prompt" and line.difference is not None:
            axes.axhline(line.difference, color="#c2571a", linestyle="--", label="prompt only")
    axes.set(title=concept, xlabel="Intensity")
    axes.spines[["top", "right"]].set_visible(False)
