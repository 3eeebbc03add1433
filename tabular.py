"""Learning tables from experience (slides, sections 5, 7 and 8; handbook §3 and §4): Monte Carlo,
TD(lambda), Q-learning, SARSA and their kin. Each method plays one episode, and updates its table.

  python tabular.py                        the control methods on FrozenLake, beside the optimum
  python tabular.py taxi --method q-learning --alpha 0.05 0.5 0.5:0.01     a curve for each value
  python tabular.py control --method q-learning --tau 20     the handbook's softmax
  python tabular.py cliff --watch          in a window, at an update a key
  python tabular.py --env MountainCar --bins 20     a table for continuous observations

Copy this file alone. In homework, on another task:

    import random
    import gymnasium as gym
    import tabular

    env, Q, rng = gym.make("Taxi-v4"), tabular.new_table(actions=6), random.Random(0)
    for episode in range(2000):
        tabular.q_learning_episode(env, Q, rng, alpha=0.5, epsilon=0.1, gamma=0.99)
    print(tabular.greedy_score(env, Q, rng))
"""

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from random import Random
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

type Env = Any  # a Gymnasium environment
type Row = list[float]  # a number for each action
type Table = dict[Any, Row]  # Q[s][a]
type Values = dict[Any, float]  # V[s]
type Act = Callable[[Row, float, Random], int]  # a way to explore, such as `epsilon_greedy`


def new_table(actions: int) -> Table:
    """Every state gets a row of zeros when it is first looked up."""
    return defaultdict(lambda: [0.0] * actions)


def argmax(q: Row, rng: Random) -> int:
    """The best action, with ties broken at random. Otherwise a table of zeros always goes left."""
    best = max(q)
    if q.count(best) == 1:
        return q.index(best)
    return rng.choice([a for a, value in enumerate(q) if value == best])


def epsilon_greedy(q: Row, epsilon: float, rng: Random) -> int:
    """With chance epsilon any action, otherwise the best."""
    if rng.random() < epsilon:
        return int(rng.random() * len(q))
    return argmax(q, rng)


def chances(q: Row, epsilon: float) -> Row:
    """The chance that `epsilon_greedy` gives to each action. Tied actions share alike."""
    best = max(q)
    any_one, best_one = epsilon / len(q), (1 - epsilon) / q.count(best)
    return [any_one + best_one if value == best else any_one for value in q]


def softmax(q: Row, tau: float) -> Row:
    """The handbook's chances (§4.2). Its tau is an exponent, so larger is greedier."""
    best = max(q)
    weights = [math.exp(tau * (value - best)) for value in q]  # the same chances, with no overflow
    total = sum(weights)
    return [weight / total for weight in weights]


def expectation(pi: Row, q: Row) -> float:
    return math.sumprod(pi, q)


def returns(rewards: Sequence[float], gamma: float, tail: float = 0.0) -> list[float]:
    """G = r + gamma G' for each step (handbook §3). `tail` is the value after the last."""
    G, backwards = tail, []
    for r in reversed(rewards):
        G = r + gamma * G
        backwards.append(G)
    return backwards[::-1]


def play(env: Env, policy: Callable) -> tuple[list, list[float], Any, bool]:
    """One episode of a = policy(s): each (s, a), each reward, the last state, and if it ended."""
    s, _ = env.reset()
    pairs, rewards, over = [], [], False
    while not over:
        a = policy(s)
        s2, r, terminated, truncated, _ = env.step(a)
        pairs.append((s, a))
        rewards.append(r)
        s, over = s2, terminated or truncated
    return pairs, rewards, s, terminated


def visits(keys: list, Gs: list[float], first_visit: bool) -> list[tuple[Any, float]]:
    """Each state or pair with the return that followed it: every time, or only the first."""
    every = list(zip(keys, Gs, strict=True))
    return list(dict(reversed(every)).items()) if first_visit else every  # a dict keeps the last


def mc_prediction_episode(
    env: Env, V: Values, N: Values, policy: Callable, gamma: float, first_visit: bool = True
) -> None:
    """V(s) is the mean of the N(s) returns that followed s (slides, "Monte Carlo approaches")."""
    pairs, rewards, last, terminated = play(env, policy)
    tail = 0 if terminated else V[last]  # if time ran out, estimate the rest
    for s, G in visits([s for s, _ in pairs], returns(rewards, gamma, tail), first_visit):
        N[s] += 1
        V[s] += (G - V[s]) / N[s]


