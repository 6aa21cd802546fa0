"""A bar chart of times beside a peer's."""

from pathlib import Path

from benchmarks.report import require


def draw(path: Path, title: str, cases: dict[str, dict[str, float]]) -> None:
    """Save a panel for each case, with a bar for each of its milliseconds. The first is the peer's."""
    require("matplotlib")
    from matplotlib.figure import Figure

    figure = Figure((8, 0.4 + 1.4 * len(cases)), layout="constrained")
    figure.suptitle(title)
    for ax, (case, times) in zip(figure.subplots(len(cases)), cases.items(), strict=True):
        peer, *ours = times.values()
        bars = ax.barh(list(times), list(times.values()), color=["#9a9a9a"] + ["#1f77b4"] * len(ours))
        labels = [f"{ms:.3g} ms, {peer / ms:.{int(peer < 20 * ms)}f}x as fast" for ms in ours]
        ax.bar_label(bars, [f"{peer:.0f} ms", *labels], padding=4)
        ax.set(title=case, xticks=[], xlim=(0, 1.12 * max(times.values())))
        ax.invert_yaxis()
        ax.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=100)
