"""`replicate rerun`."""

import json

from replicate.actions.rerun import Rerun
from replicate.cli.changes import describe_change
from replicate.cli.console import FAILED, OK, out
from replicate.cli.studies import RunId, StoreOption
from replicate.options import DEFAULT_STORE
from replicate.storage.record import Record
from replicate.storage.store import Store
from trainables.contract import on_data


def command(
    run_id: RunId,
    /,
    *,
    current: bool = False,
    pdb: bool = False,
    data: str | None = None,
    store: StoreOption = DEFAULT_STORE,
) -> int:
    """Compute a stored run again, in this terminal. Exits with 1 if the result differs.

    Parameters
    ----------
    current
        Use today's code in place of the stored copy, and store nothing.
    pdb
        Open the debugger where the run raises an error.
    data
        The run's data set, if it has moved.
    """
    rerun = Rerun(Store(store), run_id, data, current)
    stored, model, info = rerun.stored, rerun.source.model, rerun.source.data
    out.print(
        f"Run {stored.run_id}: {model.name}, seed {stored.seed}{on_data(info.kind, info.name)}"
    )
    out.print(" ".join(f"{name}={value}" for name, value in rerun.values.items()))
    changes = rerun.changes()
    again = rerun.compute(debugs=pdb, stores=stored.status == "failed" and not current)
    if again.status == "failed":
        out.print("The run failed." if pdb else again.error, style="red")
        return FAILED

    before = json.loads(stored.metrics)
    for name, value in json.loads(again.metrics).items():
        out.print(f"  {name}: {value} (stored: {before.get(name, 'none')})")
    if again.status == "stopped":
        out.print(
            f"  Stopped at step {json.loads(again.curve or '')['step'][-1]}, as in its search"
        )
    if again.error:
        out.print(f"  Diverged: {again.error}" if again.status == "diverged" else again.error)
    if caveat := model.caveat(model.make_parameters(rerun.values), info):
        out.print(caveat)
    if stored.status == "failed" and current:
        out.print("It had failed, and today's code succeeds. Nothing is stored.")
    elif stored.status == "failed":
        out.print("It had failed, and is now stored. `replicate report` updates a study's folder.")
    elif _show_difference(stored, again, bool(rerun.source.spec.shipped)):
        for key, now in list(changes.items())[:5]:
            out.print(f"Since then, {describe_change(key, now)}.")
        return FAILED
    return OK


def _holds_stored(part: str, stored: Record, again: Record, is_shipped: bool) -> bool:
    """Compare a part of two records. A later release may add to what a shipped model gives."""
    before, now = getattr(stored, part), getattr(again, part)
    if part != "status" and now and is_shipped:
        columns = json.loads(now)
        return all(columns.get(name) == one for name, one in json.loads(before or "{}").items())
    return bool(before == now)


def _show_difference(stored: Record, again: Record, is_shipped: bool) -> bool:
    parts = ("status", "metrics", "curve", "items")
    differing = [part for part in parts if not _holds_stored(part, stored, again, is_shipped)]
    if not differing:
        out.print("Identical to the stored run.")
        return False
    out.print(
        f"Differs in {', '.join(differing)} from the stored run, which is kept.\n"
        f"  stored: {stored.device}, {stored.versions}\n"
        f"  now: {again.device}, {again.versions}",
        style="red",
    )
    if again.device != stored.device:
        out.print("Another device rounds differently, and training can amplify that.")
    return True
