"""Learning tables from experience (slides, sections 5, 7 and 8; handbook §3 and §4).

  python tabular.py                        the control methods on FrozenLake, beside the optimum
  python tabular.py taxi --method q-learning --alpha 0.05 0.5 0.5:0.01     a curve for each value
  python tabular.py control --method q-learning --tau 20     the handbook's softmax

Copy this file alone; with mdp.py beside it, results stand beside the exact ones. In homework:

    import gymnasium as gym
    import tabular

    env = gym.make("FrozenLake-v1")
    Q = tabular.q_learning(env, episodes=2000, gamma=0.99, alpha=0.1, epsilon=(1.0, 0.1), seed=0)
    print(Q.argmax(axis=1).reshape(4, 4))  # 0 is left, 1 down, 2 right, 3 up

Every learner that plays also takes the options of `Run`, which follows them. Inside the loops, Q is
a list of lists: for one entry at a time, Python's lists are several times faster than arrays.
"""

from __future__ import annotations

import argparse
import inspect
import itertools
import math
import numbers
import random
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Table = list[list[float]]
Transition = tuple[int, int, float, int, bool]
Schedule = float | tuple[float, float]  # a constant, or (first, last)


def q_learning(
    env: gym.Env, *, episodes: int = 10_000, gamma: float = 0.99, **options: Any
) -> Array:
    """Off-policy TD control: the target uses the best next action (slides, "Q-Learning")."""
    run = Run(env, episodes, gamma, **options)
    Q = run.table()
    for s, alpha in run.episodes():
        while not run.over:
            a = run.explore(s, Q[s])
            s2, r, terminated = run.step(a)
            target = r if terminated else r + gamma * max(Q[s2])  # a time limit is not an ending
            Q[s][a] += alpha * (target - Q[s][a])
            s = s2
    return run.estimate()


def sarsa(env: gym.Env, *, episodes: int = 10_000, gamma: float = 0.99, **options: Any) -> Array:
    """On-policy TD control: the target uses the action really played next (slides, "SARSA")."""
    run = Run(env, episodes, gamma, **options)
    Q = run.table()
    for s, alpha in run.episodes():
        a = run.explore(s, Q[s])
        while not run.over:
            s2, r, terminated = run.step(a)
            a2 = run.explore(s2, Q[s2])
            target = r if terminated else r + gamma * Q[s2][a2]
            Q[s][a] += alpha * (target - Q[s][a])
            s, a = s2, a2
    return run.estimate()


def expected_sarsa(
    env: gym.Env,
    *,
    episodes: int = 10_000,
    gamma: float = 0.99,
    target_policy: float | ArrayLike | None = None,  # to go off policy: an epsilon, or pi[s, a]
    **options: Any,
) -> Array:
    """The target averages over the next action (slides, "Expected SARSA")."""
    run = Run(env, episodes, gamma, **options)
    Q, pi = run.table(), run.chances if target_policy is None else run.other_policy(target_policy)
    for s, alpha in run.episodes():
        while not run.over:
            a = run.explore(s, Q[s])
            s2, r, terminated = run.step(a)
            target = r if terminated else r + gamma * expectation(pi(s2, Q[s2]), Q[s2])
            Q[s][a] += alpha * (target - Q[s][a])
            s = s2
    return run.estimate()


def double_q_learning(
    env: gym.Env, *, episodes: int = 10_000, gamma: float = 0.99, **options: Any
) -> Array:
    """One table picks the next action and the other values it (slides, "Double Q-Learning").

    The result is the mean of the two.
    """
    run = Run(env, episodes, gamma, **options)
    Q1, Q2 = run.table(), run.table()
    for s, alpha in run.episodes():
        while not run.over:
            a = run.explore(s, [(q1 + q2) / 2 for q1, q2 in zip(Q1[s], Q2[s], strict=True)])
            s2, r, terminated = run.step(a)
            Q, other = (Q1, Q2) if run.rng.random() < 0.5 else (Q2, Q1)
            target = r if terminated else r + gamma * other[s2][argmax(Q[s2], run.rng)]
            Q[s][a] += alpha * (target - Q[s][a])
            s = s2
    return run.estimate()


