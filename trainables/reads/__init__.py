"""Observes what a run reads and writes, supplies the project's files, and keeps runs apart."""
