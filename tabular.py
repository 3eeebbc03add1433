"""Learning tables from experience (slides, sections 5, 7 and 8; handbook §3 and §4): Monte Carlo,
TD(lambda), Q-learning, SARSA and their kin. Each method plays one episode, and updates its table.

  python tabular.py                        the control methods on FrozenLake, beside the optimum
  python tabular.py taxi --method q-learning --alpha 0.05 0.5 0.5:0.01     a curve for each value
  python tabular.py control --method q-learning --tau 20     the handbook's softmax
  python tabular.py cliff --watch          in a window, at an update a key
  python tabular.py --env MountainCar --bins 20     a table for continuous observations

Copy this file alone. In homework:

    import gymnasium as gym
    import tabular

    env = gym.make("FrozenLake-v1")
    Q = tabular.q_learning(env, episodes=2000, gamma=0.99, alpha=0.1, epsilon=(1.0, 0.1), seed=0)
    print(Q.argmax(axis=1).reshape(4, 4))  # 0 is left, 1 down, 2 right, 3 up

Every learner that plays also takes the options of `Run`, such as `episodes` and `seed`.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

import gymnasium as gym

# Part 1: the lesson

Env = Any  # a Gymnasium environment
Row = list[float]  # a number for each action
Table = dict[Any, Row]  # Q[s][a]
Values = dict[Any, float]  # V[s]
Act = Callable[[Row, float, Random], int]  # a way to explore, such as `choose`


def argmax(q: Row, rng: Random) -> int:
    """The best action, with ties broken at random. Otherwise a table of zeros always goes left."""
    best = max(q)
    if q.count(best) == 1:
        return q.index(best)
    return rng.choice([a for a, value in enumerate(q) if value == best])


def choose(q: Row, epsilon: float, rng: Random) -> int:
    """With chance epsilon any action, otherwise the best."""
    if rng.random() < epsilon:
        return int(rng.random() * len(q))
    return argmax(q, rng)


def epsilon_greedy(q: Row, epsilon: float) -> Row:
    """The chance that `choose` gives to each action. Tied actions share alike."""
    best = max(q)
    any_one, best_one = epsilon / len(q), (1 - epsilon) / q.count(best)
    return [any_one + best_one if value == best else any_one for value in q]


def softmax(q: Row, tau: float) -> Row:
    """The handbook's chances (§4.2). Its tau is an exponent, so larger is greedier."""
    best = max(q)
    weights = [math.exp(tau * (value - best)) for value in q]  # the same chances, with no overflow
    total = sum(weights)
    return [weight / total for weight in weights]


def expectation(chances: Row, q: Row) -> float:
    return sum([p * q[a] for a, p in enumerate(chances)])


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
    act: Act = choose,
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
    env: Env, Q: Table, rng: Random, alpha: float, epsilon: float, gamma: float, act: Act = choose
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
    env: Env, Q: Table, rng: Random, alpha: float, epsilon: float, gamma: float, act: Act = choose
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
    act: Act = choose,
    pi: Callable[[Row, float], Row] = epsilon_greedy,  # the policy whose values are learned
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


def double_q_episode(
    env: Env,
    Q1: Table,
    Q2: Table,
    rng: Random,
    alpha: float,
    epsilon: float,
    gamma: float,
    act: Act = choose,
) -> None:
    """One table picks the next action and the other values it (slides, "Double Q-Learning")."""
    s, _ = env.reset()
    over = False
    while not over:
        a = act([(q1 + q2) / 2 for q1, q2 in zip(Q1[s], Q2[s], strict=True)], epsilon, rng)
        s2, r, terminated, truncated, _ = env.step(a)
        Q, other = (Q1, Q2) if rng.random() < 0.5 else (Q2, Q1)
        target = r if terminated else r + gamma * other[s2][argmax(Q[s2], rng)]
        Q[s][a] += alpha * (target - Q[s][a])
        s, over = s2, terminated or truncated


