"""Gives every run of a study its row: from the file, from a stored model, or by training."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator

import joblib

from adaline_xp.studies import workers
from adaline_xp.studies.best import rank
from adaline_xp.studies.design import Run
from adaline_xp.studies.journal import Journal
from adaline_xp.studies.rows import Row, alike, relabelled
from adaline_xp.studies.scoring import Scoring
from adaline_xp.studies.stacks import Finished
from adaline_xp.studies.trainer import Trainer

#: The seconds before a bar appears, and between its updates anywhere but in a terminal.
_BAR_DELAY, _LOG_INTERVAL = 2, 10
#: A scorer that has failed in so many runs, and worked in none, is taken to be unable to.
_TRIALS = 32


def _recorded(
    stacks: Iterator[list[Finished]], scoring: Scoring, journal: Journal | None, proven: bool
) -> Iterator[list[Finished]]:
    """Writes each stack to the file, once every scorer has been `proven` able to work."""
    waiting: list[Finished] = []
    for stack in stacks:
        waiting += stack
        if proven or not scoring.error():
            if journal:
                journal.append(waiting)
            waiting.clear()
        elif len(waiting) >= _TRIALS:
            break
        yield stack
        del stack  # Only the best model outlives its stack.
    if waiting and (error := scoring.error()):
        raise error


def complete(
    runs: list[Run],
    firsts: list[Run],
    trainer: Trainer,
    journal: Journal | None,
    n_jobs: int | None,
) -> tuple[list[Row], Finished | None]:
    """Train the runs that the journal lacks. Gives every row, and the best one that was trained.

    `firsts` has, for each run, the first that is the same fit.
    """
    from tqdm.auto import tqdm

    distinct = [run for run in runs if firsts[run.number] is run]
    done, kept = journal.resume(runs, distinct) if journal else {}, None
    todo = [run for run in distinct if run.number not in done]
    stale = [run for run in distinct if journal and journal.has_model(run)]
    finished, held_out = len(done) - len(stale), bool(trainer.eval_set)
    with tqdm(
        total=len(distinct),
        initial=finished,
        delay=_BAR_DELAY,
        mininterval=0.1 if sys.stderr and sys.stderr.isatty() else _LOG_INTERVAL,
        miniters=0,
        bar_format="{l_bar}{bar}| {n:.0f}/{total} runs [{elapsed}<{remaining}]",
    ) as bar:

        def progress(in_stack: float) -> None:
            bar.update(finished + in_stack - bar.n)

        stacks = itertools.chain(
            trainer.score_again(stale, journal.stored) if journal else (),
            workers.train(trainer, todo, n_jobs)
            if todo and joblib.effective_n_jobs(n_jobs) > 1
            else trainer.train(todo, progress),
        )
        proven = bool(done) and not trainer.scoring.opaque
        for stack in _recorded(stacks, trainer.scoring, journal, proven):
            rivals = [own for own in stack if own.run.number not in done]
            rivals = [
                own for own in [kept, *rivals] if own and not (own.run.split or own.run.repeat)
            ]
            kept = max(
                rivals,
                key=lambda own: rank(own.run.point.places, [own.row], held_out),
                default=None,
            )
            done |= {run.number: row for run, row, _ in stack}
            finished += len(stack)
            progress(0)
            del stack, rivals
    rows = [
        relabelled(done[first.number], run) | {"same_as": None if first is run else first.number}
        for run, first in zip(runs, firsts, strict=True)
    ]
    return alike(rows), kept


def first_of_each(runs: list[Run], keys: list[str]) -> list[Run]:
    """For each run, the first with its key, which is the same fit."""
    firsts = dict(zip(reversed(keys), reversed(runs), strict=True))
    if runs[-1].repeat and not any(run.repeat for run in firsts.values()):
        raise ValueError(
            "repeats would only repeat the same fits: the automatic solver draws nothing. Add "
            "n_samples or n_features to the grid, or give cv as a number or a repeated splitter."
        )
    return [firsts[key] for key in keys]
