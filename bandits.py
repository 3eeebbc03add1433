"""The k-armed testbed (slides, section 2): epsilon-greedy, optimism, UCB and gradient bandits.

  python bandits.py                             every figure, at the slides' size
  python bandits.py epsilon --epsilon 0 0.05 0.5    one demo, with a curve for each value
  python bandits.py ucb --drift 0.05            UCB on arms that drift

Copy this file alone. In homework:

    import bandits

    means = bandits.testbed(runs=2000, arms=10, seed=0)  # the true values q*: (runs, arms)
    rewards, optimal = bandits.epsilon_greedy(means, steps=1000, epsilon=0.1, seed=0)
    print(rewards[-1].mean(), optimal[-1].mean())  # both are (steps, runs)

All the runs advance at once: where the slides have Q(a), the code has Q[run, a].
"""

from __future__ import annotations

import argparse
import inspect
import itertools
import math
import numbers
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Curves = tuple[Array, Array]  # the reward, and whether the arm was the best; each (steps, runs)
MAX_CELLS = 200_000_000  # in steps x runs, and in runs x arms; the slides have 2,000,000


def testbed(runs: int = 2000, arms: int = 10, *, mean: float = 0.0, seed: int = 0) -> Array:
    """New true values q* ~ N(mean, 1) for each run. An arm pays N(q*, 1)."""
    check_whole(1, runs=runs, arms=arms)
    check_whole(0, seed=seed)
    check(1, MAX_CELLS, **{"runs x arms": runs * arms})
    check(-1e9, 1e9, mean=mean)
    return np.random.default_rng(seed).normal(mean, 1, (runs, arms))


def epsilon_greedy(
    means: ArrayLike,
    steps: int = 1000,
    *,
    epsilon: float = 0.1,
    alpha: float | None = None,  # a constant step size; if none, 1/n: the sample average
    initial: float = 0.0,  # the first Q; above the rewards it is "optimistic"
    drift: float = 0.0,  # each true value takes a random step of this deviation, every turn
    seed: int = 0,
) -> Curves:
    """Mostly the arm that looks best, sometimes any (slides, "implementation pseudocode")."""
    check(0, 1, epsilon=epsilon, alpha=alpha)
    check(-1e9, 1e9, initial=initial)
    bandit = Bandit(means, steps, drift, seed)
    Q, N = np.full(bandit.q.shape, float(initial)), np.zeros(bandit.q.shape)
    for t in range(steps):
        a = choose(Q, epsilon, bandit.rng)
        update(Q, N, a, bandit.pull(t, a), alpha)
    return bandit.rewards, bandit.optimal


def ucb(
    means: ArrayLike,
    steps: int = 1000,
    *,
    c: float = 2.0,  # below 0, this is the lower bound, LCB
    alpha: float | None = None,
    drift: float = 0.0,
    seed: int = 0,
) -> Curves:
    """The arm with the highest confidence bound (slides, "confidence intervals")."""
    check(0, 1, alpha=alpha)
    check(-1e9, 1e9, c=c)
    bandit = Bandit(means, steps, drift, seed)
    Q, N = np.zeros((2, *bandit.q.shape))
    for t in range(steps):
        a = argmax(confidence_bound(Q, N, t + 1, c), bandit.rng)
        update(Q, N, a, bandit.pull(t, a), alpha)
    return bandit.rewards, bandit.optimal


