"""tabular.py's control methods side by side: their curves, their scores, and what those show."""

import functools
import itertools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv

import mdp
from applied.checks import check
from applied.worlds import Simulator, beyond_model
from experiment import plots
from experiment.demos.shared import number
from experiment.demos.watch import updates
from experiment.scores import ranking, score_text, with_error
from nn import Array, BadInput

METHODS = {
    "q-learning": "q_learning",
    "double-q": "double_q_learning",
    "sarsa": "sarsa",
    "expected-sarsa": "expected_sarsa",
    "monte-carlo": "mc_control",
}
TD = tuple(METHODS)[:4]
GAMES = 300  # for a score with no model


def combinations(
    methods: Sequence[str], settings: dict[str, Any]
) -> Iterator[tuple[str, str, dict]]:
    """Each method with each combination of the flags' values, and a label for it."""
    given = {name: x for name, x in settings.items() if x is not None}
    lists = {name: x if isinstance(x, list) else [x] for name, x in given.items()}
    for method, *values in itertools.product(methods, *lists.values()):
        chosen = dict(zip(lists, values, strict=True))
        words = [f"{name}={x}" for name, x in chosen.items() if isinstance(settings[name], list)]
        yield method, ", ".join([method, *words]), chosen


class Log:
    """Shows progress, and keeps points of (episode, recent mean score, measure of the table)."""

    def __init__(self, label: str, episodes: int, measure: Callable, points: int = 50) -> None:
        self.label, self.episodes, self.measure = label, episodes, measure
        self.every, self.scores = math.ceil(episodes / points), list[float]()
        self.points: list[tuple[int, float, float]] = []

    def __call__(self, episode: int, score: float, estimate: Callable[[], Array]) -> None:
        self.scores.append(score)
        if episode % self.every == 0 or episode == self.episodes:
            recent = float(np.mean(self.scores[-self.every :]))
            self.points.append((episode, recent, self.measure(estimate())))
            if sys.stdout.isatty():
                print(f"  {self.label}: {episode / self.episodes:.0%}", end="\r", flush=True)


def simulated(env: Any) -> Any:
    """Gymnasium's own tasks, from their table: a seed gives the same games, but much faster."""
    known = type(env.unwrapped) in (CliffWalkingEnv, FrozenLakeEnv, TaxiEnv)
    if known and env.spec and not beyond_model(env):
        return Simulator(mdp.from_gym(env), env.spec.max_episode_steps)
    return env


class Scorer:
    """Scores greedy policies: exactly if the task shows its model, and otherwise by playing."""

    def __init__(self, game: Any, play: Callable[..., Array]) -> None:
        self.world: Any = game.world if isinstance(game, Simulator) else None
        self.play, self.points = play, 50
        if not self.world:
            scores = play()
            self.references, self.by_chance = {"random play": scores.mean()}, with_error(scores)
            return
        self.limit = game.max_steps if game.max_steps < math.inf else 200
        # An exact score takes a sweep for each step of the limit, so a large task gets fewer.
        self.points = int(np.clip(4e7 / (self.limit * len(self.world.prob)), 4, 50))
        chance = self.exactly(mdp.uniform_policy(self.world))
        best = self.world.start @ mdp.value_iteration(self.world, 1, horizon=self.limit)[0]
        self.references = {"random play": chance, "optimum": best}
        self.by_chance = f"{number(chance)}, and the optimum is {number(best)}"

    def exactly(self, policy: Array) -> float:
        return self.world.start @ mdp.evaluate_policy(self.world, policy, 1, horizon=self.limit)

    def on_the_way(self, Q: Array) -> float:
        return self.exactly(Q.argmax(axis=1)) if self.world else 0

    def at_the_end(self, Qs: list[Array]) -> tuple[list[float], str]:
        """A score for each seed, or else for each game of the one seed; and those in words."""
        if len(Qs) > 1:
            scores = [self.on_the_way(Q) if self.world else self.play(Q).mean() for Q in Qs]
            return scores, f"{with_error(scores)} over {len(Qs)} seeds"
        if self.world:
            return [score := self.on_the_way(Qs[0])], f"exactly {number(score)}"
        scores = self.play(Qs[0]).tolist()
        return scores, f"{with_error(scores)} over {GAMES} episodes"

    def verdict(self, Q: Array, gamma: float) -> str:
        """For a table that scores no more than random play, which may only have taken longer."""
        ours, chance = (self.play(table, gamma=gamma).mean() for table in (Q, 0.0))
        if ours > chance:
            return f"but its rewards come sooner: discounted, {ours:.3g} against {chance:.3g}"
        return 'that is no better than random play: see "If it does not learn" in docs/tables.md'


