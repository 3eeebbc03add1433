"""Learning curves: of one run, and of several side by side."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from experiment import files
from nn import Array

BLUE, ORANGE = "#0072b2", "#e69f00"
COLOURS = BLUE, ORANGE, "#009e73", "#cc79a7", "#d55e00", "#56b4e9"  # safe for the colour-blind


def curve(title: str, games: Array, stats: Mapping[str, Any], lines: Mapping[str, Any]) -> Any:
    """The scores, from rows (step, seconds, score), above each statistic's (step, value)."""
    from matplotlib.figure import Figure  # slow to import, and not needed for --help

    height, ratios = 4 + 1.2 * len(stats), [2.6] + [1] * len(stats)
    figure = Figure(figsize=(7.5, height))
    figure.subplots_adjust(0.13, 0.55 / height, 0.96, 1 - 0.75 / height, hspace=0.15)
    figure.suptitle(f"{title}: the score should rise", y=1 - 0.1 / height)
    top, *others = figure.subplots(
        len(ratios), sharex=True, squeeze=False, height_ratios=ratios
    ).flat
    steps, scores = games[:, 0], games[:, 2]
    mean, window = recent_mean(scores)
    top.plot(steps, scores, ".", color=BLUE, alpha=0.35, markersize=4, label="a training game")
    top.plot(steps, mean, color=ORANGE, linewidth=2, label=f"mean of the last {window}")
    for (name, score), dashes in zip(lines.items(), ("--", ":"), strict=False):
        if score is not None:
            top.axhline(score, color="dimgrey", linestyle=dashes, label=f"{name}, {score:,.5g}")
    top.set_ylabel("score, while exploring")
    top.legend(loc="lower center", bbox_to_anchor=(0.47, 1), ncols=4, frameon=False, fontsize=9)
    for axes, (name, rows) in zip(others, stats.items(), strict=True):
        axes.plot(*np.transpose(rows), color=BLUE, linewidth=1)
        axes.set_ylabel(name.replace("_", " "))
    label_steps(figure.axes[-1])
    return figure


def comparison(title: str, curves: Mapping[str, list[Array]]) -> Any:
    """For each label, from its runs' games: their mean, in a band from the worst to the best."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 5), layout="constrained")
    axes = figure.subplots()
    for i, (label, runs) in enumerate(curves.items()):
        runs = [games for games in runs if len(games)]
        if runs:
            x = np.linspace(min(g[0, 0] for g in runs), max(g[-1, 0] for g in runs), 300)
            # A run that stopped early holds its last value, so the mean is always over all seeds.
            y = np.array([np.interp(x, games[:, 0], recent_mean(games[:, 2])[0]) for games in runs])
            colour, dashes = COLOURS[i % 6], ["-", "--", ":"][i // 6 % 3]
            axes.plot(x, y.mean(axis=0), dashes, color=colour, label=f"{label} (n = {len(runs)})")
            axes.fill_between(x, y.min(axis=0), y.max(axis=0), color=colour, alpha=0.2, linewidth=0)
    if axes.lines:
        figure.legend(loc="outside lower center", ncols=2, title="mean, and worst to best seed")
    axes.set(title=f"{title}: which rises sooner, and higher?", ylabel="score of recent games")
    label_steps(axes)
    return figure


def label_steps(axes: Any) -> None:
    def short(x: float, position: float) -> str:  # in full, millions would run into each other
        if x >= 1e6:
            return f"{x / 1e6:g}M"
        return f"{x / 1e3:g}k" if x >= 1e3 else f"{x:g}"

    axes.set_xlabel("steps")
    axes.xaxis.set_major_formatter(short)


def recent_mean(scores: Array) -> tuple[Array, int]:
    """The mean of the last few scores at each game, and how many that is."""
    window = int(np.clip(len(scores) // 20, 5, 1000))
    total, count = np.cumsum([0, *scores]), np.arange(1, len(scores) + 1)
    return (total[count] - total[np.maximum(count - window, 0)]) / np.minimum(count, window), window


def save(figure: Any, path: Path) -> None:
    files.replace(path, lambda file: figure.savefig(file, format="png"))
