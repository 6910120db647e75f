"""Estimating the reliability of sources, on corpora whose truth and error rates are known."""

import random

import numpy as np
import pytest

import gtc_k2 as gtc

WORDS = [f"{a}{b}{c}" for a in "bdkmst" for b in "aeiou" for c in "glnprx"]


def simulated(error_rates, utterances=150):
    """The true texts, and sources that substitute words at these rates, often by the same wrong word."""
    rng = random.Random(0)
    truth = {f"u{number}": rng.choices(WORDS, k=10) for number in range(utterances)}
    sources = {name: {} for name in error_rates}
    for utterance, words in truth.items():
        confusable = [rng.sample([other for other in WORDS if other != word], 3) for word in words]
        for name, rate in error_rates.items():
            pairs = zip(words, confusable, strict=True)
            sources[name][utterance] = [rng.choice(wrong) if rng.random() < rate else word for word, wrong in pairs]
    return truth, sources


def error_rate(truth, networks):
    hypotheses = {name: " ".join(network.consensus()) for name, network in networks.items()}
    return gtc.count_errors({name: " ".join(words) for name, words in truth.items()}, hypotheses).rate


def test_error_rates_are_recovered_and_improve_the_consensus():
    rates = {"worst": 0.6, "bad": 0.5, "poor": 0.4, "fair": 0.2, "good": 0.05}
    truth, sources = simulated(rates)
    result = gtc.vote(sources)
    assert sorted(rates, key=result.error_rates.get, reverse=True) == list(rates)
    assert result.error_rates == pytest.approx({name: 100 * rate for name, rate in rates.items()}, abs=10)
    plain = {name: gtc.confusion_network([texts[name] for texts in sources.values()]) for name in truth}
    assert error_rate(truth, result.networks) < 0.7 * error_rate(truth, plain)


def test_probabilities_are_calibrated_on_a_corpus_that_they_were_not_fitted_to():
    truth, sources = simulated({"a": 0.1, "b": 0.2, "c": 0.3}, 400)
    rows = [
        (probability, word == true_word)
        for name, network in gtc.vote(sources).networks.items()
        if len(network) == len(truth[name])
        for slot, true_word in zip(network.slots, truth[name], strict=True)
        for word, probability in slot.items()
        if len(slot) > 1 and true_word in slot
    ]
    probabilities, is_true = np.array(rows).T
    assert np.abs(np.bincount((5 * probabilities).astype(int), probabilities - is_true)).sum() / len(rows) < 0.08


def test_neither_of_two_equal_sources_runs_away():
    rates = gtc.vote(simulated({"a": 0.2, "b": 0.2})[1]).error_rates
    assert rates["a"] == pytest.approx(rates["b"], rel=0.2)


@pytest.mark.parametrize("names", ["ab", "abc"])
def test_a_phrase_that_one_source_keeps_inventing_does_not_vouch_for_itself(names):
    _, sources = simulated(dict.fromkeys(names, 0.1))
    for words in list(sources["a"].values())[::5]:
        words += ["thanks", "for", "watching"]
    result = gtc.vote(sources)
    assert result.networks["u0"].slots[-1]["watching"] < (0.65 if len(names) == 2 else 0.2)
    assert result.error_rates["a"] > 0.9 * result.error_rates["b"]


def test_the_corpus_tells_a_misspelling_from_a_word():
    _, sources = simulated({"a": 0.1, "b": 0.1})
    sources["a"]["new"] = ["bag", "zzq", "tux"]
    sources["b"]["new"] = ["qqz", "den", "tux"]
    assert gtc.vote(sources).networks["new"].consensus() == ["bag", "den", "tux"]


def test_the_order_of_the_sources_hardly_matters():
    _, sources = simulated({"a": 0.1, "b": 0.3, "c": 0.4})
    assert gtc.vote(dict(reversed(sources.items()))).error_rates == pytest.approx(gtc.vote(sources).error_rates, abs=1)


def test_a_small_corpus_gets_the_plain_vote():
    result = gtc.vote({"ann": {"u": "a b"}, "bob": {"u": "a c"}, "eve": {"u": "a c", "v": ""}})
    assert result.error_rates == {}
    assert result.networks["u"].slots == [pytest.approx({"a": 1}), pytest.approx({"c": 2 / 3, "b": 1 / 3})]
    assert gtc.vote({}).networks == {}


def test_empty_and_unmatched_transcripts():
    truth, sources = simulated({"a": 0.1, "b": 0.1}, 40)
    sources["silent"] = {name: [] for name in [*truth, "silence"]}
    sources["a"]["silence"] = []
    sources["alone"] = {"other": "x y"}
    result = gtc.vote(sources)
    assert result.error_rates["silent"] > 80
    assert "alone" not in result.error_rates
    assert [result.networks[name].consensus() for name in ("silence", "other")] == [[], ["x", "y"]]
    assert all(len(result.networks[name].consensus()) >= 10 for name in truth)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match=r"utterance u: .* never closed"):
        gtc.vote({"ann": {"u": "{ a / b"}})
    with pytest.raises(ValueError, match="source name"):
        gtc.vote({"u": ["a", "b"]})
