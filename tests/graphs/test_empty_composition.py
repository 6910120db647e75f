"""An empty composition is a result, with a warning only where a name is outside a given table."""

import operator

import pytest

import gtc_k2 as gtc

TO_WORDS = gtc.Lexicon({"i": "AY", "saw": "S AO"}, symbols=["<blk>", "AY", "S", "AO"]).to_label_graph


@pytest.mark.parametrize(
    ("operation", "operands", "warning"),
    [
        (gtc.compose, lambda: (TO_WORDS(), "i SAW"), "'SAW' is not in the left side's"),
        (gtc.compose, lambda: ("AY EH", TO_WORDS()), "'EH' is not in the right side's"),
        (operator.and_, lambda: (TO_WORDS(), "saw"), "'saw' is not in the left side's"),
        (gtc.compose, lambda: ("S S", TO_WORDS()), None),
        (gtc.compose, lambda: (gtc.union("yes", "no"), "maybe"), None),
    ],
)
def test_an_empty_result_names_a_symbol_outside_the_table(caplog, operation, operands, warning):
    assert operation(*operands()).nbest(1) == []
    assert warning in caplog.text if warning else not caplog.text


def test_a_result_with_paths_drops_the_other_names_quietly(caplog):
    assert (TO_WORDS() @ gtc.union("i", "zebra")).nbest(5) == [(["AY"], 0.0)]
    assert not caplog.text
