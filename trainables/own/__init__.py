"""A user's own model: its code, its signature, and the record of what it reads."""