def main() -> None:
    """Q-learning on FrozenLake, with a step size and an exploration that both fall."""
    env, rng, episodes = gym.make("FrozenLake-v1"), Random(0), 10_000
    env.reset(seed=0)
    Q: Table = defaultdict(lambda: [0.0] * 4)
    for episode in range(episodes):
        done = episode / episodes
        alpha, epsilon = 0.5 * 0.02**done, max(1 - 3 * done, 0.1)
        q_learning_episode(env, Q, rng, alpha, epsilon, gamma=0.99)
    wins = sum(sum(play(env, lambda s: argmax(Q[s], rng))[1]) for _ in range(1000))
    print(f"Q-learning wins {wins:.0f} of 1000 games of FrozenLake; the best policy, about 740")


# Part 2: the same episodes as calls that return arrays, with schedules, legal moves and bins

import bisect
import contextlib
import functools
import inspect
import itertools
import numbers
import sys
from collections.abc import Iterator

import numpy as np
from gymnasium import spaces
from gymnasium.envs.toy_text import TaxiEnv
from numpy.typing import ArrayLike

Array = np.ndarray
Transition = tuple[int, int, float, int, bool]
Rate = float | tuple[float, float] | None  # a constant, or (first, last)

ALPHA = 0.5, 0.01  # a pair falls geometrically over the run
EPSILON = 1.0, 0.1  # a pair falls in a line over the first 30% of it
# With no known time limit, a policy can walk for ever. Once an episode has lasted PATIENCE steps,
# which leaves room for an environment that keeps its own time, the rest are cut at CUT.
PATIENCE, CUT = 10_000, 1000


def q_learning(
    env: Env, *, gamma: float = 0.99, alpha: Rate = ALPHA, epsilon: Rate = None, **options: Any
) -> Array:
    run = Run(env, gamma, alpha, epsilon, **options)
    for rates in run:
        q_learning_episode(run.game, run.table, run.rng, *rates, gamma, run.act)
    return run.estimate()


def sarsa(
    env: Env, *, gamma: float = 0.99, alpha: Rate = ALPHA, epsilon: Rate = None, **options: Any
) -> Array:
    run = Run(env, gamma, alpha, epsilon, **options)
    for rates in run:
        sarsa_episode(run.game, run.table, run.rng, *rates, gamma, run.act)
    return run.estimate()


def double_q_learning(
    env: Env, *, gamma: float = 0.99, alpha: Rate = ALPHA, epsilon: Rate = None, **options: Any
) -> Array:
    """The result is the mean of the two tables."""
    run = Run(env, gamma, alpha, epsilon, **options)
    run.tables.append(Store(run.table.first, run.table.report))
    for rates in run:
        double_q_episode(run.game, run.table, run.tables[1], run.rng, *rates, gamma, run.act)
    return run.estimate()


def expected_sarsa(
    env: Env,
    *,
    gamma: float = 0.99,
    alpha: Rate = ALPHA,
    epsilon: Rate = None,
    target_policy: float | ArrayLike | None = None,  # to go off policy: an epsilon, or pi[s, a]
    **options: Any,
) -> Array:
    run = Run(env, gamma, alpha, epsilon, **options)
    pi = run.chances if target_policy is None else run.fixed(target_policy)
    for rates in run:
        expected_sarsa_episode(run.game, run.table, run.rng, *rates, gamma, run.act, pi)
    return run.estimate()


def mc_control(
    env: Env,
    *,
    gamma: float = 0.99,
    alpha: Rate = None,  # if none, Q is the plain mean of the returns
    epsilon: Rate = None,
    first_visit: bool = True,
    return_visits: bool = False,  # return (Q, N), where N counts the returns behind each entry
    **options: Any,
) -> Any:
    run = Run(env, gamma, alpha, epsilon, **options)
    Q, N = run.table, run.counts
    for rates in run:
        mc_control_episode(run.game, Q, N, run.rng, *rates, gamma, run.act, first_visit)
    return (run.estimate(), N.array().reshape(run.shape)) if return_visits else run.estimate()


