"""One study set against the store."""

from dataclasses import replace

from replicate.planning.plan import Plan
from replicate.search.replay import SearchReplay
from replicate.storage.ledger import Ledger
from replicate.storage.store import Store


class StudyLedger(Ledger):
    """The ledger of a plan's runs. With a search, the stored runs decide what is planned next."""

    def __init__(self, plan: Plan, store: Store) -> None:
        super().__init__(store, plan.wants_weights)
        self.whole_plan = plan
        self.search = SearchReplay(plan, plan.study.search, self) if plan.study.search else None
        # A search has nothing to replicate until it has a winner.
        self.plan = replace(plan, conditions=[]) if self.search else plan
        self.advance()

    def advance(self) -> None:
        """Plan the runs that follow from those stored."""
        if self.search and not self.search.is_over:
            self.search.advance()
            if self.search.is_over and self.search.settings.replicate:
                self.plan = replace(self.plan, conditions=self.search.winning_conditions())
        self.track(self.plan.runs)

    def is_searching(self) -> bool:
        return bool(self.search and not self.search.is_over)

    def lacks_winner(self) -> bool:
        contests = self.search.contests if self.search else []
        return any(contest.is_over and not contest.winner for contest in contests)

    def is_complete(self) -> bool:
        return not self.to_do() and not self.lacks_winner()
