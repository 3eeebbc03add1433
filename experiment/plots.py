"""Learning curves: of one run, and of several side by side."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from experiment import files
from nn import Array, BadInput

BLUE, ORANGE = "#0072b2", "#e69f00"
COLOURS = BLUE, ORANGE, "#009e73", "#cc79a7", "#d55e00", "#56b4e9"  # safe for the colour-blind


def curve(title: str, games: Array, stats: Mapping[str, Any], lines: Mapping[str, Any]) -> Any:
    """The scores, from rows (step, seconds, score), above each statistic's (step, value)."""
    from matplotlib.figure import Figure  # slow to import, and not needed for --help

    height, ratios = 4 + 1.2 * len(stats), [2.6] + [1] * len(stats)
    figure = Figure(figsize=(7.5, height))
    figure.subplots_adjust(0.13, 0.55 / height, 0.96, 1 - 0.75 / height, hspace=0.15)
    figure.suptitle(title, y=1 - 0.1 / height)
    top, *others = figure.subplots(
        len(ratios), sharex=True, squeeze=False, height_ratios=ratios
    ).flat
    steps, scores = games[:, 0], games[:, 2]
    mean, window = recent_mean(scores)
    shown = slice(None, None, 1 + len(steps) // 5000)  # more dots would only hide each other
    dots: Any = dict(color=BLUE, alpha=0.35, markersize=4, label="a training game")
    top.plot(steps[shown], scores[shown], ".", **dots)
    top.plot(
        steps[shown], mean[shown], color=ORANGE, linewidth=2, label=f"mean of the last {window}"
    )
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


def comparison(title: str, curves: Mapping[str, list[Array]], along: str) -> Any:
    """For each label, from each seed's rows of (x, score): a mean, and a band."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 5), layout="constrained")
    axes = figure.subplots()
    for i, (label, runs) in enumerate(curves.items()):
        if runs := [games for games in runs if len(games)]:
            x = np.linspace(min(g[0, 0] for g in runs), max(g[-1, 0] for g in runs), 300)
            # A run that stopped early holds its last value, so the mean is always over all seeds.
            y = np.array([np.interp(x, games[:, 0], recent_mean(games[:, 1])[0]) for games in runs])
            style = dict(color=COLOURS[i % 6], linestyle=["-", "--", ":"][i // 6 % 3])
            band(axes, x, y, label=f"{label} (n = {len(runs)})", **style)
    if axes.lines:
        figure.legend(loc="outside lower center", ncols=2, title="mean, and worst to best seed")
    axes.set(title=title, ylabel="score of recent games")
    label_steps(axes)
    axes.set_xlabel(along)
    return figure


def band(axes: Any, x: Array, y: Array, **style: Any) -> None:
    """The mean of y[seed, point], in a band from the worst seed to the best."""
    colour = axes.plot(x, y.mean(axis=0), **style)[0].get_color()
    axes.fill_between(x, y.min(axis=0), y.max(axis=0), color=colour, alpha=0.2, linewidth=0)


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


def format_of(path: Path) -> str:
    suffix = path.suffix.lower().removeprefix(".") or "png"
    if suffix not in ("png", "pdf", "svg", "eps", "jpg", "jpeg", "webp", "tif", "tiff"):
        raise BadInput(f"cannot draw into {path}: end its name in .png, .pdf or .svg")
    return suffix


def save(figure: Any, path: Path) -> None:
    files.replace(path, lambda file: figure.savefig(file, format=format_of(path)))


class Painter:
    """Draws a run's curve in a process of its own, while the run goes on.

    Importing matplotlib and drawing take longer than learning CartPole does.
    """

    def __init__(self) -> None:
        folder = Path(__file__).resolve().parent.parent
        command = [sys.executable, "-m", __name__]
        self.process: Any = subprocess.Popen(
            command, cwd=folder, stdin=subprocess.PIPE, start_new_session=True
        )

    def draw(self, path: Path, *arguments: Any) -> None:
        with files.warning_only():
            pickle.dump((path.resolve(), arguments), self.process.stdin)
            self.process.stdin.flush()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.process.stdin.close()
        self.process.wait()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    curve("", np.ones((1, 3)), {}, {}).draw_without_rendering()  # load all that it will need
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            target, parts = pickle.load(sys.stdin.buffer)
            with files.warning_only():
                save(curve(*parts), target)
    os._exit(0)  # nothing is left to write, and tidying up would keep the run waiting
