"""Searches for the best parameter values, replayed from the store."""
