"""Training with stored features, and with Lhotse's cut transforms."""

import json
import logging
import random
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from lhotse import CutSet, Fbank, FbankConfig, LilcomChunkyWriter, NumpyFilesWriter, Recording, RecordingSet
from lhotse.dataset import CutConcatenate, CutMix, ExtraPadding, PerturbSpeed, PerturbVolume
from oracles import assert_close
from tones import TINY, assert_identical, sung

import gtc_k2 as gtc
from gtc_k2.data.features.audio import samples_of
from gtc_k2.data.features.cut_transforms import CutTransforms, describe
from gtc_k2.data.features.stored import stored_filters, with_stored_features
from gtc_k2.data.manifests.io import name_of, read_utterances
from gtc_k2.data.sampling import BatchPosition
from gtc_k2.errors import UnreadableAudio
from gtc_k2.training.loader import BatchSpec, TrainingBatches
from gtc_k2.training.step import TrainStep

FRONT_END = gtc.Filterbanks(16, 8000)


@pytest.fixture
def cuts(corpus):
    return read_utterances(corpus / "transcribed.jsonl.gz")[:8]


@pytest.fixture
def noise(tmp_path):
    """A manifest of one recording in stereo, shorter than the speech and at another rate."""
    soundfile.write(tmp_path / "hiss.wav", np.random.default_rng(0).normal(0, 0.1, (8000, 2)), 16000)
    RecordingSet.from_recordings([Recording.from_file(tmp_path / "hiss.wav")]).to_file(tmp_path / "noise.jsonl")
    return tmp_path / "noise.jsonl"


def featured(cuts, folder, writer=NumpyFilesWriter, filters=16, **settings):
    extractor = Fbank(FbankConfig(sampling_rate=cuts[0].sampling_rate, num_filters=filters, **settings))
    with writer(folder) as storage:
        return [cut.compute_and_store_features(extractor, storage) for cut in cuts]


def trained(cuts, folder, *overrides, **options):
    config = gtc.load_config([], [*TINY, "training.steps=6", "training.batch_seconds=4", *overrides])
    weights = gtc.train(config, cuts, folder, **options).model.state_dict()
    assert json.loads((folder / "training.json").read_text())["skipped"] == {}
    return weights


def batches_of(cuts, transforms, cache_bytes=0, front_end=FRONT_END, subsampling=4):
    """A function from a batch's number to that batch of all the cuts, without the augmentation of features."""
    labeller = gtc.Labeller(gtc.make_tokenizer(gtc.TokenConfig("word"), ["do re mi fa"]), gtc.LabelConfig())
    dataset = gtc.GtcDataset(front_end, labeller, subsampling=subsampling)
    batches = TrainingBatches(dataset, 0, cache_bytes, transforms and CutTransforms(transforms))
    corpus = gtc.Corpus(cuts)
    packed = {index: corpus.packed(index) for index in range(len(corpus))}
    return lambda number: batches[BatchSpec(number, number, BatchPosition(), packed)][2]


def test_training_reads_stored_features_and_not_their_audio(cuts, tmp_path, monkeypatch):
    expected = trained(cuts, tmp_path / "audio")
    stored = featured(cuts, tmp_path / "features")
    monkeypatch.setattr(gtc.Filterbanks, "__call__", None)
    assert_identical(trained(stored, tmp_path / "stored"), expected)


@pytest.mark.parametrize(
    "settings", [{"low_freq": 64}, {"high_freq": 0}, {"preemph_coeff": 0.9}, {"frame_length": 0.02}]
)
def test_only_the_archive_of_another_extractor_is_left_unread(cuts, tmp_path, settings, caplog):
    caplog.set_level(logging.INFO, "gtc_k2")
    ours = featured(cuts[:7], tmp_path / "ours")
    (other,) = featured(cuts[7:], tmp_path / "other", **settings)
    features_of = with_stored_features(FRONT_END, gtc.Corpus([*ours, other]))
    assert features_of(other).equal(FRONT_END(cuts[7]))
    assert "stored features are used for 7 utterances" in caplog.text
    assert f"those of {other.id} are not what Lhotse's Fbank gives" in caplog.text


def test_compressed_features_of_trimmed_cuts_and_shar_folders_are_used(cuts, tmp_path):
    pytest.importorskip("lilcom")
    stored = featured(cuts, tmp_path / "features", LilcomChunkyWriter)
    trimmed = [cut.truncate(offset=0.0543).drop_supervisions() for cut in stored]
    (tmp_path / "shar").mkdir()
    CutSet.from_cuts(stored).to_shar(tmp_path / "shar", {"recording": "flac", "features": "lilcom"})
    for corpus in map(gtc.Corpus, [trimmed, stored, read_utterances(tmp_path / "shar")]):
        features = with_stored_features(FRONT_END, corpus)(corpus[0])
        assert features.equal(FRONT_END(corpus[0].drop_recording()))
    assert 0 < (features - FRONT_END(cuts[0])).abs().max() < 0.1


