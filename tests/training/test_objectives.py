"""Training, decoding and self-training with LF-MMI and with a transducer."""

import json
import math
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest
import soundfile
import torch
from lhotse import Recording
from oracles import assert_close
from tones import PITCHES, TINY, assert_identical, command, run, sung, uncertain_cuts

import gtc_k2 as gtc
from gtc_k2.data.manifests.io import read_utterances
from gtc_k2.experiment.checkpoints import load_description
from gtc_k2.inference import transducer
from gtc_k2.inference.decoder import Decoder
from gtc_k2.training import student_sources
from gtc_k2.training.step import TrainStep

SETTINGS = {
    "mmi": ["objective=mmi"],
    "unpruned": ["objective=transducer", "transducer={width: 16, prune_range: 0}"],
    "pruned": ["objective=transducer", "transducer={width: 16, prune_range: 2}"],
}
each_objective = pytest.mark.parametrize("name", ["mmi", "pruned"])


@pytest.fixture(scope="module")
def trained(corpus, tmp_path_factory):
    """The folder of a model that was trained on networks and transcripts."""

    @cache
    def folder_of(name):
        folder = tmp_path_factory.mktemp(name)
        run(uncertain_cuts(corpus), folder, *SETTINGS[name], "training.steps=120")
        return folder

    return folder_of


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize(
    ("method", "limit"), [("greedy", 25), ("beam", 10)]
)  # greedy misses a token that is spread out
def test_graphs_teach_each_objective(name, method, limit, trained, corpus):
    test = read_utterances(corpus / "test.jsonl.gz")
    hypotheses = gtc.transcribe(gtc.load_recognizer(trained(name)), test, gtc.SearchConfig(method))
    assert gtc.count_errors(gtc.reference_texts(test), hypotheses).rate < limit


