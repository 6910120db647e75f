"""What the trainer does on the host, so that a GPU need not wait for it."""

from unittest.mock import Mock

import pytest
import torch
from tones import TINY, assert_identical, run, uncertain_cuts

import gtc_k2 as gtc
from gtc_k2.data.dataset import Batch
from gtc_k2.engines import choice
from gtc_k2.engines.shared_graph import SharedGraph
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


@pytest.mark.parametrize("objective", ["ctc", "mmi", "transducer"])
def test_workers_plan_for_the_cuda_engine_and_change_no_weight(corpus, tmp_path, monkeypatch, objective):
    settings = f"objective={objective}", "model.kind=depthwise", "training={steps: 2, batch_seconds: 3}"
    expected, _ = run(uncertain_cuts(corpus), tmp_path / "unplanned", *settings)
    fused = Mock(wraps=choice.ENGINES["fused"])
    monkeypatch.setitem(choice.ENGINES, "fused", fused)
    monkeypatch.setattr(trainer, "fastest_engine", lambda _: "cuda")
    assert_identical(run(uncertain_cuts(corpus), tmp_path / "planned", *settings, "workers=1")[0], expected)
    graphs = [call.args[1].graphs for call in fused.call_args_list if not isinstance(call.args[1].graphs, SharedGraph)]
    assert len(graphs) == 4  # each step has a second loss, on the middle layer or on the encoder
    assert all(batch.plan.serves(batch, 99, bool(batch.scores.any())) for batch in graphs)
