"""The corpus and the commands with which earlier releases made version_1/ and version_2/. Neither may change."""

import json

import numpy as np
import soundfile

PITCHES = {"do": 400, "re": 900, "mi": 1600}
TEXTS = ["do re", "mi do", "re mi do", "do mi", "re do re", "mi re"]
# As users type them: without spaces, decomposed, and with braces and stars that were once all markup.
PROMPTS = ["\u4f60\u597d", "\u518d\u89c1", "vie\u0302\u0323t * { a / b }"] * 2
SEED_STEPS = 60
SMALL = ["model={width: 6, layers: 0, kernel: 3}", "features.filters=6", "workers=0", "threads=1", "search.nbest=3"]
SMALL += ["training={steps: 6, save_every: 3, learning_rate: 0.05}", "max_collapsed_share=1", "search.chunk=3"]
SELF_TRAINING = f"self_training={{seed_steps: {SEED_STEPS}, other_teachers: [], bigram: false}}"
PARTS = ["--transcribed", "cuts.jsonl", "--untranscribed", "cuts.jsonl", "--test", "cuts.jsonl"]
TEACHERS = ["--model", "self/seed", "--model", "self/one_best"]
COMMANDS = {
    "train": ["train", "--cuts", "cuts.jsonl", "--exp-dir", "train", *SMALL],
    "prompts": ["train", "--cuts", "prompts.jsonl", "--exp-dir", "prompts", *SMALL],
    "self-train": ["self-train", *PARTS, "--exp-dir", "self", *SMALL, "tokens.kind=word", SELF_TRAINING],
    "pseudo-label": ["pseudo-label", *TEACHERS, "--cuts", "cuts.jsonl", "--output", "labels.jsonl", *SMALL],
}

# From 0.3.0 on. Without dropout and masks, every torch takes the same steps.
STEADY = ["features.filters=6", "workers=0", "threads=1", "max_collapsed_share=1", "tokens.kind=word"]
STEADY += ["model={width: 6, layers: 0, kernel: 3, halvings: 2, dropout: 0}", "search={nbest: 3, chunk: 3}"]
STEADY += ["training={steps: 100, save_every: 90, learning_rate: 0.05}", "augment={frequency_masks: 0, time_masks: 0}"]
DEPTHWISE = [*STEADY, "training={steps: 6, save_every: 3}", "model={kind: depthwise, layers: 2}"]
RELABELLING = [*STEADY, "training={steps: 12, save_every: 9}", SELF_TRAINING, "self_training.relabellings=1"]
ON_MERGED = ["train", "--cuts", "merged.jsonl", "--exp-dir"]
OBJECTIVES = ["--model", "transducer_model.safetensors", "--model", "mmi_model.safetensors"]
COMMANDS_0_3 = {
    "transducer": [*ON_MERGED, "transducer", *STEADY, "objective=transducer", "transducer.width=6"],
    "mmi": [*ON_MERGED, "mmi", "--dev", "cuts.jsonl", *STEADY, "objective=mmi"],
    "depthwise": [*ON_MERGED, "depthwise", *DEPTHWISE],
    "self/gtc": ["self-train", *PARTS[:4], "--exp-dir", "self", *RELABELLING],
    "labels": ["pseudo-label", *OBJECTIVES, "--cuts", "cuts.jsonl", "--output", "labels.jsonl", *STEADY],
}


def write_corpus(folder):
    """Tones over a hum, with relative paths. Nothing is random, so that every machine makes the same files."""
    cuts = []
    for number, text in enumerate(TEXTS):
        pitches = np.repeat([0, *(pitch for word in text.split() for pitch in (PITCHES[word], PITCHES[word], 0))], 800)
        times = np.arange(len(pitches)) / 8000
        samples = 0.5 * np.sin(2 * np.pi * pitches * times) + 0.02 * np.sin(1e5 * times**2)
        soundfile.write(folder / f"u{number}.wav", samples, 8000)
        span = {"id": f"u{number}", "start": 0, "duration": len(samples) / 8000, "channel": 0}
        source = {"type": "file", "channels": [0], "source": f"u{number}.wav"}
        recording = {"id": span["id"], "sources": [source], "sampling_rate": 8000, "num_samples": len(samples)}
        cuts.append(span | {"type": "MonoCut", "recording": recording | {"duration": span["duration"]}})
    for name, texts in {"cuts.jsonl": TEXTS, "prompts.jsonl": PROMPTS}.items():
        with open(folder / name, "w", encoding="utf-8") as manifest:
            for cut, text in zip(cuts, texts, strict=True):
                span = {key: cut[key] for key in ("id", "start", "duration", "channel")}
                print(
                    json.dumps(cut | {"supervisions": [span | {"recording_id": cut["id"], "text": text}]}),
                    file=manifest,
                )
