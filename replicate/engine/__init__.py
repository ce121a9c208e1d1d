"""Runs packs on Ray Tune, in a process of its own."""
