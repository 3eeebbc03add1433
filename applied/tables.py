"""What the learners of tables share: the tables, the schedules, the way to explore, the logs."""

import functools
import math
from collections.abc import Callable, Iterator
from random import Random
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from applied.checks import check
from applied.numbering import Numbered, first_value
from applied.worlds import Simulator
from nn import Array, BadInput

type Row = list[float]  # a number for each action
type Rate = float | tuple[float, float] | None  # a constant, or (first, last)


class Run:
    """A run of episodes. `tabular.q_learning` explains the options."""

    def __init__(
        self,
        lesson: Any,
        env: Any,
        *,
        gamma: float = 0.99,
        alpha: Rate = None,
        epsilon: Rate = None,
        episodes: int = 10_000,
        tau: float | None = None,
        behaviour: ArrayLike | None = None,
        initial: ArrayLike | None = None,
        mask: bool | None = None,
        seed: int = 0,
        log: Callable[..., Any] | None = None,
        log_update: Callable[..., Any] | None = None,
        usual_alpha: Rate = (0.5, 0.01),  # the method's own
        fading: bool = False,  # unless epsilon is given, it falls geometrically to nearly 0
        per_action: bool = True,  # the tables are of Q, not V
    ) -> None:
        if sum(x is not None for x in (epsilon, tau, behaviour)) > 1:
            raise BadInput("give only one of epsilon, tau and a fixed policy")
        if log_update and not per_action:
            raise BadInput("log_update follows tables of Q, not of V: use log")
        check(gamma=gamma, episodes=episodes, seed=seed, tau=tau)
        self.lesson, self.gamma, self.episodes, self.log = lesson, gamma, episodes, log
        self.rng, alpha = Random(int(seed)), usual_alpha if alpha is None else alpha
        self.alphas = None if alpha is None else ends("alpha", alpha)
        self.epsilons = ends("epsilon", (1.0, 0.1) if epsilon is None else epsilon)
        self.fading = fading and epsilon is None
        self.numbered = game = Numbered(env, int(seed), mask, per_action)
        self.game: Any = game
        ready = type(env) is Simulator and env.max_steps < math.inf and env.world.legal.all()
        if ready and per_action and not log_update:
            self.game = env  # it needs no numbering and no checks, which take half of a step's time
            env.np_random = np.random.default_rng(seed)
        self.shape = (*game.sizes, len(game.actions)) if per_action else game.sizes
        if initial is None:
            initial = first_value(env, gamma) if behaviour is None else 0.0
        first = np.asarray(initial, float)
        if first.shape not in ((), self.shape) or not (first < math.inf).all():
            raise BadInput(f"initial must be a number, or numbers of shape {self.shape}")
        flat = (-1, len(game.actions)) if per_action else (-1,)
        first = np.full(self.shape, np.nan_to_num(first, neginf=0)).reshape(flat)
        self.table = Store(first, log_update and functools.partial(log_update, self))
        self.tables, self.counts = [self.table], Store(np.zeros(first.shape, int))
        self.chances: Callable[[Row, float], Row] = lesson.chances
        if tau is not None:
            self.chances = lambda q, _: lesson.softmax(q, tau)
        if behaviour is not None:
            self.chances = self.fixed(behaviour)
        self.act = lesson.epsilon_greedy if tau is None and behaviour is None else self.draw

    def __iter__(self) -> Iterator[tuple[Any, float]]:
        """The alpha and epsilon of each episode."""
        first, last = self.epsilons
        for k in range(self.episodes):
            done = k / max(self.episodes - 1, 1)
            alpha = self.alphas and self.alphas[0] ** (1 - done) * self.alphas[1] ** done
            epsilon = first + (last - first) * min(done / 0.3, 1)
            self.rates = alpha, 0.4 * 0.01**done if self.fading else epsilon
            yield self.rates
            if self.log and self.log(k + 1, self.game.score, estimate=self.estimate):
                return

    def estimate(self) -> Array:
        """The table so far, with an axis per counter. An action that was never legal is -inf."""
        result = np.mean([table.array() for table in self.tables], axis=0)
        for s, legal in self.numbered.ever_legal.items():
            result[s, [a for a in self.numbered.actions if a not in legal]] = -np.inf
        return result.reshape(self.shape)

    def draw(self, q: Row, epsilon: float, rng: Random) -> int:
        return rng.choices(range(len(q)), self.chances(q, epsilon))[0]

    def policy(self, s: int) -> int:
        """An action for a learner that has no Q."""
        return self.act([0.0] * len(self.numbered.legal), 0, self.rng)

    def fixed(self, policy: Any) -> Callable[[Row, float], Row]:
        """Like `chances`, from an epsilon, from policy[s, a], or from one action per state."""
        game, pi = self.numbered, np.asarray(policy, float)
        if pi.ndim == 0:
            check(target_policy=policy)
            return lambda q, _: self.lesson.chances(q, policy)
        if pi.shape == game.sizes:
            pi = 1.0 * (pi[..., None] == game.actions)
        shape = (*game.sizes, len(game.actions))
        if pi.shape != shape or pi.min() < 0 or not np.allclose(pi.sum(axis=-1), 1):
            raise BadInput(f"a policy needs shape {shape}, with rows that sum to 1")
        rows = Store(pi.reshape(-1, shape[-1]))

        def chances(q: Row, _: float) -> Row:
            if game.legal == game.actions:
                return rows[self.game.s]
            kept = rows[game.s, game.legal]
            if not any(kept):
                raise BadInput(f"the policy has no legal action in state {game.s}: give it one")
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


def ends(name: str, schedule: Any) -> tuple[float, float]:
    first, last = (schedule, schedule) if np.ndim(schedule) == 0 else schedule
    for value in first, last:
        check(**{name: value})
    if name == "alpha" and not first * last > 0:
        raise BadInput("alpha must be above 0, or nothing is learned")
    return float(first), float(last)
