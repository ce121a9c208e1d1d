"""A user's own model: its code, its signature, and its entry in the model contract."""
