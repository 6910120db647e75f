"""Loose texts in made-up log probabilities, whose words have known times."""

import random
import string
from itertools import pairwise

import numpy as np
import pytest
import torch

import gtc_k2 as gtc
from gtc_k2.segmentation import viterbi
from gtc_k2.segmentation.graph import text_graph
from gtc_k2.segmentation.text import Reading
from gtc_k2.tokenizers.table import TableTokenizer
from gtc_k2.tokenizers.units import UnitTokenizer

LETTERS = TableTokenizer("char", " '" + string.ascii_lowercase)
STEP = 0.02


def heard(sentences, tokenizer=LETTERS, pause=25):
    """Log probabilities with a token at every third frame, and the seconds of each sentence."""
    classes = [0] * pause
    times = []
    for sentence in sentences:
        start = len(classes)
        classes += [label for token in tokenizer.encode(sentence) for label in (token, 0, 0)]
        times.append((start * STEP, (len(classes) - 2) * STEP))
        classes += [0] * pause
    scores = 14 * torch.eye(len(tokenizer.symbols))[classes]
    return (scores + torch.rand_like(scores)).log_softmax(1), times


def prose(count, seed):
    generator = random.Random(seed)
    words = ["".join(generator.choices(string.ascii_lowercase, k=generator.randint(3, 7))) for _ in range(300)]
    return [" ".join(generator.choices(words, k=generator.randint(6, 10))) for _ in range(count)]


def typed(sentences):
    return " ".join(f"{sentence.capitalize()}." for sentence in sentences)


def found(said, text, tokenizer=LETTERS, **options):
    return gtc.Segmenter(tokenizer, STEP, **options)(heard(said, tokenizer)[0], text)


@pytest.mark.parametrize("merge_repeated", [True, False])
@pytest.mark.parametrize("seed", range(5))
def test_without_garbage_the_path_is_that_of_forced_alignment(seed, merge_repeated):
    generator = random.Random(seed)
    spellings = {
        word: {tuple(generator.choices([1, 2], k=generator.randint(1, 3))): generator.random() for _ in range(3)}
        for word in "abcd"
    }
    scores = torch.randn(40, 3).log_softmax(1)
    topology = gtc.TopologyConfig(merge_repeated=merge_repeated).options(TableTokenizer("word", "xy"))
    (expected,) = gtc.align(scores[None], gtc.GraphBatch.build([gtc.spell(list("abcd"), spellings)], **topology))
    words = [[Reading("", tokens, -np.log(p)) for tokens, p in choices.items()] for choices in spellings.values()]
    graph, readings = text_graph(words, np.array([0, 1e4, 1e4, 1e4, 0]), merge_repeated)
    graph.costs[graph.arc_splits[graph.word_splits[1:-1] + 1]] = 1e4  # no word is skipped, and garbage is a blank
    costs = -scores[:, [0, 1, 2, 0, 0]].numpy()
    path = viterbi.banded_path(graph, costs.__getitem__, np.zeros(40, int), np.full(40, 4))
    flat = [reading for choices in words for reading in choices]
    total = costs[range(40), graph.labels[path]].sum() + sum(flat[index].cost for index in {*readings[path]} - {-1})
    assert -total == pytest.approx(expected.score, abs=1e-3)
    assert graph.labels[path].clip(0).tolist() == expected.frames


def test_each_sentence_that_is_both_said_and_written_becomes_a_segment_around_it():
    said = prose(30, 0)
    others = prose(400, 1)
    kept = [*range(3, 10), *range(11, 15), *range(22, 29)]
    text = [*others[:150], *said[3:7], others[150], *said[7:10], others[151], *said[11:15], *others[152:], *said[22:29]]
    log_probs, times = heard(said)
    segments = gtc.Segmenter(LETTERS, STEP)(log_probs, typed(text))
    assert [segment.spoken for segment in segments] == [said[index] for index in kept]
    for segment, index in zip(segments, kept, strict=True):
        assert times[index - 1][1] < segment.start < times[index][0]
        assert times[index][1] < segment.end < times[index + 1][0]
        assert (segment.words[0].start, segment.words[-1].end) == pytest.approx(times[index])
        assert (segment.written, segment.score) == (typed([said[index]]), 1)


@pytest.mark.parametrize(
    ("said", "written", "expected"),
    [
        ("green", "purple", "<*>"),
        ("green", "", "<*>"),
        ("", "purple", "<*>"),
        ("a", "the", "<*>"),
        ("unmuted", "muted", "<*>"),
        ("walked", "walk", "<*>"),
        ("tokyo", "\u6771\u4eac", "<*>"),
        ("", "\u2014", ""),
        ("nineteen eighty four", "1984", "nineteen eighty four"),
        ("one nine eight four", "1984", "one nine eight four"),
        ("five dollars", "($5)", "five dollars"),
        ("seven dollars", "$5", "<*>"),
    ],
)
def test_a_word_within_a_sentence(said, written, expected):
    frame = "they all remembered {} during the long winter"
    (segment,) = found([frame.format(said)], frame.format(written))
    assert segment.spoken.split() == frame.format(expected).split()
    assert segment.written == frame.format("<*>" if expected == "<*>" else written)
    assert [word.written for word in segment.words] == frame.format(written * (len(expected) > 3)).split()


def test_a_segment_that_borders_on_a_fault_within_its_sentence_ends_in_a_wildcard():
    (segment,) = found(["they all remembered that winter"], "They all remembered that summer.")
    assert segment.spoken == "they all remembered that <*>"


