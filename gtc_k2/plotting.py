"""Plots of confusion networks and of frame posteriors, as matplotlib figures."""

from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from gtc_k2.graphs.confusion import ConfusionNetwork
from gtc_k2.graphs.core.symbols import Symbols, shown_name

if TYPE_CHECKING:
    import torch

    from gtc_k2.graphs.batch import GraphBatch, Label
    from gtc_k2.graphs.core.fsa import Fsa

MAX_SLOTS = 200
MAX_CLASSES = 60
_SHADES = ["#7fb2e5", "#b3d1f0", "#d9e8f8"]
_READABLE_SHARE = 0.045
_VISIBLE_POSTERIOR = 0.01


def plot_network(network: ConfusionNetwork, symbols: Symbols | None = None, *, title: str = "") -> Figure:
    """Plot a confusion network: one bar per slot, divided among its entries, with the likeliest on top."""
    slots = network.slots
    if len(slots) > MAX_SLOTS:
        raise ValueError(f"{len(slots)} slots are too many to plot; the limit is {MAX_SLOTS}")
    figure = Figure(figsize=(max(4.0, 1.15 * len(slots) + 1), 4), layout="constrained")
    axes = figure.subplots()
    for position, slot in enumerate(slots, 1):
        top = 1.0
        total = sum(slot.values()) or 1.0
        for rank, (token, weight) in enumerate(slot.items()):
            share = weight / total
            colour = "#eeeeee" if token is None else _SHADES[min(rank, len(_SHADES) - 1)]
            axes.bar(position, share, 0.92, top - share, color=colour, edgecolor="white")
            if share >= _READABLE_SHARE:
                text = f"{shown_name(token, symbols)} {weight:.2f}"
                axes.text(position, top - share / 2, text, ha="center", va="center", size=9, parse_math=False)
            top -= share
    axes.set(xlabel="slot", ylabel="probability", xticks=range(1, len(slots) + 1), ylim=(0, 1))
    axes.set_title(title, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def plot_posteriors(
    log_probs: "torch.Tensor",
    graph: "Label | GraphBatch | Fsa",
    symbols: Symbols | None = None,
    *,
    blank: int | None = 0,
    title: str = "",
) -> Figure:
    """Plot the posterior of each class at each frame under a graph: a row per class, in the order of their peaks.

    Args:
        log_probs: ``[frames, classes]``, of one utterance.
        graph: Its label, or its frame graph.
        symbols: The names of the classes.
        blank: As in `gtc_loss`.
        title: Above the plot.
    """
    from gtc_k2.graphs.core.fsa import is_fsa  # these load torch, which the plot of a network does without
    from gtc_k2.loss.gtc import frame_posteriors

    graphs = graph if is_fsa(graph) and getattr(graph, "level", "frame") == "frame" else [graph]
    posteriors = frame_posteriors(log_probs[None], graphs, blank=blank)[0].float().cpu()
    if not posteriors.sum() > 0:
        raise ValueError(f"the graph has no path of {len(log_probs)} frames with finite scores")
    peaks, times = posteriors.max(0)
    shown = [k for k in peaks.argsort(descending=True)[:MAX_CLASSES].tolist() if peaks[k] >= _VISIBLE_POSTERIOR]
    shown.sort(key=lambda label: (label != blank, int(times[label])))
    figure = Figure(figsize=(8, 1.4 + 0.25 * len(shown)), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(
        posteriors[:, shown].T.numpy(), aspect="auto", cmap="Blues", vmin=0, vmax=1, interpolation="nearest"
    )
    axes.set_yticks(range(len(shown)), [shown_name(label, symbols) for label in shown], parse_math=False)
    axes.set_xlabel("frame")
    axes.locator_params("x", integer=True)
    axes.set_title(title, parse_math=False)
    figure.colorbar(image, label="posterior")
    return figure
