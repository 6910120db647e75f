"""GtcCollator and GtcTrainer, against the loss of transformers' own models and against enumeration."""

import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from lhotse import fastcopy
from oracles import assert_close
from tiny_models import FAIRSEQ_VOCABULARY, VOCABULARY, write_model
from tones import sung

import gtc_k2 as gtc

pretrained = pytest.mark.pretrained
TEXTS = ["do re", "mi", "fa do mi", "re re", "fa"]
STEADY = dict.fromkeys(["hidden_dropout", "attention_dropout", "activation_dropout", "final_dropout", "layerdrop"], 0.0)
STEADY |= {"apply_spec_augment": False, "feat_extract_norm": "layer", "ctc_loss_reduction": "mean"}


def load(folder):
    import transformers

    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    extractor.return_attention_mask = True
    tokenizer = transformers.Wav2Vec2CTCTokenizer.from_pretrained(folder)
    processor = transformers.Wav2Vec2Processor(feature_extractor=extractor, tokenizer=tokenizer)
    return transformers.AutoModelForCTC.from_pretrained(folder), processor


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model whose blank is its last class."""
    torch.manual_seed(0)
    return write_model(tmp_path_factory.mktemp("model") / "wav2vec2", **STEADY)


@pytest.fixture
def make_trainer(folder, tmp_path):
    def make(data=None, *, source=folder, config=None, compute_metrics=None, **arguments):
        import transformers

        model, processor = load(source)
        collator = config and gtc.GtcCollator(processor, model, config=config)
        arguments = transformers.TrainingArguments(tmp_path / "out", disable_tqdm=True, use_cpu=True, **arguments)
        return gtc.GtcTrainer(
            model, arguments, collator, data, data, processing_class=processor, compute_metrics=compute_metrics
        )

    return make


def noise(index, rate=8000):
    samples = np.random.default_rng(index).normal(0, 0.1, rate + rate * index // 7)
    return {"array": samples, "sampling_rate": rate}


def examples(rate=8000):
    return [{"audio": noise(index, rate), "text": text, "speaker": "ann"} for index, text in enumerate(TEXTS)]


def own_loss(trainer, example, text):
    """What the model itself makes of one transcript."""
    processor, audio = trainer.processing_class, example["audio"]
    inputs = processor.feature_extractor(audio["array"], sampling_rate=audio["sampling_rate"], return_tensors="pt")
    return trainer.model.eval()(**inputs, labels=torch.tensor([processor.tokenizer(text).input_ids])).loss.item()


def test_the_package_and_its_collator_load_without_transformers():
    program = "import sys, gtc_k2; gtc_k2.GtcCollator; sys.exit('transformers' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.k2
def test_the_trainer_names_the_extra_where_transformers_is_missing(monkeypatch):
    trainer = gtc.GtcTrainer
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ImportError, match=r"\[pretrained\]"):
        trainer()


@pretrained
@pytest.mark.parametrize(
    "kind", ["hubert", "wav2vec2-bert", "parakeet_ctc", "lasr_ctc", "granite_speech5_ctc", "omniasr_ctc"]
)
def test_plain_transcripts_get_the_models_own_loss(kind, tmp_path):
    import transformers

    source = write_model(tmp_path / kind, kind, ctc_loss_reduction="mean")
    model = transformers.AutoModelForCTC.from_pretrained(source).eval()
    extractor = transformers.AutoFeatureExtractor.from_pretrained(source)
    extractor.return_attention_mask |= kind == "hubert"
    tokenizer = transformers.Wav2Vec2CTCTokenizer.from_pretrained(source)
    collator = gtc.GtcCollator(SimpleNamespace(feature_extractor=extractor, tokenizer=tokenizer), model)
    trainer = gtc.GtcTrainer(model, transformers.TrainingArguments(tmp_path, use_cpu=True), collator)
    rate = extractor.sampling_rate
    raw = examples(rate)[:3]
    labels = tokenizer(TEXTS[:3], padding=True, return_tensors="pt").input_ids
    audio = [example["audio"]["array"] for example in raw]
    options = {"sampling_rate": rate, "return_attention_mask": True, "return_tensors": "pt"}
    inputs = extractor(audio, padding=True, **options)
    assert_close(trainer.compute_loss(model, collator(raw)), model(**inputs, labels=labels).loss, 1e-4)

    alone = [extractor(samples, **options) for samples in audio]
    prepared = [{name: value[0].tolist() for name, value in one.items()} for one in alone]
    batch = collator([one | {"labels": ids} for one, ids in zip(prepared, labels.tolist(), strict=True)])
    assert batch["input_lengths"].tolist() == [one[extractor.model_input_names[1]].sum() for one in alone]
    assert_close(trainer.compute_loss(model, batch), model(**inputs, labels=labels).loss, 1e-2)


@pretrained
def test_padding_is_left_out_for_a_model_that_takes_no_mask(make_trainer):
    trainer = make_trainer()
    trainer.processing_class.feature_extractor.return_attention_mask = False
    batch = trainer.data_collator(examples()[::4])
    assert "attention_mask" not in batch
    loss, outputs = trainer.compute_loss(trainer.model, batch, return_outputs=True)
    frames = [trainer.model(torch.zeros(1, len(noise(index)["array"]))).logits.shape[1] for index in (0, 4)]
    log_probs = outputs.logits.log_softmax(2).transpose(0, 1)
    targets = batch["labels"].clamp(min=0)
    assert_close(loss, torch.nn.functional.ctc_loss(log_probs, targets, frames, [5, 2], VOCABULARY["<pad>"]), 1e-5)


@pretrained
@pytest.mark.parametrize("arguments", [{}, {"per_device_eval_batch_size": 2, "label_names": ["other"]}])
def test_eval_loss_is_the_mean_over_the_utterances(make_trainer, arguments):
    trainer = make_trainer(examples(), **arguments)
    expected = np.mean([own_loss(trainer, example, example["text"]) for example in examples()])
    assert trainer.evaluate()["eval_loss"] == pytest.approx(expected, 1e-4)


@pretrained
@pytest.mark.parametrize("vocabulary", [VOCABULARY, FAIRSEQ_VOCABULARY])
def test_alternatives_get_the_sum_of_their_probabilities(make_trainer, tmp_path, vocabulary):
    source = write_model(tmp_path / "model", vocabulary=vocabulary, **STEADY | {"ctc_loss_reduction": "sum"})
    trainer = make_trainer(source=source, config=gtc.LabelConfig(kind="nbest", scale=1.0))
    texts, scores = ["fa do", "fa de", "fax do"], torch.tensor([-1.0, -1.5, -0.5])  # x is unknown
    example = {"audio": noise(0), "alternatives": texts, "scores": scores.tolist()}
    losses = torch.tensor([own_loss(trainer, example, text) for text in texts])
    expected = -(scores.log_softmax(0) - losses).logsumexp(0).item()
    ids = trainer.processing_class.tokenizer(texts).input_ids
    rows = [{"text": text, "score": score, "name": None} for text, score in zip(texts, scores, strict=True)]
    for labels in [example, {"alternatives": rows}, {"labels": gtc.LabelGraph.from_nbest(ids, scores)}]:
        assert trainer.evaluate([{"audio": noise(0)} | labels])["eval_loss"] == pytest.approx(expected, 1e-5)
    assert trainer.data_collator([example])["labels"].tolist() == [ids[2]]


@pretrained
def test_wildcards_follow_the_step_and_the_models_blank(make_trainer):
    config = gtc.LabelConfig(flaws="missing", penalty=gtc.Schedule(3, 1, 1))
    trainer = make_trainer(examples(), config=config, max_steps=2, save_strategy="no")
    trainer.train()
    batch = trainer.data_collator([{"audio": noise(0), "text": "fa a"}])
    graph = gtc.missing_tokens(trainer.processing_class.tokenizer("fa a").input_ids, penalty=2.0)
    scores = torch.randn(1, 9, len(VOCABULARY))
    assert_close(gtc.gtc_loss(scores, batch["graphs"]), gtc.gtc_loss(scores, [graph], blank=VOCABULARY["<pad>"]), 1e-5)


@pretrained
def test_accumulation_workers_and_streaming_change_no_step(make_trainer):
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(data)

    def trained(dataset, **arguments):
        options = {"max_steps": 1, "optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0, "save_strategy": "no"}
        trainer = make_trainer(dataset, **options, **arguments)
        return trainer.train().training_loss, trainer.model.lm_head.weight.detach()

    data = [example | {"alternatives": [example["text"], "do mi"]} for example in examples()]
    loss, weights = trained(data)
    assert (weights - make_trainer().model.lm_head.weight).abs().max() > 1e-3
    uneven = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 3}
    for other_loss, other_weights in [trained(data, **uneven, dataloader_num_workers=1), trained(Stream(), **uneven)]:
        assert other_loss == pytest.approx(loss, 1e-4)
        assert_close(other_weights, weights, 1e-4)


@pretrained
def test_predictions_decode_as_each_utterance_does_alone(make_trainer):
    def usual_metrics(prediction):
        decoded.extend(tokenizer.batch_decode(prediction.predictions.argmax(-1)))
        return trainer.data_collator.error_rates(prediction)

    decoded = []
    trainer = make_trainer(examples(), compute_metrics=usual_metrics, per_device_eval_batch_size=2)
    tokenizer = trainer.processing_class.tokenizer
    metrics = trainer.evaluate()
    alone = [trainer.predict([{"audio": example["audio"]}]) for example in examples()]
    assert "test_loss" not in alone[0].metrics
    assert decoded == [tokenizer.decode(output.predictions[0].argmax(-1)) for output in alone]
    output = trainer.predict(examples())
    texts = trainer.data_collator.decode(output.predictions)
    assert texts == [trainer.data_collator.decode(one.predictions)[0] for one in alone]
    errors = gtc.count_errors(*({str(k): text for k, text in enumerate(side)} for side in (TEXTS, texts)))
    assert metrics["eval_wer"] == output.metrics["test_wer"] == pytest.approx(errors.rate / 100)


@pretrained
def test_it_learns_from_cuts_and_saves_a_model_that_loads(make_trainer, tmp_path):
    cuts = [sung(tmp_path, str(index), text) for index, text in enumerate(TEXTS)]
    cuts = [cut.map_supervisions(lambda one: gtc.with_alternatives(one, [one.text, "Do, re."])) for cut in cuts]
    trainer = make_trainer(cuts, learning_rate=0.01, max_steps=8)
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    assert trainer.evaluate()["eval_loss"] < 0.7 * before
    assert gtc.load_recognizer(tmp_path / "out" / "checkpoint-8").tokenizer.symbols[1] == "d"
    copy = pickle.loads(pickle.dumps(trainer.data_collator))  # as a spawned worker gets it
    assert copy(cuts[1:2])["labels"].tolist() == [[VOCABULARY["m"], VOCABULARY["i"]]]
    twice = fastcopy(cuts[0], supervisions=[fastcopy(cuts[0].supervisions[0], id=name) for name in "ab"])
    with pytest.raises(ValueError, match="trim_to_supervisions"):
        copy([twice])


@pretrained
def test_the_manuals_example(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(folder, "my-model")
    page = (Path(__file__).parents[2] / "docs" / "huggingface.md").read_text("utf-8")
    (example,) = re.findall(r"```python pretrained\n(.*?)```", page, re.DOTALL)
    exec(compile(example, "huggingface.md", "exec"), {})


@pretrained
def test_too_few_frames_give_no_gradient(make_trainer, caplog):
    trainer = make_trainer()
    data = [examples()[0], {"audio": noise(0), "text": "do " * 30}]
    batch = trainer.data_collator(data)
    loss = trainer.compute_loss(trainer.model, batch)
    loss.backward()
    assert loss == torch.inf
    assert 0 < trainer.model.lm_head.weight.grad.abs().sum() < torch.inf
    assert "too few frames" in caplog.text
    expected = own_loss(trainer, data[0], TEXTS[0])
    assert trainer.evaluate(data)["eval_loss"] == pytest.approx(expected, 1e-4)
    trainer.model.config.ctc_zero_infinity = True
    assert trainer.compute_loss(trainer.model, batch).item() == pytest.approx(expected / 2, 1e-4)


@pretrained
@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([{"audio": noise(0), "sentence": "do"}], 'none of "alternatives", "labels", "text"'),
        ([{"audio": noise(0), "text": "do"}, {"audio": noise(1), "id": "b"}], "utterance b has no transcript"),
        ([{"audio": noise(0, 16000), "text": "do"}], "16000 Hz"),
        ([{"audio": "a.wav", "text": "do"}], '"array"'),
        ([{"input_values": [[0.0] * 800], "text": "do"}], r"take \[0\]"),
        ([{"audio": noise(0), "alternatives": ["do", "re"], "scores": [0.0], "id": "a"}], "utterance a: there are 2"),
        ([{"audio": noise(0), "alternatives": "do", "scores": None}], "a list"),
        ([{"audio": noise(0), "text": ["do", "re"]}], '"alternatives"'),
        ([{"audio": noise(0), "labels": ["do", "re"]}], "token ids"),
        ([{"audio": noise(0), "labels": [99]}], "label 99"),
    ],
)
def test_bad_examples_are_named(make_trainer, data, message):
    with pytest.raises(ValueError, match=message):
        make_trainer().evaluate(data)
