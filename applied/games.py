"""Playing a task: the one place where it is checked, and games by an agent or by chance."""

import contextlib
import copy
import dataclasses
import inspect
import math
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

import environments
from environments import TIME_LIMIT, Step
from nn import Array, BadInput

STUCK = 200  # steps in a row that bring nothing new


class TimeUp(Exception):
    """Raised by a step after the deadline, so that even a long batch or game ends in time."""


@dataclasses.dataclass
class Tally:
    """Steps so far, and the raw score of each whole game."""

    steps: int = 0
    scores: list[float] = dataclasses.field(default_factory=list)
    deadline: float = math.inf  # by time.monotonic


def deadline(seconds: float | None) -> float:
    return math.inf if seconds is None else time.monotonic() + seconds


class Checked(gym.Wrapper):
    """Checks and counts each step, finds the legal moves, and cuts games that never end."""

    def __init__(self, env: gym.Env, tally: Tally | None = None, obey: bool | None = None) -> None:
        super().__init__(env)
        self.space: Any = env.observation_space
        self.is_array = self.space.shape is not None  # or else it has parts, and is left as it is
        self.tally, self.limit = tally or Tally(), environments.time_limit(env)
        self.obey = not environments.mask_is_advice(env) if obey is None else obey
        self.mask_of, self.mask = environments.mask_reader(env), None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        try:
            observation, info = self.env.reset(seed=None if seed is None else int(seed) % 2**32)
            self.t, self.score, self.over = 0, 0.0, False
            return self.see(observation, info), info
        except Exception:
            self.check_interface()
            raise

    def step(self, action: Any) -> Step:
        tally = self.tally
        if time.monotonic() > tally.deadline:
            raise TimeUp
        try:
            observation, reward, terminated, truncated, info = self.env.step(action)
        except Exception:
            self.check_interface()
            raise
        r = float(reward)
        self.t += 1
        self.score += r
        tally.steps += 1
        if not math.isfinite(r):
            raise self.fault(f"the reward {r}", "rewards must be finite")
        truncated = truncated or self.t >= self.limit
        if terminated or truncated:
            self.over = True
            tally.scores.append(self.score)
        return self.see(observation, info), r, terminated, truncated, info

    def see(self, observation: Any, info: dict[str, Any]) -> Any:
        """A copy of the observation, which the task cannot overwrite. Note the legal moves too."""
        if self.obey:
            mask = self.mask_of(info)
            self.mask = None if mask is None else self.legal_moves(mask)
        if not self.is_array:
            return observation
        x, space = np.array(observation), self.space
        if x.shape != space.shape:
            raise self.fault(f"an observation of shape {x.shape}", f"its space is {space}")
        if x.dtype.kind == "f" and np.count_nonzero(np.isfinite(x)) < x.size:
            raise self.fault(f"the observation {x}", "observations must be finite")
        if x.dtype == space.dtype:
            return x[()]
        if space.dtype.kind != "f" and (x.astype(space.dtype) != x).any():
            raise self.fault(f"the observation {x}", f"{space} cannot hold it: use float32 there")
        return x.astype(space.dtype)[()]

    def legal_moves(self, mask: Any) -> Any:
        legal = np.array(mask, bool)
        if legal.shape != (getattr(self.action_space, "n", None),):
            raise self.fault(f"the action_mask {mask}", "it needs a 0 or a 1 for each action")
        if not (self.over or np.count_nonzero(legal)):
            raise self.fault("an action_mask with no legal move", "end the game, or allow a pass")
        return legal if np.count_nonzero(legal) else None

    def fault(self, what: str, remedy: str) -> BadInput:
        when = f"step {self.tally.steps:,} (step {self.t:,} of its episode)"
        return BadInput(f"the environment gave {what} at {when}: {remedy}")

    def check_interface(self) -> None:
        """After a failure, see whether the cause is the interface of the old Gym."""
        env, old = self.unwrapped, False
        with contextlib.suppress(Exception):
            names = inspect.signature(env.reset).parameters
            old = not (names.keys() >= {"seed", "options"} or "**" in str(names))
            old = old or not isinstance(env.reset()[-1], dict)
            old = old or len(env.step(env.action_space.sample())) != 5
        if old:
            raise BadInput(
                "the environment has the old Gym interface: reset(self, *, seed=None, options=None)"
                " must return (observation, info), and step(self, action) must return"
                " (observation, reward, terminated, truncated, info)"
            ) from None


