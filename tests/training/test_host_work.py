"""What the trainer does on the host, so that a GPU need not wait for it."""

import pytest
import torch
from tones import TINY, run, uncertain_cuts

import gtc_k2 as gtc
from gtc_k2.data.dataset import Batch
from gtc_k2.inference.loading import new_recognizer
from gtc_k2.training import trainer
from gtc_k2.training.objectives.losses import Objective


@pytest.mark.parametrize("halvings", [1, 3])
@pytest.mark.parametrize("kind", ["conv", "depthwise", "conformer"])
def test_the_lengths_are_the_models_but_are_not_read_from_its_device(teacher, kind, halvings):
    config = gtc.load_config([], [*TINY, f"model.kind={kind}", f"model.halvings={halvings}"])
    recognizer = new_recognizer(config, gtc.load_tokenizer(teacher))
    lengths = torch.arange(1, 19)
    features = torch.randn(18, 18, recognizer.front_end.size)
    batch = Batch(features, lengths, gtc.GraphBatch.build([[]] * 18), ["name"] * 18, [])
    expected = recognizer.model(features, lengths)[1]
    recognizer.model.register_forward_hook(lambda _, __, output: (output[0], output[1].to("meta")))
    assert Objective(recognizer, config)(batch).lengths.equal(expected)


def test_workers_plan_the_graphs_for_the_cuda_engine(corpus, tmp_path, monkeypatch):
    graphs = []
    ctc = Objective._ctc
    monkeypatch.setattr(Objective, "_ctc", lambda *arguments: graphs.append(arguments[3].graphs) or ctc(*arguments))
    monkeypatch.setattr(trainer, "fastest_engine", lambda _: "cuda")
    run(uncertain_cuts(corpus), tmp_path, "workers=1", "training.steps=2")
    assert graphs
    assert all(batch.plan.serves(batch, 99, False) for batch in graphs)
