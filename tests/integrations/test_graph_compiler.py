"""The graph compilers and the transducer losses for icefall, against SentencePiece, k2, torch and enumeration."""

import math
from itertools import product
from types import SimpleNamespace

import pytest
import sentencepiece
import torch
from lang_folder import TOKENS, readings, write_lang
from lhotse import CutSet, Fbank, FbankConfig, fastcopy
from lhotse.dataset import K2SpeechRecognitionDataset, OnTheFlyFeatures
from oracles import assert_close
from piece_folder import MARKS, bigram_weight, write_piece_lang, write_tables
from tones import sung

import gtc_k2 as gtc

NBEST = gtc.LabelConfig(kind="nbest")


@pytest.fixture(scope="module")
def lang(tmp_path_factory):
    return write_piece_lang(tmp_path_factory.mktemp("lang"))


@pytest.fixture(scope="module")
def pieces(lang):
    return sentencepiece.SentencePieceProcessor(str(lang / "bpe.model"))


def accepted(graph):
    return {tuple(tokens): math.exp(weight) for tokens, weight in graph.with_symbols(None).nbest(100)}


def test_plain_transcripts_get_icefalls_ids(lang, pieces, caplog):
    texts = ["do re mi", "", "mire  dodo", "do Re, 5 mix"]
    for source in [lang, lang / "bpe.model", pieces]:
        compiler = gtc.GraphCompiler(source)
        assert compiler.labels(texts) == compiler.texts_to_ids(texts) == pieces.encode(texts)
    assert (compiler.num_classes, compiler.sos_id, compiler.eos_id) == (len(pieces), 1, 1)
    assert "unknown token" in caplog.text
    with pytest.raises(ValueError, match=r"utterance 3 of the batch: .* not in the vocabulary"):
        gtc.GraphCompiler(lang, oov=None).labels(texts)


def test_alternatives_are_spoken_before_they_are_unknown(lang, pieces):
    network, voted = gtc.GraphCompiler(lang).labels([["Do, re mix.", "do mi mix"], ["do", "re", "re"]])
    assert accepted(network) == pytest.approx({(*pieces.encode(text),): 0.5 for text in ["do re mix", "do mi mix"]})
    assert accepted(voted) == pytest.approx({(*pieces.encode("re"),): 1.0})


def test_characters(tmp_path):
    write_tables(tmp_path, [*MARKS, *"你好中国"], {"你好": [*"你好"], "中国": [*"中国"]})
    plain, network = gtc.GraphCompiler(tmp_path).labels(["好国 你 北京 ok", ["你好北", "你 中北"]])
    assert plain == [4, 6, 3, 2, 2, 2, 2]
    assert accepted(network) == pytest.approx({(3, 4, 2): 0.5, (3, 5, 2): 0.5})


def test_phones_take_every_pronunciation_and_silence(tmp_path):
    compiler = gtc.GraphCompiler(write_lang(tmp_path / "lang"), config=NBEST)
    (graph,) = compiler.labels([["Two.", "I"]])
    expected = {}
    for tokens in (tokens for length in range(5) for tokens in product(range(1, TOKENS.index("#0")), repeat=length)):
        if weight := sum(math.exp(score) / 2 for words, score in readings(tokens) if words in [("TWO",), ("I",)]):
            expected[tokens] = weight
    assert accepted(graph) == pytest.approx(expected)
    with pytest.raises(ValueError, match="'THREE' is not in"):
        compiler.labels(["THREE"])
    assert gtc.GraphCompiler(tmp_path / "lang", oov="I").texts_to_ids(["THREE"]) == [[TOKENS.index("AY")]]


def test_a_batch_gives_each_supervision_in_order(lang, pieces, tmp_path):
    first, second, third = (sung(tmp_path, text, text) for text in ["do", "re mi", "fa"])
    second = second.map_supervisions(lambda supervision: gtc.with_alternatives(supervision, ["re re", "re"], [0, -99]))
    joined = fastcopy(second.append(third), id="joined")
    features = OnTheFlyFeatures(Fbank(FbankConfig(sampling_rate=8000, num_filters=8)))
    dataset = K2SpeechRecognitionDataset(return_cuts=True, input_strategy=features)
    supervisions = dataset[CutSet.from_cuts([first, joined])]["supervisions"]
    compiler = gtc.GraphCompiler(lang)
    assert supervisions["text"] == ["re mi", "fa", "do"]
    assert compiler.texts_to_ids(supervisions) == pieces.encode(["re re", "fa", "do"])
    assert compiler.texts_to_ids([second, first.supervisions[0], [5, 4]]) == [*pieces.encode(["re re", "do"]), [5, 4]]
    batches = [CutSet.from_cuts([first, joined])]
    (batch,) = torch.utils.data.DataLoader(
        dataset, None, sampler=batches, num_workers=1, collate_fn=compiler.with_labels
    )
    del batch["supervisions"]["cut"]
    assert compiler.texts_to_ids(batch["supervisions"]) == pieces.encode(["re re", "fa", "do"])
    for texts, message in [([joined], "2 supervisions"), ({"text": ["do"]}, "return_cuts"), ("do", "in a list")]:
        with pytest.raises(ValueError, match=message):
            compiler.labels(texts)