def q_from_records(
    env: gym.Env,  # gives the table its shape, and is not played
    records: Sequence[Transition],
    *,
    passes: int = 30,
    gamma: float = 0.99,
    alpha: Schedule = (0.5, 0.002),
    seed: int = 0,
) -> Array:
    """Q-learning is off-policy, so it can learn from old episodes (slides, "Q-Learning")."""
    run = Run(env, passes, gamma, alpha=alpha, seed=seed)
    Q, (states, actions) = run.table(), run.shape
    if not records or not all(
        min(s, a, s2) >= 0 and max(s, s2) < states and a < actions for s, a, _, s2, _ in records
    ):
        raise ValueError("records must be (s, a, r, s2, terminated) from this env: use record(env)")
    for step_size in np.geomspace(*run.alphas, passes).tolist():
        for s, a, r, s2, terminated in run.rng.sample(records, len(records)):
            target = r if terminated else r + gamma * max(Q[s2])
            Q[s][a] += step_size * (target - Q[s][a])
    return run.estimate()


def record(
    env: gym.Env, policy: ArrayLike | None = None, *, episodes: int = 1000, seed: int = 0
) -> list[Transition]:
    """Play a fixed policy, or else at random, and keep every (s, a, r, s2, terminated)."""
    run, records = Run(env, episodes, 1, behaviour=policy, seed=seed), []
    Q = run.table()  # all zeros: every action ties
    for s, _ in run.episodes():
        while not run.over:
            a = run.explore(s, Q[s])
            s2, r, terminated = run.step(a)
            records.append((s, a, r, s2, terminated))
            s = s2
    return records


def mc_control(
    env: gym.Env,
    *,
    episodes: int = 10_000,
    gamma: float = 0.99,
    first_visit: bool = True,
    alpha: Schedule | None = None,  # if none, Q is the plain mean of the returns
    return_visits: bool = False,  # return (Q, N), where N counts the returns behind each entry
    **options: Any,
) -> Any:
    """Act on Q for a whole episode, then move Q to the returns seen (slides, "Monte Carlo")."""
    run = Run(env, episodes, gamma, alpha=1 if alpha is None else alpha, **options)
    Q, N = run.table(), np.zeros(run.shape, int)
    for s, step_size in run.episodes():
        pairs, rewards, terminated = run.play_out(s, Q)
        tail = 0 if terminated else max(Q[run.s])  # if time ran out, estimate the rest
        for (s, a), G in visits(pairs, discounted_returns(rewards, gamma, tail), first_visit):
            N[s, a] += 1
            Q[s][a] += (1 / N.item(s, a) if alpha is None else step_size) * (G - Q[s][a])
    return (run.estimate(), N.reshape(run.estimate().shape)) if return_visits else run.estimate()


def mc_prediction(
    env: gym.Env,
    policy: ArrayLike,  # policy[s, a], or one action per state
    *,
    episodes: int = 10_000,
    gamma: float = 0.99,
    first_visit: bool = True,
    action_values: bool = False,  # estimate Q, not V
    **options: Any,
) -> Array:
    """V(s), or Q(s, a), as the mean return that followed it (slides, "Monte Carlo approaches")."""
    if "alpha" in options:
        raise ValueError("mc_prediction takes plain means, so it has no alpha: leave it out")
    run = Run(env, episodes, gamma, behaviour=policy, **options)
    table = run.table(per_action=action_values)  # V is a table with one column
    N = np.zeros(np.shape(table), int)
    for s, _ in run.episodes():
        pairs, rewards, terminated = run.play_out(s, table)
        rest = table[run.s]  # if time ran out, this estimates what would have followed
        V = expectation(run.chances(run.s, rest), rest) if action_values else rest[0]
        tail = 0 if terminated else V
        keys = pairs if action_values else [(s, 0) for s, _ in pairs]
        for (s, a), G in visits(keys, discounted_returns(rewards, gamma, tail), first_visit):
            N[s, a] += 1
            table[s][a] += (G - table[s][a]) / N.item(s, a)
    return run.estimate()


