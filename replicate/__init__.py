"""The service: plans studies, runs them on Ray Tune and stores the results."""

from replicate.api import Results, load, run
from wordlearn_io.errors import InputError

__all__ = ["InputError", "Results", "load", "run"]
