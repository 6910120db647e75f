"""Several processes, accumulation, mixed precision and Shar."""

import gzip
import json
import tracemalloc

import pytest
import torch
from lhotse import CutSet, Fbank, FbankConfig, NumpyFilesWriter
from oracles import assert_close
from tones import TINY, assert_identical, command, finished, launch, run, stored_weights, sung, uncertain_cuts

import gtc_k2 as gtc
from gtc_k2.config import load_config
from gtc_k2.data.dataset import GtcDataset
from gtc_k2.data.labeller import Labeller
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.data.manifests.io import read_utterances, stream_utterances, write_cuts
from gtc_k2.inference.loading import load_tokenizer, new_recognizer
from gtc_k2.training.step import TrainStep


def test_two_processes_equal_one_that_accumulates_despite_uneven_and_unusable_batches(corpus, tmp_path):
    """Five batches an epoch for two processes. One has no audio, and one no path."""
    rushed, gone = sung(tmp_path, "rushed", "do re mi fa " * 3), sung(tmp_path, "gone", "do re mi fa " * 3)
    rushed.supervisions[0].text = "do re " * 200
    (tmp_path / "gone.wav").unlink()
    cuts = [*uncertain_cuts(corpus)[4:12], rushed, gone]
    write_cuts(tmp_path / "cuts.jsonl", cuts)
    settings = [
        "training.steps=8",
        "training.batch_seconds=3.8",
        "training.learning_rate=0.003",
        "max_skipped_share=0.5",
    ]
    arguments = ["train", "--cuts", tmp_path / "cuts.jsonl", "--exp-dir", tmp_path / "two", *TINY, *settings]
    assert finished(launch(*arguments, "training.accumulate=2", processes=2)).count("model.safetensors") == 1
    weights, log = run(cuts, tmp_path / "one", *settings, "training.accumulate=4")
    shared, shared_log = stored_weights(tmp_path / "two"), json.loads((tmp_path / "two" / "training.json").read_text())
    assert shared_log["skipped"] == log["skipped"]
    assert log["skipped"].keys() == {"rushed", "gone"}
    assert_close(shared_log["losses"], log["losses"], 1e-5)
    for name in (name for name in weights if name.endswith(("weight", "bias"))):
        assert_close(shared[name], weights[name], 1e-4)


def test_accumulation_gives_the_gradient_of_the_mean_over_all_utterances(corpus, teacher):
    config = load_config([], [*TINY, "model.kind=conformer", "model.dropout=0", "training.clip_norm=0"])
    recognizer, cuts = new_recognizer(config, load_tokenizer(teacher)), uncertain_cuts(corpus)[5:12]
    dataset = GtcDataset(recognizer.front_end, Labeller(recognizer.tokenizer, config.labels))
    whole = dataset[cuts]
    logits, lengths = recognizer.model(whole.features, whole.lengths)
    loss = gtc.gtc_loss(logits.log_softmax(2), whole.graphs, lengths, reduction="mean")
    expected = torch.autograd.grad(loss, list(recognizer.model.parameters()))
    outcome = TrainStep(recognizer, config).step([(0, dataset[cuts[:2]]), (1, dataset[cuts[2:]])], 0.0)
    assert outcome.loss == pytest.approx(loss.item())
    for weight, gradient in zip(recognizer.model.parameters(), expected, strict=True):
        assert_close(weight.grad, gradient, 1e-4)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_follows_full_precision(corpus, tmp_path, precision):
    cuts, settings = uncertain_cuts(corpus), ["training.steps=15", "training.learning_rate=0.005"]
    if precision == "float16" and torch.__version__ < "2.2":
        with pytest.raises(ValueError, match="needs a GPU or a newer torch"):
            run(cuts, tmp_path, *settings, "training.precision=float16")
        return
    full, half = (
        run(cuts, tmp_path / dtype, *settings, f"training.precision={dtype}")[1] for dtype in ("float32", precision)
    )
    assert half["losses"] != full["losses"]
    assert half["losses"] == pytest.approx(full["losses"], rel=0.1)


@pytest.mark.parametrize("fields", [{"recording": "wav"}, {"features": "numpy"}])
def test_a_shar_folder_trains_like_its_manifest(corpus, tmp_path, fields):
    cuts = CutSet.from_cuts(uncertain_cuts(corpus))
    if "features" in fields:
        extractor = Fbank(FbankConfig(sampling_rate=8000, num_filters=16))
        cuts = cuts.compute_and_store_features(extractor, tmp_path / "features", storage_type=NumpyFilesWriter)
        cuts = cuts.drop_recordings().to_eager()
    (tmp_path / "shar").mkdir()
    cuts.to_shar(tmp_path / "shar", fields, shard_size=15)
    from_shar = run(stream_utterances(tmp_path / "shar"), tmp_path / "a", "training.steps=5", "workers=1")[0]
    assert_identical(from_shar, run(cuts, tmp_path / "b", "training.steps=5")[0])


def test_two_processes_pseudo_label_a_shar_folder_like_one(corpus, teacher, tmp_path):
    (tmp_path / "shar").mkdir()
    CutSet.from_file(corpus / "untranscribed.jsonl.gz").to_shar(tmp_path / "shar", {"recording": "flac"}, shard_size=7)
    arguments = ["pseudo-label", "--model", teacher, "--cuts", tmp_path / "shar", "search.chunk=5", "--output"]
    assert "when all parts are" in command(*arguments, tmp_path / "two.jsonl.gz", "--part", "2/3")
    assert "when all parts are" in command(*arguments, tmp_path / "two.jsonl.gz", "--part", "3/3")
    finished(launch(*arguments, tmp_path / "two.jsonl.gz", "--part", "1/3", processes=2))
    command(*arguments, tmp_path / "one.jsonl.gz")
    one, two = ([*map(json.loads, gzip.open(tmp_path / f"{name}.jsonl.gz"))] for name in ("one", "two"))  # noqa: SIM115
    best = [
        [(cut["id"], cut["supervisions"][0]["custom"]["gtc"]["alternatives"][0]["text"]) for cut in manifest]
        for manifest in (one, two)
    ]
    assert best[0] == best[1]
    assert len(two) == 24
    log = run(
        read_utterances(tmp_path / "two.jsonl.gz"),
        tmp_path / "exp",
        "training.steps=3",
        tokenizer=load_tokenizer(teacher),
    )[1]
    assert (log["skipped"], log["seen"] > 10) == ({}, True)


def test_a_corpus_keeps_its_utterances_out_of_memory(corpus):
    cut = uncertain_cuts(corpus)[-1]
    tracemalloc.start()
    try:
        held = Corpus(cut.with_id(str(index)) for index in range(3000))
        assert tracemalloc.get_traced_memory()[1] < 3000 * 100
    finally:
        tracemalloc.stop()
    assert [held[-1], *held[:2]] == [cut.with_id(name) for name in ("2999", "0", "1")]
