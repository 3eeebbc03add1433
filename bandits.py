"""The k-armed testbed (slides, section 2): epsilon-greedy, optimism, UCB and gradient bandits.
All the runs advance at once: where the slides have Q(a), the code has Q[run, a].

  python bandits.py                                 every figure, at the slides' size
  python bandits.py epsilon --epsilon 0 0.05 0.5    one demo, with a curve for each value
  python bandits.py ucb --drift 0.05                UCB on arms that drift

Copy this file alone. In homework, on arms of your own:

    import numpy as np
    import bandits

    rng, q = np.random.default_rng(0), np.tile([0.2, 0.5, 1.0], (500, 1))  # 500 runs of 3 arms
    bandit = bandits.Bandit(q, steps=1000, rng=rng)
    bandits.play_epsilon_greedy(bandit, rng, epsilon=0.1)
    print(bandit.rewards[-1].mean(), bandit.optimal[-1].mean())  # both are (steps, runs)
"""

import math
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.random import Generator

type Array = np.ndarray


class Bandit:
    """The testbed: arm a pays N(q[run, a], 1). It keeps a record of every pull."""

    def __init__(self, q: Array, steps: int, rng: Generator, drift: float = 0.0) -> None:
        self.q, self.best = q, q.max(axis=1)
        self.steps, self.rng, self.drift = steps, rng, drift
        self.rewards = np.zeros((steps, len(q)))
        self.optimal = np.zeros((steps, len(q)), bool)  # was it the best arm?

    def pull(self, t: int, a: Array) -> Array:
        value = self.q[np.arange(len(a)), a]
        r = value + self.rng.standard_normal(len(a))
        self.rewards[t], self.optimal[t] = r, value == self.best
        if self.drift:  # the true values take a random walk
            self.q += self.rng.normal(0, self.drift, self.q.shape)
            self.best = self.q.max(axis=1)
        return r


def argmax(Q: Array, rng: Generator) -> Array:
    """Each run's best arm, with ties broken at random: NumPy's argmax would take the first."""
    best = Q.max(axis=1, keepdims=True) == Q
    if np.count_nonzero(best) > len(Q):  # some run has a tie, so the best arms draw lots
        return (best * rng.random(Q.shape)).argmax(axis=1)
    return best.argmax(axis=1)


def choose(Q: Array, epsilon: float, rng: Generator) -> Array:
    """With chance epsilon any arm, otherwise the best (slides, "Multi-armed bandit")."""
    a = argmax(Q, rng)
    explorers = np.flatnonzero(rng.random(len(Q)) < epsilon)
    a[explorers] = rng.integers(Q.shape[1], size=len(explorers))
    return a


def update(Q: Array, N: Array, a: Array, r: Array, alpha: float | None = None) -> None:
    """Count the pull in N, and move Q towards r by alpha, or else by 1/n (slides, section 2)."""
    played = np.arange(len(Q)), a
    n, old = N[played] + 1, Q[played]
    step_size = 1 / n if alpha is None else alpha
    N[played], Q[played] = n, old + step_size * (r - old)


def play_epsilon_greedy(
    bandit: Bandit, rng: Generator, epsilon: float, alpha: float | None = None, initial: float = 0.0
) -> None:
    """Slides, "implementation pseudocode". An initial Q above the rewards is "optimistic"."""
    Q, N = np.full_like(bandit.q, initial), np.zeros_like(bandit.q)
    for t in range(bandit.steps):
        a = choose(Q, epsilon, rng)
        r = bandit.pull(t, a)
        update(Q, N, a, r, alpha)


def confidence_bound(Q: Array, N: Array, t: int, c: float) -> Array:
    """Q + c sqrt(ln t / N). The slides leave N = 0 open: an untried arm's bound is infinite."""
    with np.errstate(divide="ignore", invalid="ignore"):
        bound = Q + c * np.sqrt(np.log(t) / N)
    bound[N == 0] = np.inf
    return bound


def play_ucb(bandit: Bandit, rng: Generator, c: float, alpha: float | None = None) -> None:
    """The arm with the highest bound (slides, "confidence intervals"). With c < 0, this is LCB."""
    Q, N = np.zeros_like(bandit.q), np.zeros_like(bandit.q)
    for t in range(bandit.steps):
        a = argmax(confidence_bound(Q, N, t + 1, c), rng)
        r = bandit.pull(t, a)
        update(Q, N, a, r, alpha)