def mc_control_episode(
    env: Env,
    Q: Table,
    N: Table,
    rng: Random,
    alpha: float | None,  # if none, 1/N: the plain mean
    epsilon: float,
    gamma: float,
    act: Act = epsilon_greedy,
    first_visit: bool = True,
    value: Callable[[Row], float] = max,  # of the state in which time ran out
) -> None:
    """Act on Q for a whole episode, then move Q to the returns seen (slides, "Monte Carlo")."""
    pairs, rewards, last, terminated = play(env, lambda s: act(Q[s], epsilon, rng))
    tail = 0 if terminated else value(Q[last])
    for (s, a), G in visits(pairs, returns(rewards, gamma, tail), first_visit):
        N[s][a] += 1
        Q[s][a] += (alpha or 1 / N[s][a]) * (G - Q[s][a])


def td_episode(
    env: Env, V: Values, policy: Callable, alpha: float, gamma: float, lam: float = 0.0
) -> None:
    """TD(lambda): each error also corrects the states before it (slides, "Time-difference")."""
    s, _ = env.reset()
    traces: Values = {}
    over = False
    while not over:
        s2, r, terminated, truncated, _ = env.step(policy(s))
        target = r if terminated else r + gamma * V[s2]
        td_error = target - V[s]
        traces[s] = traces.get(s, 0) + 1
        for earlier, z in traces.items():
            V[earlier] += alpha * td_error * z
        traces = {key: gamma * lam * z for key, z in traces.items() if gamma * lam * z > 1e-12}
        s, over = s2, terminated or truncated


def q_learning_update(
    Q: Table, s: Any, a: int, r: float, s2: Any, terminated: bool, alpha: float, gamma: float
) -> None:
    """Move Q(s, a) towards r plus the best next value (slides, "Q-Learning"; handbook §4)."""
    target = r if terminated else r + gamma * max(Q[s2])  # a time limit is not an ending
    Q[s][a] += alpha * (target - Q[s][a])


def q_learning_episode(
    env: Env,
    Q: Table,
    rng: Random,
    alpha: float,
    epsilon: float,
    gamma: float,
    act: Act = epsilon_greedy,
) -> None:
    """Off-policy TD control: however it explores, it learns the values of the best policy."""
    s, _ = env.reset()
    over = False
    while not over:
        a = act(Q[s], epsilon, rng)
        s2, r, terminated, truncated, _ = env.step(a)
        q_learning_update(Q, s, a, r, s2, terminated, alpha, gamma)
        s, over = s2, terminated or truncated


def sarsa_episode(
    env: Env,
    Q: Table,
    rng: Random,
    alpha: float,
    epsilon: float,
    gamma: float,
    act: Act = epsilon_greedy,
) -> None:
    """On-policy TD control: the target uses the action really played next (slides, "SARSA")."""
    s, _ = env.reset()
    a, over = act(Q[s], epsilon, rng), False
    while not over:
        s2, r, terminated, truncated, _ = env.step(a)
        a2 = act(Q[s2], epsilon, rng)
        target = r if terminated else r + gamma * Q[s2][a2]
        Q[s][a] += alpha * (target - Q[s][a])
        s, a, over = s2, a2, terminated or truncated


def expected_sarsa_episode(
    env: Env,
    Q: Table,
    rng: Random,
    alpha: float,
    epsilon: float,
    gamma: float,
    act: Act = epsilon_greedy,
    pi: Callable[[Row, float], Row] = chances,  # the policy whose values are learned
) -> None:
    """The target averages over the next action (slides, "Expected SARSA")."""
    s, _ = env.reset()
    over = False
    while not over:
        a = act(Q[s], epsilon, rng)
        s2, r, terminated, truncated, _ = env.step(a)
        target = r if terminated else r + gamma * expectation(pi(Q[s2], epsilon), Q[s2])
        Q[s][a] += alpha * (target - Q[s][a])
        s, over = s2, terminated or truncated


