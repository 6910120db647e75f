"""A transducer's search, against enumeration and a plain prefix search."""

import math
from collections import defaultdict
from itertools import product

import pytest
import torch

import gtc_k2 as gtc


class Tiny:
    """A random predictor and joiner."""

    def __init__(self, classes, context=2, blank=0):
        self.table = 2 * torch.randn(*[classes] * context, classes)
        self.context, self.blank = context, blank

    def search(self, encoded, lengths=None, **options):
        parts = {"predictor": lambda contexts: self.table[contexts.unbind(1)], "joiner": torch.add}
        return gtc.transducer_search(encoded, lengths, context=self.context, blank=self.blank, **parts | options)

    def probabilities(self, frame, tokens):
        context = ((self.blank,) * self.context + tokens)[-self.context :]
        return (frame + self.table[context]).double().softmax(0).tolist()

    def alignments(self, encoded):
        """Every alignment's tokens, their frames, and its probability."""
        for path in product(range(encoded.shape[1]), repeat=len(encoded)):
            tokens, frames, probability = (), [], 1.0
            for time, label in enumerate(path):
                probability *= self.probabilities(encoded[time], tokens)[label]
                if label != self.blank:
                    tokens, frames = (*tokens, label), [*frames, time]
            yield tokens, frames, probability

    def totals(self, encoded):
        table = defaultdict(float)
        for tokens, _, probability in self.alignments(encoded):
            table[tokens] += probability
        return table

    def plain_search(self, encoded, beam, margin):
        prefixes = {(): 1.0}
        for frame in encoded:
            grown = defaultdict(float)
            for prefix, total in prefixes.items():
                for label, probability in enumerate(self.probabilities(frame, prefix)):
                    grown[prefix if label == self.blank else (*prefix, label)] += total * probability
            floor = max(grown.values()) * math.exp(-margin)
            prefixes = {prefix: p for prefix, p in ranked(grown)[:beam] if p > floor}
        return prefixes


def ranked(table):
    return sorted(table.items(), key=lambda entry: -entry[1])


def assert_list(hypotheses, table):
    assert [tuple(entry.tokens) for entry in hypotheses] == [tokens for tokens, _ in ranked(table)]
    assert [entry.score for entry in hypotheses] == pytest.approx([math.log(p) for _, p in ranked(table)], abs=1e-4)


@pytest.mark.parametrize(("context", "blank"), [(1, 0), (2, 2), (3, 1)])
def test_a_wide_beam_equals_enumeration(context, blank):
    model, encoded, lengths = Tiny(3, context, blank), torch.randn(3, 5, 3), [3, 0, 5]
    for hypotheses, frames, length in zip(
        model.search(encoded, lengths, beam=99, nbest=99), encoded, lengths, strict=True
    ):
        assert_list(hypotheses, model.totals(frames[:length]))


@pytest.mark.parametrize(
    ("beam", "classes", "margin"), [(1, 5, math.inf), (4, 19, math.inf), (9, 3, math.inf), (9, 8, 2)]
)
def test_a_narrow_beam_keeps_exactly_the_best_prefixes(beam, classes, margin):
    model, encoded = Tiny(classes), 2 * torch.randn(2, 25, classes)
    encoded[:, :, 0] += 3
    encoded[0, 17:] = math.nan
    first, second = model.search(encoded, [17, 25], beam=beam, nbest=beam, margin=margin)
    assert_list(first, model.plain_search(encoded[0, :17], beam, margin))
    assert_list(second, model.plain_search(encoded[1], beam, margin))


def test_tokens_have_the_frames_of_an_alignment_that_dominates():
    model, encoded = Tiny(3), 15 * torch.randn(12, 5, 3)
    checked = 0
    for hypotheses, frames in zip(model.search(encoded, beam=99, nbest=5), encoded, strict=True):
        alignments = list(model.alignments(frames))
        for entry in hypotheses:
            times, best = max(((t, p) for tokens, t, p in alignments if [*tokens] == entry.tokens), key=lambda e: e[1])
            if best > 0.5 * math.exp(entry.score):
                assert entry.frames == times
                checked += 1
    assert checked > 50


def test_a_grammar_adds_its_words_and_scores(tmp_path):
    (tmp_path / "lm").write_text(gtc.bigram_arpa(["a b b", "b c"], []))
    lm, spellings = gtc.read_arpa(tmp_path / "lm"), {"a": (1, 1), "b": (2,), "c": (1, 2)}
    grammar = gtc.Grammar({word: [*tokens] for word, tokens in spellings.items()}, lm, lm_weight=0.5, word_bonus=0.3)
    model, encoded = Tiny(3), torch.randn(1, 4, 3)
    totals, expected = model.totals(encoded[0]), {}
    for words in (words for count in range(5) for words in product(spellings, repeat=count)):
        if (tokens := sum(map(spellings.get, words), ())) in totals:
            expected[words] = math.log(totals[tokens]) + 0.5 * lm.score(words) + 0.3 * len(words)
    (hypotheses,) = model.search(encoded, beam=200, nbest=200, grammar=grammar)
    assert {tuple(entry.words): entry.score for entry in hypotheses} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam": 20_000}, "beam is limited"),
        ({"nbest": 3}, "nbest"),
        ({"joiner": lambda frames, _: frames[:1]}, "the joiner must return"),
        ({"joiner": lambda frames, _: frames / frames}, "item 1 has a score of NaN"),
        ({"grammar": gtc.Grammar({"a": [3]})}, "there are 3 classes"),
    ],
)
@pytest.mark.parametrize("beam", [1, 2])
def test_bad_input_is_refused(options, message, beam):
    with pytest.raises(ValueError, match=message):
        Tiny(3).search(torch.tensor([1.0, 0.0]).view(2, 1, 1).expand(2, 4, 3), **{"beam": beam} | options)