def test_unusable_folders_are_named(tmp_path):
    with pytest.raises(ValueError, match="does not exist"):
        gtc.GraphCompiler(tmp_path / "lang")
    with pytest.raises(ValueError, match=r"no P\.fst\.txt"):
        gtc.MmiGraphCompiler(write_lang(tmp_path / "lang"))
    with (tmp_path / "other.model").open("wb") as model:
        options = {"vocab_size": 7, "model_type": "char", "minloglevel": 2}
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(["do"]), model_writer=model, **options)
    with pytest.raises(ValueError, match="piece 0 must be <blk>"):
        gtc.GraphCompiler(tmp_path / "other.model")


def ctc_totals(log_probs, transcripts):
    """The log probability of each transcript for one utterance, by torch."""
    targets = torch.tensor([token for tokens in transcripts for token in tokens])
    frames = [log_probs.shape[1]] * len(transcripts)
    scores = log_probs.transpose(0, 1).expand(-1, len(transcripts), -1)
    return -torch.nn.functional.ctc_loss(scores, targets, frames, [*map(len, transcripts)], reduction="none")


def k2_total(graphs, log_probs):
    import k2

    dense = k2.DenseFsaVec(log_probs, torch.tensor([[0, 0, log_probs.shape[1]]], dtype=torch.int32))
    return -k2.ctc_loss(graphs, dense, output_beam=1e4).float()


@pytest.mark.k2
def test_compiled_graphs_are_for_k2s_loss(lang, pieces):
    compiler = gtc.GraphCompiler(lang, config=NBEST)
    texts = ["do re", "do do mi"]
    log_probs = torch.randn(1, 20, len(pieces)).log_softmax(2)
    expected = ctc_totals(log_probs, pieces.encode(texts)).logsumexp(0) - math.log(2)
    assert_close(k2_total(compiler.compile([texts]), log_probs), expected, 1e-5)
    with pytest.raises(ValueError, match="wildcards"):
        compiler.compile(["do <*>"])


@pytest.mark.parametrize("by_k2", [False, pytest.param(True, marks=pytest.mark.k2)])
def test_mmi_sums_over_the_bigram(lang, pieces, by_k2):
    compiler = gtc.MmiGraphCompiler(lang, config=NBEST)
    log_probs = torch.randn(1, 3, len(pieces)).log_softmax(2)

    def total(transcripts):
        weights = torch.tensor([*map(bigram_weight, transcripts)])
        return (ctc_totals(log_probs, transcripts) + weights).logsumexp(0)

    everything = [tokens for length in range(4) for tokens in product(range(1, len(pieces)), repeat=length)]
    expected = total(everything) - total([pieces.encode("do"), [pieces.unk_id()]]) + math.log(2)
    texts = [["do", "dodo"]]  # the pieces could spell the second, but the lexicon lacks it
    if by_k2:
        numerators, denominator = compiler.compile(texts)
        assert [compiler.compile(texts * 2, copies)[1].shape[0] for copies in (True, False)] == [2, 1]
        loss = k2_total(denominator, log_probs) - k2_total(numerators, log_probs)
    else:
        loss = gtc.mmi_loss(log_probs, compiler.labels(texts), compiler.denominator)
    assert_close(loss, expected, 1e-5)


def test_the_transducer_sums_over_transcripts_that_start_with_one_blank():
    classes, width = 5, 4
    table = torch.cat([torch.randn(classes, 3, width), torch.zeros(1, 3, width)])  # -1 reads the zeros

    def decoder(contexts, need_pad):
        assert not need_pad
        return table[contexts, range(3)].sum(1, keepdim=True)

    def joiner(encoded, decoded, project_input):
        assert not project_input
        return output(torch.tanh(encoded + decoded))

    output = torch.nn.Linear(width, classes)
    vars(decoder).update(context_size=3, blank_id=0)
    vars(joiner).update(encoder_proj=torch.nn.Linear(width, width), decoder_proj=torch.nn.Linear(width, width))
    simple = {name: torch.nn.Linear(width, classes) for name in ["simple_am_proj", "simple_lm_proj"]}
    model = SimpleNamespace(decoder=decoder, joiner=joiner, **simple)
    encoded = torch.randn(1, 6, width)
    transcripts = [[1, 2, 3, 4], [2, 2, 4]]
    expected = []
    for tokens in transcripts:
        decoded = decoder(torch.tensor([-1, -1, 0, *tokens]).unfold(0, 3, 1), False)[:, 0]
        additive = model.simple_am_proj(encoded)[:, :, None] + model.simple_lm_proj(decoded)
        joined = joiner(joiner.encoder_proj(encoded)[:, :, None], joiner.decoder_proj(decoded), False)
        sizes = torch.tensor([tokens]), torch.tensor([6]), torch.tensor([len(tokens)])
        expected.append([gtc.rnnt_loss(logits, *sizes, blank=0).item() for logits in (additive, joined)])
    graph = gtc.LabelGraph.from_nbest(transcripts)
    losses = gtc.icefall_transducer_losses(model, encoded, torch.tensor([6]), [graph], prune_range=20)
    assert_close(torch.stack(losses), math.log(2) - torch.tensor(expected).neg().logsumexp(0), 1e-5)


@pytest.mark.k2
def test_token_ids_may_be_a_ragged_tensor(lang):
    import k2

    assert gtc.GraphCompiler(lang).labels(k2.RaggedTensor([[3, 4], [], [5]])) == [[3, 4], [], [5]]
