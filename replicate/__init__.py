"""The service: plans studies, runs them on Ray Tune, stores the results and judges claims."""

from replicate.api import judge, load, run
from replicate.verdicts.results import Results
from trainables.errors import InputError
from trainables.own.step_log import log, log_items

__all__ = ["InputError", "Results", "judge", "load", "log", "log_items", "run"]
