from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from oracles import assert_close
from tones import PITCHES, run, uncertain_cuts

import gtc_k2 as gtc
from gtc_k2.config import SearchConfig, load_config
from gtc_k2.data.manifests.io import read_utterances, with_supervision, write_cuts
from gtc_k2.data.manifests.stored_graphs import with_graph
from gtc_k2.data.sampling import BatchPosition, bucketed_indexes
from gtc_k2.data.transcripts.files import reference_texts
from gtc_k2.inference.loading import load_recognizer
from gtc_k2.inference.transcribe import transcribe
from gtc_k2.models.choice import make_model
from gtc_k2.models.config import ModelConfig
from gtc_k2.scoring.error_rates import count_errors
from gtc_k2.tokenizers.choice import make_tokenizer
from gtc_k2.tokenizers.config import TokenConfig


@pytest.fixture
def mixed(corpus):
    return uncertain_cuts(corpus)


def test_graphs_teach_a_model(mixed, corpus, tmp_path):
    run(mixed, tmp_path, "training.steps=200")
    test = read_utterances(corpus / "test.jsonl.gz")
    hypotheses = transcribe(load_recognizer(tmp_path), test, SearchConfig())
    assert hypotheses == {cut.id: cut.supervisions[0].text for cut in test}


@pytest.mark.k2
def test_twenty_steps_on_each_engine_give_the_same_model(mixed, tmp_path, monkeypatch):
    from gtc_k2.engines import choice

    results = []
    for name, engine in dict(choice.ENGINES).items():
        monkeypatch.setattr(choice, "ENGINES", {name: engine})
        results.append(
            run(mixed, tmp_path / name, f"engine={name}", "training.steps=20", "training.learning_rate=0.003")
        )
    (weights, log), (other_weights, other_log) = results
    assert log["losses"][-1] < 0.7 * log["losses"][0]
    assert_close(log["losses"], other_log["losses"], 1e-4)
    for name in weights:
        assert_close(weights[name], other_weights[name], 1e-4)


def test_a_used_folder_refuses_other_settings_and_data(mixed, tmp_path):
    run(mixed, tmp_path, "training.steps=1")
    saved = (tmp_path / "model.safetensors").read_bytes()
    with pytest.raises(ValueError, match=r"training\.steps was 1 and is now 2"):
        run(mixed, tmp_path, "training.steps=2")
    with pytest.raises(ValueError, match="the training data was"):
        run(mixed[1:], tmp_path, "training.steps=1")
    assert (tmp_path / "model.safetensors").read_bytes() == saved


@pytest.mark.parametrize("kind", ["char", "sentencepiece"])
def test_other_tokens_train(mixed, tmp_path, kind):
    losses = run(mixed, tmp_path, f"tokens.kind={kind}", "model.halvings=1", "training.steps=30")[1]["losses"]
    assert losses[-1] < 0.5 * losses[0]
    assert load_recognizer(tmp_path).tokenizer.kind == kind


def test_each_epoch_holds_every_utterance_once_in_mixed_batches(mixed):
    def after(position):
        return list(islice(bucketed_indexes([cut.duration for cut in mixed], np.arange(40), 4.0, 3, 0, position), 40))

    places, batches = zip(*after(BatchPosition()), strict=True)
    assert after(places[20])[:19] == after(BatchPosition())[21:]
    order = [index for batch in batches for index in batch]
    assert sorted(order[:40]) == sorted(order[40:80]) == list(range(40))
    assert order[:40] != order[40:80]
    assert any(min(batch) < 8 <= max(batch) for batch in batches)


def test_a_choice_may_have_any_letter_case():
    assert load_config([], ["labels.kind=NBest"]).labels.kind == "nbest"


@pytest.mark.parametrize("kind", ["conv", "depthwise", "conformer"])
def test_padding_does_not_change_what_the_model_hears(kind):
    model, features = make_model(ModelConfig(kind, width=8), 5, 4).eval(), torch.randn(2, 61, 5)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
            layer.bias.data += 1
    features[1, 16:] = 0
    together, lengths = model(features, torch.tensor([61, 16]))
    assert lengths.tolist() == [16, 4]
    assert_close(together[1, :4], model(features[1:, :16], torch.tensor([16]))[0][0])


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("", ["training.stepz=3"], r"no setting training\.stepz"),
        ("model:\n  depth: 3", [], r"settings\.yaml: there is no setting model\.depth"),
        ("", ["training.steps=many"], r"training\.steps"),
        ("", ["training.steps=0"], r"training\.steps must be at least 1"),
        ("", ["engine=fast"], "engine must be one of"),
        ("", ["model=3"], "model=3"),
        ("", ["steps"], "key=value"),
        ("model: [", [], r"settings\.yaml: not a YAML mapping.*line"),
        ("- 1", [], r"settings\.yaml"),
        ("7", [], r"settings\.yaml"),
        ("seed: !!python/object/apply:os.getpid []", [], r"settings\.yaml"),
    ],
)
def test_bad_settings_are_named(tmp_path, text, overrides, message):
    (tmp_path / "settings.yaml").write_text(text)
    with pytest.raises(ValueError, match=message):
        load_config([tmp_path / "settings.yaml"], overrides)