@pytest.mark.parametrize("rate", [8000, 16000])
@pytest.mark.parametrize("pause", ["dither", "hiss", "rumble"])
def test_faint_pauses_are_normalised_as_in_the_audio(tmp_path, pause, rate):
    white = np.random.default_rng(0).normal(0, 1, rate // 2)
    hum = 20 * np.sin(np.arange(len(white)) * 2 * np.pi * 100 / rate)
    steps = {"dither": 0.8 * white, "hiss": 1.5 * white, "rumble": 1.5 * white + hum}[pause]
    speech = sung(tmp_path, "a", "do re", rate).load_audio()[0]
    soundfile.write(tmp_path / "a.wav", np.r_[speech, steps / 2**15], rate, "FLOAT")
    (cut,) = featured([Recording.from_file(tmp_path / "a.wav").to_cut().fill_supervision()], tmp_path / "f", filters=40)
    front_end = gtc.Filterbanks(40, rate)
    assert with_stored_features(front_end, gtc.Corpus([cut]))(cut).equal(front_end(cut))
    if pause != "hiss":  # features alone cannot tell it from a quiet room
        assert (front_end(cut.drop_recording()) - front_end(cut))[:60].abs().max() < 0.15


def test_silence_proves_nothing_and_lost_features_give_way_to_audio(cuts, tmp_path):
    soundfile.write(tmp_path / "silence.wav", np.zeros(8000), 8000)
    silence = featured([Recording.from_file(tmp_path / "silence.wav").to_cut()], tmp_path / "silent", low_freq=300)
    assert with_stored_features(FRONT_END, gtc.Corpus(silence)) is FRONT_END
    stored = featured(cuts, tmp_path / "features")
    features_of = with_stored_features(FRONT_END, gtc.Corpus(stored))
    (tmp_path / "features").rename(tmp_path / "moved")
    assert features_of(stored[0]).equal(FRONT_END(cuts[0]))
    assert with_stored_features(FRONT_END, gtc.Corpus(stored)) is FRONT_END


def test_the_stored_number_of_filters(cuts, tmp_path):
    def filters(utterances, rate=8000):
        return stored_filters([gtc.Corpus(utterances)], rate)

    stored = featured(cuts, tmp_path / "ours", filters=40)
    other = featured(cuts, tmp_path / "other", filters=40, low_freq=300)
    assert filters(stored) == filters([*cuts, other[0].drop_recording()]) == 40
    assert [filters(cuts), filters(other), filters(stored, 4000), filters([*cuts, stored[0]])] == [None] * 4


def test_cuts_that_were_perturbed_or_mixed_beforehand(cuts, tmp_path):
    stored = CutSet.from_cuts(featured(cuts, tmp_path / "features"))
    plain = CutSet.from_cuts(cuts)
    mixed = stored.mix(stored.drop_supervisions(), snr=10).to_eager()
    parts = [mixed, plain.perturb_speed(0.9), plain.perturb_volume(0.5), mixed.drop_features().perturb_speed(1.1)]
    parts += [stored.pad(duration=2), mixed.drop_recordings(), stored]
    CutSet.from_cuts(cut for part in parts for cut in part).to_file(tmp_path / "cuts.jsonl")
    utterances = read_utterances(tmp_path / "cuts.jsonl")
    assert len(utterances) == 56
    trained(utterances, tmp_path / "exp", "training.batch_seconds=16")
    assert with_stored_features(FRONT_END, gtc.Corpus(utterances))(mixed[0]).equal(FRONT_END(mixed[0].drop_features()))


def test_the_cache_and_stored_features_never_stand_for_transformed_audio(cuts, tmp_path):
    def in_place(batch):
        for cut in batch:
            if random.random() < 0.2:
                cut.recording = cut.recording.perturb_volume(1e-5)
        return batch

    transforms = [in_place, PerturbSpeed(0.8, p=0.3)]
    stored = featured(cuts, tmp_path / "features")
    cached = batches_of(stored, transforms, 2**30, with_stored_features(FRONT_END, gtc.Corpus(stored)))
    plain = batches_of(cuts, None)(0)
    unchanged = 0
    for number in range(6):
        batch = cached(number)
        assert batch.names == plain.names
        assert batch.features.equal(batches_of(cuts, transforms)(number).features)
        assert set((batch.lengths / plain.lengths).mul(20).round().tolist()) <= {20, 25}
        unchanged += sum(
            ours[:50].equal(theirs[:50]) for ours, theirs in zip(batch.features, plain.features, strict=True)
        )
    assert 0.35 < unchanged / 48 < 0.75


def test_neither_workers_nor_resuming_change_a_run(cuts, noise, tmp_path, monkeypatch):
    def run(name, *overrides, p=0.5):
        babble = CutSet.from_cuts(cuts)  # its supervisions must not become labels
        padding = ExtraPadding(extra_seconds=0.1, randomized=True)
        transforms = [PerturbVolume(p), CutMix(babble, p=p, seed="trng"), padding]
        settings = "augment.speeds=[0.9,1,1.1]", f"augment.noise={noise}", "training.save_every=2"
        return trained(cuts, tmp_path / name, *settings, *overrides, cut_transforms=transforms)

    expected = run("whole")
    assert_identical(run("workers", "workers=2"), expected)
    assert not trained(cuts, tmp_path / "plain")["output.weight"].equal(expected["output.weight"])
    step = TrainStep.step

    def crashing_step(self, batches, rate):
        if batches[0][0] == 3:
            raise MemoryError
        return step(self, batches, rate)

    monkeypatch.setattr(TrainStep, "step", crashing_step)
    with pytest.raises(MemoryError):
        run("resumed")
    monkeypatch.undo()
    with pytest.raises(ValueError, match=r"the cut transforms was .*p=0\.5.* and is now .*p=0\.7"):
        run("resumed", p=0.7)
    assert_identical(run("resumed"), expected)


@pytest.mark.parametrize("kind", ["mono", "stereo", "shar"])
def test_noise_has_the_ratio_that_was_asked_for(noise, tmp_path, kind):
    speech = [
        sung(tmp_path, "a", "do re mi", channels=1 + (kind == "stereo")),
        sung(tmp_path, "b", "fa do", rate=16000),
    ]
    if kind == "shar":
        (tmp_path / "shar").mkdir()
        CutSet.from_cuts(speech).to_shar(tmp_path / "shar", {"recording": "wav"})
        speech = read_utterances(tmp_path / "shar")
    config = gtc.AugmentConfig(noise=str(noise), noise_share=1, noise_snr=[6, 6])
    for position, mixed in CutTransforms.of(config, [], speech, False)(speech, 0, 0):
        clean = samples_of(speech[position], mixed.sampling_rate)
        added = samples_of(mixed, mixed.sampling_rate) - clean
        assert name_of(mixed) == "ab"[position]
        assert 10 * np.log10(clean.var() / added[: len(added) // 2].var()) == pytest.approx(6, abs=0.5)


def test_a_speed_that_leaves_too_few_frames_is_not_applied(tmp_path):
    cuts = [sung(tmp_path, "a", "do re mi fa"), sung(tmp_path, "b", "do")]
    batch = batches_of(cuts, [PerturbSpeed(2, p=1)], subsampling=18)(0)
    assert batch.lengths.tolist() == [130, 20]
    assert_close(batch.features[0], FRONT_END(cuts[0]), 0)


def test_mistakes_are_named_before_training(cuts, noise, tmp_path):
    only_features = [cut.drop_recording() for cut in featured(cuts, tmp_path / "features")]
    with pytest.raises(ValueError, match=r"PerturbSpeed fails on the batch of transcribed-0: .* without Recording"):
        trained(only_features, tmp_path / "exp", "augment.speeds=[0.9]")
    with pytest.raises(ValueError, match="noise needs audio, and transcribed-0 has only features"):
        trained(only_features, tmp_path / "exp", f"augment.noise={noise}")
    with pytest.raises(ValueError, match="CutConcatenate cannot be used"):
        trained(cuts, tmp_path / "exp", cut_transforms=[CutConcatenate(gap=0.1, duration_factor=4)])
    lost = sung(tmp_path, "lost", "do")
    (tmp_path / "lost.wav").unlink()
    with pytest.raises(ValueError, match=r"after the cut transforms, .*lost\.wav"):
        trained(cuts, tmp_path / "exp", cut_transforms=[CutMix(CutSet.from_cuts([lost]))])
    (tmp_path / "hiss.wav").unlink()
    with pytest.raises(ValueError, match=r"augment\.noise: .*hiss\.wav"):
        trained(cuts, tmp_path / "exp", f"augment.noise={noise}")
    noise.write_text("")
    with pytest.raises(ValueError, match=r"noise\.jsonl: it is empty"):
        trained(cuts, tmp_path / "exp", f"augment.noise={noise}")
    for setting in "augment.speeds=[0]", "augment.speeds=1.1", "augment.noise_snr=[20,10]", "augment.noise_snr=[5]":
        with pytest.raises(ValueError, match=setting.partition("=")[0]):
            gtc.load_config([], [setting])
    assert not (tmp_path / "exp" / "experiment.json").exists()


def test_a_mixture_is_checked_against_its_files(cuts, tmp_path):
    cut = sung(tmp_path, "a", "do re mi")
    sung(tmp_path, "a", "do")
    with pytest.raises(UnreadableAudio, match="is cut short"):
        FRONT_END(cut.mix(replace(cuts[0], supervisions=[]), snr=10))


def test_a_transform_is_described_alike_before_and_after_use(cuts):
    transforms = [PerturbSpeed([0.9], p=1), CutMix(CutSet.from_cuts(cuts))]
    before = describe(transforms)
    for transform in transforms:
        transform(CutSet.from_cuts(cuts))
    assert describe(transforms) == before
    assert before[0] == "PerturbSpeed(factors=[0.9], p=1, preserve_id=False)"
