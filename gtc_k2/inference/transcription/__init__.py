"""From audio files to text with times and confidences, as ``gtc-k2 transcribe`` gives it."""
