"""A pretrained encoder under a new output layer."""

import pytest
from oracles import assert_close
from tiny_models import VOCABULARY, numbered, reference_log_probs, write_model
from tones import assert_identical, command, sung

import gtc_k2 as gtc
from gtc_k2.inference.loading import choose_tokenizer, new_recognizer
from gtc_k2.training.step import TrainStep

pytestmark = pytest.mark.pretrained

FAST = ["workers=0", "threads=1", "device=cpu", "training.batch_seconds=4", "search.beam=4", "search.nbest=2"]
FAMILIES = ["wav2vec2", "wav2vec2-bert", "sew", "parakeet_ctc", "lasr_ctc", "omniasr_ctc"]


def write_encoder(folder):
    """A model as pretraining leaves it, without an output layer, a number of classes or a tokenizer."""
    from transformers import AutoFeatureExtractor, AutoModel

    whole = write_model(folder.with_name("whole"), layerdrop=0.0)
    AutoModel.from_pretrained(whole, vocab_size=None).save_pretrained(folder)
    AutoFeatureExtractor.from_pretrained(whole).save_pretrained(folder)
    return folder


def started(folder, cuts, *settings):
    config = gtc.load_config([], [f"model.pretrained={folder}", *FAST, *settings])
    return new_recognizer(config, choose_tokenizer(config, gtc.Corpus(cuts)))


@pytest.mark.parametrize("kind", FAMILIES)
def test_every_family_saves_a_model_that_transformers_reads(tmp_path, kind):
    from transformers import AutoTokenizer

    cuts = [sung(tmp_path, "a", "do re mi")]
    tokens = ["word", "char", "sentencepiece"][FAMILIES.index(kind) % 3]
    recognizer = started(write_model(tmp_path / "hf", kind), cuts, f"tokens.kind={tokens}")
    assert recognizer.tokenizer.kind == tokens
    recognizer.save(tmp_path / "saved")
    loaded = gtc.load_recognizer(tmp_path / "saved")
    assert (loaded.tokenizer.fingerprint, loaded.new_weights) == (recognizer.tokenizer.fingerprint, [])
    for model in (recognizer, loaded):
        scores = model.log_probs([model.front_end(cuts[0])])[0][0]
        assert_close(scores, reference_log_probs(tmp_path / "saved", cuts[0]), 1e-3)
    frames = [token for token in loaded.tokenizer.encode("mi do do") for token in (token, token, 0)]
    assert AutoTokenizer.from_pretrained(tmp_path / "saved").decode(frames) == "mi do do"


def test_the_vocabulary_is_kept_unless_it_lacks_the_letters(tmp_path):
    cuts = [sung(tmp_path, "a", "do re mi fa")]
    assert not started(write_model(tmp_path / "upper", vocabulary=numbered("|ADEFIMOR")), cuts).new_weights
    greek = started(write_model(tmp_path / "greek", vocabulary=numbered("|αβγδ")), cuts)
    assert "".join(greek.tokenizer.symbols[1:]) == " adefimor"
    assert len(greek.new_weights) == 2


def test_added_letters_leave_the_others_as_they_were(tmp_path):
    cut = sung(tmp_path, "a", "do re mi fa")
    cut.supervisions[0].text = "dó ré mí fa do mi"
    folder = write_model(tmp_path / "hf")
    recognizer = started(folder, [cut])
    scores = recognizer.log_probs([recognizer.front_end(cut)])[0][0]
    before = reference_log_probs(folder, cut)
    expected = before[:, VOCABULARY["m"]] - before[:, VOCABULARY["<pad>"]]
    assert "é" in recognizer.tokenizer.symbols
    assert_close(scores[:, recognizer.tokenizer.symbols.index("m")] - scores[:, 0], expected, 1e-3)


def test_a_bare_encoder_learns_resumes_and_self_trains(corpus, tmp_path, monkeypatch):
    encoder = write_encoder(tmp_path / "encoder")
    test = corpus / "test.jsonl.gz"
    assert "has no tokenizer" in command(
        "decode", "--model", encoder, "--cuts", test, "--output", tmp_path / "x", fails=True
    )
    transcribed = list(gtc.stream_utterances(corpus / "transcribed.jsonl.gz"))
    settings = [f"model.pretrained={encoder}", *FAST, "augment={stretch: 0, time_masks: 0}"]
    short = gtc.load_config([], [*settings, "training={steps: 4, save_every: 2, learning_rate: 0.0001}"])
    whole = gtc.train(short, transcribed, tmp_path / "unbroken")
    steps = []
    step = TrainStep.step

    def dying_once(*arguments):
        steps.append(None)
        if len(steps) == 4:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(TrainStep, "step", dying_once)
    with pytest.raises(KeyboardInterrupt):
        gtc.train(short, transcribed, tmp_path / "broken")
    assert_identical(gtc.train(short, transcribed, tmp_path / "broken").model.state_dict(), whole.model.state_dict())

    settings += ["tokens.kind=char", "training={steps: 6, learning_rate: 0.01}"]
    settings += ["self_training={seed_steps: 200, relabellings: 1, other_teachers: [], bigram: false}"]
    untranscribed = gtc.stream_utterances(corpus / "untranscribed.jsonl.gz")
    gtc.self_train(gtc.load_config([], settings), transcribed, untranscribed, [], tmp_path / "exp")
    cuts = list(gtc.stream_utterances(test))
    hypotheses = gtc.transcribe(gtc.load_recognizer(tmp_path / "exp" / "gtc"), cuts, gtc.SearchConfig("greedy"))
    assert gtc.count_errors(gtc.reference_texts(cuts), hypotheses, characters=True).rate < 25
