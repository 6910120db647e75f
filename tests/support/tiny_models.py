"""Hugging Face CTC models of every family, tiny and with random weights."""

import json

import torch

VOCABULARY = {name: number for number, name in enumerate([*"adefimor|", "<unk>", "<s>", "</s>", "<pad>"])}
FAIRSEQ_VOCABULARY = {name: number for number, name in enumerate(["<s>", "<pad>", "</s>", "<unk>", *"|adefimor"])}

_SHAPE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
_CONVOLUTIONS = {"conv_dim": (32, 32), "conv_kernel": (40, 16), "conv_stride": (20, 16), "num_conv_pos_embeddings": 4}


def numbered(units):
    """A vocabulary of ``units`` after the blank and ``<unk>``."""
    return {name: number for number, name in enumerate(["<pad>", "<unk>", *units])}


def _family(kind, classes):
    """The feature extractor and the shape. A waveform has a frame every 40 ms at 8 kHz."""
    import transformers

    subsampled = _SHAPE | {"subsampling_conv_channels": 8}
    if kind == "wav2vec2-bert":
        return transformers.SeamlessM4TFeatureExtractor(), _SHAPE
    if kind == "parakeet_ctc":
        return transformers.ParakeetFeatureExtractor(), {"encoder_config": subsampled}
    if kind == "lasr_ctc":
        return transformers.LasrFeatureExtractor(), {"encoder_config": subsampled}
    if kind == "granite_speech5_ctc":  # its own extractor needs torchaudio
        encoder = _SHAPE | {"num_mel_bins": 20, "vocab_size": classes}
        return transformers.ParakeetFeatureExtractor(), {"encoder_config": encoder}
    if kind == "omniasr_ctc":
        return transformers.OmniASRFeatureExtractor(sampling_rate=8000), {"audio_config": _SHAPE | _CONVOLUTIONS}
    return transformers.Wav2Vec2FeatureExtractor(sampling_rate=8000), _SHAPE | _CONVOLUTIONS


def write_model(folder, kind="wav2vec2", vocabulary=VOCABULARY, tokenizer=None, emits=None, **options):
    """A model whose padding id is that of ``<pad>``. It gives the class ``emits`` for any audio, if that is set."""
    import transformers

    folder.mkdir()
    if tokenizer is None:
        (folder / "vocab.json").write_text(json.dumps(vocabulary), encoding="utf-8")
        tokenizer = transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"))
    tokenizer.save_pretrained(folder)
    extractor, shape = _family(kind, len(vocabulary))
    extractor.save_pretrained(folder)
    options = {"vocab_size": len(vocabulary), "pad_token_id": vocabulary["<pad>"]} | options
    if kind == "omniasr_ctc":
        options.setdefault("blank_token_id", vocabulary["<pad>"])
    model = transformers.AutoModelForCTC.from_config(transformers.AutoConfig.for_model(kind, **shape, **options))
    if emits is not None:
        model.lm_head.bias.data[emits] = 8.0
    model.save_pretrained(folder)
    return folder


@torch.no_grad()
def reference_log_probs(folder, cut, **options):
    """``[frames, classes]`` as transformers alone computes them."""
    from transformers import AutoFeatureExtractor, AutoModelForCTC

    extractor = AutoFeatureExtractor.from_pretrained(folder)
    model = AutoModelForCTC.from_pretrained(folder, **options).eval()
    samples = cut.resample(extractor.sampling_rate).load_audio()[0]
    inputs = extractor(samples, sampling_rate=extractor.sampling_rate, return_tensors="pt")
    return model(inputs[model.main_input_name]).logits[0].log_softmax(1)


WORDS = ["Do", "Ġdo", "Ġre", "Ġmi", "Ġfa", "ĠDo", ".", ","]
WHISPER_MARKS = ["<|endoftext|>", "<|startoftranscript|>", "<|en|>", "<|de|>", "<|translate|>", "<|transcribe|>"]
WHISPER_MARKS += ["<|nospeech|>", "<|notimestamps|>"]


def write_seq2seq(folder, kind="whisper", **generation):
    """A model over `WORDS`, whose weights are large enough for the audio and the prefix to matter."""
    import transformers

    ids = {name: number for number, name in enumerate(WORDS + WHISPER_MARKS)}
    end, start = (ids[name] for name in WHISPER_MARKS[:2])
    transformers.GPT2Tokenizer(vocab=ids, merges=[], extra_special_tokens=WHISPER_MARKS[1:]).save_pretrained(folder)
    marks = {"eos_token_id": end, "bos_token_id": end, "pad_token_id": end, "decoder_start_token_id": start}
    shape = {"d_model": 16, "init_std": 0.3}
    for side in ["encoder", "decoder"]:
        shape |= {f"{side}_layers": 2, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 16}
    prompt = {}
    if kind == "whisper":
        extractor = transformers.WhisperFeatureExtractor()
        shape |= {"begin_suppress_tokens": None}
        prompt = {"is_multilingual": True, "no_timestamps_token_id": ids["<|notimestamps|>"]}
        prompt["lang_to_id"] = {name: ids[name] for name in ["<|en|>", "<|de|>"]}
        prompt["task_to_id"] = {name: ids[f"<|{name}|>"] for name in ["translate", "transcribe"]}
    elif kind == "speech_to_text":
        extractor = transformers.Speech2TextFeatureExtractor()
        shape |= {"conv_channels": 16}
    else:
        extractor = transformers.Wav2Vec2FeatureExtractor()
        shape = {"hidden_size": 32, "intermediate_size": 16, "initializer_range": 0.2}
        for side in ["encoder", "decoder"]:
            shape |= {f"{side}_num_hidden_layers": 2, f"{side}_num_attention_heads": 2}
    extractor.save_pretrained(folder)
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(ids), **marks, **shape)
    model = transformers.AutoModelForSpeechSeq2Seq.from_config(config)
    model.get_output_embeddings().weight.data[end].normal_(0, 0.3)  # as the padding token, it was all zeros
    model.generation_config = transformers.GenerationConfig(**marks, **prompt, **generation)
    model.save_pretrained(folder)
    return folder
