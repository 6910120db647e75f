"""Calls into the package that the engines' tests share."""

from oracles import with_gradient

import gtc_k2 as gtc


def item_losses(log_probs, graphs, lengths=None, **options):
    return with_gradient(gtc.gtc_loss(log_probs, graphs, lengths, reduction="none", **options), log_probs)


def as_frame_graph(arcs, finals):
    """Any acceptor as a frame graph, taken at its word."""
    stored = gtc.LabelGraph.from_arcs(arcs, finals).arcs
    return gtc.GraphBatch(**vars(stored), origins=stored.labels, blank=0)
