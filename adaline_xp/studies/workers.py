"""`n_jobs`: trains the stacks of a study on joblib's workers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import joblib
from sklearn.utils.parallel import Parallel, delayed

from adaline_xp.data.blocks import spans
from adaline_xp.data.placement import load
from adaline_xp.inputs import arrays
from adaline_xp.studies.design import Run
from adaline_xp.studies.scoring import Scoring
from adaline_xp.studies.stacks import Finished
from adaline_xp.studies.trainer import Task, Trainer


class _Shipment:
    """What every task needs. Dask sends a large argument that tasks share to each worker once."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer.unplaced()

    def __sizeof__(self) -> int:
        return 4 * math.prod(self.trainer.rows.X.shape) + (1 << 12)


def _work(shipment: _Shipment, runs: list[Run]) -> tuple[list[Finished], Scoring]:
    trainer = shipment.trainer.unplaced()  # Threads share the shipment.
    trainer.scoring = trainer.scoring.quiet()
    if (backend := runs[0].point.model.backend) != "auto":
        load(backend)  # Before its settings are entered.
    with arrays.working_on(trainer.rows.X):
        stacks = list(trainer.train(runs, lambda done: None))
    return [finished for stack in stacks for finished in stack], trainer.scoring


def _shared_out(tasks: Sequence[Task], n_workers: int) -> list[list[Run]]:
    """The longest first. Stacks are cut up only if some worker would otherwise have none."""
    n_parts, found = -(-n_workers // len(tasks)), []
    for task in sorted(tasks, key=lambda task: -task.work):
        size = -(-len(task.runs) // n_parts) if task.divisible else len(task.runs)
        found += [task.runs[at] for at in spans(0, len(task.runs), size)]
    return found


def train(trainer: Trainer, runs: Sequence[Run], n_jobs: int | None) -> Iterator[list[Finished]]:
    """The runs of each task, as it finishes."""
    shipment, ours = _Shipment(trainer), {run.number: run for run in runs}
    tasks = _shared_out(trainer.tasks(runs), joblib.effective_n_jobs(n_jobs))
    parallel = Parallel(n_jobs, return_as="generator_unordered", batch_size=1, pre_dispatch="all")
    for stack, scoring in parallel(delayed(_work)(shipment, task) for task in tasks):
        trainer.scoring.learn_from(scoring)
        yield [finished._replace(run=ours[finished.run.number]) for finished in stack]
