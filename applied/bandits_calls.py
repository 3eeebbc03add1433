"""bandits.py's loops as calls that check their input, take a seed, and return curves."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from applied.checks import MANY, check, within
from nn import Array, BadInput

__all__ = ["epsilon_greedy", "gradient", "testbed", "ucb"]

type Curves = tuple[Array, Array]  # the reward, and whether the arm was the best: (steps, runs)
MAX_CELLS = 200_000_000  # in steps x runs, and in runs x arms; the slides have 2,000,000


def testbed(runs: int = 2000, arms: int = 10, *, mean: float = 0.0, seed: int = 0) -> Array:
    """New true values q* ~ N(mean, 1) for each run, as (runs, arms)."""
    check(runs=runs, arms=arms, mean=mean, seed=seed)
    within("runs x arms", runs * arms, 1, MAX_CELLS)
    return np.random.default_rng(seed).normal(mean, 1, (runs, arms))


def epsilon_greedy(
    means: ArrayLike,
    steps: int = 1000,
    *,
    epsilon: float = 0.1,
    alpha: float | None = None,  # a constant step size; if none, 1/n: the sample average
    initial: float = 0.0,
    drift: float = 0.0,  # each true value takes a random step of this deviation, every turn
    seed: int = 0,
    lesson: Any = None,
) -> Curves:
    """Each step's reward, and whether it was the best arm's, from `play_epsilon_greedy`."""
    check(epsilon=epsilon, alpha=alpha)
    within("initial", initial, -MANY, MANY)
    bandit = make_bandit(lesson, means, steps, drift, seed)
    lesson.play_epsilon_greedy(bandit, bandit.rng, epsilon, alpha, initial)
    return bandit.rewards, bandit.optimal


def ucb(
    means: ArrayLike,
    steps: int = 1000,
    *,
    c: float = 2.0,
    alpha: float | None = None,
    drift: float = 0.0,
    seed: int = 0,
    lesson: Any = None,
) -> Curves:
    """Each step's reward, and whether it was the best arm's, from `play_ucb`."""
    check(alpha=alpha, c=c)
    bandit = make_bandit(lesson, means, steps, drift, seed)
    lesson.play_ucb(bandit, bandit.rng, c, alpha)
    return bandit.rewards, bandit.optimal


def gradient(
    means: ArrayLike,
    steps: int = 1000,
    *,
    alpha: float = 0.1,
    baseline: str | bool | None = "mean",  # "none", "mean" of the earlier rewards, or "optimal"
    drift: float = 0.0,
    seed: int = 0,
    lesson: Any = None,
) -> Curves:
    """Each step's reward, and whether it was the best arm's, from `play_gradient`."""
    within("alpha", alpha, 0, 10**9)
    bandit = make_bandit(lesson, means, steps, drift, seed)
    parts = bandit, bandit.rng, alpha
    if baseline in ("mean", True):
        lesson.play_gradient(*parts)
    elif baseline in ("none", False, None):
        lesson.play_gradient(*parts, lambda mean, pi: 0.0)
    elif baseline == "optimal":  # it needs the true values, so no real player could use it
        lesson.play_gradient(*parts, lambda mean, pi: lesson.optimal_baseline(pi, bandit.q))
    else:
        raise BadInput(f"baseline must be none, mean or optimal, not {baseline!r}")
    return bandit.rewards, bandit.optimal


def make_bandit(lesson: Any, means: ArrayLike, steps: int, drift: float, seed: int) -> Any:
    q = np.array(means, float, ndmin=2, order="F")  # column by column, a max over arms is faster
    if q.ndim != 2 or not q.size or not np.isfinite(q).all():
        raise BadInput("means must be finite numbers, of shape (runs, arms): see testbed")
    check(steps=steps, seed=seed, drift=drift)
    within("steps x runs", steps * len(q), 1, MAX_CELLS)
    # Not testbed's stream of numbers, or the first noise would repeat the true values.
    return lesson.Bandit(q, steps, np.random.default_rng([seed, 1]), drift)
