"""What runs on a worker: the Tune trainable, and how it trains a pack of runs."""