def mc_prediction(
    env: Env,
    policy: ArrayLike,  # policy[s, a], or one action per state
    *,
    gamma: float = 0.99,
    first_visit: bool = True,
    action_values: bool = False,  # estimate Q, not V
    **options: Any,
) -> Array:
    if "alpha" in options:
        raise ValueError("mc_prediction takes plain means, so it has no alpha: leave it out")
    run = Run(env, gamma, behaviour=policy, per_action=action_values, **options)
    tables = run.game, run.table, run.counts

    def value(q: Row) -> float:
        return expectation(run.chances(q, 0), q)

    for rates in run:
        if action_values:  # Monte Carlo control, held to the policy
            mc_control_episode(*tables, run.rng, *rates, gamma, run.act, first_visit, value)
        else:
            mc_prediction_episode(*tables, run.policy, gamma, first_visit)
    return run.estimate()


def td_prediction(
    env: Env,
    policy: ArrayLike,
    *,
    gamma: float = 0.99,
    alpha: Rate = (0.1, 0.002),
    lam: float = 0.0,  # lambda: 0 is TD(0), and 1 is like Monte Carlo
    **options: Any,
) -> Array:
    check(0, 1, lam=lam)
    run = Run(env, gamma, alpha, behaviour=policy, per_action=False, **options)
    for step_size, _ in run:
        td_episode(run.game, run.table, run.policy, step_size, gamma, lam)
    return run.estimate()


def evaluate(
    env: Env,
    Q: ArrayLike = 0.0,
    *,
    episodes: int = 100,
    gamma: float = 1.0,
    seed: int = 0,
    mask: bool | None = None,
) -> Array:
    """The returns of greedy play among the legal actions. With no Q, that is random play."""
    run = Run(env, gamma, episodes=episodes, initial=Q, seed=seed, mask=mask)
    games = (play(run.game, lambda s: argmax(run.table[s], run.rng)) for _ in run)
    return np.array([returns(rewards, gamma)[0] for _, rewards, _, _ in games])


def record(
    env: Env, policy: ArrayLike | None = None, *, episodes: int = 1000, seed: int = 0
) -> list[Transition]:
    """Play a fixed policy, or else at random, and keep every (s, a, r, s2, terminated)."""
    run, records = Run(env, 1, episodes=episodes, behaviour=policy, per_action=False, seed=seed), []
    for _ in run:
        s, over = run.game.reset()[0], False
        while not over:
            s2, r, terminated, truncated, _ = run.game.step(run.policy(s))
            records.append((s, run.game.a, r, s2, terminated))
            s, over = s2, terminated or truncated
    return records


def q_from_records(
    env: Env,  # gives the table its shape, and is not played
    records: Sequence[Transition],
    *,
    passes: int = 30,
    gamma: float = 0.99,
    alpha: Rate = (0.5, 0.002),
    seed: int = 0,
) -> Array:
    """Q-learning is off-policy, so it can learn from old episodes (slides, "Q-Learning")."""
    run = Run(env, gamma, alpha, episodes=passes, seed=seed)
    Q, states, actions = run.table, range(math.prod(run.game.sizes)), run.game.actions
    fit = [s in states and s2 in states and a in actions for s, a, _, s2, _ in records]
    if not fit or not all(fit) or not all(math.isfinite(r) for _, _, r, _, _ in records):
        raise ValueError("records must be (s, a, r, s2, terminated) from this env: use record(env)")
    if run.game.mask is not False and "action_mask" in env.reset(seed=int(seed))[1]:
        for s, *_ in records:  # records hold no masks, so only what was played counts as legal
            Q[s] = [-math.inf] * len(actions)
        for s, a, *_ in records:
            Q[s][a] = 0.0
    for step_size, _ in run:
        for s, a, r, s2, terminated in run.rng.sample(records, len(records)):
            q_learning_update(Q, s, a, r, s2, terminated, step_size, gamma)
    return run.estimate()


def discounted_returns(rewards: Sequence[float], gamma: float, tail: float = 0.0) -> Array:
    check(0, 1, gamma=gamma)
    return np.array(returns(rewards, gamma, tail), float)


