"""Kills, full disks, folders in use, and utterances that cannot be used."""

import errno
import json
import time
from dataclasses import replace
from pathlib import Path

import pytest
import soundfile
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tones import TINY, assert_identical, command, finished, launch, run, stored_weights, sung, uncertain_cuts

from gtc_k2.config import load_config
from gtc_k2.data.manifests.io import read_utterances, write_cuts
from gtc_k2.experiment.checkpoints import load_description
from gtc_k2.inference.loading import load_tokenizer
from gtc_k2.models.conv import ConvModel
from gtc_k2.self_training.pipeline import self_train
from gtc_k2.tokenizers.choice import make_tokenizer
from gtc_k2.tokenizers.config import TokenConfig
from gtc_k2.training.step import TrainStep


def test_workers_and_an_interruption_change_nothing(corpus, tmp_path, monkeypatch):
    cuts, settings = uncertain_cuts(corpus)[:20], ["training.steps=12", "training.save_every=3", "augment.time_masks=2"]
    expected, step, steps = run(cuts, tmp_path / "whole", *settings), TrainStep.step, []

    def interrupted(*arguments):
        steps.append(1)
        if len(steps) == 6:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(TrainStep, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(cuts, tmp_path / "broken", *settings, "workers=2")
    weights, log = run(cuts, tmp_path / "broken", *settings, "workers=2")
    assert (len(steps), log) == (6 + 9, expected[1])
    assert_identical(weights, expected[0])
    logged = EventAccumulator(str(tmp_path / "broken" / "tensorboard")).Reload().Scalars("loss")
    assert [event.step for event in logged] == list(range(1, 13))
    assert [event.value for event in logged] == pytest.approx(log["losses"])


def test_killed_self_training_ends_like_an_unbroken_run(corpus, tmp_path):
    parts = [w for part in ["transcribed", "untranscribed", "test"] for w in (f"--{part}", corpus / f"{part}.jsonl.gz")]
    settings = [*TINY, "training.steps=60", "training.save_every=1", "self_training.relabellings=3", "workers=1"]
    arguments = ["self-train", *parts, *settings, "--exp-dir"]
    table, broken = command(*arguments, tmp_path / "whole"), tmp_path / "broken"

    def is_saving(stage):
        """Late in the stage, so that the EMA teacher is at work."""
        try:
            late = len(load_description(broken / stage / "checkpoint.safetensors")["progress"]["losses"]) > 25
        except OSError:
            return False
        return late and any((broken / stage).glob(".unfinished-*"))

    for stage in ["seed", "gtc"]:
        process = launch(*arguments, broken)
        while process.poll() is None and not is_saving(stage):
            time.sleep(0.0005)
        process.kill()
        assert process.wait() == -9, process.stderr.read()
    written = (broken / "one_best" / "model.safetensors").stat().st_mtime_ns
    assert finished(launch(*arguments, broken)) == table
    assert (broken / "one_best" / "model.safetensors").stat().st_mtime_ns == written
    assert not list(broken.rglob(".unfinished-*"))
    for stage in ["seed", "one_best", "gtc"]:
        assert_identical(stored_weights(broken / stage), stored_weights(tmp_path / "whole" / stage))


def test_a_folder_in_use_is_refused(corpus, tmp_path):
    arguments = ["train", "--cuts", corpus / "transcribed.jsonl.gz", "--exp-dir", tmp_path, *TINY]
    process = launch(*arguments, "training.steps=1000000")
    try:
        while process.poll() is None and not (tmp_path / "tensorboard").exists():
            time.sleep(0.05)
        assert "is in use by another run" in command(*arguments, "training.steps=1000000", fails=True)
    finally:
        process.kill()
        process.communicate()


def test_a_changed_tokenizer_or_file_and_a_foreign_model_are_refused(corpus, tmp_path):
    cuts, lexicon = read_utterances(corpus / "transcribed.jsonl.gz"), tmp_path / "lexicon"
    run(cuts, tmp_path / "words", "training.steps=1")
    with pytest.raises(ValueError, match="the tokenizer was"):
        run(
            cuts,
            tmp_path / "words",
            "training.steps=1",
            tokenizer=make_tokenizer(TokenConfig("word"), ["do re mi fa so"]),
        )
    lexicon.write_text("do D\nre R\nmi M\nfa F\n")
    run(cuts, tmp_path / "phones", "training.steps=1", f"labels.lexicon={lexicon}")
    lexicon.write_text("do R\nre D\nmi M\nfa F\n")
    with pytest.raises(ValueError, match=r"labels\.lexicon was a file with"):
        run(cuts, tmp_path / "phones", "training.steps=1", f"labels.lexicon={lexicon}")
    (tmp_path / "words" / "experiment.json").unlink()
    with pytest.raises(ValueError, match="from something else"):
        run(cuts, tmp_path / "words", "training.steps=1")


def test_a_full_disk_leaves_the_last_checkpoint_whole(corpus, tmp_path, monkeypatch):
    cuts, settings, write = uncertain_cuts(corpus), ["training.steps=8", "training.save_every=2"], Path.write_bytes

    def until_full(path, content):
        if path.name.endswith("checkpoint.safetensors") and (path.parent / "checkpoint.safetensors").exists():
            write(path, content[: len(content) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", until_full)
        with pytest.raises(OSError, match=r"No space left.*checkpoint\.safetensors"):
            run(cuts, tmp_path / "full", *settings)
    assert len(load_description(tmp_path / "full" / "checkpoint.safetensors")["progress"]["losses"]) == 2
    assert_identical(run(cuts, tmp_path / "full", *settings)[0], run(cuts, tmp_path / "roomy", *settings)[0])


def spoiled(folder, cause, name="bad"):
    cut, path = sung(folder, name, "do"), folder / f"{name}.wav"
    if cause == "unreadable audio":
        path.write_text("not audio")
    elif cause == "a wrong sample rate":  # so short that Lhotse would silently cut it to fit
        soundfile.write(path, soundfile.read(path)[0].repeat(2), 16000)
    else:
        cut.supervisions[0].text = "so" if "vocabulary" in cause else "do re " * 20
    return cut


@pytest.mark.parametrize(
    "cause",
    ["unreadable audio", "a wrong sample rate", "words outside the vocabulary", "too few frames for their tokens"],
)
def test_a_bad_utterance_is_named_and_counted_and_many_stop_the_run(corpus, teacher, tmp_path, caplog, cause):
    good, bad, tokenizer = uncertain_cuts(corpus), spoiled(tmp_path, cause), load_tokenizer(teacher)
    weights, log = run([*good, bad], tmp_path / "few", "training.steps=10", "workers=1", tokenizer=tokenizer)
    assert {name: entry["cause"] for name, entry in log["skipped"].items()} == {"bad": cause}
    assert "skipping utterance bad" in caplog.text
    assert all(tensor.isfinite().all() for tensor in weights.values())
    with pytest.raises(ValueError, match=f"2 of 6 utterances are unusable .2 with {cause}.*utterance (bad|worse)"):
        run(
            [*good[:4], bad, spoiled(tmp_path, cause, "worse")],
            tmp_path / "many",
            "training.steps=10",
            tokenizer=tokenizer,
        )
    assert not (tmp_path / "many" / "model.safetensors").exists()


def test_non_finite_losses_leave_the_model_whole(corpus, tmp_path, monkeypatch):
    cuts, forward = [*uncertain_cuts(corpus), sung(tmp_path, "long", "do re mi fa " * 3)], ConvModel.forward

    def overflowing(model, features, lengths):
        return forward(model, features.masked_fill(lengths[:, None, None] > 250, torch.inf), lengths)

    monkeypatch.setattr(ConvModel, "forward", overflowing)
    weights, log = run(cuts, tmp_path / "few", "training.steps=30", "max_skipped_share=0.5")
    assert log["skipped"]["long"]["cause"] == "a non-finite loss"
    assert all(tensor.isfinite().all() for tensor in weights.values())
    monkeypatch.undo()
    with pytest.raises(ValueError, match="with a non-finite loss"):
        run(cuts, tmp_path / "diverged", "training.learning_rate=1e30")


def test_pseudo_labelling_skips_a_few_unreadable_files(corpus, teacher, tmp_path):
    good, bad = read_utterances(corpus / "untranscribed.jsonl.gz"), spoiled(tmp_path, "unreadable audio")
    arguments = ["pseudo-label", "--model", teacher, "--cuts", tmp_path / "cuts.jsonl", "search.chunk=2", "--output"]
    write_cuts(tmp_path / "cuts.jsonl", [*good, bad])
    command(*arguments, tmp_path / "few.jsonl.gz")
    assert len(read_utterances(tmp_path / "few.jsonl.gz")) == len(good)
    assert list(json.loads((tmp_path / "few.jsonl.gz.skipped.json").read_text())) == ["bad"]
    write_cuts(tmp_path / "cuts.jsonl", [*good[:3], bad, spoiled(tmp_path, "unreadable audio", "worse")])
    assert "2 of 5 utterances are unusable" in command(*arguments, tmp_path / "many.jsonl", fails=True)
    sung(tmp_path, "bad", "do")
    command(*arguments, tmp_path / "many.jsonl")
    assert len(read_utterances(tmp_path / "many.jsonl")) == 4


@pytest.mark.parametrize(("token", "output"), [(0, "nothing"), (1, "the same words")])
def test_collapsed_pseudo_labels_stop_the_run(corpus, tmp_path, monkeypatch, token, output):
    cuts, forward = read_utterances(corpus / "transcribed.jsonl.gz"), ConvModel.forward

    def stuck(model, *inputs):
        logits, lengths = forward(model, *inputs)
        return logits + 30 * torch.eye(logits.shape[2])[token], lengths

    monkeypatch.setattr(ConvModel, "forward", stuck)
    with pytest.raises(ValueError, match=f"pseudo-labels have collapsed: the teacher emitted {output}"):
        self_train(load_config([], [*TINY, "self_training.seed_steps=1"]), cuts[:8], cuts[8:], cuts[:2], tmp_path)


def test_pseudo_labels_of_another_tokenizer_are_spelled_again_and_a_later_version_is_refused(corpus, teacher, tmp_path):
    command("pseudo-label", "--model", teacher, "--cuts", corpus / "test.jsonl.gz", "--output", tmp_path / "p.jsonl")
    pseudo = read_utterances(tmp_path / "p.jsonl")
    letters = make_tokenizer(TokenConfig("char"), ["do re mi fa"])
    assert run(pseudo, tmp_path / "letters", "training.steps=4", tokenizer=letters)[1]["skipped"] == {}
    later = pseudo[0].map_supervisions(
        lambda supervision: replace(supervision, custom={"gtc": supervision.gtc | {"version": 3}})
    )
    with pytest.raises(ValueError, match="format version 3"):
        run([later], tmp_path / "exp", tokenizer=load_tokenizer(teacher))
