"""The two transducer losses of icefall's zipformer, on label graphs."""

from typing import Any

import torch

from gtc_k2.graphs.batch import Labels
from gtc_k2.loss.transducer.graphs import TransducerGraphs
from gtc_k2.loss.transducer.losses import transducer_loss
from gtc_k2.loss.transducer.pruning import prune_joiner_inputs
from gtc_k2.loss.transducer.simple import simple_transducer_loss


def icefall_transducer_losses(
    model: Any,
    encoder_out: torch.Tensor,
    encoder_out_lens: torch.Tensor,
    labels: Labels,
    *,
    prune_range: int = 5,
    am_scale: float = 0.0,
    lm_scale: float = 0.0,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The summed simple and pruned losses, as zipformer's ``AsrModel.forward_transducer`` gives them, on graphs.

    Args:
        model: Has icefall's stateless ``decoder``, its ``joiner``, ``simple_am_proj`` and ``simple_lm_proj``.
        encoder_out: ``[batch, frames, width]``.
        encoder_out_lens: ``[batch]``.
        labels: A token list or an acyclic label graph for each utterance, as from `GraphCompiler`.
        prune_range: How many states of the graph are joined with each frame.
        am_scale: The share of the encoder alone in the simple loss.
        lm_scale: The share of the decoder alone.
    """
    decoder = model.decoder
    joiner = model.joiner
    graphs = TransducerGraphs.build(labels, context=decoder.context_size, blank=decoder.blank_id).to(encoder_out.device)
    decoder_out = graphs.predict(lambda contexts: decoder(_with_one_blank(contexts, decoder.blank_id), need_pad=False))
    simple_loss, ranges = simple_transducer_loss(
        model.simple_am_proj(encoder_out),
        model.simple_lm_proj(decoder_out),
        graphs,
        encoder_out_lens,
        prune_range=prune_range,
        am_only_scale=am_scale,
        lm_only_scale=lm_scale,
    )
    pruned = prune_joiner_inputs(joiner.encoder_proj(encoder_out), joiner.decoder_proj(decoder_out), ranges)
    logits = joiner(*pruned, project_input=False)
    return simple_loss, transducer_loss(logits, graphs, encoder_out_lens, ranges=ranges)


def _with_one_blank(contexts: torch.Tensor, blank: int) -> torch.Tensor:
    """icefall starts a transcript with one blank. Before that stands -1, which its decoder embeds as zeros."""
    earlier = contexts[:, :-1].masked_fill(contexts[:, 1:] == blank, -1)
    return torch.cat([earlier, contexts[:, -1:]], 1)
