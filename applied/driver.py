"""The one driver. It runs any lesson's loop: lowers the learning rate, logs, judges, and stops."""

import contextlib
import dataclasses
import math
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

import nn
from applied import games, layers, networks, wrapper_state
from applied.door import Function
from applied.games import Checked, Tally, TimeUp
from applied.judge import Judge, Kept
from nn import BadInput


def reuse_memory() -> None:
    """Linux fetches fresh pages for every large array, which can double the time of an update,
    until it has seen a larger one freed.
    """
    np.empty(30_000_000, np.uint8)


@dataclasses.dataclass
class Driver:
    """When to stop, and which agent to keep."""

    make_env: Callable[[], gym.Env]
    net: nn.Sequential
    optimizer: nn.SGD
    act: Function
    steps: int = 100_000
    lr: float = 1e-3
    lr_end: float = 1.0  # the share of lr that is left at the end; 1 keeps it constant
    stop_at: float | None = None  # stop once the agent averages this score
    stop_games: int = 20  # over this many games
    minutes: float | None = None  # or stop after this long
    start: int = 0  # steps that are done already, when resuming
    seed: int = 0  # the same seed gives the same run
    log: Function | None = None  # log(step, score, **stats); True stops
    kept: Kept | None = None

    def __post_init__(self) -> None:
        self.began, self.limit = time.monotonic(), self.minutes and 60 * self.minutes
        self.rng = np.random.default_rng([self.seed, self.start])
        self.tally, self.done = Tally(self.start), self.start / self.steps  # done: from 0 to 1
        self.stats: dict[str, float] = {}  # whatever is put here goes to the next call of log
        self.make_env = games.separate(self.make_env)
        self.judge = Judge(self.make_env(), self.net, self.act, self.seed, self.kept or Kept())
        self.first_state = wrapper_state.numbers_in(self.judge.player.game)
        self.game = Checked(self.make_env(), self.tally)
        wrapper_state.restore(self.game, self.judge.state)
        self.judging_share = 0.06  # steps of evaluation games per step of training
        self.challenge_steps = 0  # of those steps, the ones that were not for stop_at
        self.games_tried = 0  # training games that had ended by the last attempt at stop_at
        self.endings = deque([self.start], maxlen=10)  # the steps at which the last games ended

    def look(
        self, outputs: int, advice: str, novelty: float, life_ends_episode: bool = False
    ) -> games.Sample:
        """See that the network fits the task, and what the task is like under random play."""
        env = self.make_env()
        observation, info = Checked(env).reset(seed=self.seed % 2**31)
        if self.net.predict([observation]).shape != (1, outputs):
            raise BadInput(f"net must output {outputs} values: {advice}")
        if life_ends_episode and "lives" not in info:
            raise BadInput('life_ends_episode has no effect without info["lives"]: leave it out')
        space: Any = env.action_space
        unbounded = (
            isinstance(space, gym.spaces.Box) and np.abs([space.low, space.high]).max() > 1e30
        )
        if unbounded and not self.start:
            raise BadInput(f"{space} does not say how large an action is: give it finite bounds")
        steps = 1000 if novelty else 100  # its cells are measured; masks show sooner
        return games.random_play(env, self.seed, self.limit and self.limit / 20, steps)

    def wrappers_now(self) -> wrapper_state.State:
        return wrapper_state.changes(self.game, self.first_state)

    def run(self, loop: Any, clip_rewards: bool = False, **facts: float) -> list[float]:
        """Advance the loop to the end, leave the best agent in `net`, and return the scores."""
        net, kept, lr = self.net, self.judge.kept, self.optimizer.lr
        if kept.latest is not None or not networks.is_untrained(net):
            self.judge.keep({})  # an agent that came trained is the first to be beaten
        if kept.latest is not None:
            net.params[:], kept.latest = kept.latest, None
        last_layer = networks.branches(net)[-1].layers[-1]
        if clip_rewards and isinstance(last_layer, layers.Units):
            last_layer.constants[0][...] = 1  # values will be sums of clipped rewards
        self.stats |= facts
        reuse_memory()
        try:
            with np.errstate(all="ignore"), contextlib.closing(loop):  # `report` tells of a NaN
                solved = self.advance(loop)
            if not solved:
                self.last_games(self.limit and max(self.limit / 10, 2))
        except KeyboardInterrupt:
            self.last_games(seconds=1)
            raise
        finally:
            self.optimizer.lr, kept.latest = lr, net.params.copy()
            if kept.best is not None:
                net.params[:] = kept.best
            self.judge.player.game.close()
            self.game.close()
        return self.tally.scores

    def advance(self, loop: Any) -> bool:
        """Train until the steps or the time are over. Return whether stop_at ended it sooner."""
        tally, first, solved = self.tally, self.done, False
        stop, reported, due = self.report(None), 0, self.start + 100
        if self.limit:  # an update that is under way gets one more second
            tally.deadline = self.judge.player.game.tally.deadline = self.began + self.limit + 1
        while not (stop or solved or self.done >= 1):
            self.optimizer.lr = self.lr * (1 - (1 - self.lr_end) * self.done)
            with contextlib.suppress(TimeUp):
                self.stats.update(next(loop) or {})
            clock = (time.monotonic() - self.began) / self.limit if self.limit else 0
            self.done = max(tally.steps / self.steps, first + (1 - first) * clock)
            while reported < len(tally.scores):
                stop, reported = self.report(tally.scores[reported]) or stop, reported + 1
                self.endings.append(tally.steps)
            if tally.steps >= due or self.done >= 1:
                stop, due = self.report(None) or stop, tally.steps + 100
                with contextlib.suppress(TimeUp):
                    solved = not stop and self.done < 1 and self.judge_if_due()
        return solved

    def report(self, score: float | None) -> bool:
        if not math.isfinite(self.net.params[-100:].sum()):
            raise FloatingPointError(f"the loss turned NaN by step {self.tally.steps:,}: lower lr")
        stop = self.log and self.log(self.tally.steps, score, **self.stats)
        self.stats.clear()
        return bool(stop)

    def judging_steps(self) -> float:
        """Ten games like those of late, or more if they are short."""
        length = (self.tally.steps - self.endings[0]) / len(self.endings)
        return max(10 * length, (self.tally.steps - self.start) / 100, 500)

    def judge_if_due(self) -> bool:
        """Play the evaluation games that training has paid for. Return whether stop_at is reached.

        They are paced in steps and not in seconds, so that a seed fixes them.
        """
        allowance = self.judging_share * (self.tally.steps - self.start)
        judge, player, record_beaten = self.judge, self.judge.player, False
        judge.state = self.wrappers_now() or judge.state
        fresh = self.tally.scores[max(self.games_tried, len(self.tally.scores) - 3) :]
        promising = self.stop_at is not None and len(fresh) == 3 and min(fresh) >= self.stop_at
        for_goal = player.steps - self.challenge_steps
        if self.stop_at is not None and (promising or for_goal < 0.8 * allowance):
            self.games_tried = len(self.tally.scores)
            if judge.reaches(self.stop_at, self.stop_games):
                return True
            record_beaten = judge.best_lately > max(judge.record.values(), default=-math.inf)
        paid_for = player.steps + self.judging_steps() < allowance
        if paid_for or (record_beaten and self.challenge_steps < allowance / 2):
            before = player.steps
            judge.challenge(self.judging_steps() if paid_for else 0)
            self.challenge_steps += player.steps - before
        return False

    def last_games(self, seconds: float | None) -> None:
        judge = self.judge
        judge.state = self.wrappers_now() or judge.state
        judge.player.game.tally.deadline = games.deadline(seconds)
        if judge.kept.best is None:
            judge.keep({})
        elif self.tally.steps > self.start:
            with contextlib.suppress(TimeUp), np.errstate(all="ignore"):
                judge.final(self.judging_steps(), finished=self.done >= 1)
