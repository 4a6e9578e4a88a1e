"""Draws step times as bars."""

from collections.abc import Mapping

from matplotlib.figure import Figure

_PEERS = ("Keras", "PyTorch", "optax")


def shown(times: Mapping[str, float]) -> dict[str, float]:
    """Ours without XLA, and the fastest setting of each peer. The slowest comes first."""
    names: dict[str, str] = {}
    for name in sorted(times, key=times.__getitem__):
        optimizer, _, setting = name.partition(", ")
        if name.startswith(_PEERS) or not setting:
            names.setdefault(optimizer, name)
    return {name: times[name] for name in reversed(names.values())}


def draw(panels: Mapping[str, Mapping[str, float]], path: str) -> None:
    """Takes the milliseconds of each contender, under each panel's title."""
    figure = Figure((5 * len(panels), 5.5), layout="constrained")
    for axes, title in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        times = shown(panels[title])
        colours = ["silver" if name.startswith(_PEERS) else "tab:blue" for name in times]
        bars = axes.barh(list(times), list(times.values()), color=colours)
        axes.bar_label(bars, fmt="%.3g", padding=3)
        axes.set(title=title, xlabel="milliseconds a step (ours in blue)")
        axes.margins(x=0.12, y=0.02)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=80)
