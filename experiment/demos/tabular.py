"""The demos of tabular.py."""

import functools
import math
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import mdp
from applied.checks import check
from applied.tables import Rate
from experiment import terminal
from experiment.demos import grids, shared
from experiment.demos.learning import METHODS, Log, combinations, compare, simulated
from experiment.demos.watch import updates


def control(
    tabular: Any,
    figure: Figure,
    env: str = "FrozenLake-v1",
    slippery: bool | None = None,
    bins: int | None = None,
    **options: Any,
) -> None:
    """The control methods on FrozenLake, or on any --env."""
    game = shared.make(env, slippery)
    if bins is not None:  # a bin blurs states, which misleads Q-learning's max the most
        game, options = tabular.Bins(game, bins), {"method": ["expected-sarsa"], **options}
    figure.suptitle(f"{env}: the score of each method")
    compare(tabular, figure, game, **options)


def taxi(tabular: Any, figure: Figure, **options: Any) -> None:
    """The same on Taxi."""
    control(tabular, figure, "Taxi-v4", **options)


def cliff(tabular: Any, figure: Any, **options: Any) -> None:
    """Q-learning and SARSA on the cliff, and the path that each takes."""
    figure.set_figheight(7.5)
    figure.suptitle("The cliff: the score of each method, and its greedy path")
    curves, picture = figure.subfigures(2, height_ratios=[2.5, 1])
    usual: dict[str, Any] = {"method": ["q-learning", "sarsa"], "episodes": 500}
    usual |= {"alpha": (0.5, 0.2), "seeds": 10}
    if not options.keys() & {"tau", "random"}:
        usual["epsilon"] = 0.1  # from 1, SARSA is slow to unlearn its fear of the goal
    env, axes = shared.make("CliffWalking"), picture.subplots()
    for i, (label, Q) in enumerate(compare(tabular, curves, env, **usual | options).items()):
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


def grid(tabular: Any, figure: Figure, **options: Any) -> None:
    """Q-learning on the slides' 5x5 grid."""
    figure.suptitle("The 5x5 grid: the score of each method")
    usual: dict[str, Any] = {"method": ["q-learning"], "episodes": 1000, "gamma": 0.9}
    compare(tabular, figure, mdp.Simulator(mdp.gridworld()), **usual | options)


def own_map(
    tabular: Any,
    figure: Figure,
    file: str,
    slip: float = 0.0,
    step_reward: float = 0.0,
    **options: Any,
) -> None:
    """Q-learning on a grid of your own, from FILE."""
    world = mdp.from_map(file, slip, step_reward)
    figure.suptitle("Your map: the score of each method")
    usual: dict[str, Any] = {"method": ["q-learning"], "episodes": 2000, "gamma": 0.9}
    compare(tabular, figure, mdp.Simulator(world, max(200, 4 * len(world.prob))), **usual | options)


def robot(
    tabular: Any,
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
    for _, label, chosen in combinations(["monte-carlo"], settings):
        learn = functools.partial(control, mdp.Simulator(world), **chosen)
        shown = (watch or gif) and not panels
        Q, N = updates(mdp, learn, label, world, chosen["gamma"], gif) if shown else learn()
        panels.append((label, world, Q.max(axis=1), np.eye(4)[Q.argmax(axis=1)]))
        panels.append(("exact optimum", world, *mdp.value_iteration(world, chosen["gamma"])))
        for name, _, V, policy in panels[-2:]:
            print(f"  {name}:\n{mdp.as_text(world, V, policy)}")
        print(f"  visits to the least tried action:\n{mdp.as_text(world, N.min(axis=1), digits=0)}")
    grids.draw(figure, "Monte Carlo control, beside the exact optimum", panels)


def prediction(
    tabular: Any,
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
    runs = [*combinations(["monte-carlo"], {"gamma": gamma})]
    runs += combinations(["td"], {"lam": [*lam], "alpha": alpha, "gamma": gamma})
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
    figure.suptitle("Errors in the value of random play on FrozenLake")
    figure.legend(loc="outside lower center", ncols=4, fontsize="small")


def bias(tabular: Any, figure: Figure, seed: int = 0) -> None:
    """The largest of several noisy estimates, beside a second estimate of it."""
    trees, axes = range(1, 11), figure.subplots()
    one, two = np.transpose([tabular.maximisation_bias(n, seed=seed) for n in trees])
    axes.plot(trees, one, "o-", label="one measurement chooses and values (Q)")
    axes.plot(trees, two, "o-", label="one chooses, another values (Double Q)")
    axes.plot(2, math.pi**-0.5, "kx", markersize=12, label="exact for two: 1/√π")
    axes.axhline(0, color="grey", linestyle="--", label="the true height")
    axes.set(xlabel="trees, all of height 0", ylabel="mean height given to the tallest")
    figure.suptitle("The height given to the tallest tree, by one measurement and by two")
    figure.legend(loc="outside lower center", ncols=2)
    for n in (2, 10):
        print(f"  {n:2} trees: {one[n - 1]:.2f} with one measurement, {two[n - 1]:z.2f} with two")


def schedule(text: str) -> Rate:
    first, _, last = text.partition(":")
    return (float(first), float(last)) if last else float(first)


def main(tabular: Any, parser: terminal.Parser) -> None:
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
    add("--seeds", type=terminal.whole, metavar="N", help="N runs a curve: a mean, and a band")
    demos: list[shared.Demo] = [control, taxi, cliff, grid, own_map, robot, prediction, bias]
    flags = {"demo": "control"} | shared.parse(parser, demos, "control")
    seed: Any = flags.get("seed", 0)
    check(seed=seed)
    random.seed(seed)  # a student's environment may draw from either
    np.random.seed(seed % 2**32)  # noqa: NPY002
    shared.run(parser, tabular, demos, flags, compare)
