"""GTC on AN4 as a k2 user would write it: Lhotse's sampler and dataset, an FsaVec, and ``k2.intersect_dense``.

Each utterance has three transcripts with simulated errors, and the model learns from their confusion network.
"""

import math
import random
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

import click
import k2
import torch
from lhotse import CutSet, Fbank, FbankConfig, fix_random_seed
from lhotse.dataset import (
    BucketingSampler,
    K2SpeechRecognitionDataset,
    OnTheFlyFeatures,
    PerturbSpeed,
    SimpleCutSampler,
    SpecAugment,
)
from noisy import corrupted
from prepare import corpus_options, split
from tabulate import tabulate
from torch import nn
from torch.utils.data import DataLoader

import gtc_k2 as gtc

FILTERS = 24
WIDTH = 128
BATCH_SECONDS = 36
PEAK_LEARNING_RATE = 3e-3
TIMED_BATCHES = 50

Loss = Callable[[torch.Tensor, k2.Fsa, torch.Tensor], torch.Tensor]


def k2_loss(log_probs: torch.Tensor, graphs: k2.Fsa, lengths: torch.Tensor, beam: float = 1e10) -> torch.Tensor:
    """The GTC loss in k2's terms. The default beam prunes nothing, and the batch must come longest first."""
    segments = torch.stack([torch.arange(len(lengths)), torch.zeros_like(lengths), lengths], 1).int()
    lattices = k2.intersect_dense(graphs, k2.DenseFsaVec(log_probs, segments), output_beam=beam)
    return -lattices.get_tot_scores(log_semiring=True, use_double_scores=True).sum()


def fused_loss(log_probs: torch.Tensor, graphs: k2.Fsa, lengths: torch.Tensor) -> torch.Tensor:
    """The same loss from the same FsaVec, in one line."""
    return gtc.gtc_loss(log_probs, graphs, lengths, engine="fused")


class Model(nn.Module):
    """A small convolutional acoustic model with a frame every 80 ms."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(self._layer(FILTERS, 2), self._layer(WIDTH, 2), self._layer(WIDTH, 2))
        self.body = nn.ModuleList(nn.Sequential(self._layer(WIDTH, 1), nn.Dropout(0.2)) for _ in range(2))
        self.output = nn.Linear(WIDTH, classes)

    def forward(self, batch: dict) -> tuple[torch.Tensor, torch.Tensor]:
        """Lhotse's batch to ``[batch, frames, classes]`` log probabilities and their lengths."""
        lengths = batch["supervisions"]["num_frames"]
        unpadded = [features[:length] for features, length in zip(batch["inputs"], lengths, strict=True)]
        normalized = [(features - features.mean(0)) / (features.std(0) + 0.1) for features in unpadded]
        hidden = self.stem(nn.utils.rnn.pad_sequence(normalized, batch_first=True).transpose(1, 2))
        for layer in self.body:
            hidden = hidden + layer(hidden)
        return self.output(hidden.transpose(1, 2)).log_softmax(2), (lengths + 7) // 8

    @staticmethod
    def _layer(inputs: int, stride: int) -> nn.Module:
        return nn.Sequential(nn.Conv1d(inputs, WIDTH, 5, stride, 2, bias=False), nn.BatchNorm1d(WIDTH), nn.ReLU())


def with_three_transcripts(cuts: CutSet, words: list[str]) -> CutSet:
    """Put three faulty transcripts on each supervision, which carries them through Lhotse's renaming and sorting."""
    rng = random.Random(0)
    for cut in cuts:
        (supervision,) = cut.supervisions
        supervision.transcripts = [corrupted(supervision.text, words, rng) for _ in range(3)]
    return cuts


def loaders(train: CutSet, test: CutSet) -> tuple[DataLoader, DataLoader]:
    """Lhotse's batches for training, with speed perturbation and SpecAugment, and for testing."""
    fbank = OnTheFlyFeatures(Fbank(FbankConfig(sampling_rate=train[0].sampling_rate, num_filters=FILTERS)))
    augmented = K2SpeechRecognitionDataset(
        input_strategy=fbank,
        cut_transforms=[PerturbSpeed([0.9, 1.1], p=2 / 3, randgen=random.Random(0))],
        input_transforms=[SpecAugment(None, features_mask_size=4, num_frame_masks=4, frames_mask_size=10)],
        return_cuts=True,
    )
    plain = K2SpeechRecognitionDataset(input_strategy=fbank, return_cuts=True)
    shuffled = BucketingSampler(train, max_duration=BATCH_SECONDS, num_buckets=8, shuffle=True)
    return (
        DataLoader(augmented, batch_size=None, sampler=shuffled),
        DataLoader(plain, batch_size=None, sampler=SimpleCutSampler(test, max_duration=BATCH_SECONDS)),
    )