def maximisation_bias(trees: int, trials: int = 100_000, seed: int = 0) -> tuple[float, float]:
    """The mean height of the "tallest" of some trees that all have height 0, measured with N(0, 1)
    errors: by the measurement that chose it, and by a second (slides, "Double / Dual Q-Learning").
    """
    check(1, 10**8, trees=trees, trials=trials, measurements=trees * trials)
    check(0, 10**18, seed=seed)
    first, second = np.random.default_rng(seed).standard_normal((2, trials, trees))
    return first.max(axis=1).mean(), second[np.arange(trials), first.argmax(axis=1)].mean()


class Run:
    """What the learners share: the tables, the schedules, the way to explore, and the logs."""

    def __init__(
        self,
        env: Env,
        gamma: float,
        alpha: Rate = None,
        epsilon: Rate = None,  # if none, EPSILON
        *,
        episodes: int = 10_000,
        tau: float | None = None,  # explore by softmax instead
        behaviour: ArrayLike | None = None,  # or follow this fixed policy[s, a]
        initial: ArrayLike | None = None,  # the first table, or a number; 0, except on Bins
        mask: bool | None = None,  # obey info["action_mask"]; if none, everywhere but on Taxi
        seed: int = 0,
        log: Callable[..., Any] | None = None,  # log(episode, score, estimate=f); True stops
        log_update: Callable[..., Any] | None = None,  # (run, s, a, old, new), as Q changes
        per_action: bool = True,  # the tables are of Q, not V
    ) -> None:
        if sum(x is not None for x in (epsilon, tau, behaviour)) > 1:
            raise ValueError("give only one of epsilon, tau and a fixed policy")
        if not all(isinstance(x, numbers.Integral) for x in (episodes, seed)):
            raise ValueError(f"episodes and seed must be whole numbers, not {episodes} and {seed}")
        if log_update and not per_action:
            raise ValueError("log_update follows tables of Q, not of V: use log")
        check(0, 1, gamma=gamma)
        check(1, 10**9, episodes=episodes)
        check(0, 10**18, seed=seed, tau=tau)
        self.episodes, self.rng, self.log = episodes, Random(int(seed)), log
        self.alphas = None if alpha is None else ends("alpha", alpha)
        self.epsilons = ends("epsilon", EPSILON if epsilon is None else epsilon)
        self.game = game = Game(env, int(seed), mask, per_action)
        self.shape = (*game.sizes, len(game.actions)) if per_action else game.sizes
        if initial is None:
            initial = first_value(env, gamma) if behaviour is None else 0.0
        first = np.asarray(initial, float)
        if first.shape not in ((), self.shape) or not (first < math.inf).all():
            raise ValueError(f"initial must be a number, or numbers of shape {self.shape}")
        flat = (-1, len(game.actions)) if per_action else (-1,)
        first = np.full(self.shape, np.nan_to_num(first, neginf=0)).reshape(flat)
        self.table = Store(first, log_update and functools.partial(log_update, self))
        self.tables, self.counts = [self.table], Store(np.zeros(first.shape, int))
        self.chances: Callable[[Row, float], Row] = epsilon_greedy
        if tau is not None:
            self.chances = lambda q, _: softmax(q, tau)
        if behaviour is not None:
            self.chances = self.fixed(behaviour)
        self.act: Act = choose if self.chances is epsilon_greedy else self.draw

    def __iter__(self) -> Iterator[tuple[Any, float]]:
        """The alpha and epsilon of each episode."""
        first, last = self.epsilons
        for k in range(self.episodes):
            done = k / max(self.episodes - 1, 1)
            alpha = self.alphas and self.alphas[0] ** (1 - done) * self.alphas[1] ** done
            self.rates = alpha, first + (last - first) * min(done / 0.3, 1)
            yield self.rates
            if self.log and self.log(k + 1, self.game.score, estimate=self.estimate):
                return

    def estimate(self) -> Array:
        """The table so far, with an axis per counter. An action that was never legal is -inf."""
        result = np.mean([table.array() for table in self.tables], axis=0)
        for s, legal in self.game.ever_legal.items():
            result[s, [a for a in self.game.actions if a not in legal]] = -np.inf
        return result.reshape(self.shape)

    def draw(self, q: Row, epsilon: float, rng: Random) -> int:
        return rng.choices(range(len(q)), self.chances(q, epsilon))[0]

    def policy(self, s: int) -> int:
        """An action for a learner that has no Q."""
        return self.act([0.0] * len(self.game.legal), 0, self.rng)

    def fixed(self, policy: Any) -> Callable[[Row, float], Row]:
        """Like `chances`, from an epsilon, from policy[s, a], or from one action per state."""
        game, pi = self.game, np.asarray(policy, float)
        if pi.ndim == 0:
            check(0, 1, target_policy=policy)
            return lambda q, _: epsilon_greedy(q, policy)
        if pi.shape == game.sizes:
            pi = 1.0 * (pi[..., None] == game.actions)
        shape = (*game.sizes, len(game.actions))
        if pi.shape != shape or pi.min() < 0 or not np.allclose(pi.sum(axis=-1), 1):
            raise ValueError(f"a policy needs shape {shape}, with rows that sum to 1")
        rows = Store(pi.reshape(-1, shape[-1]))

        def chances(q: Row, _: float) -> Row:
            if game.legal == game.actions:
                return rows[game.s]
            kept = rows[game.s, game.legal]
            if not any(kept):
                raise ValueError(f"the policy has no legal action in state {game.s}: give it one")
            return [p / sum(kept) for p in kept]

        return chances