def gradient(
    means: ArrayLike,
    steps: int = 1000,
    *,
    alpha: float = 0.1,
    baseline: str | bool | None = "mean",  # "none", "mean" of the earlier rewards, or "optimal"
    drift: float = 0.0,
    seed: int = 0,
) -> Curves:
    """Stochastic gradient ascent on preferences H (slides, "gradient algorithms")."""
    check(0, 1e9, alpha=alpha)
    if baseline not in ("none", "mean", "optimal", True, False, None):
        raise ValueError(f"baseline must be none, mean or optimal, not {baseline!r}")
    bandit = Bandit(means, steps, drift, seed)
    H = np.zeros(bandit.q.shape, order="F")  # column by column, sums over the arms are faster
    b = np.zeros(len(H))
    for t in range(steps):
        pi = softmax(H)
        a = sample(pi, bandit.rng)
        if baseline == "optimal":  # it needs the true values, so no real player could use it
            b = optimal_baseline(pi, bandit.q)
        r = bandit.pull(t, a)
        if baseline in ("mean", True) and t == 0:
            b = r  # there is no earlier reward, so the first step changes nothing
        H += alpha * sampled_gradient(pi, a, r, b)
        if baseline in ("mean", True):
            b = b + (r - b) / (t + 1)
    return bandit.rewards, bandit.optimal


def argmax(Q: Array, rng: np.random.Generator) -> Array:
    """Each run's best arm, with ties broken at random: NumPy's argmax would take the first."""
    a = Q.argmax(axis=1)
    tied = np.flatnonzero(a != Q.shape[1] - 1 - Q[:, ::-1].argmax(axis=1))  # first is not last
    best = Q[tied] == Q[tied, a[tied], None]
    a[tied] = (best * rng.random(best.shape)).argmax(axis=1)
    return a


def choose(Q: Array, epsilon: float, rng: np.random.Generator) -> Array:
    """With chance epsilon any arm, otherwise the best."""
    a, explores = argmax(Q, rng), np.flatnonzero(rng.random(len(Q)) < epsilon)
    a[explores] = rng.integers(Q.shape[1], size=len(explores))
    return a


def update(Q: Array, N: Array, a: Array, r: ArrayLike, alpha: float | None = None) -> None:
    """new estimate = old estimate + step size * (target - old estimate), in place."""
    played = np.arange(len(Q)) * Q.shape[1] + a  # where [run, a] is: faster than a pair of indices
    n, old = N.take(played) + 1, Q.take(played)
    N.put(played, n)
    Q.put(played, old + (1 / n if alpha is None else alpha) * (r - old))


def confidence_bound(Q: Array, N: Array, t: int, c: float = 2.0) -> Array:
    """Q + c sqrt(ln t / N). The slides leave N = 0 open: untried arms go first, for LCB too."""
    if N.min() == 0:
        return np.where(N == 0, np.inf, confidence_bound(Q, np.maximum(N, 1), t, c))
    return Q + c * np.sqrt(math.log(t) / N)


def softmax(H: Array) -> Array:
    weights = np.exp(H - H.max(axis=-1, keepdims=True))  # the same policy, with no overflow
    return weights / weights.sum(axis=-1, keepdims=True)


def sample(pi: Array, rng: np.random.Generator) -> Array:
    """One arm per run, drawn from pi: walk along the arms until a random mass is used up."""
    mass, a = rng.random(len(pi)), np.zeros(len(pi), int)
    for chance in pi.T[:-1]:
        mass -= chance
        a += mass >= 0
    return a


def sampled_gradient(pi: Array, a: Array, r: Array, b: Array | float) -> Array:
    """(r - b) (onehot(a) - pi). Whatever the constant b, its mean is `exact_gradient`."""
    direction = -pi
    direction[np.arange(len(a)), a] += 1
    return direction * (r - b)[:, None]


def exact_gradient(pi: Array, q: Array) -> Array:
    """dJ/dH, where J = sum(pi q) is the expected reward (slides, "theoretical insights")."""
    return pi * (q - (pi * q).sum(axis=-1, keepdims=True))


def optimal_baseline(pi: Array, q: Array) -> Array:
    """The b that makes `sampled_gradient` vary least (slides, "optimal baseline")."""
    J, n = (pi * q).sum(axis=-1), (pi**2).sum(axis=-1)
    b = ((1 + n) * J - 2 * (pi**2 * q).sum(axis=-1)) / np.maximum(1 - n, 1e-9)
    return np.where(1 - n > 1e-9, b, J)  # for a policy that is certain, the formula is 0 / 0