def softmax(H: Array) -> Array:
    """The policy pi[run, a], in proportion to exp(H[run, a])."""
    weights = np.exp(H - H.max(axis=-1, keepdims=True))  # the same policy, with no overflow
    return weights / weights.sum(axis=-1, keepdims=True)


def sample(pi: Array, rng: Generator) -> Array:
    """One arm per run, drawn from pi: walk along the arms until a random mass is used up."""
    mass, a = rng.random(len(pi)), np.zeros(len(pi), int)
    for chance in pi.T[:-1]:
        mass -= chance
        a += mass >= 0
    return a


def sampled_gradient(pi: Array, a: Array, r: Array, b: Array | float) -> Array:
    """(r - b) (onehot(a) - pi): on average, the gradient of the expected reward, whatever b."""
    direction = -pi
    direction[np.arange(len(a)), a] += 1
    return direction * (r - b)[:, None]


def play_gradient(
    bandit: Bandit, rng: Generator, alpha: float, baseline: Callable = lambda mean, pi: mean
) -> None:
    """Stochastic gradient ascent on the preferences H (slides, "gradient algorithms")."""
    H = np.zeros_like(bandit.q)
    for t in range(bandit.steps):
        pi = softmax(H)
        a = sample(pi, rng)
        r = bandit.pull(t, a)
        if t == 0:
            mean = r  # of the earlier rewards; there are none yet
        H += alpha * sampled_gradient(pi, a, r, baseline(mean, pi))
        mean = mean + (r - mean) / (t + 1)


def exact_gradient(pi: Array, q: Array) -> Array:
    """dJ/dH, where J = sum(pi q) is the expected reward (slides, "theoretical insights")."""
    return pi * (q - (pi * q).sum(axis=-1, keepdims=True))


def optimal_baseline(pi: Array, q: Array) -> Array:
    """The b that makes `sampled_gradient` vary least (slides, "optimal baseline")."""
    J, n = np.einsum("...a,...a", pi, q), np.einsum("...a,...a", pi, pi)
    b = ((1 + n) * J - 2 * np.einsum("...a,...a,...a", pi, pi, q)) / np.maximum(1 - n, 1e-9)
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


def draw(curves: dict[str, Any], path: str, **axis_options: str) -> None:
    from matplotlib.figure import Figure  # slow to import, so only when it is needed

    figure = Figure(layout="constrained")
    axes = figure.add_subplot(**axis_options)
    for name, curve in curves.items():
        axes.plot(curve, label=name)
    axes.legend()
    figure.savefig(path)
    print(f"the curves are in {path}")


def main() -> None:
    """Each method on the same 2,000 bandits of 10 arms. In the project, `--lesson` runs this."""
    rng, curves = np.random.default_rng(0), {}
    q = np.asfortranarray(rng.standard_normal((2000, 10)))  # so that a max over arms is fast
    players: dict[str, Callable] = {
        "greedy": lambda bandit: play_epsilon_greedy(bandit, rng, epsilon=0),
        "epsilon-greedy": lambda bandit: play_epsilon_greedy(bandit, rng, epsilon=0.1),
        "UCB": lambda bandit: play_ucb(bandit, rng, c=2),
        "gradient": lambda bandit: play_gradient(bandit, rng, alpha=0.1),
    }
    for name, play in players.items():
        bandit = Bandit(q, 1000, rng)
        play(bandit)
        reward, optimal = bandit.rewards[-100:].mean(), bandit.optimal[-100:].mean()
        print(f"{name}: {reward:.2f} a step and {optimal:.0%} optimal, over the last 100 steps")
        curves[name] = bandit.rewards.mean(axis=1)
    draw(curves, "bandits.png", xlabel="step", ylabel="mean reward")


# The lesson ends here. These last lines lead to the rest of the project, if it is there.

if TYPE_CHECKING:
    from applied.bandits_calls import *  # noqa: F403


def __getattr__(name: str) -> Any:
    try:
        from applied.door import hand_out
    except ModuleNotFoundError:
        advice = "copy applied/, environments.py and nn.py beside it, or pip install the project"
        raise AttributeError(f"a lone bandits.py has no {name}: {advice}") from None
    return hand_out("bandits", globals(), name)


if __name__ == "__main__":
    try:
        from experiment.terminal import start
    except ModuleNotFoundError:
        if sys.argv[1:]:
            sys.exit("error: flags need experiment/, applied/, environments.py and nn.py here")
        main()
    else:
        start("bandits", globals())
