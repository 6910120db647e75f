"""A graph that the whole batch shares, on the CUDA engine."""

from unittest.mock import Mock

import pytest
from oracles import assert_close, scores, with_gradient

import gtc_k2 as gtc

pytestmark = pytest.mark.cuda
pytest.importorskip("triton")

from gtc_k2.engines.cuda import tables  # noqa: E402


def test_one_table_serves_every_utterance_and_step(device, monkeypatch):
    denominator = gtc.Denominator.from_transcripts([[1, 2, 2], [3, 1]], 4)
    numbering = Mock(wraps=tables.empty_numbering)
    monkeypatch.setattr(tables, "empty_numbering", numbering)
    for lengths in [2, 3, 0], [2]:
        log_probs = scores(len(lengths), 3, 4)
        actual = with_gradient(denominator.totals(log_probs.to(device), lengths, engine="cuda").cpu(), log_probs)
        expected = with_gradient(denominator.totals(log_probs, lengths, engine="fused"), log_probs)
        assert_close(actual[0], expected[0])
        assert_close(actual[1], expected[1])
    assert [call.args[1] for call in numbering.call_args_list] == [denominator.graph.num_arcs]


def test_the_mmi_loss_and_the_delay_penalty_agree_with_the_fused_engine(device):
    denominator = gtc.Denominator.from_transcripts([[1, 2, 2]], 3)
    log_probs, labels = scores(2, 3, 3), gtc.GraphBatch.build([[1], [2, 1]])

    def losses(values, engine):
        options = {"supervision_segments": [[1, 0, 2], [0, 0, 3]], "reduction": "none", "engine": engine}
        graphs = labels.to(values.device)
        delayed = gtc.gtc_loss(values, graphs, delay_penalty=0.3, **options)
        return with_gradient((gtc.mmi_loss(values, graphs, denominator, **options) + delayed).cpu(), log_probs)

    for actual, expected in zip(losses(log_probs.to(device), "cuda"), losses(log_probs, "fused"), strict=True):
        assert_close(actual, expected)
