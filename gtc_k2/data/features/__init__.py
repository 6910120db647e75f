"""An utterance's audio as features, and their augmentation."""
