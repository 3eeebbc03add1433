"""The demos of tabular.py."""

import functools
import itertools
import math
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv
from matplotlib.figure import Figure

import mdp
import tabular
from experiment import terminal
from experiment.demos import grids, shared
from experiment.demos.shared import number
from experiment.demos.watch import updates
from mdp import Array

METHODS: dict[str, Callable[..., Any]] = {
    "q-learning": tabular.q_learning,
    "double-q": tabular.double_q_learning,
    "sarsa": tabular.sarsa,
    "expected-sarsa": tabular.expected_sarsa,
    "monte-carlo": tabular.mc_control,
}
TD = tuple(METHODS)[:4]
GAMES = 300  # for a score with no model


def trials(methods: Sequence[str], settings: dict[str, Any]) -> Iterator[tuple[str, str, dict]]:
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
    if known and env.spec and not mdp.beyond_model(env):
        return mdp.Simulator(mdp.from_gym(env), env.spec.max_episode_steps)
    return env


def compare(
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
    watch: bool = False,  # the first curve only
    gif: Path | None = None,
) -> dict[str, Array]:
    """Train each method. Plot its scores while it explores, and score its greedy policy."""
    if target_policy and list(method) != ["expected-sarsa"]:
        raise ValueError("--target-policy has no effect here: add --method expected-sarsa")
    if random and (epsilon or tau):
        raise ValueError("--random takes the place of --epsilon and --tau: give only one")
    game = simulated(env)
    world: Any = game.world if isinstance(game, mdp.Simulator) else None
    if world and not mask and world.legal.all():  # then masks say nothing, and cost time
        env, mask = game, False
    settings = dict(gamma=gamma, alpha=alpha, epsilon=1 if random else epsilon, tau=tau)
    settings |= dict(initial=initial, target_policy=target_policy, mask=mask, seed=seed)
    play = functools.partial(tabular.evaluate, env, episodes=GAMES, seed=seed + 1, mask=mask)
    panels = figure.subplots(2 if world else 1, sharex=True, squeeze=False)[:, 0]
    if world:
        limit = game.max_steps if game.max_steps < math.inf else 200
        # An exact score takes a sweep for each step of the limit, so a large task gets fewer.
        points = int(np.clip(4e7 / (limit * len(world.prob)), 4, 50))
        exactly = functools.partial(exact_score, world, limit)
        best = world.start @ mdp.value_iteration(world, 1, horizon=limit)[0]
        references = {"random play": exactly(mdp.uniform_policy(world)), "optimum": best}
        panels[1].set(ylabel=f"greedy policy's exact score\nwithin {limit} steps")
    else:
        references, points = {"random play": play().mean()}, 50
    tables: dict[str, Array] = {}
    for name, label, chosen in trials(method, settings):
        log = Log(label, episodes, lambda Q: exactly(Q.argmax(axis=1)) if world else 0, points)
        learn = functools.partial(METHODS[name], env, episodes=episodes, log=log, **chosen)
        shown = (watch or gif) and not tables
        Q = tables[label] = updates(learn, label, world, chosen["gamma"], gif) if shown else learn()
        played, exploring, greedy = np.transpose(log.points)
        for axes, scores in zip(panels, (exploring, greedy), strict=False):
            axes.plot(played, scores, label=label)
        score = greedy[-1] if world else play(Q).mean()
        result = f"over {GAMES} episodes, {number(score)}"
        if world:
            result = f"exactly {number(score)} (optimum {number(best)})"
        print(f"  {label:<16} last episodes, exploring {number(exploring[-1])}; greedy, {result}")
        if score <= references["random play"]:
            print(f"    {verdict(*(play(x, gamma=chosen['gamma']).mean() for x in (Q, 0.0)))}")
    print(f"  random play scores {number(references['random play'])}")
    mark(figure, panels, references)
    return tables


def exact_score(world: mdp.World, limit: int, policy: Array) -> float:
    return float(world.start @ mdp.evaluate_policy(world, policy, 1, horizon=limit))


def verdict(ours: float, chance: float) -> str:
    """From discounted scores, where random play scores as much but may only have taken longer."""
    if ours > chance:
        return f"but its rewards come sooner: discounted, {ours:.3g} to random play's {chance:.3g}"
    return 'that is no better than random play: see "If it does not learn" in docs/tables.md'


def mark(figure: Any, panels: Array, references: dict[str, float]) -> None:
    for axes in panels:
        for (name, score), dashes in zip(references.items(), [":", "--"], strict=False):
            axes.axhline(score, c="grey", ls=dashes, label=f"{name}, {terminal.score_text(score)}")
        if references["random play"] < -150 < references.get("optimum", -math.inf):
            axes.set_yscale("symlog", linthresh=20)  # early disasters would flatten the rest
            axes.set_ylim(2 * references["random play"], max(references["optimum"], 0) + 10)
            axes.yaxis.set_major_formatter("{x:g}")
    panels[0].set(ylabel="mean score\nwhile exploring")
    panels[-1].set(xlabel="episode")
    figure.legend(handles=panels[0].lines, loc="outside lower center", ncols=3, fontsize="small")


