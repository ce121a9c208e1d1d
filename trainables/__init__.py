"""The model contract, its Tune trainable, and the models."""