def gradient_variance(pi: Array, q: Array, b: float) -> float:
    """The total variance of `sampled_gradient`, for one policy and rewards N(q, 1)."""
    squared_length = np.square(np.eye(len(pi)) - pi).sum(axis=1)
    return float(pi @ (((q - b) ** 2 + 1) * squared_length) - np.sum(exact_gradient(pi, q) ** 2))


def expected_best(arms: int = 10) -> float:
    """E[max q*] on the testbed: the mean reward of a player who knows the true values."""
    edges = np.linspace(-8, 8, 4001)
    below = np.array([(1 + math.erf(x / math.sqrt(2))) / 2 for x in edges]) ** arms
    return float(np.diff(below) @ (edges[1:] + edges[:-1]) / 2)


class Bandit:
    """The environment of every run. It pays the rewards, and keeps the record."""

    def __init__(self, means: ArrayLike, steps: int, drift: float, seed: int) -> None:
        self.q = np.array(means, float, ndmin=2, order="C")
        if self.q.ndim != 2 or not self.q.size or not np.isfinite(self.q).all():
            raise ValueError("means must be finite numbers, of shape (runs, arms): see testbed")
        check_whole(1, steps=steps)
        check_whole(0, seed=seed)
        check(1, MAX_CELLS, **{"steps x runs": steps * len(self.q)})
        check(0, 1e9, drift=drift)
        # Not testbed's stream of numbers, or the first noise would repeat the true values.
        self.rng, self.drift, self.best = (
            np.random.default_rng([seed, 1]),
            drift,
            self.q.max(axis=1),
        )
        self.rows = np.arange(len(self.q)) * self.q.shape[1]
        self.rewards = np.empty((steps, len(self.q)))
        self.optimal = np.empty((steps, len(self.q)), bool)

    def pull(self, t: int, a: Array) -> Array:
        value = self.q.take(self.rows + a)
        self.rewards[t] = value + self.rng.standard_normal(len(a))
        self.optimal[t] = value == self.best
        if self.drift:
            self.q += self.rng.normal(0, self.drift, self.q.shape)
            self.best = self.q.max(axis=1)
        return np.array(self.rewards[t])


def check(low: float, high: float, **settings: float | None) -> None:
    for name, value in settings.items():
        if value is not None and not low <= value <= high:
            raise ValueError(f"{name} must be from {low:,.0f} to {high:,.0f}, not {value}")


def check_whole(low: int, **settings: int) -> None:
    for name, value in settings.items():
        if not isinstance(value, numbers.Integral) or value < low:
            raise ValueError(f"{name} must be a whole number, {low} or more, not {value!r}")


# The demos. Each draws on `figure`, and its other parameters are its flags.

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]  # Okabe-Ito
Values = Sequence[float]
Player = tuple[Callable[..., Curves], dict[str, Any]]


