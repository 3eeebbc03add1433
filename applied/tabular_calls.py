"""tabular.py's episodes as calls that return arrays, with schedules, legal moves and checks."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from applied.checks import check
from applied.numbering import Bins
from applied.tables import Rate, Row, Run, Store
from nn import Array, BadInput

# fmt: off
__all__ = [
    "Bins", "discounted_returns", "double_q_learning", "evaluate", "expected_sarsa", "mc_control",
    "mc_prediction", "q_from_records", "q_learning", "record", "sarsa", "td_prediction",
]
# fmt: on

type Transition = tuple[int, int, float, int, bool]


def q_learning(env: Any, *, lesson: Any = None, **options: Any) -> Array:
    """Learn Q[s, a] by Q-learning. All the learners take these options:

    episodes   10,000
    gamma      the discount, 0.99
    alpha      a step size, or a pair (first, last) that falls geometrically: (0.5, 0.01)
    epsilon    a chance, or a pair that falls in a line over the first 30% of the run: (1, 0.1)
    tau        explore by softmax(tau Q) instead; larger is greedier
    behaviour  or follow a fixed policy[s, a]
    initial    the first table, or a number: 0, except on Bins
    mask       False ignores the legal moves; True obeys even Taxi's, which are only advice
    seed       the same seed gives the same table
    log        log(episode, score, estimate=f) may return True to stop; f() is the table so far
    log_update log_update(run, s, a, old, new) sees each update of Q
    """
    run = Run(lesson, env, **options)
    for rates in run:
        lesson.q_learning_episode(run.game, run.table, run.rng, *rates, run.gamma, run.act)
    return run.estimate()


def sarsa(env: Any, *, lesson: Any = None, **options: Any) -> Array:
    """Learn Q[s, a] by SARSA. It takes the options of `q_learning`.

    SARSA reaches the optimum only if exploring fades, so its usual epsilon goes from 0.4 to 0.004.
    """
    run = Run(lesson, env, fading=True, **options)
    for rates in run:
        lesson.sarsa_episode(run.game, run.table, run.rng, *rates, run.gamma, run.act)
    return run.estimate()


def double_q_learning(env: Any, *, lesson: Any = None, **options: Any) -> Array:
    """The mean of Double Q-learning's two tables. It takes the options of `q_learning`."""
    run = Run(lesson, env, **options)
    run.tables.append(Store(run.table.first, run.table.report))
    for rates in run:
        lesson.double_q_episode(run.game, *run.tables, run.rng, *rates, run.gamma, run.act)
    return run.estimate()


def expected_sarsa(
    env: Any, *, target_policy: Any = None, lesson: Any = None, **options: Any
) -> Array:
    """Learn Q[s, a] by Expected SARSA. It takes the options of `q_learning`.

    Its usual epsilon fades like SARSA's. To go off policy, give a `target_policy`: an epsilon, or
    chances pi[s, a].
    """
    run = Run(lesson, env, fading=target_policy is None, **options)
    pi = run.chances if target_policy is None else run.fixed(target_policy)
    for rates in run:
        lesson.expected_sarsa_episode(run.game, run.table, run.rng, *rates, run.gamma, run.act, pi)
    return run.estimate()


def mc_control(
    env: Any,
    *,
    first_visit: bool = True,
    return_visits: bool = False,  # return (Q, N), where N counts the returns behind each entry
    lesson: Any = None,
    **options: Any,
) -> Any:
    """Learn Q[s, a] from whole returns: their plain mean, unless `alpha` is given.

    It takes the options of `q_learning`.
    """
    run = Run(lesson, env, usual_alpha=None, **options)
    parts = run.game, run.table, run.counts, run.rng
    for rates in run:
        lesson.mc_control_episode(*parts, *rates, run.gamma, run.act, first_visit)
    if return_visits:
        return run.estimate(), run.counts.array().reshape(run.shape)
    return run.estimate()


