"""A used folder never answers for other data, and a run says what it chose before its first step."""

import logging
import shutil
from dataclasses import replace

import pytest
import soundfile
from lhotse import CutSet
from tiny_models import write_model
from tones import TINY, command, run, sung

import gtc_k2 as gtc
from gtc_k2.data.manifests import audio_digests
from gtc_k2.data.manifests.io import read_utterances, write_cuts
from gtc_k2.data.transcripts.files import read_texts
from gtc_k2.self_training.chunks import write_pseudo_labels
from gtc_k2.training.step import TrainStep

MODEL = """
import torch

class Model(torch.nn.Linear):
    def forward(self, features, lengths):
        return super().forward(features), lengths
"""


def segments(folder):
    folder.mkdir(exist_ok=True)
    cuts = [sung(folder, name, "do re mi", channels=2).with_channels(0) for name in "abc"]
    return [cut.truncate(duration=0.7, preserve_id=True).map_supervisions(shortened) for cut in cuts_with_text(cuts)]


def cuts_with_text(cuts):
    return [cut.drop_supervisions().fill_supervision().with_id(cut.recording_id) for cut in cuts]


def shortened(supervision):
    return replace(supervision, id=supervision.recording_id, start=0, duration=0.7, text="do re")


def with_one_sample_changed(cut):
    path = cut.recording.sources[0].source
    samples, rate = soundfile.read(path)
    samples[1234] = 0.9
    soundfile.write(path, samples, rate)
    return cut


@pytest.mark.parametrize(
    "change", [with_one_sample_changed, lambda cut: replace(cut, start=0.3), lambda cut: replace(cut, channel=1)]
)
def test_other_audio_under_the_same_ids_is_refused(tmp_path, change):
    first, second, third = segments(tmp_path)
    run([first, second, third], tmp_path / "exp", "training.steps=1")
    with pytest.raises(ValueError, match="1 utterances of the training data, such as b, now have other audio"):
        run([first, change(second), third], tmp_path / "exp", "training.steps=1")


def test_a_copy_of_the_corpus_is_the_same_data(tmp_path):
    _, log = run(segments(tmp_path / "here"), tmp_path / "exp", "training.steps=1")
    shutil.rmtree(tmp_path / "here")
    assert run(segments(tmp_path / "there"), tmp_path / "exp", "training.steps=1")[1] == log


def test_missing_audio_may_be_supplied_until_the_run_has_finished(tmp_path):
    cuts = segments(tmp_path)
    (tmp_path / "a.wav").unlink(), (tmp_path / "b.wav").unlink()
    with pytest.raises(ValueError, match="2 of 3 utterances are unusable"):
        run(cuts, tmp_path / "exp", "training.steps=2")
    sung(tmp_path, "a", "do re mi", channels=2)
    assert list(run(cuts, tmp_path / "exp", "training.steps=2")[1]["skipped"]) == ["b"]
    with pytest.raises(ValueError, match="such as b, now have other audio"):
        run(segments(tmp_path), tmp_path / "exp", "training.steps=2")


def test_files_past_the_budget_are_sampled(tmp_path, monkeypatch):
    monkeypatch.setattr(audio_digests, "_WHOLE_BYTES", 0)
    cut = sung(tmp_path, "a", "do re mi fa")
    before = audio_digests.audio_digests([cut])
    assert audio_digests.audio_digests([sung(tmp_path, "a", "do mi re fa")]) != before
    assert audio_digests.audio_digests([sung(tmp_path, "a", "do re mi fa")]) == before


def test_mixed_perturbed_and_shar_cuts_are_told_apart(tmp_path):
    first, second = sung(tmp_path, "a", "do"), sung(tmp_path, "b", "re")
    CutSet.from_cuts([first, second]).to_shar(tmp_path, {"recording": "wav"})
    cuts = [first, first.perturb_volume(2), first.perturb_volume(3), first.pad(1), first.pad(1, direction="left")]
    cuts += [first.mix(second, snr=5), first.mix(second, snr=10), read_utterances(tmp_path)[1]]
    assert len({*audio_digests.audio_digests(cuts), audio_digests.MISSING}) == len(cuts) + 1


