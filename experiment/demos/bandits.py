"""The demos of bandits.py."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from applied.checks import within
from experiment import terminal
from experiment.demos import shared
from experiment.scores import with_error

type Values = Sequence[float]
type StepSizes = Sequence[float | None]
type Player = tuple[Callable[..., Any], dict[str, Any]]


def compare(
    bandits: Any,
    figure: Figure,
    players: Sequence[Player],
    *,
    runs: int = 2000,
    arms: int = 10,
    steps: int = 1000,
    mean: float = 0.0,
    drift: float = 0.0,
    seed: int = 0,
) -> None:
    """The slides' two panels, with a curve per player. Every player meets the same arms."""
    means = bandits.testbed(runs, arms, mean=mean, seed=seed)
    top, bottom = figure.subplots(2, sharex=True)
    for method, settings in players:
        curves = method(means, steps, **settings, drift=drift, seed=seed)
        reward, optimal = (curve.mean(axis=1) for curve in curves)
        words = [f"{name}={'1/n' if value is None else value}" for name, value in settings.items()]
        name = "LCB" if settings.get("c", 0) < 0 else method.__name__.replace("ucb", "UCB")
        label, t = f"{name.replace('_', '-')}: {', '.join(words)}", np.arange(1, steps + 1)
        colour = top.plot(t, reward, linewidth=0.9, label=label)[0].get_color()
        bottom.plot(t, 100 * optimal, linewidth=0.9)
        if settings.get("epsilon"):
            ceiling = 100 * (1 - settings["epsilon"] * (1 - 1 / arms))
            bottom.axhline(ceiling, c=colour, ls=":", label=f"its ceiling, {ceiling:.1f}%")
        last = slice(-max(steps // 10, 1), None)
        paid, best_share = (curve[last].mean(axis=0).tolist() for curve in curves)  # for each run
        percent = with_error([100 * share for share in best_share])
        print(f"  {label:<50}{with_error(paid):>15} a step,{percent:>12}% optimal")
    best = mean + bandits.expected_best(arms) * np.sqrt(1 + drift**2 * np.arange(steps))
    top.plot(t, best, "--", color="grey", label="always the best arm, E[max q*]")
    top.axhline(mean, color="grey", linestyle=":", label="random play")
    bottom.axhline(100 / arms, color="grey", linestyle=":")
    if best[0] > 0.01 and not drift:
        to_share = lambda r: 100 * r / best[0], lambda share: share * best[0] / 100
        top.secondary_yaxis("right", to_share).set_ylabel("% of E[max q*]")
    top.set_title(f"{arms} arms, q* ~ N({mean:g}, 1), drift {drift:g}, {runs} runs", size="medium")
    top.set(ylabel="mean reward")
    bottom.set(xlabel="step", ylabel="% of runs on the best arm", ylim=(0, 102))
    figure.legend(loc="outside lower center", ncols=2, fontsize="small")


def greedy_players(bandits: Any, epsilons: Values, alphas: StepSizes) -> list[Player]:
    return [(bandits.epsilon_greedy, {"epsilon": e, "alpha": a}) for e in epsilons for a in alphas]


def testbed(bandits: Any, figure: Figure, arms: int = 10, mean: float = 0.0, seed: int = 0) -> None:
    """The rewards of one run's arms."""
    within("arms", arms, 1, 1000, int)
    q, axes = bandits.testbed(1, arms, mean=mean, seed=seed)[0], figure.subplots()
    rewards = np.random.default_rng([seed, 1]).normal(q, 1, (2000, arms))
    axes.violinplot(rewards, showextrema=False)
    axes.plot(np.arange(1, arms + 1), q, "k_", markersize=20, label="true value q*(a)")
    axes.set(xlabel="arm a", ylabel="reward", xticks=range(1, arms + 1, 1 + arms // 21))
    figure.suptitle("The rewards of each arm, in one run")
    figure.legend(loc="outside lower center")
    best = mean + bandits.expected_best(arms)
    print(f"  this run's best q* is {q.max():.4f}; E[max q*] = {best:.4f}")


def epsilon(
    bandits: Any,
    figure: Figure,
    epsilon: Values = (0, 0.01, 0.1),
    alpha: StepSizes = (None,),
    **options: Any,
) -> None:
    """Greedy against epsilon-greedy."""
    figure.suptitle("Epsilon-greedy, for each epsilon")
    compare(bandits, figure, greedy_players(bandits, epsilon, alpha), **options)


def drift(
    bandits: Any, figure: Figure, epsilon: Values = (0.1,), alpha: Values = (0.1,), **options: Any
) -> None:
    """Sample averages against a constant step size, on arms that drift."""
    figure.suptitle("Sample averages (1/n) and constant step sizes")
    compare(
        bandits,
        figure,
        greedy_players(bandits, epsilon, [None, *alpha]),
        **{"drift": 0.1, **options},
    )


def optimism(
    bandits: Any,
    figure: Figure,
    initial: Values = (5, -5),
    alpha: Values = (0.1,),
    epsilon: Values = (0.1,),
    **options: Any,
) -> None:
    """Greedy from an optimistic and a pessimistic start, against epsilon-greedy from 0."""
    figure.suptitle("Greedy play from each first Q, and epsilon-greedy from 0")
    starts = [(0.0, Q) for Q in initial] + [(e, 0.0) for e in epsilon]
    settings = [{"epsilon": e, "initial": Q, "alpha": a} for a in alpha for e, Q in starts]
    compare(bandits, figure, [(bandits.epsilon_greedy, one) for one in settings], **options)


def ucb(
    bandits: Any,
    figure: Figure,
    c: Values = (2, -2),
    epsilon: Values = (0.1,),
    alpha: StepSizes = (None,),
    **options: Any,
) -> None:
    """Upper against lower confidence bounds, and epsilon-greedy."""
    figure.suptitle("Confidence bounds and epsilon-greedy")
    players: list[Player] = [(bandits.ucb, {"c": one, "alpha": a}) for one in c for a in alpha]
    compare(bandits, figure, players + greedy_players(bandits, epsilon, alpha), **options)


def gradient(
    bandits: Any,
    figure: Figure,
    alpha: Values = (0.1, 0.4),
    baseline: Sequence[str] = ("mean", "none", "optimal"),
    **options: Any,
) -> None:
    """The gradient bandit with each baseline, on q* ~ N(4, 1)."""
    figure.suptitle("The gradient bandit, for each baseline and step size")
    settings = [{"alpha": a, "baseline": b} for b in baseline for a in alpha]
    compare(
        bandits, figure, [(bandits.gradient, one) for one in settings], **{"mean": 4.0, **options}
    )


def baseline(bandits: Any, figure: Figure) -> None:
    """The variance of the sampled gradient, against the baseline."""
    pi, q, axes = np.array([0.5, 0.3, 0.2]), np.array([1.0, 2.0, 3.0]), figure.subplots()
    grid = np.linspace(-0.5, 4, 100)
    axes.plot(grid, [bandits.gradient_variance(pi, q, b) for b in grid], "-", color="grey")
    marks = {"none": 0, "mean reward J": pi @ q, "optimal": bandits.optimal_baseline(pi, q)}
    for name, b in marks.items():
        variance = bandits.gradient_variance(pi, q, b)
        axes.plot(b, variance, "o", label=f"{name}: b = {b:.4f}")
        print(f"  {name:<14} b = {b:.4f}, variance {variance:.4f}")
    axes.set(xlabel="baseline b", ylabel="variance of the gradient", title=f"pi = {pi}, q* = {q}")
    figure.suptitle("The variance of the sampled gradient, for each baseline")
    figure.legend(loc="outside lower center", ncols=3)


def main(bandits: Any, parser: terminal.Parser) -> None:
    add = parser.add_argument
    add("--epsilon", type=float, nargs="+", metavar="X", help="chance of a random arm")
    add("--alpha", type=float, nargs="+", metavar="X", help="constant step size")
    add("--initial", type=float, nargs="+", metavar="X", help="first Q")
    add("--c", type=float, nargs="+", metavar="X", help="width of the confidence bound")
    add("--baseline", nargs="+", metavar="NAME", help="none, mean or optimal")
    add("--mean", type=float, metavar="X", help="mean of the true values")
    add("--drift", type=float, metavar="X", help="deviation of each true value's step per turn")
    for name, default in (("runs", 2000), ("arms", 10), ("steps", 1000), ("seed", 0)):
        add(f"--{name}", type=terminal.whole, metavar="N", help=f"({default})")
    demos: list[shared.Demo] = [testbed, epsilon, drift, optimism, ucb, gradient, baseline]
    flags = shared.parse(parser, demos, "all of them")
    print("Scores are means over the last tenth of the steps, ± one standard error.")
    shared.run(parser, bandits, demos, flags, compare)
