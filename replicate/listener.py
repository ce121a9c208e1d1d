"""What the runner tells whoever is watching."""

from collections.abc import Mapping, Sequence
from typing import Self

from replicate.executors.choice import ExecutorChoice
from replicate.executors.scheduling import Estimate
from replicate.options import RunOptions
from replicate.progress import RunProgress
from replicate.reporting.folder import StudyFolder
from replicate.study_ledger import StudyLedger
from trainables.worker.messages import Event


class Listener:
    """Hears how a study goes. This one ignores it all; `cli.display.Terminal` prints it."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def planned(self, folder: StudyFolder, ledger: StudyLedger, options: RunOptions) -> None:
        """The runs are planned, and set against the store."""

    def confirm(self, question: str) -> bool:
        return True

    def recounted(self) -> None:
        """Runs that were missing have reached the store by another way."""

    def scheduled(self, choice: ExecutorChoice) -> None:
        """There is work to do, and this will do it."""

    def batch_started(self, estimates: Mapping[str, Estimate], resumed: int) -> None:
        """These runs go to the executor, some from a checkpoint. A search is several batches."""

    def received(self, events: Sequence[Event]) -> None:
        """These events have arrived. It is also called, with none, while nothing happens."""

    def underway(self, underway: Mapping[str, RunProgress]) -> None:
        """These runs are training now."""

    def stopping(self, unsaved_seconds: Sequence[float]) -> None:
        """The runs under way are told to stop. Each has trained so long without a checkpoint."""

    def batch_ended(self) -> None:
        """The batch is over, finished or not."""

    def inputs_changed(self, keys: Sequence[str]) -> None:
        """These inputs, if any, changed while the study ran."""

    def interrupted(self, unsent: str | None) -> None:
        """The user stopped the study. `unsent` describes results that the store still lacks."""

    def published(self, folder: StudyFolder, summary: str) -> None:
        """The study's folder is written. `summary` has its tables and verdicts as text."""