def control(
    figure: Figure,
    env: str = "FrozenLake-v1",
    slippery: bool | None = None,
    bins: int | None = None,
    **options: Any,
) -> None:
    """The control methods on FrozenLake, or on any --env."""
    game = shared.make(env, slippery)
    if bins is not None:
        game, options = tabular.Bins(game, bins), {"method": ["q-learning"], **options}
    figure.suptitle(f"{env}: how far each method rises above random play")
    compare(figure, game, **options)


def taxi(figure: Figure, **options: Any) -> None:
    """The same on Taxi."""
    control(figure, "Taxi-v4", **options)


def cliff(figure: Any, **options: Any) -> None:
    """Q-learning walks along the edge; SARSA, which allows for its own slips, keeps away."""
    figure.set_figheight(7.5)
    figure.suptitle("Q-learning finds the shortest path; SARSA falls less often while it explores")
    curves, picture = figure.subfigures(2, height_ratios=[2.5, 1])
    usual: dict[str, Any] = {"method": ["q-learning", "sarsa"], "episodes": 3000}
    if not options.keys() & {"tau", "random"}:
        usual["epsilon"] = 0.1  # from 1, SARSA is slow to unlearn its fear of the goal
    env, axes = shared.make("CliffWalking"), picture.subplots()
    for i, (label, Q) in enumerate(compare(curves, env, **usual | options).items()):
        path, cells = [env.reset()[0]], np.array([*"." * 36, "S", *"#" * 10, "G"])
        while path[-1] != 47 and len(path) < 48:
            path.append(env.step(Q[path[-1]].argmax())[0])
        cells[path[1:-1]] = ["^>v<"[Q[s].argmax()] for s in path[1:-1]]
        print(f"  {label}:", *("    " + " ".join(row) for row in cells.reshape(4, 12)), sep="\n")
        rows, columns = np.array(np.divmod(path, 12)) + 1 + 0.08 * i
        axes.plot(columns, rows, linewidth=2)
    axes.fill_between([1.5, 11.5], 3.5, 4.5, color="lightgrey")
    for column, name in ((1, "start"), (6.5, "cliff"), (12, "goal")):
        axes.text(column, 4.4, name, ha="center")
    axes.set(xlim=(0.5, 12.5), ylim=(4.5, 0.5), xlabel="column", ylabel="row", title="greedy paths")


def grid(figure: Figure, **options: Any) -> None:
    """Q-learning on the slides' 5x5 grid."""
    figure.suptitle("The 5x5 grid: how far each method rises above random play")
    usual: dict[str, Any] = {"method": ["q-learning"], "episodes": 1000, "gamma": 0.9}
    compare(figure, mdp.Simulator(mdp.gridworld()), **usual | options)


def own_map(
    figure: Figure, file: str, slip: float = 0.0, step_reward: float = 0.0, **options: Any
) -> None:
    """Q-learning on a grid of your own, from FILE."""
    world = mdp.from_map(file, slip, step_reward)
    figure.suptitle("Your map: how far each method rises above random play")
    usual: dict[str, Any] = {"method": ["q-learning"], "episodes": 2000, "gamma": 0.9}
    compare(figure, mdp.Simulator(world, max(200, 4 * len(world.prob))), **usual | options)


def robot(
    figure: Figure,
    episodes: int = 20_000,
    gamma: Any = 0.9,
    alpha: Any = None,
    epsilon: Any = None,
    tau: Any = None,
    initial: Any = None,
    slip: float = 0.2,
    step_reward: float = 0.0,
    seed: int = 0,
    watch: bool = False,
    gif: Path | None = None,
) -> None:
    """Monte Carlo control on the 3x4 robot, with its visit counts."""
    world, panels = mdp.robot(slip, step_reward), list[grids.Panel]()
    settings = dict(gamma=gamma, alpha=alpha, tau=tau, initial=initial, seed=seed)
    settings["epsilon"] = epsilon if epsilon or tau else 0.3
    control = functools.partial(tabular.mc_control, episodes=episodes, return_visits=True)
    for _, label, chosen in trials(["monte-carlo"], settings):
        learn = functools.partial(control, mdp.Simulator(world), **chosen)
        shown = (watch or gif) and not panels
        Q, N = updates(learn, label, world, chosen["gamma"], gif) if shown else learn()
        panels.append((label, world, Q.max(axis=1), np.eye(4)[Q.argmax(axis=1)]))
        panels.append(("exact optimum", world, *mdp.value_iteration(world, chosen["gamma"])))
        for name, _, V, policy in panels[-2:]:
            print(f"  {name}:\n{mdp.as_text(world, V, policy)}")
        print(f"  visits to the least tried action:\n{mdp.as_text(world, N.min(axis=1), digits=0)}")
    grids.draw(figure, "Monte Carlo values the policy that explores, so it falls short", panels)


