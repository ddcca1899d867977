"""Training examples, augmentation, losses, presets and the training loop."""