def test_an_edited_model_class_is_refused(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    settings = ["training.steps=1", f"model.module={tmp_path / 'model.py'}:Model"]
    run(segments(tmp_path), tmp_path / "exp", *settings)
    (tmp_path / "model.py").write_text(MODEL.replace("(features),", "(features.tanh()),"))
    with pytest.raises(ValueError, match=r"the code of model\.module was"):
        run(segments(tmp_path), tmp_path / "exp", *settings)


@pytest.mark.pretrained
def test_other_pretrained_weights_are_refused(tmp_path):
    pytest.importorskip("transformers")
    cuts = segments(tmp_path)
    model = write_model(tmp_path / "model")
    config = gtc.load_config([], [f"model.pretrained={model}", "training.steps=1", "workers=0"])
    digest = gtc.train(config, cuts, tmp_path / "exp").digest()
    assert gtc.train(config, cuts, tmp_path / "exp").digest() == digest
    shutil.copy(write_model(tmp_path / "other") / "model.safetensors", model)
    with pytest.raises(ValueError, match="the pretrained model was"):
        gtc.train(config, cuts, tmp_path / "exp")


def test_self_training_refuses_other_test_audio(corpus, tmp_path):
    cuts = read_utterances(corpus / "transcribed.jsonl.gz")
    config = gtc.load_config([], [*TINY, "self_training.seed_steps=1", "training.steps=1", "max_collapsed_share=1"])
    gtc.self_train(config, cuts[:4], cuts[4:6], [sung(tmp_path, "a", "do re")], tmp_path / "exp")
    with pytest.raises(ValueError, match="of the test data, such as a, now have other audio"):
        gtc.self_train(
            config, cuts[:4], cuts[4:6], [with_one_sample_changed(sung(tmp_path, "a", "do re"))], tmp_path / "exp"
        )


def test_a_waiting_chunk_of_other_audio_is_labelled_again(teacher, tmp_path):
    write_cuts(tmp_path / "cuts.jsonl", [sung(tmp_path, "a", "do re"), sung(tmp_path, "b", "mi fa")])
    arguments = ["--model", teacher, "--cuts", tmp_path / "cuts.jsonl", "--output", tmp_path / "out.jsonl"]
    command("pseudo-label", *arguments, "search.chunk=1", "--part", "1/2")
    sung(tmp_path, "a", "fa mi")
    assert "when all parts are" in command("pseudo-label", *arguments, "search.chunk=1", "--part", "2/2")
    command("pseudo-label", *arguments, "search.chunk=1", "--part", "1/2")
    assert [cut.supervisions[0].text for cut in CutSet.from_file(tmp_path / "out.jsonl")] == ["fa mi", "mi fa"]
    assert read_texts(tmp_path / "cuts.jsonl")["a"] == "do re"


def test_a_job_that_another_overtakes_leaves_no_chunks_behind(teacher, tmp_path):
    cuts = [sung(tmp_path, "a", "do re"), sung(tmp_path, "b", "mi fa")]
    config = gtc.load_config([], ["search.chunk=1"])
    labeller = gtc.PseudoLabeller([gtc.load_recognizer(teacher, config)], config)
    output = tmp_path / "out.jsonl"

    def overtaken():
        assert write_pseudo_labels(labeller, cuts, "source", output, 1, 2)
        yield from cuts

    assert not write_pseudo_labels(labeller, cuts, "source", output, 0, 2)
    assert write_pseudo_labels(labeller, overtaken(), "source", output, 0, 2)
    assert [cut.supervisions[0].text for cut in CutSet.from_file(output)] == ["do re", "mi fa"]
    assert not (tmp_path / "out.jsonl.parts").exists()


@pytest.fixture
def first_step(monkeypatch, caplog):
    """Ends a run at its first step, so that ``caplog`` holds what was said before."""

    def stop(*_):
        raise KeyboardInterrupt

    caplog.set_level(logging.INFO, "gtc_k2")
    monkeypatch.setattr(TrainStep, "step", stop)
    return pytest.raises(KeyboardInterrupt)


def test_every_derived_setting_is_logged(tmp_path, caplog, first_step):
    cuts = [sung(tmp_path, f"u{n}", "do re", rate=8000 if n < 2 else 16000) for n in range(20)]
    with first_step:
        gtc.self_train(gtc.load_config([], ["workers=0"]), cuts, cuts[:1], [], tmp_path / "exp")
    for setting in [
        "features.sample_rate=8000, the lowest rate of the utterances, ignoring the lowest 5% (3 at 8000 Hz, 18 at",
        "tokens.kind=word",
        "model.halvings=3",
        "model.layers=2",
        "training.steps=1500",
        "training.learning_rate=0.003",
        'self_training.other_teachers=[{"tokens": {"kind": "char"}}]',
        "self_training.bigram=true",
        "device=",
    ]:
        assert setting in caplog.text


@pytest.mark.parametrize("recase", [str.upper, str.capitalize])
def test_a_test_set_in_another_letter_case_is_refused(corpus, tmp_path, recase):
    cuts = read_utterances(corpus / "transcribed.jsonl.gz")
    test = [cut.map_supervisions(lambda s: replace(s, text=recase(s.text))) for cut in cuts[30:]]
    with pytest.raises(ValueError, match="test is in another letter case than the model"):
        gtc.self_train(gtc.load_config([], TINY), cuts[:20], cuts[20:30], test, tmp_path / "exp")
    assert not (tmp_path / "exp").exists()


def test_test_audio_that_is_trained_on_is_named(tmp_path, caplog, first_step):
    whole, other = sung(tmp_path, "a", "do re mi fa"), sung(tmp_path, "b", "do re")
    (tmp_path / "copy").mkdir()
    copy = sung(tmp_path / "copy", "a", "do re mi fa").drop_supervisions()

    def part(cut, name, start):
        cut = cut.drop_supervisions().truncate(offset=start, duration=0.6).with_id(name).fill_supervision()
        return cut.map_supervisions(lambda s: replace(s, id=name, text="do re"))

    test = [part(copy, "shared", 0.1), part(copy, "later", 0.7)]
    with first_step:
        gtc.self_train(gtc.load_config([], TINY), [part(whole, "trained", 0)], [other], test, tmp_path / "exp")
    assert "1 of the 2 utterances of test, such as shared, are also in the transcribed data" in caplog.text
    assert "untranscribed data" not in caplog.text
