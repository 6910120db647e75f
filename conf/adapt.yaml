# For recipes/adapt. Chosen on AN4's training speakers.
model:
  pretrained: facebook/wav2vec2-base-960h
  train_layers: 2  # the lower ones run once and are cached; null trains them all, which needs a GPU
labels:
  kind: network
training:
  batch_seconds: 20
  learning_rate: 0.0001