class Store(dict):
    """A table whose rows are lists, which for one entry at a time are faster than arrays.

    table[s] is the row of state s, and table[s, legal] is a view of it for those actions.
    """

    def __init__(self, first: Array, report: Callable | None = None) -> None:
        self.first, self.report = first, report

    def __missing__(self, key: Any) -> Any:
        if isinstance(key, tuple):
            s, legal = key
            row = self[s]
            return Hooked([row[a] for a in legal], lambda i, _, new: row.__setitem__(legal[i], new))
        row = self.first[key].tolist()
        if self.report:
            row = Hooked(row, functools.partial(self.report, key))
        return self.setdefault(key, row)

    def array(self) -> Array:
        result = self.first.copy()
        if self:
            result[list(self)] = list(self.values())
        return result


class Hooked(list):
    """A row that calls hook(i, old, new) after each write."""

    def __init__(self, row: Row, hook: Callable) -> None:
        self.extend(row)
        self.hook = hook

    def __setitem__(self, i: Any, new: Any) -> None:
        old = self[i]
        list.__setitem__(self, i, new)
        self.hook(i, old, new)


class Game(gym.Env):
    """An environment as Part 1 needs it: numbered states, legal actions only, and an end in time.

    Where some actions are illegal, the state is (s, legal), and action i stands for legal[i].
    """

    def __init__(self, env: Env, seed: int, mask: bool | None, per_action: bool) -> None:
        space = env.action_space
        if not isinstance(space, spaces.Discrete):
            advice = "use environments.NumberedActions(env)"
            if isinstance(space, spaces.Box):
                advice = "use gym.wrappers.DiscretizeAction(env, 5)"
            raise ValueError(f"a table needs Discrete actions, not {space}: {advice}")
        self.first_action, self.actions = int(space.start), tuple(range(space.n))
        if isinstance(env.observation_space, spaces.Dict | spaces.MultiBinary):
            env = gym.wrappers.FlattenObservation(env)
        self.lows, self.sizes = counters(env.observation_space)
        if math.prod(self.sizes) * len(self.actions) > 20_000_000:
            advice = "use fewer bins or a smaller observation, or else dqn.py"
            raise ValueError(f"the table would have over 20,000,000 entries: {advice}")
        self.env, self.seed, self.per_action = env, seed, per_action
        self.mask = bool(mask) if isinstance(env.unwrapped, TaxiEnv) else mask  # there it is advice
        self.limit = math.inf if has_time_limit(env) else PATIENCE
        self.episode, self.score = 0, 0.0
        self.numbers: dict[Any, int] = {}
        self.ever_legal: dict[int, set[int]] = defaultdict(set)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        self.episode, self.t, self.score, self.terminated = self.episode + 1, 0, 0.0, False
        try:
            observation, info = self.env.reset(seed=self.seed if self.episode == 1 else None)
            if "action_mask" not in info and self.mask:
                raise ValueError("this environment gives no action_mask: leave mask out")
        except (TypeError, ValueError):
            refuse_old_interface(self.env.unwrapped)
            raise
        return self.observe(observation, info, truncated=False), info

    def step(self, i: int) -> tuple[Any, float, bool, bool, dict]:
        self.a = self.legal[i]
        try:
            outcome = self.env.step(self.first_action + self.a)
            observation, reward, self.terminated, truncated, info = outcome
        except ValueError:
            refuse_old_interface(self.env.unwrapped)
            raise
        self.r = r = float(reward)
        self.t += 1
        self.score += r
        if not math.isfinite(r):
            raise ValueError(f"the reward is {r} {self.when()}: make it a finite number")
        if self.t >= self.limit and not (self.terminated or truncated):
            truncated, self.limit = True, CUT
        return self.observe(observation, info, truncated), r, self.terminated, truncated, info

    def observe(self, observation: Any, info: dict, truncated: bool) -> Any:
        key = observation
        if type(key) is not int and type(key) is not tuple:
            key = tuple(np.ravel(key).tolist())
        if key not in self.numbers:
            self.numbers[key] = self.number(observation)
        self.s, self.legal = self.numbers[key], self.actions
        if "action_mask" in info and self.mask is not False and not self.terminated:
            mask = np.ravel(info["action_mask"]).tolist()
            if len(mask) != len(self.actions) or not (any(mask) or truncated):
                advice = f"give {len(self.actions)} flags, with a 1 unless the episode is over"
                raise ValueError(f"the action_mask is {mask} {self.when()}: {advice}")
            self.legal = tuple(itertools.compress(self.actions, mask)) or self.actions
            if self.per_action:
                self.ever_legal[self.s].update(self.legal)
        elif self.s in self.ever_legal and not self.terminated:
            self.ever_legal[self.s].update(self.actions)
        if self.per_action and len(self.legal) < len(self.actions):
            return self.s, self.legal
        return self.s

    def number(self, observation: Any) -> int:
        values = np.ravel(observation)
        if len(values) == len(self.sizes):
            index = values - self.lows
            if ((index >= 0) & (index < self.sizes) & (index == index.round())).all():
                return int(np.ravel_multi_index(tuple(index.astype(int)), self.sizes))
        space = self.env.observation_space
        raise ValueError(f"the observation {observation} {self.when()} is outside {space}")

    def when(self) -> str:
        return f"at step {self.t} of episode {self.episode}"