def td_prediction(
    env: gym.Env,
    policy: ArrayLike,
    *,
    episodes: int = 10_000,
    gamma: float = 0.99,
    lam: float = 0.0,  # lambda: 0 is TD(0), and 1 is like Monte Carlo
    alpha: Schedule = (0.1, 0.002),
    **options: Any,
) -> Array:
    """TD(lambda): each error also corrects the states before it (slides, "Time-difference")."""
    check(0, 1, lam=lam)
    run = Run(env, episodes, gamma, alpha=alpha, behaviour=policy, **options)
    V = run.table(per_action=False)  # a table with one column
    for s, step_size in run.episodes():
        traces: dict[int, float] = {}  # only those that have not faded away
        while not run.over:
            s2, r, terminated = run.step(run.explore(s, V[s]))
            td_error = (r if terminated else r + gamma * V[s2][0]) - V[s][0]
            traces[s] = traces.get(s, 0) + 1
            for earlier, z in traces.items():
                V[earlier][0] += step_size * td_error * z
            traces = {key: faded for key, z in traces.items() if (faded := gamma * lam * z) > 1e-12}
            s = s2
    return run.estimate()


def discounted_returns(rewards: Sequence[float], gamma: float, tail: float = 0.0) -> Array:
    """G = r + gamma G' for each step (handbook §3). `tail` is the value after the last."""
    check(0, 1, gamma=gamma)
    backwards = itertools.accumulate(reversed(rewards), lambda G, r: r + gamma * G, initial=tail)
    return np.array([*backwards][:0:-1], float)


def visits(keys: Sequence[Any], returns: Array, first_only: bool) -> Sequence[tuple[Any, float]]:
    every = list(zip(keys, returns.tolist(), strict=True))
    return list(dict(reversed(every)).items()) if first_only else every  # a dict keeps the last


def argmax(q: list[float], rng: random.Random) -> int:
    """The best action, with ties broken at random. Otherwise a table of zeros always goes left."""
    best = max(q)
    if q.count(best) == 1:
        return q.index(best)
    return rng.choice([a for a, value in enumerate(q) if value == best])


def epsilon_greedy(q: Sequence[float], epsilon: float) -> list[float]:
    """The chance of each action. One worth minus infinity is illegal, and has none."""
    best, q = max(q), list(q)
    any_one, best_one = epsilon / (len(q) - q.count(-math.inf)), (1 - epsilon) / q.count(best)
    return [any_one + best_one if x == best else any_one if x > -math.inf else 0 for x in q]


def softmax(q: Sequence[float], tau: float) -> list[float]:
    """The handbook's W (§4.2). Its tau is an exponent, so larger is greedier."""
    best = max(q)
    weights = [math.exp(tau * (x - best)) if x > -math.inf else 0 for x in q]
    total = sum(weights)
    return [weight / total for weight in weights]


def legal_only(chances: list[float], q: list[float]) -> list[float]:
    kept = [p if x > -math.inf else 0 for p, x in zip(chances, q, strict=True)]
    if not (total := sum(kept)):
        raise ValueError("the policy plays only illegal actions in some state: give it a legal one")
    return [p / total for p in kept]


def expectation(chances: list[float], q: list[float]) -> float:
    return sum([p * x for p, x in zip(chances, q, strict=True) if p])


