# For recipes/speechocean.
model:
  pretrained: facebook/wav2vec2-base-960h
  train_layers: 3  # the lower ones run once and are cached; null trains them all, which needs a GPU
training:
  batch_seconds: 16
  buckets: 24
  learning_rate: 0.00015
augment:
  stretch: 0.1  # a batch is padded to its most stretched utterance
search:
  nbest: 5
  merge: vote
  batch_seconds: 80
  chunk: 100