def compare(
    figure: Any,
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
    means = testbed(runs, arms, mean=mean, seed=seed)
    top, bottom = figure.subplots(2, sharex=True)
    for (method, settings), colour in zip(players, itertools.cycle(COLOURS)):
        reward, optimal = (
            x.mean(axis=1) for x in method(means, steps, **settings, drift=drift, seed=seed)
        )
        words = [f"{name}={'1/n' if value is None else value}" for name, value in settings.items()]
        name = "LCB" if settings.get("c", 0) < 0 else method.__name__.replace("ucb", "UCB")
        label, t = f"{name.replace('_', '-')}: {', '.join(words)}", np.arange(1, steps + 1)
        top.plot(t, reward, color=colour, linewidth=0.9, label=label)
        bottom.plot(t, 100 * optimal, color=colour, linewidth=0.9)
        if settings.get("epsilon"):
            ceiling = 100 * (1 - settings["epsilon"] * (1 - 1 / arms))
            bottom.axhline(ceiling, color=colour, linestyle=":", label=f"ceiling, {ceiling:.1f}%")
        last = slice(-max(steps // 10, 1), None)
        print(
            f"  {label:<52}{reward[last].mean():7.3f} a step,{optimal[last].mean():6.1%} optimal",
            flush=True,
        )
    best = mean + expected_best(arms) * np.sqrt(1 + drift**2 * np.arange(steps))
    top.plot(t, best, "--", color="grey", label="E[max q*]")
    if best[0] > 0.01 and not drift:
        share = top.secondary_yaxis(
            "right", (lambda r: 100 * r / best[0], lambda p: p * best[0] / 100)
        )
        share.set_ylabel("% of E[max q*]")
    top.set(
        ylabel="mean reward",
        title=f"{arms} arms, q* ~ N({mean:g}, 1), drift {drift:g}, {runs} runs",
    )
    bottom.set(xlabel="step", ylabel="% optimal arm", ylim=(0, 102))
    figure.legend(loc="outside lower center", ncols=2, fontsize="small")


def demo_testbed(figure: Any, arms: int = 10, mean: float = 0.0, seed: int = 0) -> None:
    """The rewards of one run's arms."""
    check(1, 1000, arms=arms)
    q, axes = testbed(1, arms, mean=mean, seed=seed)[0], figure.subplots()
    axes.violinplot(np.random.default_rng([seed, 1]).normal(q, 1, (2000, arms)), showextrema=False)
    axes.plot(
        np.arange(1, arms + 1), q, "_", color="black", markersize=20, label="true value q*(a)"
    )
    axes.set(xlabel="arm a", ylabel="reward", xticks=range(1, arms + 1, 1 + arms // 21))
    axes.legend()
    print(f"  this run's best q* is {q.max():.4f}; E[max q*] = {mean + expected_best(arms):.4f}")


def demo_epsilon(
    figure: Any,
    epsilon: Values = (0, 0.01, 0.1),
    alpha: Sequence[float | None] = (None,),
    **size: Any,
) -> None:
    """Greedy against epsilon-greedy."""
    players: list[Player] = [
        (epsilon_greedy, {"epsilon": e, "alpha": a}) for e in epsilon for a in alpha
    ]
    compare(figure, players, **size)


def demo_drift(figure: Any, epsilon: Values = (0.1,), alpha: Values = (0.1,), **size: Any) -> None:
    """Sample averages against a constant step size, on arms that drift."""
    demo_epsilon(figure, epsilon, [None, *alpha], **{"drift": 0.1, **size})


def demo_optimism(
    figure: Any,
    initial: Values = (5, -5),
    alpha: Values = (0.1,),
    epsilon: Values = (0.1,),
    **size: Any,
) -> None:
    """Greedy from an optimistic and a pessimistic start, against epsilon-greedy from 0."""
    starts = [(0.0, Q) for Q in initial] + [(e, 0.0) for e in epsilon]
    settings = [{"epsilon": e, "initial": Q, "alpha": a} for a in alpha for e, Q in starts]
    compare(figure, [(epsilon_greedy, one) for one in settings], **size)


def demo_ucb(
    figure: Any,
    c: Values = (2, -2),
    epsilon: Values = (0.1,),
    alpha: Sequence[float | None] = (None,),
    **size: Any,
) -> None:
    """Upper against lower confidence bounds, and epsilon-greedy."""
    players: list[Player] = [(ucb, {"c": one, "alpha": a}) for one in c for a in alpha]
    players += [(epsilon_greedy, {"epsilon": e, "alpha": a}) for e in epsilon for a in alpha]
    compare(figure, players, **size)


def demo_gradient(
    figure: Any,
    alpha: Values = (0.1, 0.4),
    baseline: Sequence[str] = ("mean", "none", "optimal"),
    **size: Any,
) -> None:
    """The gradient bandit with each baseline, on q* ~ N(4, 1)."""
    players: list[Player] = [
        (gradient, {"alpha": a, "baseline": b}) for b in baseline for a in alpha
    ]
    compare(figure, players, **{"mean": 4.0, **size})


def demo_baseline(figure: Any) -> None:
    """The variance of the sampled gradient, against the baseline."""
    pi, q, axes = np.array([0.5, 0.3, 0.2]), np.array([1.0, 2.0, 3.0]), figure.subplots()
    grid = np.linspace(-0.5, 4, 100)
    axes.plot(grid, [gradient_variance(pi, q, b) for b in grid], color="grey")
    marks = {"none": 0.0, "mean reward J": float(pi @ q), "optimal": float(optimal_baseline(pi, q))}
    for (name, b), colour in zip(marks.items(), COLOURS, strict=False):
        axes.plot(b, gradient_variance(pi, q, b), "o", color=colour, label=f"{name}: b = {b:.4f}")
        print(f"  {name:<14} b = {b:.4f}, variance {gradient_variance(pi, q, b):.4f}")
    axes.set(xlabel="baseline b", ylabel="variance of the gradient", title=f"pi = {pi}, q* = {q}")
    axes.legend()


def main() -> None:
    demos = {name[5:]: demo for name, demo in globals().items() if name.startswith("demo_")}
    parser = argparse.ArgumentParser(
        usage=argparse.SUPPRESS,
        description=__doc__.split("\n\nCopy")[0],
        epilog="demos:\n"
        + "\n".join(f"  {name:<10}{demo.__doc__}" for name, demo in demos.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.error = lambda message: sys.exit(f"error: {message}")  # type: ignore[method-assign]
    add = parser.add_argument
    add("demo", nargs="?", default=None, choices=demos, metavar="DEMO", help="if none, all of them")
    for name, meaning in (
        ("epsilon", "chance of a random arm"),
        ("alpha", "constant step size"),
        ("initial", "first Q"),
        ("c", "width of the confidence bound"),
    ):
        add(f"--{name}", type=float, nargs="+", metavar="X", help=meaning)
    add("--baseline", nargs="+", metavar="NAME", help="none, mean or optimal")
    add("--mean", type=float, metavar="X", help="mean of the true values")
    add("--drift", type=float, metavar="X", help="deviation of each true value's step per turn")
    for name, default in (("runs", 2000), ("arms", 10), ("steps", 1000), ("seed", 0)):
        add(f"--{name}", type=whole, metavar="N", help=f"({default})")
    add("--out", type=Path, default=Path("figures"), metavar="DIR", help="(figures)")
    flags = vars(parser.parse_args())
    chosen, out = flags.pop("demo"), flags.pop("out")
    plan = {name: accepted(demos[name], flags) for name in ([chosen] if chosen else demos)}
    for name in set(flags).difference(*plan.values()):
        parser.error(f"the {chosen} demo does not use --{name}: leave it out")
    from matplotlib.figure import Figure

    print("Scores are means over the last tenth of the steps.")
    try:
        for name, settings in plan.items():
            print(f"{name}: {demos[name].__doc__}", flush=True)
            figure = Figure(figsize=(8, 6.5), layout="constrained")
            demos[name](figure, **settings)
            out.mkdir(parents=True, exist_ok=True)
            figure.savefig(out / f"bandits-{name}.png")
            print(f"  figure: {out / f'bandits-{name}.png'}")
    except ValueError as error:
        parser.error(str(error))
    except OSError as error:
        parser.error(f"cannot write to {out} ({error.strerror}): choose another --out")
    except KeyboardInterrupt:
        sys.exit(130)


def accepted(demo: Callable[..., None], flags: dict[str, Any]) -> dict[str, Any]:
    names = list(inspect.signature(demo).parameters)
    names += inspect.signature(compare).parameters if "size" in names else []
    return {name: value for name, value in flags.items() if name in names}


def whole(text: str) -> int:
    if not float(text).is_integer():
        raise ValueError(text)
    return int(float(text))  # so that 1e4 is a number too


if __name__ == "__main__":
    main()
