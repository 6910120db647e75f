"""What is settled before a model is trained: its size, its tokens and its frame rate."""

from collections.abc import Sequence
from pathlib import Path

from gtc_k2.config import Config
from gtc_k2.data.labeller import Labeller
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.experiment import derived
from gtc_k2.experiment.migration import begun_tokenizer, is_of_earlier_release
from gtc_k2.experiment.model_size import with_model_size
from gtc_k2.inference.loading import choose_tokenizer
from gtc_k2.inference.pretrained.recognizer import load_pretrained_tokenizer
from gtc_k2.models.hub import HUB_PREFIX
from gtc_k2.tokenizers.base import Tokenizer
from gtc_k2.training.objectives.requirements import check_settings


def settled_model(
    config: Config, corpora: Sequence[Corpus], folder: Path, tokenizer: Tokenizer | None = None
) -> tuple[Config, Tokenizer]:
    """The settings with the model's derived, and its tokenizer. The first of ``corpora`` has the transcripts."""
    check_settings(config)
    config = with_model_size(config, corpora, folder)
    tokenizer = tokenizer or _tokenizer(config, corpora[0], folder)
    return derived.with_halvings(config, corpora[0], Labeller(tokenizer, config.labels)), tokenizer


def _tokenizer(config: Config, corpus: Corpus, folder: Path) -> Tokenizer:
    if config.model.pretrained and is_of_earlier_release(folder):  # where a pretrained model always kept its tokens
        return load_pretrained_tokenizer(config.model.pretrained.removeprefix(HUB_PREFIX), config.model)
    return begun_tokenizer(folder, config, corpus, choose_tokenizer(config, corpus))