def mc_prediction(
    env: Any,
    policy: ArrayLike,  # policy[s, a], or one action per state
    *,
    first_visit: bool = True,
    action_values: bool = False,  # estimate Q, not V
    lesson: Any = None,
    **options: Any,
) -> Array:
    """A policy's V[s], as the mean of its returns. It takes the options of `q_learning`."""
    if "alpha" in options:
        raise BadInput("mc_prediction takes plain means, so it has no alpha: leave it out")
    run = Run(lesson, env, usual_alpha=None, behaviour=policy, per_action=action_values, **options)
    tables, gamma = (run.game, run.table, run.counts), run.gamma

    def value(q: Row) -> float:
        return lesson.expectation(run.chances(q, 0), q)

    for rates in run:
        if action_values:  # Monte Carlo control, held to the policy
            lesson.mc_control_episode(*tables, run.rng, *rates, gamma, run.act, first_visit, value)
        else:
            lesson.mc_prediction_episode(*tables, run.policy, gamma, first_visit)
    return run.estimate()


def td_prediction(
    env: Any, policy: ArrayLike, *, lam: float = 0.0, lesson: Any = None, **options: Any
) -> Array:
    """A policy's V[s], by TD(lam); 1 is like Monte Carlo. It takes the options of `q_learning`."""
    check(lam=lam)
    run = Run(lesson, env, usual_alpha=(0.1, 0.002), behaviour=policy, per_action=False, **options)
    for step_size, _ in run:
        lesson.td_episode(run.game, run.table, run.policy, step_size, run.gamma, lam)
    return run.estimate()


def evaluate(
    env: Any,
    Q: ArrayLike = 0.0,
    *,
    episodes: int = 100,
    gamma: float = 1.0,
    seed: int = 0,
    mask: bool | None = None,
    lesson: Any = None,
) -> Array:
    """The returns of greedy play among the legal actions. With no Q, that is random play."""
    run = Run(lesson, env, gamma=gamma, episodes=episodes, initial=Q, seed=seed, mask=mask)
    games = (lesson.play(run.game, lambda s: lesson.argmax(run.table[s], run.rng)) for _ in run)
    return np.array([lesson.returns(rewards, gamma)[0] for _, rewards, _, _ in games])


def record(
    env: Any,
    policy: ArrayLike | None = None,
    *,
    episodes: int = 1000,
    seed: int = 0,
    lesson: Any = None,
) -> list[Transition]:
    """Play a fixed policy, or else at random, and keep every (s, a, r, s2, terminated)."""
    run = Run(lesson, env, episodes=episodes, behaviour=policy, per_action=False, seed=seed)
    records = []
    for _ in run:
        s, over = run.game.reset()[0], False
        while not over:
            s2, r, terminated, truncated, _ = run.game.step(run.policy(s))
            records.append((s, run.numbered.a, r, s2, terminated))
            s, over = s2, terminated or truncated
    return records


def q_from_records(
    env: Any,  # gives the table its shape, and is not played
    records: Sequence[Transition],
    *,
    passes: int = 30,
    gamma: float = 0.99,
    alpha: Rate = (0.5, 0.002),
    seed: int = 0,
    lesson: Any = None,
) -> Array:
    """Q-learning is off-policy, so it can learn from old episodes (slides, "Q-Learning")."""
    run = Run(lesson, env, gamma=gamma, alpha=alpha, episodes=passes, seed=seed)
    Q, states, actions = run.table, range(len(run.table.first)), run.numbered.actions
    fit = [s in states and s2 in states and a in actions for s, a, _, s2, _ in records]
    if not fit or not all(fit) or not all(math.isfinite(r) for _, _, r, _, _ in records):
        raise BadInput("records must be (s, a, r, s2, terminated) from this env: use record(env)")
    run.numbered.reset()
    if run.numbered.checked.mask is not None:
        for s, *_ in records:  # records hold no masks, so only what was played counts as legal
            Q[s] = [-math.inf] * len(actions)
        for s, a, *_ in records:
            Q[s][a] = 0.0
    for step_size, _ in run:
        for s, a, r, s2, terminated in run.rng.sample(records, len(records)):
            lesson.q_learning_update(Q, s, a, r, s2, terminated, step_size, gamma)
    return run.estimate()


def discounted_returns(
    rewards: Sequence[float], gamma: float, tail: float = 0.0, *, lesson: Any = None
) -> Array:
    """The lesson's `returns`, as an array."""
    check(gamma=gamma)
    return np.array(lesson.returns(rewards, gamma, tail), float)
