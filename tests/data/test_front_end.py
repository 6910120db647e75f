"""Filterbanks of audio with digital silence, and of cuts that have stored features."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile
from lhotse import Fbank, FbankConfig, LilcomChunkyWriter, Mfcc, MfccConfig, NumpyFilesWriter, Recording
from oracles import assert_close
from tones import sung

import gtc_k2 as gtc
from gtc_k2.errors import UnreadableAudio, WrongSampleRate

FRONT_END = gtc.Filterbanks(16, 8000)
SILENCES = {
    "zeros": np.zeros,
    "dither": lambda size: np.random.default_rng(0).integers(-1, 2, size) / 2**15,
    "A-law's constant": lambda size: np.full(size, 8 / 2**15),
}


def written(path, samples, subtype="PCM_16"):
    soundfile.write(path, samples, 8000, subtype)
    return Recording.from_file(path).to_cut().fill_supervision()


def with_features(cut, folder, writer=NumpyFilesWriter, **settings):
    with writer(folder / "features") as storage:
        extractor = Fbank(FbankConfig(sampling_rate=cut.sampling_rate, num_filters=16, **settings))
        return cut.compute_and_store_features(extractor, storage)


@pytest.mark.parametrize("kind", SILENCES)
@pytest.mark.parametrize(("before", "after"), [(0, 25), (0, 100), (500, 503)])
def test_digital_silence_leaves_the_speech_as_it_was(tmp_path, kind, before, after):
    cut, silence = sung(tmp_path, "a", "do re mi fa"), SILENCES[kind]
    padded = written(tmp_path / "b.wav", np.r_[silence(80 * before), cut.load_audio()[0], silence(80 * after)])
    alone = FRONT_END(cut)
    for features in FRONT_END(padded), FRONT_END(with_features(padded, tmp_path).drop_recording()):
        assert len(features) == before + len(alone) + after
        assert (features[before + 3 : -after - 3] - alone[3:-3]).abs().max() < 0.15
        assert features.min() >= alone.min() - 0.15


def test_padding_by_lhotse_changes_no_transcript(teacher, tmp_path):
    recognizer, cut = gtc.load_recognizer(teacher), sung(tmp_path, "a", "mi do fa re")
    for padded in cut.pad(6.0), cut.pad(6.0, direction="both"):
        assert gtc.transcribe(recognizer, [padded], gtc.load_config().search) == {"a": "mi do fa re"}


@pytest.mark.parametrize("gain", [1, 1e-4, 0])
def test_ordinary_and_faint_audio_is_normalised_over_all_its_frames(tmp_path, gain):
    cut = written(tmp_path / "b.wav", gain * sung(tmp_path, "a", "do re").load_audio()[0], "FLOAT")
    energies = Fbank(FbankConfig(sampling_rate=8000, num_filters=16)).extract(cut.load_audio(), 8000)
    assert_close(FRONT_END(cut), (energies - energies.mean(0)) / (energies.std(0) + 1e-3), 1e-6)


def test_stored_features_stand_in_for_audio_that_has_moved(tmp_path):
    cut = sung(tmp_path, "a", "do re")
    expected, stored = FRONT_END(cut), with_features(cut, tmp_path, LilcomChunkyWriter)
    (tmp_path / "a.wav").unlink()
    assert (FRONT_END(stored) - expected).abs().max() < 0.1
    with pytest.raises(UnreadableAudio, match=r"a\.wav"):
        gtc.Filterbanks(24, 8000)(stored)


def test_stored_features_of_another_type_frame_shift_or_rate_are_refused(tmp_path):
    cut = sung(tmp_path, "a", "do re")
    with pytest.raises(ValueError, match="utterance a has no audio, and stored features with a frame every 20 ms"):
        FRONT_END(replace(with_features(cut, tmp_path, frame_shift=0.02), recording=None))
    with NumpyFilesWriter(tmp_path / "cepstra") as storage:
        cepstra = cut.compute_and_store_features(Mfcc(MfccConfig(sampling_rate=8000, num_ceps=16)), storage)
    with pytest.raises(ValueError, match="no audio, and stored features of the type kaldi-mfcc"):
        FRONT_END(cepstra.drop_recording())
    with pytest.raises(WrongSampleRate, match="only features of 16000 Hz audio"):
        FRONT_END(with_features(sung(tmp_path, "b", "do", rate=16000), tmp_path).drop_recording())