class Player:
    """Plays an agent's whole games, and sees when one is stuck.

    With no time limit, a greedy agent can repeat the same moves for ever. The first such game is
    played to the cut, which shows that the task will not end it. Later ones are ended once they
    are stuck, with the score that they would have at the cut.
    """

    def __init__(self, env: gym.Env, act: Callable[..., Any]) -> None:
        self.game, self.act = Checked(environments.as_numbers(env)), act
        self.stuck = 0  # games
        self.steps = 0  # a stuck game counts only until it was stuck

    def play(self, net: Any, rng: Any, seed: int | None, watch: Any = None) -> float:
        """One game's raw score. `watch(observation, action, score)` sees each step."""
        game, (observation, _) = self.game, self.game.reset(seed=seed)
        epsilon, space = game.metadata.get("scoring_epsilon", 0), game.action_space
        paid: dict[int, float] = {}  # the reward that came with each observation
        repeats, their_rewards = 0, 0.0
        while not (game.over or (self.stuck and repeats >= STUCK)):
            legal: Any = {} if game.mask is None else {"mask": game.mask}
            action = self.act(net, observation, space, rng, **legal)
            if epsilon and rng.random() < epsilon:
                action = int(rng.integers(space.n))  # type: ignore[attr-defined]
            if watch:
                watch(observation, action, game.score)
            observation, r, *_ = game.step(action)
            if game.limit == TIME_LIMIT:
                key = hash(np.asarray(observation).tobytes())
                again, paid[key] = r <= 0 and paid.get(key) == r, r
                repeats, their_rewards = (repeats + 1, their_rewards + r) if again else (0, 0.0)
        if repeats < STUCK or (game.over and game.t < TIME_LIMIT):
            self.steps += game.t
            return game.score
        self.stuck, self.steps = self.stuck + 1, self.steps + game.t - repeats + STUCK
        return game.score + (TIME_LIMIT - game.t) * their_rewards / repeats


class Sample(NamedTuple):
    observations: Array
    unit: float  # of reward: the mean size of those that are not 0
    has_masks: bool
    rewards: float = 1.0  # how many of those a game has


def random_play(env: gym.Env, seed: int, seconds: float | None, steps: int | None = None) -> Sample:
    """A first look at a task: for so many `steps`, or else until it has also met a reward.

    After `seconds`, it makes do with what it has seen.
    """
    game, end = Checked(env), deadline(seconds)
    observations: list[Any] = []
    sizes: list[float] = []
    enough, most = (500, 500) if environments.kind_of(env) in ("image", "Atari") else (1000, 50_000)
    enough, most = (steps, steps) if steps else (enough, most)
    game.reset(seed=seed % 2**31)
    game.action_space.seed(int(seed))
    has_masks = game.mask is not None
    while game.tally.steps < (enough if sizes else most):
        observation, r, *_ = game.step(environments.random_action(game, game.mask))
        observations += [observation] if len(observations) < enough else []
        sizes += [abs(r)] if r else []
        if game.over:
            game.reset()
        has_masks = has_masks or game.mask is not None
        if time.monotonic() > end and len(observations) >= 20:
            break
    per_game = len(sizes) / max(len(game.tally.scores), 1)
    return Sample(np.array(observations), statistics.fmean(sizes or [1]), has_masks, per_game)


def separate(make_env: Callable[[], gym.Env]) -> Callable[[], gym.Env]:
    """A function that gives a new game each time, even if `make_env` is `lambda: env`."""
    spare = [make_env(), make_env()]  # an Atari game takes a while to load, so these are used too
    if spare[0].unwrapped is spare[1].unwrapped:
        env = spare[0]
        return lambda: environments.as_numbers(copy.deepcopy(env))
    return lambda: environments.as_numbers(spare.pop() if spare else make_env())