class Run:
    """What the learners share: numbered states and actions, schedules, exploration and the log."""

    def __init__(
        self,
        env: gym.Env,
        episodes: int,
        gamma: float,
        *,
        alpha: Schedule = (0.5, 0.01),  # the step size; a pair falls geometrically over the run
        epsilon: Schedule | None = None,  # (1, 0.1); a pair falls in a line over the first 30%
        tau: float | None = None,  # explore by softmax instead
        behaviour: ArrayLike | None = None,  # or follow this fixed policy[s, a]
        initial: ArrayLike = 0.0,  # the first table, or a number to fill it with
        mask: bool | None = None,  # obey info["action_mask"]: masked entries become -inf
        seed: int = 0,
        log: Callable[..., Any] | None = None,  # log(episode, score, estimate=f); True stops
    ) -> None:
        states: Any = env.observation_space
        actions: Any = env.action_space
        self.is_tuple = isinstance(states, gym.spaces.Tuple)
        parts = list(states) if self.is_tuple else [states]
        for space in (*parts, actions):
            if not isinstance(space, gym.spaces.Discrete):
                advice = "use dqn.py, or round the values into bins"
                raise ValueError(
                    f"tables need Discrete spaces, not {type(space).__name__}: {advice}"
                )
        self.sizes, self.starts = [int(x.n) for x in parts], [int(x.start) for x in parts]
        self.shape, self.first_action = (math.prod(self.sizes), int(actions.n)), int(actions.start)
        if sum(x is not None for x in (epsilon, tau, behaviour)) > 1:
            raise ValueError("give only one of epsilon, tau and a fixed policy")
        if not all(isinstance(x, numbers.Integral) for x in (episodes, seed)):
            raise ValueError(f"episodes and seed must be whole numbers, not {episodes} and {seed}")
        check(0, 1, gamma=gamma)
        check(1, 10**9, episodes=episodes)
        check(0, 10**18, seed=seed, tau=tau)
        check(1, 20_000_000, table_entries=math.prod(self.shape))
        self.alphas = ends("alpha", alpha)
        self.epsilons = ends("epsilon", (1, 0.1) if epsilon is None else epsilon)
        self.env, self.count, self.seed, self.log = env, episodes, int(seed), log
        self.tau, self.initial, self.rng = tau, np.asarray(initial, float), random.Random(int(seed))
        self.behaviour = None if behaviour is None else self.other_policy(behaviour)
        self.mask = env.metadata.get("illegal_actions", False) if mask is None else mask
        self.masked: set[int] = set()
        self.tables: list[Table] = []
        limit = env.spec.max_episode_steps if env.spec else getattr(env, "max_steps", None)
        self.max_steps = limit or 1000  # without one, as on the cliff, a policy can walk for ever

    def table(self, per_action: bool = True) -> Table:
        self.result_shape = (*self.sizes, self.shape[1]) if per_action else tuple(self.sizes)
        if self.initial.shape not in ((), self.result_shape) or not (self.initial < math.inf).all():
            raise ValueError(f"initial must be a number, or numbers of shape {self.result_shape}")
        first = np.full(self.result_shape, self.initial)
        self.tables.append(first.reshape(self.shape[0], -1).tolist())
        self.mask = self.mask and per_action
        return self.tables[-1]

    def estimate(self) -> Array:
        """The table as it stands, as an array that an observation can index."""
        return np.asarray(np.mean(self.tables, axis=0).reshape(self.result_shape))

    def episodes(self) -> Iterator[tuple[int, float]]:
        """Start each episode, and give its first state and its step size."""
        for episode in range(self.count):
            share = episode / max(self.count - 1, 1)
            first, last = self.epsilons
            self.epsilon = first + (last - first) * min(share / 0.3, 1)
            self.observe(*self.env.reset(seed=None if episode else self.seed))
            self.t, self.score, self.over = 0, 0.0, False
            yield self.s, self.alphas[0] ** (1 - share) * self.alphas[1] ** share
            if self.log and self.log(episode + 1, self.score, estimate=self.estimate):
                return

    def step(self, a: int) -> tuple[int, float, bool]:
        """Play an action: the next state, the reward, and whether that was a true ending."""
        observation, reward, terminated, truncated, info = self.env.step(self.first_action + a)
        self.observe(observation, info)
        r = float(reward)
        self.t, self.score = self.t + 1, self.score + r
        self.over = terminated or truncated or self.t >= self.max_steps
        return self.s, r, terminated

    def observe(self, observation: Any, info: dict[str, Any]) -> None:
        if self.is_tuple:
            self.s = 0
            for x, start, size in zip(observation, self.starts, self.sizes, strict=True):
                self.s = self.s * size + int(x) - start
        else:
            self.s = int(observation) - self.starts[0]
        if self.mask and self.s not in self.masked:
            if "action_mask" not in info:
                raise ValueError("this environment gives no action_mask: leave mask out")
            self.masked.add(self.s)
            legal = np.asarray(info["action_mask"], bool)
            for table in self.tables if legal.any() else []:  # an end state may allow nothing
                table[self.s][:] = np.where(legal, table[self.s], -np.inf).tolist()

    def play_out(self, s: int, Q: Table) -> tuple[list[tuple[int, int]], list[float], bool]:
        pairs, rewards = [], []
        while not self.over:
            pairs.append((s, self.explore(s, Q[s])))
            s, r, terminated = self.step(pairs[-1][1])
            rewards.append(r)
        return pairs, rewards, terminated

    def chances(self, s: int, q: list[float]) -> list[float]:
        """The policy that is being played, in state s with values q."""
        if self.behaviour:
            return self.behaviour(s, q)
        return epsilon_greedy(q, self.epsilon) if self.tau is None else softmax(q, self.tau)

    def explore(self, s: int, q: list[float]) -> int:
        """An action drawn from `chances`."""
        if self.behaviour or self.tau is not None or -math.inf in q:
            return self.rng.choices(range(self.shape[1]), self.chances(s, q))[0]
        if self.rng.random() < self.epsilon:  # the same as above, in a fraction of the time
            return int(self.rng.random() * len(q))
        return argmax(q, self.rng)

    def other_policy(self, policy: Any) -> Callable[[int, list[float]], list[float]]:
        """Like `chances`, from an epsilon, from policy[s, a], or from one action per state."""
        pi = np.asarray(policy, float)
        if pi.ndim == 0:
            check(0, 1, target_policy=policy)
            return lambda s, q: epsilon_greedy(q, policy)
        if pi.shape == tuple(self.sizes):
            pi = 1.0 * (pi[..., None] == np.arange(self.shape[1]))
        if (
            pi.shape != (*self.sizes, self.shape[1])
            or pi.min() < 0
            or not np.allclose(pi.sum(axis=-1), 1)
        ):
            raise ValueError(
                f"a policy needs shape {(*self.sizes, self.shape[1])}, with rows that sum to 1"
            )
        rows: Table = pi.reshape(self.shape).tolist()
        return lambda s, q: legal_only(rows[s], q) if -math.inf in q else rows[s]


