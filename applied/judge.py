"""Which agent to keep: evaluation games, in an environment of their own."""

import dataclasses
import itertools
import math
import statistics

import gymnasium as gym
import numpy as np

import nn
from applied import wrapper_state
from applied.door import Function
from applied.games import Player
from applied.wrapper_state import State
from nn import Array


@dataclasses.dataclass
class Kept:
    """What training keeps beside the network, for a caller who saves it or goes on from it."""

    best: Array | None = None  # the best weights so far
    latest: Array | None = None  # those at which training ended
    state: State = dataclasses.field(default_factory=dict)  # the task's wrappers, as `best` saw


class Judge:
    """Compares the agent with the best so far, and writes the winner into `kept`.

    Game i has the same seed for every agent, so that luck mostly cancels when two are compared.
    """

    def __init__(
        self, env: gym.Env, net: nn.Sequential, act: Function, seed: int, kept: Kept
    ) -> None:
        self.player, self.net, self.seed, self.kept = Player(env, act), net, seed, kept
        self.best_net = net.copy()
        self.state: State = kept.state  # the task's wrappers, as `net` sees them now
        self.record: dict[int, float] = {}  # the best agent's score in each game
        self.attempts, self.best_lately = 0, -math.inf  # at the goal; the last one's best game

    def score(self, i: int, best: bool = False) -> float:
        """Game i, by the agent of now or the best. Training and closing games have lower seeds."""
        seed = 3 * 2**30 + (100_003 * int(self.seed) + i) % 2**30
        wrapper_state.restore(self.player.game, self.kept.state if best else self.state)
        net = self.best_net if best else self.net
        return self.player.play(net, np.random.default_rng(seed), seed)

    def lead(self, scores: dict[int, float]) -> float:
        """How far these scores are ahead of the best agent's in the same games, in all."""
        if self.kept.best is None:
            return 0.0
        self.record |= {i: self.score(i, best=True) for i in scores if i not in self.record}
        return sum(score - self.record[i] for i, score in scores.items())

    def keep(self, scores: dict[int, float]) -> None:
        self.best_net.params[:], self.record = self.net.params, scores
        self.kept.best, self.kept.state = self.best_net.params, self.state

    def reaches(self, goal: float, games: int) -> bool:
        """Whether the agent averages `goal`. The games end as soon as it falls short.

        Among many attempts one is lucky, so scores that vary must hold for three times the games.
        """
        scores: dict[int, float] = {}
        self.attempts += 1  # each begins with another game, or one hard start could bar them all
        for i in range(self.attempts, self.attempts + 3 * games):
            scores[i] = self.score(i)
            sure = len(scores) == games and len({*scores.values()}) == 1
            if sure or statistics.fmean(scores.values()) < goal:
                break
        self.best_lately = max(scores.values())
        reached = statistics.fmean(scores.values()) >= goal
        if len(scores) >= min(games, 3) and self.lead(scores) >= 0:
            self.keep(scores)
        return reached

    def challenge(self, steps: float) -> None:
        """Play about this many steps, or until clearly behind. To win takes three games or more."""
        scores: dict[int, float] = {}
        for i in itertools.count():
            before = self.player.steps
            scores[i] = self.score(i)
            steps, lead = steps - (self.player.steps - before), self.lead(scores)
            luck = np.std([*self.record.values()] or 0) * math.sqrt(2 * len(scores))
            if lead < 0 and (steps <= 0 or (lead < -luck and len(self.record) >= 3)):
                return
            if steps <= 0 and len(scores) >= 3:
                self.keep(scores)
                return

    def final(self, steps: float, finished: bool) -> None:
        """The last agent against the best, in new games: in the old ones the best was also lucky.

        The last agent has learned the most, so it wins unless it is behind by more than chance.
        If there is no time for any game, it wins only if its training was `finished`.
        """
        leads: list[float] = []
        end = self.player.steps + steps
        try:
            while len(leads) < 3 or self.player.steps < end:
                i = -1 - len(leads)
                leads.append(self.score(i) - self.score(i, best=True))
        finally:  # also when the time is up, with the games that it has by then
            if np.mean(leads) >= -np.std(leads) / math.sqrt(len(leads)) if leads else finished:
                self.keep({})