def test_overrides_come_after_files(tmp_path):
    (tmp_path / "settings.yaml").write_bytes("\ufeffseed: 3\r\nlabels:\r\n  scale: 0.1\r\n".encode())
    config = load_config([tmp_path / "settings.yaml"], ["labels.scale=1e-2"])
    assert (config.seed, config.labels.scale) == (3, 0.01)


@pytest.mark.parametrize(
    ("relabel", "settings"),
    [
        (lambda words: [*words[:-1], "{", words[-1], "/ do re / @ }"], []),
        (lambda words: [*words[:-1], "*"] if len(words) == 4 else words, []),
        (lambda words: [*words[:-1], "<any>"] if len(words) == 4 else words, []),
        (lambda words: words[1:] if len(words) == 4 else words, ["labels.flaws=ends"]),
        (
            lambda words: words[::2] if len(words) == 4 else words,
            [
                "labels.flaws=missing",
                "labels.penalty={start: 3, end: 0.3, half_life: 20}",
                "topology.merge_repeated=false",
            ],
        ),
        (
            lambda words: [*words[:-1], "do"] if len(words) == 4 else words,
            ["labels.flaws=errors", "labels.penalty={start: 3, end: 1}", "labels.insertion_penalty={start: 3, end: 3}"],
        ),
        (lambda words: words, ["topology.min_repeats_of={do: 2}", "topology.max_repeats=3"]),
    ],
)
def test_uncertain_text_teaches_a_model(corpus, tmp_path, relabel, settings):
    cuts = read_utterances(corpus / "transcribed.jsonl.gz")
    run(
        [cut.map_supervisions(lambda s: replace(s, text=" ".join(relabel(s.text.split())))) for cut in cuts],
        tmp_path,
        "training.steps=150",
        *settings,
    )
    test = read_utterances(corpus / "test.jsonl.gz")
    assert count_errors(reference_texts(test), transcribe(load_recognizer(tmp_path), test, SearchConfig())).rate < 15


def test_stored_graphs_of_both_levels_train_in_one_batch(corpus, tmp_path, engine):
    def stored(index, supervision):
        tokens = tokenizer.encode(supervision.text)
        graph = gtc.GraphBatch.build([tokens]) if index % 2 else gtc.LabelGraph.from_nbest([tokens])
        return with_graph(replace(supervision, text=None), graph, tokenizer)

    cuts, tokenizer = (read_utterances(corpus / "transcribed.jsonl.gz"), make_tokenizer(TokenConfig("word"), PITCHES))
    write_cuts(
        tmp_path / "cuts.jsonl",
        cuts[:5] + [with_supervision(c, stored(i, c.supervisions[0])) for i, c in enumerate(cuts[5:])],
    )
    from_graphs = run(
        read_utterances(tmp_path / "cuts.jsonl"), tmp_path / "graphs", "training.steps=5", f"engine={engine}"
    )
    assert_close(
        from_graphs[1]["losses"], run(cuts, tmp_path / "texts", "training.steps=5", f"engine={engine}")[1]["losses"]
    )


@pytest.mark.parametrize(
    "settings",
    [["labels.lexicon={}"], ["tokens.kind=sentencepiece", "labels.segmentations=3"], ["topology.use_blank=false"]],
)
def test_other_spellings_and_topologies_train(mixed, tmp_path, settings):
    (tmp_path / "lexicon").write_text("do D OW\nre R EY\nre(2) R EH\nmi M IY\nfa F AA\n")
    settings = [setting.format(tmp_path / "lexicon") for setting in settings]
    losses = run(mixed, tmp_path / "exp", *settings, "model.halvings=1", "training.steps=40")[1]["losses"]
    assert losses[-1] < 0.5 * losses[0]