def ends(name: str, schedule: Any) -> tuple[float, float]:
    first, last = (schedule, schedule) if np.ndim(schedule) == 0 else schedule
    for value in (first, last):
        check(0, 1, **{name: value})
    if name == "alpha" and not first * last > 0:
        raise ValueError("alpha must be above 0, or nothing is learned")
    return float(first), float(last)


def check(low: float, high: float, **settings: float | None) -> None:
    for name, value in settings.items():
        if value is not None and not low <= value <= high:
            raise ValueError(f"{name} must be from {low:,} to {high:,}, not {value}")


def maximisation_bias(trees: int, trials: int = 100_000, seed: int = 0) -> tuple[float, float]:
    """The mean height of the "tallest" of some trees that all have height 0, measured with N(0, 1)
    errors: by the measurement that chose it, and by a second (slides, "Double / Dual Q-Learning").
    """
    check(1, 10**8, trees=trees, trials=trials, measurements=trees * trials)
    first, second = np.random.default_rng(seed).standard_normal((2, trials, trees))
    return first.max(axis=1).mean(), second[np.arange(trials), first.argmax(axis=1)].mean()


# The demos. Each draws on `figure`, and its other parameters are its flags.

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]  # Okabe-Ito
METHODS: dict[str, Callable[..., Array]] = {
    "q-learning": q_learning,
    "double-q": double_q_learning,
    "sarsa": sarsa,
    "expected-sarsa": expected_sarsa,
    "monte-carlo": mc_control,
}
TD_METHODS = list(METHODS)[:4]
mdp: Any = None  # `main` imports mdp.py, if it is there


def trials(
    methods: Sequence[str], settings: dict[str, Any]
) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each method with each combination of the flags' values, and a label and a colour for it."""
    lists = {name: x if isinstance(x, list) else [x] for name, x in settings.items()}
    combinations = itertools.product(methods, *lists.values())
    for (method, *values), colour in zip(combinations, itertools.cycle(COLOURS)):
        chosen = dict(zip(lists, values, strict=True))
        words = [f"{name}={x}" for name, x in chosen.items() if isinstance(settings[name], list)]
        yield ", ".join([method, *words]), colour, chosen


def watch(
    label: str, episodes: int, measure: Callable[[Array], float] | None
) -> tuple[Any, list[float], list[Any]]:
    """A `log` that shows progress, and the lists that it fills: scores, and (episode, measure)."""
    scores, points = [], []

    def log(episode: int, score: float, estimate: Callable[[], Array]) -> None:
        scores.append(score)
        if episode % math.ceil(episodes / 50) == 0 or episode == episodes:
            if measure:
                points.append((episode, measure(estimate())))
            if sys.stdout.isatty():
                print(f"  {label}: {episode / episodes:.0%}", end="\r", flush=True)

    return log, scores, points


