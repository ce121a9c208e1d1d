"""Optuna searches, replayed from the store."""