class Bins(gym.ObservationWrapper):
    """Cuts each number of a Box into equal bins, so that a table can hold it.

    Where the Box has no bound, the bins cover 98% of random play, and the outer two take the rest.
    """

    def __init__(self, env: Env, bins: int) -> None:
        super().__init__(env)
        box = env.observation_space
        if not isinstance(box, spaces.Box):
            raise ValueError(f"bins are for a Box of numbers, not {box}: leave them out")
        if not isinstance(bins, numbers.Integral) or not 2 <= bins <= 10**6:
            raise ValueError(f"bins must be a whole number from 2 to 1,000,000, not {bins}")
        observations, rewards = random_play(env)
        self.mean_reward: float = float(np.mean(rewards))
        bounds = np.array([box.low.ravel(), box.high.ravel()], float)
        unbounded = abs(bounds) > 1e18  # the largest float or integer often stands for infinity
        bounds[unbounded] = np.quantile(observations, [0.01, 0.99], axis=0)[unbounded]
        self.edges: list[list[float]] = np.linspace(*bounds, bins + 1)[1:-1].T.tolist()
        self.observation_space = spaces.MultiDiscrete([bins] * len(self.edges))

    def observation(self, observation: Any) -> Any:
        values = np.ravel(observation).tolist()
        if not math.isfinite(sum(values)):
            return observation  # left for the learner to refuse, since it knows the step
        return tuple(map(bisect.bisect, self.edges, values))