def make(name: str, **settings: Any) -> gym.Env:
    try:
        with warnings.catch_warnings(action="ignore"):  # the error says it all
            return gym.make(name, **{key: x for key, x in settings.items() if x is not None})
    except (gym.error.Error, ImportError, TypeError) as error:
        raise ValueError(f"cannot make {name}: {str(error).split(' was raised')[0]}") from error


def compare(
    figure: Any, env: Any, method: Sequence[str], episodes: int, **settings: Any
) -> dict[str, Array]:
    """Train each method. Plot its scores while it explores and, given a model, its greedy score."""
    world: Any = mdp.from_gym(env) if mdp and hasattr(env.unwrapped, "P") else None
    limit = env.spec.max_episode_steps or 200
    panels, tables = figure.subplots(2 if world else 1, sharex=True, squeeze=False)[:, 0], {}

    def exact_score(Q: Array) -> float:
        return float(world.start @ mdp.evaluate_policy(world, Q.argmax(axis=1), 1, horizon=limit))

    best = world.start @ mdp.value_iteration(world, 1, horizon=limit)[0] if world else 0
    for label, colour, chosen in trials(method, settings):
        if chosen.pop("random", False):
            shape = Run(env, 1, 1)
            chosen["behaviour"] = np.full((*shape.sizes, shape.shape[1]), 1 / shape.shape[1])
        log, scores, points = watch(label, episodes, exact_score if world else None)
        tables[label] = METHODS[label.split(",")[0]](env, episodes=episodes, log=log, **chosen)
        blocks = np.array_split(scores, min(episodes, 50))
        panels[0].plot(
            np.cumsum([*map(len, blocks)]), [*map(np.mean, blocks)], color=colour, label=label
        )
        greedy = f"; greedy, exactly {points[-1][1]:.4f} (optimum {best:.4f})" if world else ""
        print(f"  {label:<16} last episodes, exploring {blocks[-1].mean():.3f}{greedy}", flush=True)
        if world:
            panels[1].plot(*np.transpose(points), color=colour)
    usual = {"alpha": "0.5 to 0.01", "epsilon": "1 to 0.1", "gamma": "0.99"}
    given = {*settings, *(["epsilon"] if {"tau", "random"} & {*settings} else [])}
    words = [
        f"{name} {x}"
        for name, x in usual.items()
        if name not in given and "monte-carlo" not in method
    ]
    panels[0].set(ylabel="mean score while exploring", title=", ".join([env.spec.id, *words]))
    if world:
        panels[1].axhline(best, color="grey", linestyle="--", label=f"optimum, {best:.4f}")
        panels[1].set_ylabel(f"greedy policy's exact score\nwithin {limit} steps")
    for axes in panels:
        if axes.get_ylim()[0] < -150:  # early disasters would flatten everything else
            axes.set_yscale("symlog", linthresh=20)
            axes.set_ylim(top=max(best, 0) + 5 if world else None)
    panels[-1].set_xlabel("episode")
    figure.legend(loc="outside lower center", ncols=2, fontsize="small")
    return tables


def demo_control(
    figure: Any,
    env: str = "FrozenLake-v1",
    slippery: bool | None = None,
    method: Sequence[str] = TD_METHODS,
    episodes: int = 10_000,
    **settings: Any,
) -> None:
    """The control methods on FrozenLake, or on any --env."""
    compare(figure, make(env, is_slippery=slippery), method, episodes, **settings)


def demo_taxi(
    figure: Any, method: Sequence[str] = TD_METHODS, episodes: int = 10_000, **settings: Any
) -> None:
    """The same on Taxi."""
    compare(figure, make("Taxi-v4"), method, episodes, **settings)


