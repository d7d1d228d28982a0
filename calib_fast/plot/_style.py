"""What the figures share: their axes, and a colorblind-safe palette."""

from typing import Any

BLUE, VERMILION, GRAY = "#0072B2", "#D55E00", "#777777"
PALETTE = "3f90da ffa90e bd1f01 832db6 92dadd a96b59 e76300 b9ac70 717581 94a4a2".split()  # noqa: SIM905
"""Petroff's ten (2021)."""
MARKERS = "os^DvPX"
"""With the palette, these tell 70 groups apart."""
RASTERIZE_THRESHOLD = 5000
"""More marks than this would make a PDF slow."""


def get_axes(ax: Any, projection: str | None = None) -> Any:
    """The user's axes, or those of a new figure."""
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            "calib_fast.plot needs Matplotlib: pip install matplotlib, or the 'plot' extra"
        ) from error
    ax = pyplot.figure(figsize=(6, 4.2), layout="constrained").add_subplot(projection=projection)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def escape_mathtext(text: str) -> str:
    """For tick labels, which are recreated on each draw and so cannot keep ``parse_math=False``."""
    from matplotlib import rcParams

    return text.replace("$", r"\$") if rcParams["text.parse_math"] else text


def get_group_style(group: int) -> dict[str, Any]:
    return {"color": "#" + PALETTE[group % len(PALETTE)], "marker": MARKERS[group % len(MARKERS)]}


def require_instance(value: Any, kind: type, name: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be of type {kind.__name__}, got {type(value).__name__}")


def add_legend(ax: Any, **placement: Any) -> None:
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize="small", edgecolor="none", **placement)
