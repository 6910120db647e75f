"""The alignment of long utterances in pieces, against the exact search."""

import numpy as np
import pytest
import torch

import gtc_k2 as gtc
from gtc_k2.decoding import alignment, anchored_path

CLASSES = 12
SAID = np.random.default_rng(0).integers(1, CLASSES, 600).tolist()


@pytest.fixture
def searched_frames(monkeypatch):
    """The length of each search, with limits under which these utterances are long."""
    monkeypatch.setattr(alignment, "MAX_EXACT_TRELLIS", 10**6)
    monkeypatch.setattr(anchored_path, "_PIECE_FRAMES", 300)
    choose = alignment.choose_path_finder
    searched = []

    def noting(engine, scores):
        best_paths, scores = choose(engine, scores)
        return lambda *job: searched.append(int(job[2][0])) or best_paths(*job), scores

    monkeypatch.setattr(alignment, "choose_path_finder", noting)
    return searched


def log_probs_of(tokens):
    """Scores in which about one token in twenty is misheard, and ten frames of padding."""
    path = torch.tensor([label for token in tokens for label in (token, 0, 0, 0)] + [0] * 10)
    noise = torch.randn(len(path), CLASSES, generator=torch.Generator().manual_seed(0))
    return (5 * torch.eye(CLASSES)[path] + noise).log_softmax(1)[None]


def both(label, log_probs, searched):
    graphs = gtc.GraphBatch.build([label])
    lengths = [log_probs.shape[1] - 10]
    (exact,) = gtc.align(log_probs, graphs, lengths)
    searched.clear()
    (found,) = alignment.align_any_length(log_probs, graphs, lengths)
    assert found.score == pytest.approx(exact.score)
    assert (found.frames, found.tokens) == (exact.frames, exact.tokens)
    return found


def with_choices():
    """Words of three tokens, each with a rival spelling, and wildcards. Their states are not in order."""
    spellings = {f"w{at}": [SAID[at : at + 3], SAID[at : at + 2]] for at in range(0, len(SAID), 3)}
    spellings = {word: {tuple(full): 0.9, tuple(short): 0.1} for word, (full, short) in spellings.items()}
    return gtc.spell(" ".join(word if at % 50 != 7 else "<*>" for at, word in enumerate(spellings)), spellings)


@pytest.mark.parametrize("label", [lambda: SAID, with_choices], ids=["tokens", "graph"])
def test_the_pieces_give_the_exact_path(searched_frames, label):
    both(label(), log_probs_of(SAID), searched_frames)
    assert max(searched_frames) < 900
    assert sum(searched_frames) == 4 * len(SAID)


@pytest.mark.parametrize(
    "label",
    [lambda: SAID[::-1], lambda: SAID[:300] + [1, 2] * 450 + SAID[300:], lambda: gtc.closure(SAID)],
    ids=["no anchors", "a piece without a path", "cycles"],
)
def test_the_whole_is_searched_where_pieces_cannot_be(searched_frames, label):
    assert both(label(), log_probs_of(SAID), searched_frames).score > -np.inf
    assert searched_frames[-1] == 4 * len(SAID)


def test_a_short_utterance_is_searched_whole(searched_frames):
    both(SAID[:300], log_probs_of(SAID[:300]), searched_frames)
    assert searched_frames == [1200]


def test_a_bad_score_in_one_piece_is_an_error(searched_frames):
    log_probs = log_probs_of(SAID)
    log_probs[0, 1500] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        alignment.align_any_length(log_probs, gtc.GraphBatch.build([SAID]), [2400])