def random_play(env: Env) -> tuple[Array, list[float]]:
    """The observations and rewards of 5,000 steps or more. A fixed seed keeps the bins the same."""
    seen, rewards = [], list[float]()

    def keep(observation: Any) -> Any:
        seen.append(np.array(observation, float).ravel())
        if not np.isfinite(seen[-1]).all():
            raise ValueError(f"the observation is {observation} {run.game.when()}: make it finite")
        return 0

    run = Run(gym.wrappers.TransformObservation(env, keep, spaces.Discrete(1)), gamma=1)
    while len(rewards) < 5000:
        rewards += play(run.game, run.policy)[1]
    return np.array(seen), rewards


def first_value(env: Env, gamma: float) -> float:
    """Where Q starts: at 0, or on bins at what random play would earn if it never ended.

    Bins blur states, and from too low a start they keep to the first action that pays.
    """
    if isinstance(env, Bins):
        return max(env.mean_reward, 0) / max(1 - gamma, 1 / CUT)
    return first_value(env.env, gamma) if isinstance(env, gym.Wrapper) else 0.0


def counters(space: gym.Space) -> tuple[list[int], tuple[int, ...]]:
    """The lowest value of each whole number in an observation, and how many values it has."""
    if isinstance(space, spaces.Tuple) and all(isinstance(x, spaces.Discrete) for x in space):
        space = spaces.MultiDiscrete([x.n for x in space], start=[x.start for x in space])
    if isinstance(space, spaces.Discrete):
        return [int(space.start)], (int(space.n),)
    if isinstance(space, spaces.MultiDiscrete):
        return space.start.ravel().tolist(), tuple(space.nvec.ravel().tolist())
    if isinstance(space, spaces.Box) and space.dtype.kind in "iub":
        sizes = space.high.astype(float) - space.low + 1
        return space.low.astype(int).ravel().tolist(), tuple(map(int, sizes.flat))
    advice = "cut it into bins with --bins 10 or tabular.Bins(env, 10), or use dqn.py"
    if not isinstance(space, spaces.Box):
        advice = "wrap it in gym.wrappers.FlattenObservation(env), or use dqn.py"
    raise ValueError(f"a table needs whole numbers, not this {type(space).__name__}: {advice}")


def has_time_limit(env: Any) -> bool:
    if isinstance(env, gym.Wrapper):
        return isinstance(env, gym.wrappers.TimeLimit) or has_time_limit(env.env)
    return (getattr(env, "max_steps", None) or math.inf) < math.inf  # as mdp.Simulator has


def refuse_old_interface(env: Env) -> None:
    """After play has failed: if the old Gym interface is the cause, say so."""
    old = not inspect.signature(env.reset).parameters
    with contextlib.suppress(Exception):
        start = env.reset()
        old = old or not (isinstance(start, tuple) and isinstance(start[-1], dict))
        old = old or len(env.step(env.action_space.sample())) == 4
    if old:
        reset = "reset(self, *, seed=None, options=None) must return (observation, info)"
        step = "step must return (observation, reward, terminated, truncated, info)"
        raise ValueError(f"this is the old Gym interface: {reset}, and {step}")


def ends(name: str, schedule: Any) -> tuple[float, float]:
    first, last = (schedule, schedule) if np.ndim(schedule) == 0 else schedule
    check(0, 1, **{name: first, f"the last {name}": last})
    if name == "alpha" and not first * last > 0:
        raise ValueError("alpha must be above 0, or nothing is learned")
    return float(first), float(last)


def check(low: float, high: float, **settings: float | None) -> None:
    for name, value in settings.items():
        if value is not None and not low <= value <= high:
            raise ValueError(f"{name} must be from {low:,} to {high:,}, not {value}")


if __name__ == "__main__":
    try:
        from experiment.demos import command
    except ModuleNotFoundError:
        if sys.argv[1:]:
            sys.exit("error: flags need experiment/ and environments.py beside this file")
        main()
    else:
        command("tabular", globals())
