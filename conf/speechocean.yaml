# For recipes/speechocean.
model:
  pretrained: facebook/wav2vec2-base-960h
  train_layers: 12  # all of the transformer; the waveform encoder runs once and is cached
  arguments: {attention_dropout: 0.0, activation_dropout: 0.0}  # on a CPU, these take a third of a step
training:
  precision: bfloat16  # float32 is faster on a processor without bfloat16 instructions
  batch_seconds: 16
  buckets: 24
  learning_rate: 0.0001
augment:
  stretch: 0.1  # a batch is padded to its most stretched utterance
search:
  nbest: 5
  merge: vote
  batch_seconds: 80
  chunk: 100