def graphs_of(batch: dict, symbols: list[str]) -> k2.Fsa:
    """The batch's confusion networks, as an FsaVec with the CTC topology."""
    networks = [gtc.confusion_network(cut.supervisions[0].transcripts) for cut in batch["supervisions"]["cut"]]
    return gtc.gtc_graph([network.to_label_graph().with_symbols(symbols) for network in networks])


def fit(model: Model, loader: DataLoader, symbols: list[str], loss_function: Loss, epochs: int) -> None:
    """Train with a learning rate that rises for a tenth of the epochs and then falls to 0."""
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.3)
    for epoch in range(epochs):
        loader.sampler.set_epoch(epoch)  # type: ignore[attr-defined]
        progress = (epoch + 0.5) / epochs
        optimizer.param_groups[0]["lr"] = PEAK_LEARNING_RATE * min(10 * progress, math.cos(math.pi / 2 * progress))
        losses = []
        for batch in loader:
            log_probs, lengths = model(batch)
            loss = loss_function(log_probs, graphs_of(batch, symbols), lengths) / len(lengths)
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 5.0)
            optimizer.step()
            losses.append(loss.item())
        click.echo(f"epoch {epoch + 1}: loss {sum(losses) / len(losses):.2f}")
    model.eval()


@torch.no_grad()
def word_error_rate(model: Model, loader: DataLoader, symbols: list[str]) -> float:
    """The WER of greedy search, in percent."""
    references = {}
    hypotheses = {}
    for batch in loader:
        for cut, (best,) in zip(batch["supervisions"]["cut"], gtc.greedy_search(*model(batch)), strict=True):
            references[cut.id] = cut.supervisions[0].text
            hypotheses[cut.id] = " ".join(symbols[token] for token in best.tokens)
    return gtc.count_errors(references, hypotheses).rate


def compare_losses(model: Model, loader: DataLoader, symbols: list[str]) -> None:
    """Print each loss's value and its time with the backward pass, on the same batches, and check that they agree."""
    with torch.no_grad():
        batches = [(*model(batch), graphs_of(batch, symbols)) for batch in islice(loader, TIMED_BATCHES)]
    functions: dict[str, Loss] = {"k2": k2_loss, "k2, output_beam=10": partial(k2_loss, beam=10), "fused": fused_loss}
    losses: dict[str, list[float]] = {name: [] for name in functions}
    gradients: dict[str, list[torch.Tensor]] = {name: [] for name in functions}
    seconds: dict[str, list[float]] = {name: [] for name in functions}
    for log_probs, lengths, graphs in batches:
        for name, function in functions.items():
            fsas = graphs.clone()  # k2 caches its results on an FSA
            start = time.perf_counter()
            loss = function(log_probs.requires_grad_(), fsas, lengths)
            (gradient,) = torch.autograd.grad(loss, log_probs)
            seconds[name].append(time.perf_counter() - start)
            losses[name].append(loss.item())
            gradients[name].append(gradient)
    # The median leaves out the first call, which loads the fused engine's kernels.
    rows = [(name, sum(losses[name]), 1000 * torch.tensor(seconds[name]).median().item()) for name in functions]
    click.echo(tabulate(rows, ["engine", "summed loss", "median ms per batch"], tablefmt="github", floatfmt=".3f"))
    torch.testing.assert_close(losses["fused"], losses["k2"], rtol=1e-4, atol=1e-3)
    torch.testing.assert_close(gradients["fused"], gradients["k2"], rtol=0, atol=1e-3)
    click.echo(f"k2 and the fused engine agree on the loss and its gradient in all {len(batches)} batches.")


@click.command()
@corpus_options
@click.option("--engine", type=click.Choice(["k2", "fused"]), default="k2", show_default=True, help="What trains.")
@click.option("--epochs", type=click.IntRange(1), default=30, show_default=True)
def main(corpus_dir: Path, held_out: bool, engine: str, epochs: int) -> None:
    """Train on confusion networks with k2's intersection, and compare its loss with the fused engine's."""
    fix_random_seed(0)
    first, second, test = split(corpus_dir, held_out)
    words = sorted({word for cut in first + second for word in cut.supervisions[0].text.split()})
    symbols = ["<blk>", *words]
    train = with_three_transcripts(CutSet.from_cuts(first + second), words)
    train_loader, test_loader = loaders(train, CutSet.from_cuts(test))
    model = Model(len(symbols))
    fit(model, train_loader, symbols, k2_loss if engine == "k2" else fused_loss, epochs)
    click.echo(f"WER: {word_error_rate(model, test_loader, symbols):.1f}%")
    compare_losses(model, train_loader, symbols)


if __name__ == "__main__":
    main()