def compare(
    tabular: Any,
    figure: Any,
    env: Any,
    *,
    method: Sequence[str] = TD,
    episodes: int = 10_000,
    gamma: Any = 0.99,
    alpha: Any = None,
    epsilon: Any = None,
    tau: Any = None,
    initial: Any = None,
    target_policy: Any = None,
    random: bool = False,
    mask: bool | None = None,
    seed: int = 0,
    seeds: int = 1,
    watch: bool = False,  # the first curve only
    gif: Path | None = None,
) -> dict[str, Array]:
    """Train each method. Plot its scores while it explores, and score its greedy policy."""
    if target_policy and list(method) != ["expected-sarsa"]:
        raise BadInput("--target-policy has no effect here: add --method expected-sarsa")
    if random and (epsilon or tau):
        raise BadInput("--random takes the place of --epsilon and --tau: give only one")
    check(seeds=seeds, episodes=episodes)
    game = simulated(env)
    world: Any = game.world if isinstance(game, Simulator) else None
    if world and not mask and world.legal.all():  # then masks say nothing, and cost time
        env, mask = game, False
    settings = dict(gamma=gamma, alpha=alpha, epsilon=1 if random else epsilon, tau=tau)
    settings |= dict(initial=initial, target_policy=target_policy, mask=mask)
    play = functools.partial(tabular.evaluate, env, episodes=GAMES, seed=seed + 1, mask=mask)
    scorer = Scorer(game, play)
    panels = figure.subplots(2 if world else 1, sharex=True, squeeze=False)[:, 0]
    tables, finals = dict[str, Array](), dict[str, list[float]]()
    for name, label, chosen in combinations(method, settings):
        learn = functools.partial(getattr(tabular, METHODS[name]), env, episodes=episodes, **chosen)
        logs, Qs = list[Log](), list[Array]()
        for own_seed in range(seed, seed + seeds):
            logs.append(Log(label, episodes, scorer.on_the_way, scorer.points))
            run = functools.partial(learn, seed=own_seed, log=logs[-1])
            shown = (watch or gif) and not tables and not Qs
            Qs.append(updates(mdp, run, label, world, chosen["gamma"], gif) if shown else run())
        played, exploring, greedy = np.moveaxis([log.points for log in logs], 2, 0)
        for axes, scores in zip(panels, (exploring, greedy), strict=False):
            plots.band(axes, played[0], scores, label=label)
        finals[label], result = scorer.at_the_end(Qs)
        last = with_error(exploring[:, -1] if seeds > 1 else logs[0].scores[-logs[0].every :])
        print(f"  {label:<16} last episodes, exploring {last}; greedy, {result}")
        tables[label] = Qs[0]
        if np.mean(finals[label]) <= scorer.references["random play"]:
            print(f"    {scorer.verdict(Qs[0], chosen['gamma'])}")
    print(f"  random play scores {scorer.by_chance}")
    if len(finals) > 1:
        advice = "one seed ranks nothing: add --seeds 10"
        print(f"  greedy: {ranking(finals)}" if seeds > 1 else f"  {advice}")
    mark(figure, panels, scorer, seeds)
    return tables


def mark(figure: Any, panels: Array, scorer: Scorer, seeds: int) -> None:
    references = scorer.references
    for axes in panels:
        late = np.median([line.get_ydata()[len(line.get_ydata()) // 2 :] for line in axes.lines], 1)
        for (name, score), dashes in zip(references.items(), [":", "--"], strict=False):
            axes.axhline(score, c="grey", ls=dashes, label=f"{name}, {score_text(score)}")
        if best := references.get("optimum"):  # early disasters would flatten all the rest
            depth = max(2 * (best - late.min()), 7 * abs(best))
            axes.set_ylim(
                max(axes.get_ylim()[0], best - depth),
                best + min(depth, np.ptp(axes.get_ylim())) / 15,
            )
    panels[0].set(ylabel="mean score\nwhile exploring")
    if scorer.world:
        panels[1].set(ylabel=f"greedy policy's exact score\nwithin {scorer.limit} steps")
    panels[-1].set(xlabel="episode")
    title = f"mean of {seeds} seeds, and worst to best" if seeds > 1 else None
    place: Any = dict(loc="outside lower center", ncols=4, fontsize="small")
    figure.legend(handles=panels[0].lines, title=title, **place)
