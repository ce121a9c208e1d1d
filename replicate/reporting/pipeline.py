"""From a study's Parquet files to its tables, figures, verdicts and report."""

import sys
from argparse import ArgumentParser
from importlib import import_module

import pyarrow as pa
import pyarrow.parquet as pq

from wordlearn_io.errors import InputError
from wordlearn_io.places import LocalPlace, Place, place

from . import plotting, report, search
from .outputs import Outputs, remove_earlier
from .study_folder import Results, read_results, read_table
from .verdicts import display
from .verdicts.judge import Verdict, judge

ANALYSES = ("versteegh2010", "gelderloos2020")


def analyse(location: Place, expected: str | None = None) -> str:
    """Write the outputs into the study's folder, and return the text for a terminal."""
    with location.local_folder() as folder, plotting.style():
        results = read_results(folder, str(location))
        about, outputs = results.about, Outputs(folder)
        if expected and about.analysis != expected:
            raise InputError(
                f"{location} holds runs of the model {about.model}, which {expected} cannot "
                "analyse. `replicate report` can."
            )
        remove_earlier(LocalPlace(folder))
        verdicts = _judge(results, outputs)
        if about.search:
            search.analyse(about, read_table(folder, "candidates"), outputs)
        if not results.runs.empty:
            module = about.analysis if about.analysis in ANALYSES else "any_model"
            import_module(f".{module}", __package__).analyse(results, outputs)
        page = report.render(results, read_table(folder, "search_runs"), verdicts, outputs)
        outputs.write("report.html", page.encode())
    if verdicts:
        outputs.lines.append(display.for_terminal(verdicts))
    return "\n".join(outputs.lines).strip("\n")


def _judge(results: Results, outputs: Outputs) -> list[Verdict]:
    verdicts = judge(results) if results.about.planned_runs else []
    sink = pa.BufferOutputStream()
    pq.write_table(display.as_table(verdicts), sink)
    outputs.write("verdicts.parquet", sink.getvalue().to_pybytes())
    if figure := display.draw_settings(verdicts):
        tested = [own for own in verdicts if own.verdict != "not testable"]
        shared = display.shared_notes(tested)
        notes = [f"Seeds: {max(own.n for own in verdicts)}.", display.TESTS]
        if any(own.is_partial for own in verdicts):
            notes.append("* Judged on those of its values that this study has.")
        plotting.save(
            figure, outputs, "claims", [*notes, *(f"{own[0].upper()}{own[1:]}." for own in shared)]
        )
    return verdicts


def run_script(name: str, description: str | None) -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # θ in an ASCII locale
    parser = ArgumentParser(description=description)
    parser.add_argument("folder", help="a study's folder: results/NAME or s3://BUCKET/results/NAME")
    try:
        location = place(parser.parse_args().folder)
        print(analyse(location, name), f"Figures and report.html: {location}", sep="\n\n")
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
