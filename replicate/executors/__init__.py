"""Computes runs: on local worker processes, or on Ray Tune."""