def demo_cliff(
    figure: Any,
    method: Sequence[str] = ("q-learning", "sarsa"),
    episodes: int = 3000,
    **settings: Any,
) -> None:
    """Q-learning walks along the edge; SARSA, which allows for its own slips, keeps away."""
    env, (curves, picture) = make("CliffWalking-v1"), figure.subfigures(2, height_ratios=[2.6, 1])
    axes = picture.subplots()
    for i, (label, Q) in enumerate(compare(curves, env, method, episodes, **settings).items()):
        path = [env.reset()[0]]
        while path[-1] != 47 and len(path) < 48:
            path.append(env.step(Q[path[-1]].argmax())[0])
        cells = [*"." * 36, "S", *"#" * 10, "G"]
        for s in path[1:-1]:
            cells[s] = "^>v<"[Q[s].argmax()]
        print(
            f"  {label}:", *("    " + " ".join(row) for row in np.reshape(cells, (4, 12))), sep="\n"
        )
        rows, columns = np.array(np.divmod(path, 12)) + 0.08 * i
        axes.plot(columns, rows, color=COLOURS[i % len(COLOURS)], linewidth=2)
    axes.fill_between([0.5, 10.5], 2.5, 3.5, color="lightgrey")
    for column, name in ((0, "start"), (5.5, "cliff"), (11, "goal")):
        axes.text(column, 3.35, name, ha="center")
    axes.set(xlim=(-0.5, 11.5), ylim=(3.5, -0.5), xticks=[], yticks=[], title="greedy paths")


def demo_robot(figure: Any, episodes: int = 20_000, **settings: Any) -> None:
    """Monte Carlo control on the 3x4 robot, with its visit counts (needs mdp.py)."""
    if mdp is None:
        raise ValueError("the robot lives in mdp.py: copy it beside this file")
    world = mdp.robot()
    usual = {"gamma": 0.9} if "tau" in settings else {"gamma": 0.9, "epsilon": 0.3}
    runs = list(trials(["monte-carlo"], usual | settings))
    for row, (label, _, chosen) in zip(
        figure.subplots(len(runs), 2, squeeze=False), runs, strict=True
    ):
        Q, N = mc_control(mdp.Simulator(world), episodes=episodes, return_visits=True, **chosen)
        results = {
            label: (Q.max(axis=1), np.eye(4)[Q.argmax(axis=1)]),
            "exact optimum": mdp.value_iteration(world, chosen["gamma"]),
        }
        for axes, (name, (V, policy)) in zip(row, results.items(), strict=True):
            print(f"  {name}:\n{mdp.as_text(world, V, policy)}")
            mdp.draw(axes, world, V, policy)
            axes.set_title(name)
        print(f"  visits to the least tried action:\n{mdp.as_text(world, N.min(axis=1), digits=0)}")
    figure.set_figheight(3.3 * len(runs))


def demo_prediction(
    figure: Any,
    lam: Sequence[float] = (0, 0.5, 0.9),
    alpha: Any = (0.1, 0.002),
    gamma: Any = 0.99,
    episodes: int = 20_000,
    seed: int = 0,
) -> None:
    """The value of random play on FrozenLake: Monte Carlo against TD(lambda)."""
    env, policy, axes = make("FrozenLake-v1"), np.full((16, 4), 0.25), figure.subplots()
    runs = [
        *trials(["monte-carlo"], {"gamma": gamma}),
        *trials(["td"], {"lam": [*lam], "alpha": alpha, "gamma": gamma}),
    ]
    for (label, _, chosen), colour in zip(runs, itertools.cycle(COLOURS)):
        exact = mdp.evaluate_policy(mdp.from_gym(env), policy, chosen["gamma"]) if mdp else None

        def measure(V: Array, exact: Any = exact) -> float:
            return float(V[14] if exact is None else np.sqrt(np.mean((V - exact) ** 2)))

        log, _, points = watch(label, episodes, measure)
        predict: Any = td_prediction if "lam" in chosen else mc_prediction
        V = predict(env, policy, episodes=episodes, seed=seed, log=log, **chosen)
        truth = "" if exact is None else f" (exactly {exact[0]:.4f}, {exact[14]:.4f})"
        print(f"  {label:<14} v(0), v(14) = {V[0]:.4f}, {V[14]:.4f}{truth}", flush=True)
        axes.plot(*np.transpose(points), color=colour, label=label)
    name = "root mean square error of V" if mdp else "V(14)"
    axes.set(xlabel="episode", ylabel=name, ylim=0, title="FrozenLake under the uniform policy")
    axes.legend()