@each_objective
@pytest.mark.parametrize("has_words", [False, True])
def test_scores_are_probabilities_that_the_search_agrees_with(name, has_words, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(transducer, "_BLOCK", 500)
    model = gtc.load_recognizer(trained(name))
    (tmp_path / "words").write_text("\n".join(PITCHES))
    config = gtc.SearchConfig(beam=99, words=str(tmp_path / "words") if has_words else None, word_bonus=0)
    decoder = Decoder(model, config, 99)
    outputs, lengths = model.frame_outputs([0.3 * torch.randn(12, 16)])
    texts = [" ".join(words) for count in range(4) for words in product(PITCHES, repeat=count)]
    scores = dict(zip(texts, decoder.scores(outputs[0], texts), strict=True))
    assert lengths.tolist() == [3]
    assert sum(map(math.exp, scores.values())) == pytest.approx(1, abs=1e-4)
    (hypotheses,) = decoder(outputs, lengths)
    found = {model.tokenizer.decode(entry.tokens): entry.score for entry in hypotheses}
    assert found == pytest.approx({text: score for text, score in scores.items() if score > -math.inf}, abs=1e-3)
    assert [*found.values()] == sorted(found.values(), reverse=True)


def test_a_transducers_exact_scores_and_its_probabilities_along_a_hypothesis(trained, corpus):
    model = gtc.load_recognizer(trained("pruned"))
    outputs, lengths = model.frame_outputs([model.front_end(read_utterances(corpus / "test.jsonl.gz")[0])])
    greedy, exact = (Decoder(model, gtc.SearchConfig(beam=1, exact=exact), 1) for exact in (False, True))
    ((best,),), ((rescored,),) = greedy(outputs, lengths), exact(outputs, lengths)
    (along,) = gtc.greedy_search(greedy.log_probs_along(outputs[0], best)[None], merge_repeated=False)[0]
    assert (along.tokens, along.score) == (best.tokens, pytest.approx(best.score, abs=1e-4))
    assert rescored.score == pytest.approx(exact.scores(outputs[0], [model.tokenizer.decode(best.tokens)])[0])
    assert rescored.score > best.score


def test_pruning_that_keeps_every_state_changes_no_loss(corpus, tmp_path):
    settings = "objective=transducer", "training.steps=1"
    full, wide, narrow = (
        run(uncertain_cuts(corpus), tmp_path / str(size), *settings, f"transducer.prune_range={size}")[1]["losses"]
        for size in (0, 99, 2)
    )
    assert_close(wide, full, 1e-5)
    assert narrow[0] > full[0] + 0.01


@each_objective
def test_a_run_with_a_dev_set_resumes_to_the_same_weights(name, corpus, tmp_path, monkeypatch):
    def train(folder):
        config = gtc.load_config([], [*TINY, *SETTINGS[name], "training={steps: 8, save_every: 3}"])
        dev = read_utterances(corpus / "test.jsonl.gz")[:3]
        return gtc.train(config, uncertain_cuts(corpus), tmp_path / folder, dev=dev).model.state_dict()

    step, calls = TrainStep.step, iter(range(5))
    with monkeypatch.context() as patch:
        patch.setattr(TrainStep, "step", lambda *arguments: (next(calls), step(*arguments))[1])
        with pytest.raises(StopIteration):
            train("broken")
    assert (tmp_path / "broken" / "checkpoint.safetensors").exists()
    assert_identical(train("broken"), train("whole"))
    assert len(json.loads((tmp_path / "broken" / "training.json").read_text())["dev"]) >= 4


@each_objective
def test_another_encoder_trains_in_half_precision(name, corpus, tmp_path):
    settings = (
        "model.kind=depthwise",
        "training={precision: bfloat16, steps: 6, batch_seconds: 3, learning_rate: 0.005}",
    )
    _, log = run(read_utterances(corpus / "transcribed.jsonl.gz")[:2], tmp_path, *SETTINGS[name], *settings)
    assert log["losses"][-1] < log["losses"][0]
    assert not log["skipped"]


@each_objective
def test_self_training(name, corpus, tmp_path):
    parts = [read_utterances(corpus / f"{part}.jsonl.gz") for part in ("transcribed", "untranscribed", "test")]
    teachers = "[{tokens: {kind: char}, training: {steps: 30}}]"
    stages = f"self_training={{seed_steps: 80, relabellings: 1, bigram: true, other_teachers: {teachers}}}"
    config = gtc.load_config([], [*TINY, *SETTINGS[name], stages, "training.steps=20", "search={beam: 4, nbest: 3}"])
    training = gtc.SelfTraining(config, *map(gtc.Corpus, parts[:2]), tmp_path)
    student = training.students()["gtc"]()
    assert type(student) is type(training.seed()) is type(training.seed(1)) is not gtc.Recognizer
    assert training.scored("test", lambda: student, gtc.Corpus(parts[2]), config.search).rate < 15
    relabelled = gtc.stream_utterances(tmp_path / "gtc" / "labels-01.jsonl.gz")
    assert {len(gtc.alternatives_of(cut.supervisions[0])) for cut in relabelled} == {3}


def test_a_transducer_pseudo_labels_long_audio(trained, tmp_path):
    text = " ".join([*PITCHES] * 35)
    config = gtc.load_config([], ["search={beam: 2, nbest: 2}"])
    cut = sung(tmp_path, "long", text)
    (labelled,) = gtc.PseudoLabeller([gtc.load_teacher(trained("pruned"))], config)([cut])
    assert cut.duration > 40
    assert gtc.count_errors({"long": text}, {"long": labelled.supervisions[0].text}).rate < 10


def test_a_transducer_hears_nothing_in_a_muted_pause(trained, tmp_path):
    model = gtc.load_recognizer(trained("pruned"))
    model.model.output.bias.data[0] = -99  # so that it emits a token in every frame that it can
    samples = sung(tmp_path, "part", "do re mi").load_audio()[0]
    pause = np.random.default_rng(0).normal(0, 0.02, 40 * 8000)
    soundfile.write(tmp_path / "paused.wav", np.concatenate([samples, pause, samples]), 8000)
    outputs = torch.cat(list(model.output_blocks(Recording.from_file(tmp_path / "paused.wav").to_cut())))
    in_pause = slice(round(3 / model.frame_seconds), round(39 / model.frame_seconds))
    for beam in 1, 2:
        ((best,),) = model.search(outputs[None], torch.tensor([len(outputs)]), beam=beam)
        assert best.frames[0] == 0
        assert not [frame for frame in best.frames if in_pause.start <= frame < in_pause.stop]
    assert not model.log_probs_along(outputs, best)[in_pause].argmax(1).any()
    assert model.label_scores(outputs[in_pause], [[]]) == pytest.approx([0], abs=1e-4)


def test_a_transducer_finds_its_own_hypotheses(trained, corpus):
    cuts = read_utterances(corpus / "test.jsonl.gz")
    model = gtc.load_recognizer(trained("pruned"))
    greedy = {cuts[index].id: text for index, text, _ in student_sources._hypotheses(model, cuts)}
    assert greedy == gtc.transcribe(model, cuts, gtc.SearchConfig("greedy"))


def test_only_other_objectives_change_the_model_file(trained, teacher):
    plain = load_description(teacher / "model.safetensors")
    assert (plain.pop("version"), [*plain]) == (1, ["model", "features", "tokenizer", "merge_repeated"])
    assert [load_description(trained(name) / "model.safetensors")["version"] for name in SETTINGS] == [2, 2, 2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["objective=mmi", "labels.flaws=errors"], r"labels\.flaws=errors"),
        (["objective=mmi", "model.pretrained=nowhere"], r"model\.pretrained"),
        (["objective=mmi", "search={method: lattice, words: words.txt}"], "own bigram"),
        (["objective=transducer", "topology.min_repeats=2"], "topology"),
        (["objective=transducer", "search.method=lattice"], "needs a CTC model"),
        (["objective=transducer", "transducer.prune_range=1"], "at least 2"),
    ],
)
def test_settings_that_need_ctc_are_refused_before_training(settings, message, corpus, tmp_path):
    with pytest.raises(ValueError, match=message):
        run(uncertain_cuts(corpus), tmp_path / "exp", *settings)
    assert not (tmp_path / "exp").exists()


@each_objective
def test_an_utterance_with_a_wildcard_is_skipped_by_name(name, corpus, tmp_path):
    cuts = read_utterances(corpus / "transcribed.jsonl.gz")
    for cut, text in zip(cuts, ["{ do / re } *", "{ do / re } <any>"], strict=False):
        cut.supervisions = [replace(cut.supervisions[0], text=text)]
    _, log = run(cuts, tmp_path, *SETTINGS[name], "training.steps=2")
    assert [*log["skipped"]] == [cuts[0].id]
    assert "it has a wildcard" in str(log["skipped"])


def test_what_a_transducer_cannot_do_is_refused(trained, corpus, tmp_path):
    options = "--model", trained("pruned"), "--cuts", corpus / "test.jsonl.gz", "--output", tmp_path / "out.jsonl"
    assert "needs a CTC model" in command("align", *options, fails=True)
    assert "needs a CTC model" in command("decode", *options, "search.method=lattice", fails=True)
    model = gtc.load_recognizer(trained("pruned"))
    with pytest.raises(ValueError, match="needs a CTC model"):
        model.log_probs([torch.zeros(20, 16)])
    with pytest.raises(ValueError, match="is a transducer, and the run has objective=ctc"):
        gtc.train(gtc.load_config([], TINY), uncertain_cuts(corpus), tmp_path / "exp", start_from=model)