def mean_row(row1: Row, row2: Row) -> Row:
    return [(q1 + q2) / 2 for q1, q2 in zip(row1, row2, strict=True)]


def double_q_episode(
    env: Env,
    Q1: Table,
    Q2: Table,
    rng: Random,
    alpha: float,
    epsilon: float,
    gamma: float,
    act: Act = epsilon_greedy,
) -> None:
    """One table picks the next action and the other values it (slides, "Double Q-Learning")."""
    s, _ = env.reset()
    over = False
    while not over:
        a = act(mean_row(Q1[s], Q2[s]), epsilon, rng)
        s2, r, terminated, truncated, _ = env.step(a)
        Q, other = (Q1, Q2) if rng.random() < 0.5 else (Q2, Q1)
        target = r if terminated else r + gamma * other[s2][argmax(Q[s2], rng)]
        Q[s][a] += alpha * (target - Q[s][a])
        s, over = s2, terminated or truncated


def maximisation_bias(trees: int, trials: int = 100_000, seed: int = 0) -> tuple[float, float]:
    """The mean height of the "tallest" of some trees that all have height 0, measured with N(0, 1)
    errors: by the measurement that chose it, and by a second (slides, "Double / Dual Q-Learning").
    """
    first, second = np.random.default_rng(seed).standard_normal((2, trials, trees))
    return first.max(axis=1).mean(), second[np.arange(trials), first.argmax(axis=1)].mean()


def greedy_score(env: Env, Q: Table, rng: Random) -> float:
    """One game with no exploration."""
    _, rewards, _, _ = play(env, lambda s: argmax(Q[s], rng))
    return sum(rewards)


def draw(curves: dict[str, Any], path: str, **axis_options: str) -> None:
    from matplotlib.figure import Figure  # slow to import, so only when it is needed

    figure = Figure(layout="constrained")
    axes = figure.add_subplot(**axis_options)
    for name, curve in curves.items():
        axes.plot(curve, label=name)
    axes.legend()
    figure.savefig(path)
    print(f"the curves are in {path}")


def main(episodes: int = 3000) -> None:
    """Four methods on FrozenLake. In the project, `--lesson` runs this."""
    curves = {}
    for name in "Monte Carlo", "Q-learning", "SARSA", "Double Q":
        env = gym.wrappers.RecordEpisodeStatistics(gym.make("FrozenLake-v1"), episodes)
        env.reset(seed=0)
        rng, Q, other = Random(0), new_table(4), new_table(4)
        for episode in range(episodes):
            done = episode / episodes  # the step size and the exploration both fall
            alpha, epsilon = 0.5 * 0.05**done, max(1 - 2 * done, 0.1)
            if name == "Monte Carlo":  # its other table is N
                mc_control_episode(env, Q, other, rng, None, epsilon, gamma=0.99)
            elif name == "Q-learning":
                q_learning_episode(env, Q, rng, alpha, epsilon, gamma=0.99)
            elif name == "SARSA":
                sarsa_episode(env, Q, rng, alpha, epsilon, gamma=0.99)
            else:
                double_q_episode(env, Q, other, rng, alpha, epsilon, gamma=0.99)
        curves[name] = np.convolve(env.return_queue, np.ones(200) / 200, "valid")
        wins = sum(greedy_score(env, Q, rng) for _ in range(200))
        print(f"{name} wins {wins:.0f} of 200 greedy games; the best policy, about 148")
    draw(curves, "tabular.png", xlabel="episode", ylabel="share of the next 200 won, exploring")


# The lesson ends here. These last lines lead to the rest of the project, if it is there.

if TYPE_CHECKING:
    from applied.tabular_calls import *  # noqa: F403


def __getattr__(name: str) -> Any:
    try:
        from applied.door import hand_out
    except ModuleNotFoundError:
        advice = "copy applied/, environments.py and nn.py beside it, or pip install the project"
        raise AttributeError(f"a lone tabular.py has no {name}: {advice}") from None
    return hand_out("tabular", globals(), name)


if __name__ == "__main__":
    try:
        from experiment.terminal import start
    except ModuleNotFoundError:
        if sys.argv[1:]:
            sys.exit("error: flags need experiment/, applied/, environments.py and nn.py here")
        main()
    else:
        start("tabular", globals())
