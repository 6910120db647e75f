"""The files of an icefall recipe: its lang folder, and FSAs saved with ``torch.save``."""
