"""`python -m analysis.SCRIPT FOLDER`: a paper's analysis, from a study's tables alone."""

import sys
from argparse import ArgumentParser

from replicate.cli.app import exit_status
from replicate.cli.studies import show_results
from replicate.planning.registry import analysis_of
from replicate.reporting.folder import StudyFolder
from replicate.reporting.publish import rebuild
from replicate.storage.locations import place
from trainables.errors import InputError


def run_script(script: str, description: str | None) -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # θ in an ASCII locale
    parser = ArgumentParser(description=description)
    parser.add_argument("folder", help="a study's folder: results/NAME or s3://BUCKET/results/NAME")
    sys.exit(exit_status(lambda: _redraw(StudyFolder(place(parser.parse_args().folder)), script)))


def _redraw(folder: StudyFolder, script: str) -> None:
    results = folder.read()
    if analysis_of(model := results.header.study.only_model) != script:
        raise InputError(
            f"{folder} holds runs of the model {model}, which {script} cannot analyse. "
            "`replicate report` can."
        )
    show_results(folder, rebuild(folder, store=None).summary)
