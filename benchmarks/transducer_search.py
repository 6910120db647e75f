"""A transducer's greedy and beam search, against icefall's, with the same predictor and joiner."""

import runpy
import sys
from functools import partial
from pathlib import Path
from typing import Any

import click
import torch
from harness import Row, machine, quartiles, table
from torch import nn

import gtc_k2 as gtc

SEARCHES = "egs/librispeech/ASR/pruned_transducer_stateless2/beam_search.py"
TOKEN_SHARE = 0.15  # of the frames


class Predictor(nn.Module):
    """Two embeddings and a grouped convolution, as in icefall's recipes, with the attributes that its searches read."""

    blank_id = 0
    context_size = 2

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(classes, width)
        self.convolution = nn.Conv1d(width, width, 2, groups=width // 4, bias=False)

    def forward(self, contexts: torch.Tensor, need_pad: bool = False) -> torch.Tensor:
        """``[rows, 2]`` to ``[rows, 1, width]``. icefall pads with -1 where we pad with the blank."""
        return self.convolution(self.embedding(contexts.clamp(min=0)).transpose(1, 2)).transpose(1, 2).relu()


class Joiner(nn.Module):
    """icefall's kind of joiner, for an encoder's output that is projected already."""

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.encoder_proj = nn.Identity()
        self.decoder_proj = nn.Linear(width, width)
        self.output = nn.Linear(width, classes)

    def forward(self, encoded: torch.Tensor, predicted: torch.Tensor, project_input: bool = False) -> torch.Tensor:
        """The logits."""
        return self.output(torch.tanh(encoded + predicted))


def comparisons(peer: dict[str, Any], batch: int, frames: int, classes: int, width: int, seconds: float) -> list[Row]:
    """The rows for one random model, whose frames mostly favour the blank, and otherwise one token."""
    model: Any = nn.ModuleDict({"decoder": Predictor(classes, width), "joiner": Joiner(classes, width)}).eval()
    targets = torch.randint(1, classes, (batch, frames)) * (torch.rand(batch, frames) < TOKEN_SHARE)
    model.joiner.output.weight.normal_(std=16 / width)
    encoded = 1.5 * model.joiner.output.weight[targets].sign() + torch.randn(batch, frames, width)
    lengths = torch.full((batch,), frames)
    search = partial(
        gtc.transducer_search,
        encoded,
        predictor=lambda contexts: model.joiner.decoder_proj(model.decoder(contexts)[:, 0]),
        joiner=model.joiner,
    )
    rows = []
    for beam in 1, 4, 20:
        name = "greedy_search_batch" if beam == 1 else "modified_beam_search"
        theirs = partial(peer[name], model, encoded, lengths, **({} if beam == 1 else {"beam": beam}))
        if [entries[0].tokens for entries in search(beam=beam)] != theirs():
            raise click.ClickException(f"the two searches differ with a beam of {beam}")
        work = f"{batch} x {frames} frames, {classes} classes, width {width}, beam {beam}"
        rows.append(Row(work, name, *quartiles(partial(search, beam=beam), theirs, seconds=seconds)))
    return rows


@click.command()
@click.option("--icefall", required=True, type=click.Path(exists=True, path_type=Path), help="A checkout of icefall.")
@click.option("--seconds", default=0.9, help="For each timing.")
def main(icefall: Path, seconds: float) -> None:
    """Print the table. This needs k2 and what icefall imports."""
    sys.path.insert(0, str(icefall))
    peer = runpy.run_path(str(icefall / SEARCHES))
    torch.manual_seed(0)
    with torch.no_grad():
        sizes = (1, 200, 100, 128), (16, 100, 100, 128), (16, 100, 500, 512)
        rows = [row for size in sizes for row in comparisons(peer, *size, seconds)]
    print(machine(), table(rows), sep="\n\n")


if __name__ == "__main__":
    main()