def demo_bias(figure: Any, seed: int = 0) -> None:
    """The largest of several noisy estimates is too large; a second estimate is not."""
    check(0, 10**18, seed=seed)
    trees, axes = range(1, 11), figure.subplots()
    one, two = np.transpose([maximisation_bias(n, seed=seed) for n in trees])
    axes.plot(trees, one, "o-", color=COLOURS[0], label="one measurement chooses and values (Q)")
    axes.plot(trees, two, "o-", color=COLOURS[1], label="one chooses, another values (Double Q)")
    axes.plot(2, math.pi**-0.5, "kx", markersize=12, label="exact for two: 1/sqrt(pi)")
    axes.axhline(0, color="grey", linestyle="--", label="the true height")
    axes.set(xlabel="trees, all of height 0", ylabel="mean height given to the tallest")
    axes.legend()
    for n in (2, 10):
        print(f"  {n:2} trees: {one[n - 1]:.3f} with one measurement, {two[n - 1]:z.3f} with two")


def schedule(text: str) -> Schedule:
    first, _, last = text.partition(":")
    return (float(first), float(last)) if last else float(first)


def whole(text: str) -> int:
    if not float(text).is_integer():
        raise ValueError(text)
    return int(float(text))  # so that 1e4 is a number too


def parse(demos: dict[str, Callable[..., None]]) -> dict[str, Any]:
    parser = argparse.ArgumentParser(
        usage=argparse.SUPPRESS,
        description=__doc__.split("\n\nCopy")[0].replace("§", "section "),
        epilog="demos:\n"
        + "\n".join(f"  {name:<12}{demo.__doc__}" for name, demo in demos.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.error = lambda message: sys.exit(f"error: {message}")  # type: ignore[method-assign]
    add = parser.add_argument
    add("demo", nargs="?", default="control", choices=demos, metavar="DEMO", help="(control)")
    add("--method", nargs="+", choices=METHODS, metavar="NAME", help=", ".join(METHODS))
    add("--alpha", nargs="+", type=schedule, metavar="X", help="step size or FIRST:LAST (0.5:0.01)")
    add("--epsilon", nargs="+", type=schedule, metavar="X", help="likewise for exploring (1:0.1)")
    add("--tau", nargs="+", type=float, metavar="X", help="explore by softmax(tau Q) instead")
    add("--random", action="store_const", const=True, help="or learn from purely random play")
    add("--gamma", nargs="+", type=float, metavar="X", help="the discount (0.99)")
    add("--initial", nargs="+", type=float, metavar="X", help="the first Q (0)")
    add("--target-policy", nargs="+", type=float, metavar="X", help="expected-sarsa: this epsilon")
    add("--lam", nargs="+", type=float, metavar="X", help="prediction: lambda")
    add("--mask", action="store_const", const=True, help="obey the environment's action_mask")
    add("--env", metavar="ID", help="control: any Gymnasium id with discrete states")
    add("--slippery", action=argparse.BooleanOptionalAction, help="control: is_slippery")
    add("--episodes", type=whole, metavar="N", help="per curve")
    add("--seed", type=whole, metavar="N", help="(0)")
    add("--out", type=Path, default=Path("figures"), metavar="DIR", help="(figures)")
    flags = {name: value for name, value in vars(parser.parse_args()).items() if value is not None}
    takes = ["demo", "out", *inspect.signature(demos[flags["demo"]]).parameters]
    if "settings" in takes:
        takes += inspect.signature(Run).parameters.keys() - {"env"}
    if "method" in takes:
        takes += ["random"] + ["target_policy"] * (flags.get("method") == ["expected-sarsa"])
    for name in set(flags).difference(takes):
        parser.error(f"--{name.replace('_', '-')} has no effect on this demo or method: see --help")
    return flags


def main() -> None:
    global mdp
    demos = {name[5:]: demo for name, demo in globals().items() if name.startswith("demo_")}
    flags = parse(demos)
    name, out = flags.pop("demo"), flags.pop("out")
    try:
        import mdp
    except ModuleNotFoundError:
        print("With mdp.py beside this file, each result would stand beside the exact one.")
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 8 if name == "cliff" else 6.5), layout="constrained")
    print(f"{name}: {demos[name].__doc__}", flush=True)
    try:
        out.mkdir(parents=True, exist_ok=True)
        demos[name](figure, **flags)
        figure.savefig(out / f"tabular-{name}.png")
    except ValueError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: cannot write to {out} ({error.strerror}): choose another --out")
    except KeyboardInterrupt:
        sys.exit(130)
    print(f"  figure: {out / f'tabular-{name}.png'}")


if __name__ == "__main__":
    main()
