"""--watch and --gif: learning on a grid, a step at a time, beside the exact answer."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from applied.worlds import World
from experiment import screen
from experiment.demos import grids
from nn import Array, BadInput

ARROWS = dict(zip("NESW", "↑→↓←", strict=True))
KEYS = "space: one step     enter: run on, or pause     esc: quit"


class Viewer:
    """Lays out the pictures and paces them. When it runs on, it skips more and more steps."""

    def __init__(
        self, mdp: Any, world: Any, gamma: float, gif: Path | None, per_action: bool
    ) -> None:
        if world is None or world.cells is None:
            raise BadInput("there is no grid to draw in this task: leave out --watch and --gif")
        rows, self.columns = world.cells.shape
        self.out = screen.Gif(gif, fps=3) if gif else screen.Window(fps=15)
        self.running, self.growth = bool(gif), 5 if gif else 15
        self.steps = self.due = self.since = 0
        beside = min(560 // self.columns, 500 // rows, 96)
        below = min(1120 // self.columns, 250 // rows, 96)
        self.world, self.cell = world, max(beside, below, 1)
        V, policy = mdp.value_iteration(world, gamma)
        exact, self.scale = mdp.action_values(world, V, gamma) if per_action else V, abs(V).max()
        wide, high = self.cell * self.columns, self.cell * rows
        right, down = (wide + 20, 0) if beside >= below else (0, high + 30)
        self.blank = Image.new("RGB", (max(wide + right + 40, 780), high + down + 130), "white")
        self.corner = np.array([(self.blank.width - wide - right) // 2, 60])
        answer = grids.picture(world, exact, policy, self.cell, self.scale)
        self.blank.paste(answer, (self.corner[0] + right, 60 + down))
        grids.write(self.blank, self.corner + [wide / 2, -12], "so far", 14)
        grids.write(self.blank, self.corner + [right + wide / 2, down - 12], "exact optimum", 14)
        ramp = grids.colours(np.tile(np.linspace(-1, 1, 300), (18, 1)))
        self.blank.paste(Image.fromarray(ramp), (20, self.blank.height - 27))
        labels = {50: real(-self.scale), 170: "0", 290: real(self.scale), 550: "" if gif else KEYS}
        for x, label in labels.items():
            grids.write(self.blank, (x, self.blank.height - 18), label, 12)

    def step(self) -> bool:
        """Count a sweep or an update, and say whether it is one to show."""
        self.steps += 1
        return self.steps >= self.due

    def picture(
        self, title: str, values: Array, q: Array, sums: str = "", s: int = -1, agent: int = -1
    ) -> Image.Image:
        best = np.isclose(q, q.max(axis=1, keepdims=True), rtol=1e-12, atol=0)
        best[best.all(axis=1)] = False  # nothing is known there yet
        grid = grids.picture(self.world, values, best, self.cell, self.scale)
        pen = ImageDraw.Draw(grid)
        if s >= 0:
            pen.rectangle(self.box(s, 0), outline="black", width=max(self.cell // 24, 1))
        if agent >= 0:
            pen.ellipse(self.box(agent, 0.4), fill="#009e73", outline="black")
        image = self.blank.copy()
        image.paste(grid, tuple(self.corner))
        grids.write(image, (image.width / 2, 20), title, 16)
        fit = min((image.width - 20) / grids.stamp(sums, 17).width, 1)
        grids.write(image, (image.width / 2, image.height - 46), sums, int(17 * fit))
        return image

    def box(self, s: int, margin: float) -> list[float]:
        y, x = divmod(s, self.columns)
        edges = x + margin, y + margin, x + 1 - margin, y + 1 - margin
        return [self.cell * edge for edge in edges]

    def show(self, picture: Image.Image) -> None:
        self.out.add(picture)
        while isinstance(self.out, screen.Window):
            if self.out.tapped & {"return", "enter"}:
                self.running, self.since = not self.running, self.steps
            elif self.out.tapped & {"space", "right"}:
                self.running = False
                break
            if self.running:
                break
            self.out.add(picture)
        self.due = self.steps + 1 + self.running * (self.steps - self.since) // self.growth

    def finish(self, picture: Image.Image) -> None:
        if isinstance(self.out, screen.Gif):
            for _ in range(6):  # dwell on the end
                self.out.add(picture)
            self.out.save()
            print(f"  animation: {self.out.path}")
            return
        with contextlib.suppress(KeyboardInterrupt):  # which is how the window is closed
            while True:
                self.out.add(picture)
        self.out.pygame.display.quit()


def sweeps(mdp: Any, world: World, gamma: float, order: Any, gif: Path | None) -> None:
    """Value iteration. Each sweep writes out the backup that changed a value most."""
    viewer, model = Viewer(mdp, world, gamma, gif, per_action=False), world.model()
    old = np.where(world.ends, model.R.max(axis=1), 0)
    viewer.show(viewer.picture("value iteration, before the first sweep", old, 0 * model.R))

    def log(V: Array) -> None:
        nonlocal old
        s = int(abs(V - old).argmax())
        if viewer.step() and abs(V - old)[s] > 1e-4 * viewer.scale:  # less would not show
            earlier = order[: order.index(s)] if order else []
            old[earlier] = V[earlier]  # in place, s saw their new values
            sums = backup_text(
                world, s, mdp.backup(model, old, gamma, s).argmax(), old, gamma, V[s]
            )
            title = f"value iteration, sweep {viewer.steps}: the framed cell s changed most"
            viewer.show(viewer.picture(title, V, mdp.backup(model, V, gamma), sums, s))
        old = V.copy()

    V, policy = mdp.value_iteration(world, gamma, in_place=order, log=log)
    viewer.finish(viewer.picture("value iteration has settled", V, policy))


def backup_text(world: World, s: int, a: int, V: Array, gamma: float, new: float) -> str:
    """The numbers that the sweep was given for the best action, and the one that it gave back."""
    terms = []
    for k in np.flatnonzero(world.prob[s, a]):
        later = 0 if world.done[s, a, k] else V[world.next_state[s, a, k]]
        term = f"({real(world.reward[s, a, k], '.4g')} + {gamma:g} × {operand(later)})"
        terms.append(f"{world.prob[s, a, k]:.3g} × {term}")
    return (
        f"Q(s,{ARROWS[world.moves[a]]}) = {' + '.join(terms)};  the sweep wrote V(s) = {real(new)}"
    )


def updates(
    mdp: Any, learn: Callable, name: str, world: World, gamma: float, gif: Path | None
) -> Any:
    """Call learn(log_update=...), show its updates, and give its result."""
    viewer = Viewer(mdp, world, gamma, gif, per_action=True)

    def log_update(run: Any, s: int, a: int, old: float, new: float) -> None:
        if viewer.step():
            Q, sums = run.estimate(), update_text(run, s, a, world.moves, old, new, gamma)
            title = f"{name}, episode {run.game.episode:,}, update {viewer.steps:,}"
            title += ": s is framed, the dot is the agent"
            viewer.show(viewer.picture(title, Q, Q, sums, s, run.game.s))

    result = learn(log_update=log_update)
    Q = result[0] if isinstance(result, tuple) else result
    viewer.finish(viewer.picture(f"{name}, after all {viewer.steps:,} updates", Q, Q))
    return result


def update_text(
    run: Any, s: int, a: int, moves: Sequence[str], old: float, new: float, gamma: float
) -> str:
    """The numbers that the chapter's function was given, and the one that it wrote."""
    game, entry = run.numbered, f"Q(s,{ARROWS[moves[a]]})"
    visits = run.counts[s][a]  # only Monte Carlo counts, and it learns after the episode
    given = [f"{entry} = {real(old)}", f"α = {run.rates[0] or 1 / visits:.3g}", f"γ = {gamma:g}"]
    given += [f"the episode's score {real(game.score)}" if visits else f"r = {real(game.r, '.4g')}"]
    if game.terminated:
        given += [] if visits else ["an ending"]
    for table in [] if visits or game.terminated else run.tables:
        row = list(table[game.s])
        row[a] = old if game.s == s and row[a] == new else row[a]  # as it was before this update
        given += [f"Q(s′) = ({', '.join(map(real, row))})"]
    return f"given {', '.join(given)};  it wrote {real(new)}"


def real(x: float, form: str = "") -> str:
    usual = ".2g" if 0 < abs(x) < 0.1 else ".2f"
    return format(x, "z" + (form or usual)).replace("-", "−")


def operand(x: float) -> str:
    return f"({real(x)})" if x < 0 else real(x)