def prediction(
    figure: Figure,
    lam: Sequence[float] = (0, 0.5, 0.9),
    alpha: Any = None,
    gamma: Any = 0.99,
    episodes: int = 20_000,
    seed: int = 0,
) -> None:
    """The value of random play on FrozenLake: Monte Carlo against TD(lambda)."""
    env, axes = simulated(shared.make("FrozenLake-v1")), figure.subplots()
    policy = mdp.uniform_policy(env.world)
    runs = [*trials(["monte-carlo"], {"gamma": gamma})]
    runs += trials(["td"], {"lam": [*lam], "alpha": alpha, "gamma": gamma})
    for name, label, chosen in runs:
        exact = mdp.evaluate_policy(env.world, policy, chosen["gamma"])
        log = Log(label, episodes, functools.partial(math.dist, exact))
        predict: Any = tabular.td_prediction if name == "td" else tabular.mc_prediction
        V = predict(env, policy, episodes=episodes, mask=False, seed=seed, log=log, **chosen)
        truth = f"(exactly {exact[0]:.4f}, {exact[14]:.4f})"
        print(f"  {label:<14} v(0), v(14) = {V[0]:.4f}, {V[14]:.4f} {truth}")
        played, _, distances = np.transpose(log.points)
        axes.plot(played, distances / math.sqrt(len(V)), label=label)
    axes.set(xlabel="episode", ylabel="root mean square error of V", ylim=0)
    figure.suptitle("Every estimate nears the exact value of random play on FrozenLake")
    figure.legend(loc="outside lower center", ncols=4, fontsize="small")


def bias(figure: Figure, seed: int = 0) -> None:
    """The largest of several noisy estimates is too large; a second estimate is not."""
    trees, axes = range(1, 11), figure.subplots()
    one, two = np.transpose([tabular.maximisation_bias(n, seed=seed) for n in trees])
    axes.plot(trees, one, "o-", label="one measurement chooses and values (Q)")
    axes.plot(trees, two, "o-", label="one chooses, another values (Double Q)")
    axes.plot(2, math.pi**-0.5, "kx", markersize=12, label="exact for two: 1/√π")
    axes.axhline(0, color="grey", linestyle="--", label="the true height")
    axes.set(xlabel="trees, all of height 0", ylabel="mean height given to the tallest")
    figure.suptitle("The largest of several noisy estimates is too large; a second estimate is not")
    figure.legend(loc="outside lower center", ncols=2)
    for n in (2, 10):
        print(f"  {n:2} trees: {one[n - 1]:.3f} with one measurement, {two[n - 1]:z.3f} with two")


def schedule(text: str) -> tabular.Rate:
    first, _, last = text.partition(":")
    return (float(first), float(last)) if last else float(first)


def main(parser: terminal.Parser) -> None:
    add = parser.add_argument
    add("--method", nargs="+", choices=METHODS, metavar="NAME", help=", ".join(METHODS))
    add("--alpha", nargs="+", type=schedule, metavar="X", help="step size or FIRST:LAST (0.5:0.01)")
    add("--epsilon", nargs="+", type=schedule, metavar="X", help="likewise for exploring (1:0.1)")
    add("--tau", nargs="+", type=float, metavar="X", help="explore by softmax(tau Q) instead")
    add("--random", action="store_const", const=True, help="or learn from purely random play")
    add("--gamma", nargs="+", type=float, metavar="X", help="discount (0.99; grid, map, robot 0.9)")
    add("--initial", nargs="+", type=float, metavar="X", help="the first Q (0)")
    add("--target-policy", nargs="+", type=float, metavar="X", help="expected-sarsa: this epsilon")
    add("--lam", nargs="+", type=float, metavar="X", help="prediction: lambda")
    add("--mask", action="store_const", const=True, help="obey Taxi's action_mask, which is advice")
    add("--env", metavar="NAME", help="control: a name, an id or module:Id (FrozenLake)")
    add("--bins", type=terminal.whole, metavar="N", help="control: N bins for each number observed")
    add("--episodes", type=terminal.whole, metavar="N", help="per curve")
    add("--seed", type=terminal.whole, metavar="N", help="(0)")
    demos: list[shared.Demo] = [control, taxi, cliff, grid, own_map, robot, prediction, bias]
    flags = {"demo": "control"} | shared.parse(parser, demos, "control")
    seed: Any = flags.get("seed", 0)
    tabular.check(0, 2**32 - 1, seed=seed)
    random.seed(seed)  # a student's environment may draw from either
    np.random.seed(seed)  # noqa: NPY002
    shared.run(parser, "tabular", demos, flags, compare)