def test_another_text_gives_nothing_although_it_shares_phrases():
    said = [f"{sentence} of the {other}" for sentence, other in pairwise(prose(20, 0))]
    text = [f"{sentence} of the {other}" for sentence, other in pairwise(prose(20, 1))]
    assert found(said, typed(text)) == []
    assert found(said, "") == found([], typed(text)) == []


def test_a_recording_of_one_word():
    assert [segment.spoken for segment in found(["no"], "No!")] == ["no"]


@pytest.mark.parametrize("max_seconds", [3, 8])
def test_speech_without_punctuation_is_split_in_its_pauses_and_within_the_limit(max_seconds):
    said = prose(12, 2)
    segments = found(said, " ".join(said), max_seconds=max_seconds)
    assert " ".join(segment.spoken for segment in segments) == " ".join(said)
    assert max(segment.end - segment.start for segment in segments) <= max_seconds + 1e-9
    assert all(earlier.end <= later.start for earlier, later in pairwise(segments))
    sentence_ends = set(np.cumsum([len(sentence.split()) for sentence in said]) - 1)
    assert max_seconds == 3 or {segment.words[-1].position for segment in segments} <= sentence_ends


def test_segments_meet_at_the_quietest_moment():
    said = prose(2, 3)
    log_probs, times = heard(said)
    loudness = np.ones(2 * len(log_probs))
    quiet = round(100 * times[0][1]) + 35
    loudness[quiet] = 0
    first, second = gtc.Segmenter(LETTERS, STEP)(log_probs, typed(said), loudness)
    assert first.end == second.start == pytest.approx(quiet / 100)


def test_the_score_is_the_geometric_mean_against_the_best_path():
    sentence = "they all remembered that winter"
    log_probs, _ = heard([sentence])
    log_probs[25, LETTERS.encode("d")] = log_probs[25].max() + 3
    (segment,) = gtc.Segmenter(LETTERS, STEP)(log_probs, sentence)
    assert segment.score == pytest.approx(np.exp(-3 / len(sentence.replace(" ", ""))))
    assert [word.score for word in segment.words] == pytest.approx([np.exp(-3 / 4), 1, 1, 1, 1])


def test_a_text_that_repeats_itself_is_followed_across_blocks(monkeypatch):
    monkeypatch.setattr(viterbi, "_BLOCK_FRAMES", 137)
    said = prose(3, 4) * 40
    assert [segment.spoken for segment in found(said, typed(said))] == said


def test_pieces_and_scripts_without_spaces():
    pieces = UnitTokenizer(["<blk>", "\u2581", ",", *string.ascii_lowercase, *("\u2581" + c for c in "abcdefghijklm")])
    said = prose(4, 5)
    with_commas = [sentence.replace(" ", ", ", 1) for sentence in said]
    segments = found(with_commas, typed([said[0], *said[2:]]), pieces)
    assert " ".join(segment.spoken for segment in segments) == " ".join([said[0], *said[2:]])

    characters = [chr(0x4E00 + index) for index in range(120)]
    said = ["".join(characters[start : start + 40]) for start in (0, 40, 80)]
    segments = found(said, f"{said[0]}\u3002{said[2]}\u3002", TableTokenizer("char", characters))
    assert [segment.spoken for segment in segments] == [said[0], said[2]]
    assert segments[0].written == f"{said[0]}\u3002"


def test_a_lexicon_spells_the_words(tmp_path):
    (tmp_path / "lexicon.txt").write_text("either IY DH ER\neither AY DH ER\nway W EY\n")
    phones = TableTokenizer("word", ["IY", "AY", "DH", "ER", "W", "EY"])
    labels = gtc.LabelConfig(lexicon=str(tmp_path / "lexicon.txt"))
    (segment,) = found(["AY DH ER W EY IY DH ER"], "Either way, either.", phones, labels=labels)
    assert (segment.spoken, segment.score) == ("either way either", 1)


def test_bad_input_is_named():
    segmenter = gtc.Segmenter(LETTERS, STEP)
    log_probs, _ = heard(["no"])
    with pytest.raises(ValueError, match=r"must be \[frames, 29\]"):
        segmenter(log_probs[None], "no")
    log_probs[7, 3] = torch.nan
    with pytest.raises(ValueError, match="frame 7 has NaN"):
        segmenter(log_probs, "no")
    with pytest.raises(ValueError, match="at least 2 seconds"):
        gtc.Segmenter(LETTERS, STEP, max_seconds=0.5)


@pytest.mark.parametrize("hyphen", ["-\n", "- \r\n  ", "\u2010\n\n\f", "- ", "\u00ad\n"])
@pytest.mark.parametrize("kind", ["char", "word"])
def test_a_word_that_a_line_broke_is_read_as_it_was_said(hyphen, kind):
    said = "the first exhibition of his well known sister was in the old town hall"
    tokenizer = LETTERS if kind == "char" else TableTokenizer("word", sorted(set(said.split())))
    text = f"The \ufb01rst exhi{hyphen}bition of his well-\nknown sister was in the old town hall."
    assert [segment.spoken for segment in found([said], text, tokenizer)] == [said]


def test_the_scores_may_be_an_array_and_the_text_must_be_one_string():
    said = prose(3, 0)
    log_probs, _ = heard(said)
    segmenter = gtc.Segmenter(LETTERS, STEP)
    assert " ".join(part.spoken for part in segmenter(log_probs.numpy(), typed(said))) == " ".join(said)
    with pytest.raises(TypeError, match="one string"):
        segmenter(log_probs, said)
