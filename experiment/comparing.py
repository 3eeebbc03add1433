"""Several runs, or lists of scores, on one plot."""

import numbers
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from applied.checks import check
from experiment import plots, runs
from experiment.checkpoints import Checkpoint
from experiment.scores import ranking, with_error
from nn import Array, BadInput


def compare(
    groups: Mapping[str, Any], path: str | Path, title: str = "Training curves", **settings: Any
) -> None:
    """Draw a mean and a band for each label. The suffix of `path` sets the format.

    A label has a run, a run folder or a list of scores, or else a list of these, one per seed.
    Or it has a chapter, such as `dqn` or `my_dqn`, which is run with `settings` on 3 `seeds`.
    """
    plots.format_of(Path(path))
    chapters = {label: x for label, x in groups.items() if isinstance(x, ModuleType)}
    if settings and not chapters:
        raise BadInput(f"{min(settings)} is for chapters that are to be run: leave it out")
    seeds, first = settings.pop("seeds", 3), settings.pop("seed", 0)
    check(seeds=seeds, seed=first)
    fresh = {
        label: [runs.run(chapter, seed=first + i, **settings) for i in range(seeds)]
        for label, chapter in chapters.items()
    }
    curves = {label: curves_of(label, group) for label, group in {**groups, **fresh}.items()}
    by_steps = not any(np.isnan(curve).any() for group in curves.values() for curve in group)
    for curve in [] if by_steps else [curve for group in curves.values() for curve in group]:
        curve[:, 0] = np.arange(1, len(curve) + 1)
    plots.save(plots.comparison(title, curves, "steps" if by_steps else "episodes"), Path(path))
    closing = {label: [np.mean(x.eval_scores) for x in group] for label, group in fresh.items()}
    for label, scores in closing.items():
        print(f"{label}: {with_error(scores)} over {seeds} seeds")
    if len(closing) > 1:
        print(ranking(closing))


def curves_of(label: str, group: Any) -> list[Array]:
    """Each seed's rows of (step, score). A list of scores does not know its steps: they are NaN."""
    if isinstance(group, runs.Run | str | Path):
        folder = group.folder if isinstance(group, runs.Run) else Path(group)
        return [Checkpoint.load(folder).arrays["games"][:, [0, 2]]]
    members = list(group) if np.iterable(group) else []
    are_scores = [isinstance(member, numbers.Real) for member in members]
    if members and not any(are_scores):
        return [curve for member in members for curve in curves_of(label, member)]
    if not (members and all(are_scores) and np.isfinite(members).all()):
        raise BadInput(f"{label} needs a run, a list of finite scores, or a list of either")
    return [np.column_stack([np.full(len(members), np.nan), members])]
