"""Graph supervision inside the training loops of icefall and Hugging Face."""
