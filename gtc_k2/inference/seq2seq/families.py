"""What differs between the families of models: how audio is encoded, and the prompt that starts the decoder."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from gtc_k2.inference.seq2seq.search import AttentionDecoder, Encoding, Vocabulary

_WHOLE_PADDING_FRAMES = 50  # of 20 ms, after the audio
_PADDING_STRIDE = 10


class Prompted(NamedTuple):
    """The state of a batch after the prompt."""

    logits: torch.Tensor  # [utterances, 1, classes], for the first token of text
    no_speech: list[float]  # the model's probability that the utterance holds no speech


class Family:
    """A model that takes audio of any length and starts from one token, as Moonshine and Speech2Text do."""

    def __init__(self, name: str, hf_model: Any, extractor: Any, hf_tokenizer: Any, language: str | None) -> None:
        self.hf_model = hf_model
        self.extractor = extractor
        self.hf_tokenizer = hf_tokenizer
        settings = hf_model.generation_config
        end = int(np.ravel(settings.eos_token_id)[0])
        marks = {*hf_tokenizer.all_special_ids, *(settings.suppress_tokens or []), *self._control_tokens()} - {end}
        self.vocabulary = Vocabulary(end, sorted(marks), settings.begin_suppress_tokens or [])
        self.language_token = self._language_token(name, language)

    @property
    def max_tokens(self) -> int:
        """The most tokens of text that the decoder has positions for."""
        config = self.hf_model.config
        return (getattr(config, "max_target_positions", None) or config.max_position_embeddings) - 4

    def encode(self, samples: np.ndarray, exact: bool) -> Encoding:
        """The encoder's output for one utterance. Without ``exact``, a family may approximate its padding."""
        states = self.hf_model.get_encoder()(self._inputs(samples))[0][0]
        return Encoding(states, states.new_zeros(len(states)))

    def prompt(self, decoder: AttentionDecoder, languages: Sequence[str | None]) -> Prompted:
        """Give the decoder the tokens that come before the text. ``languages`` has what each supervision states."""
        utterances = len(languages)
        start = torch.full((utterances, 1), self.hf_model.generation_config.decoder_start_token_id)
        return Prompted(decoder.step(start), [0.0] * utterances)

    def _inputs(self, samples: np.ndarray) -> torch.Tensor:
        with torch.autocast("cpu", enabled=False):  # Whisper's filterbank is a matrix product too
            batch = self.extractor(samples, sampling_rate=self.extractor.sampling_rate, return_tensors="pt")
        return batch[self.hf_model.main_input_name].to(self.hf_model.device, self.hf_model.dtype)

    def _control_tokens(self) -> range:
        return range(0)

    def _language_token(self, name: str, language: str | None) -> int | None:
        return None


class Whisper(Family):
    """Whisper, which pads all audio to 30 seconds, and whose prompt names the language and the task."""

    def encode(self, samples: np.ndarray, exact: bool) -> Encoding:
        """The encoder's output, in which one frame of the far padding stands for ten.

        Whisper loops if its padding is cut off. But those frames differ only in their position, so attention to ten
        of them is close to attention to one whose score is log 10 higher. Short audio then takes a quarter of the time.
        """
        encoder = self.hf_model.get_encoder()
        hidden = self._inputs(samples)
        for convolution in (encoder.conv1, encoder.conv2):
            hidden = nn.functional.gelu(convolution(hidden))
        hidden = hidden.mT + encoder.embed_positions.weight
        total = hidden.shape[1]
        whole = total if exact else min(total, len(samples) * total // self.extractor.n_samples + _WHOLE_PADDING_FRAMES)
        edges = torch.tensor([*range(whole), *range(whole, total, _PADDING_STRIDE), total], device=hidden.device)
        hidden = hidden[:, (edges[:-1] + edges[1:]) // 2]
        log_counts = edges.diff().to(hidden.dtype).log()
        for layer in encoder.layers:
            hidden = layer(hidden, log_counts[None, None, None])
            hidden = hidden[0] if isinstance(hidden, tuple) else hidden
        return Encoding(encoder.layer_norm(hidden)[0], log_counts)

    def prompt(self, decoder: AttentionDecoder, languages: Sequence[str | None]) -> Prompted:
        """Ask for a transcript without times, in the setting's language, the supervision's, or the likeliest one."""
        utterances = len(languages)
        settings = self.hf_model.generation_config
        logits = super().prompt(decoder, languages).logits
        no_speech = logits.softmax(2)[:, 0, settings.no_timestamps_token_id - 1].tolist()
        if getattr(settings, "is_multilingual", False):
            choices = [*settings.lang_to_id.values()]
            guesses = [choices[index] for index in logits[:, 0, choices].argmax(1).tolist()]
            tokens = [
                self.language_token or settings.lang_to_id.get(_language_mark(language or ""), guess)
                for language, guess in zip(languages, guesses, strict=True)
            ]
            decoder.step(torch.tensor(tokens)[:, None])
            decoder.step(torch.full((utterances, 1), settings.task_to_id["transcribe"]))
        return Prompted(decoder.step(torch.full((utterances, 1), settings.no_timestamps_token_id)), no_speech)

    def _control_tokens(self) -> range:
        """The languages, tasks and times, which follow the start mark."""
        return range(self.hf_model.generation_config.decoder_start_token_id, self.hf_model.config.vocab_size)

    def _language_token(self, name: str, language: str | None) -> int | None:
        settings = self.hf_model.generation_config
        if not hasattr(settings, "no_timestamps_token_id"):
            raise ValueError(f"{name} lacks a generation_config.json with Whisper's prompt; copy its base model's")
        if language is None:
            return None
        tokens = settings.lang_to_id if getattr(settings, "is_multilingual", False) else {"<|en|>": None}
        mark = _language_mark(language)
        if mark not in tokens:
            codes = ", ".join(sorted(token.strip("<|>") for token in tokens))
            raise ValueError(f"model.language is {language}, but the languages of {name} are {codes}")
        return tokens[mark]


def _language_mark(language: str) -> str:
    """Whisper's token for a name such as "de", "de-AT" or "German"."""
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    name = language.lower().replace("_", "-").partition("-")[0]
    return f"<|{TO_LANGUAGE_CODE.get(name, name)}|>"


FAMILIES: dict[str, type[Family]] = {"whisper": Whisper, "moonshine": Family, "speech_to_text": Family}
