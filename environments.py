"""A name in, a ready Gymnasium environment out; Atari preprocessing in NumPy.

  python environments.py Pong               play by hand (slides, "Open AI Gym" and Deep Q #5)
  python environments.py CartPole --random  describe the spaces, then play at random

Copy it with nn.py; the commands above also need experiment/. In homework:

    import environments

    env = environments.make("Pong", frames=4, size=84)
    observation, info = env.reset(seed=0)  # (84, 84, 4) bytes: the last four frames, oldest first
    observation, reward, terminated, truncated, info = env.step(2)
"""

import contextlib
import difflib
import importlib
import math
import re
import sys
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

import nn
from nn import Array, Step

ALE = "ale_py.env:AtariEnv"
MAX_NOOPS = 30
PATIENCE = 60  # steps that bring back an earlier screen, after which a game counts as stalled


def make(
    name: str | Callable[[], gym.Env],
    *,
    frames: int | None = None,  # frames per observation (4 for images, otherwise 1)
    size: int | None = None,  # images shrink to this many pixels a side (84)
    colour: bool = False,  # keep Atari's colours; other images always keep theirs
    crop: Sequence[int] = (),  # Atari: show only the rows from the first up to the second
    sticky: float | None = None,  # Atari: the chance that the last action repeats (0.25)
    render_mode: str | None = None,
    kind: str | None = None,  # read the observation as this kind, not as `nn.kind_of` would
    atari: dict[str, Any] | None = None,  # keywords for the Atari wrapper
) -> gym.Env:
    """Make an environment from an id, `module:Id`, a short name such as `pong`, or a function.

    A full Atari id keeps the frame skip and stickiness that it has. Rewards are never altered.
    """
    nn.check_whole(1, 32, frames=1 if frames is None else frames)
    nn.check_whole(1, 512, size=1 if size is None else size)
    env = original(name, render_mode, sticky)
    if is_atari(env) and env.observation_space.shape != (128,):
        env = Atari(env, colour, crop, **(atari or {}))
    elif colour or crop:
        raise ValueError("colour and crop apply to Atari games only: leave them out")
    if nn.time_limit(env) == nn.TIME_LIMIT:
        env = gym.wrappers.TimeLimit(env, nn.TIME_LIMIT)
    kind = kind or nn.kind_of(env)
    readable = isinstance(env.observation_space, gym.spaces.Box | gym.spaces.Discrete)
    if kind == "vector" and not readable:
        env = gym.wrappers.FlattenObservation(env)  # Blackjack's tuple, say, as one-hot parts
    if kind in ("image", "Atari"):
        env = Stack(Shrink(env, size or 84), frames or 4)
    elif size is not None:
        raise ValueError(f"size applies to images only: leave it out for {labels(env)[0]}")
    elif frames and frames > 1:
        is_box = isinstance(env.observation_space, gym.spaces.Box) and env.observation_space.shape
        env = Stack(env if is_box else gym.wrappers.FlattenObservation(env), frames)
    env.metadata = {**env.metadata, "kind": kind}
    return env


def original(
    name: Any, render_mode: str | None = None, sticky: float | None = None, **options: Any
) -> gym.Env:
    """The environment of that name, with no preprocessing. The options go to `gym.make`."""
    nn.check_real(0, 1, sticky=sticky)
    env_id = look_up(name) if isinstance(name, str) else name
    if sticky is not None and not is_atari_name(env_id):
        raise ValueError("sticky applies to Atari names only: leave it out")
    if not isinstance(env_id, str):
        if not callable(env_id) or not isinstance(env := env_id(), gym.Env):
            raise ValueError(
                f"give a name, or a class or function that makes a gym.Env: not {name}"
            )
        return env
    if is_atari_name(env_id):
        import ale_py

        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # no banner
    given = {"render_mode": render_mode, "repeat_action_probability": sticky}
    options |= {key: value for key, value in given.items() if value is not None}
    try:
        with warnings.catch_warnings(action="ignore"):  # CartPole-v0, the slides' own, is "old"
            return gym.make(env_id, disable_env_checker=True, **options)
    except (gym.error.Error, ImportError, TypeError) as error:
        cause = str(error).split(" was raised")[0]
        if isinstance(error, TypeError) and not any(option in cause for option in options):
            raise  # a slip in the task's own code
        if "Box2D" in cause:
            cause = 'it needs Box2D: pip install "gymnasium[box2d]"'
        raise ValueError(f"cannot make {env_id}: {cause}") from error


def look_up(name: str) -> Any:
    """The registered id that a name stands for, or else the class or function `module:name`."""
    module, _, wanted = name.strip().rpartition(":")
    if module:
        try:
            maker = getattr(importlib.import_module(module.removesuffix(".py")), wanted, None)
        except (ModuleNotFoundError, TypeError) as error:
            raise ValueError(f"cannot import {module} ({error}): put it in this folder") from error
        if maker and spelling(wanted) not in known_names():
            return maker
    advice = "try CartPole or Pong"
    if wanted not in gym.registry and spelling(wanted) not in known_names():
        try:
            import ale_py  # noqa: F401  (it registers the Atari ids)
        except ImportError:
            advice = 'if it is an Atari game, pip install "gymnasium[atari]"'
    if wanted in gym.registry:
        return wanted
    names = known_names()
    if spelling(wanted) not in names:
        near = difflib.get_close_matches(spelling(wanted), names, n=1, cutoff=0.7)
        advice = f"did you mean {names[near[0]][0]}?" if near else advice
        raise ValueError(f"unknown environment {name!r}: {advice}")
    return names[spelling(wanted)][1]


def known_names() -> dict[str, tuple[str, str]]:
    """Each name and its id, by spelling. The newest version comes last, and wins."""
    names = {}
    for spec in sorted(gym.registry.values(), key=lambda spec: spec.version or 0):
        names[spelling(spec.id)] = spec.id, spec.id
        if spec.entry_point != ALE:
            bare = spec.id.removesuffix(f"-v{spec.version}")
            names[spelling(bare)] = bare, spec.id
        elif spec.namespace == "ALE":
            names.setdefault(spelling(spec.name), (spec.name, spec.id))  # Atari has a Blackjack too
    return names


def spelling(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


def is_atari_name(name: Any) -> bool:
    env_id = look_up(name) if isinstance(name, str) else name
    return isinstance(env_id, str) and gym.spec(env_id).entry_point == ALE


def is_atari(env: gym.Env) -> bool:
    spec = env.unwrapped.spec
    return bool(spec and spec.entry_point == ALE and "frameskip" in spec.kwargs)


def labels(env: gym.Env) -> list[str]:
    """What to call this task: its name, its name with no version, and its kind."""
    spec, kind = env.unwrapped.spec, nn.kind_of(env)
    if spec is None:
        return [type(env.unwrapped).__name__] * 2 + [kind]
    game = spec.name.removesuffix("NoFrameskip")
    short = is_atari(env) and spec.namespace and look_up(game) == spec.id
    return [game if short else spec.id, game, kind]


def protocol(env: gym.Env) -> str:
    """The rules under which a score on this environment is earned."""
    with contextlib.suppress(AttributeError):
        return str(env.get_wrapper_attr("atari_protocol"))
    return f"whole episodes of at most {nn.time_limit(env):,} steps, raw score"


def action_names(env: gym.Env) -> list[str]:
    space: Any = env.action_space
    if labels(env)[1] in ACTION_NAMES:
        return ACTION_NAMES[labels(env)[1]]
    if is_atari(env):
        return [name.lower() for name in env.get_wrapper_attr("get_action_meanings")()]
    return [str(space.start + a) for a in range(getattr(space, "n", 0))]


ACTION_NAMES = {
    "Pong": ["stay", "fire", "up", "down", "up+fire", "down+fire"],
    "CartPole": ["left", "right"],
    "MountainCar": ["left", "coast", "right"],
    "FrozenLake": ["left", "down", "right", "up"],
}


def play_at_random(env: gym.Env, episodes: int, seed: int = 0, watch: Any = None) -> list[float]:
    """The scores of the simplest agent, in the agent-environment loop of the slides."""
    game, scores = nn.Checked(env), []
    game.action_space.seed(seed + 2**32)  # with the same seed, it would echo the task's own draws
    for episode in range(episodes):
        game.reset(seed=None if episode else seed)
        score, over = 0.0, False
        while not over:
            _, reward, terminated, truncated, _ = game.step(game.random_action())
            score, over = score + reward, terminated or truncated
            if watch:
                watch()
        scores.append(score)
    return scores


class Atari(gym.Wrapper):
    """Drive the emulator directly, and fetch only the two screens of a step that the agent sees.

    Many games wait for the player, and a greedy agent may wait for ever. So FIRE is pressed at the
    start of each life; and while a game is stalled, with no score and no lost life, and screens
    that keep coming back, every other step or so is a random one.
    """

    def __init__(
        self,
        env: gym.Env,
        colour: bool = False,
        crop: Sequence[int] = (),
        *,
        merge: bool = True,  # take the brighter of two frames: some objects show on every other one
        serve: bool = True,
        patience: float | None = PATIENCE,
        epsilon: float = 0.05,  # for scoring without sticky actions, as in the 2015 paper
    ) -> None:
        super().__init__(env)
        assert env.unwrapped.spec is not None
        settings, self.ale = env.unwrapped.spec.kwargs, env.get_wrapper_attr("ale")
        self.skip, self.sticky = settings["frameskip"], settings["repeat_action_probability"]
        if crop and not (len(crop) == 2 and 0 <= crop[0] <= min(crop[1], 210) - 16):
            raise ValueError(f"crop needs two rows, 16 or more apart, such as 34,194: not {crop}")
        self.rows, self.merge, self.patience = slice(*crop or (0, 999)), merge, patience or 0
        self.actions = self.ale.getMinimalActionSet()
        self.serve = serve and "FIRE" in env.get_wrapper_attr("get_action_meanings")()
        self.grab = self.ale.getScreenRGB if colour else self.ale.getScreenGrayscale
        self.observation_space = gym.spaces.Box(0, 255, self.grab()[self.rows].shape, np.uint8)
        self.metadata = {**env.metadata, "scoring_epsilon": 0 if self.sticky else epsilon}
        skip = self.skip if isinstance(self.skip, int) else f"{self.skip[0]} to {self.skip[1] - 1}"
        rules = {
            f"{skip} frames a step": True,
            f"sticky actions ({self.sticky})": self.sticky,
            f"no sticky actions, up to {MAX_NOOPS} no-ops at the start": not self.sticky,
            f"epsilon {epsilon} when scoring": self.metadata["scoring_epsilon"],
            "FIRE pressed to serve": self.serve,
            "nudged when stalled": patience,
            "whole games, raw score": True,
        }
        self.atari_protocol = ", ".join(rule for rule, holds in rules.items() if holds)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict]:
        self.env.reset(seed=seed, options=options)
        # Without sticky actions the emulator is deterministic: a random wait makes games differ.
        self.advance(0, 1 if self.sticky else int(self.np_random.integers(1, MAX_NOOPS + 1)))
        self.advance(1, 4 if self.serve else 0)
        self.lives, self.stalled = self.ale.lives(), False
        self.seen: set[int] = set()
        self.repeats = 0
        return self.screen(), {"lives": self.lives}

    def step(self, action: int) -> Step:
        if self.stalled and self.np_random.random() < 0.5:
            action = int(self.np_random.integers(len(self.actions)))
        skip = self.skip if isinstance(self.skip, int) else self.np_random.integers(*self.skip)
        reward, lives = self.advance(action, skip), self.ale.lives()
        if self.serve and 0 < lives < self.lives:
            reward += self.advance(1, 4)
        if reward or lives != self.lives:
            self.lives, self.seen, self.repeats = lives, set(), 0
        screen = self.screen()
        if self.patience:
            self.watch_for_stall(screen)
        terminated, truncated = self.ale.game_over(with_truncation=False), self.ale.game_truncated()
        return screen, reward, terminated, truncated, {"lives": lives}

    def watch_for_stall(self, screen: Array) -> None:
        key = hash(screen[::2].tobytes())
        self.repeats += key in self.seen
        in_a_loop = key in self.seen and self.repeats > self.patience
        self.stalled = in_a_loop or len(self.seen) > 20 * self.patience  # some waits never repeat
        self.seen.add(key)

    def advance(self, action: int, frames: int) -> float:
        reward = 0.0
        for left in reversed(range(frames)):
            if left == 0 and self.merge:
                self.before = self.grab()[self.rows]
            reward += self.ale.act(self.actions[action])
        return reward

    def screen(self) -> Array:
        now: Array = self.grab()[self.rows]
        return np.maximum(self.before, now) if self.merge else now


class Shrink(gym.ObservationWrapper):
    """Shrink each side to at most `size` pixels, by averaging: (height, width, colours)."""

    def __init__(self, env: gym.Env, size: int) -> None:
        super().__init__(env)
        space: Any = env.observation_space
        self.order = (0, 1, 2) if nn.planes_first(env) else (2, 0, 1)
        colours, height, width = np.atleast_3d(space.low).transpose(self.order).shape
        self.down, self.across = averaging(height, size), averaging(width, size).T.copy()
        shape = min(height, size), min(width, size), colours
        self.observation_space = gym.spaces.Box(*nn.bounds(space), shape, space.dtype)
        self.rounding = 0.5 if np.issubdtype(space.dtype, np.integer) else 0.0

    @nn.one_thread()
    def observation(self, image: Array) -> Array:
        planes = np.atleast_3d(image).transpose(self.order).astype(np.float32, order="C")
        small = self.down @ planes @ self.across + self.rounding
        return small.transpose(1, 2, 0).astype(self.observation_space.dtype)


def averaging(old: int, size: int) -> Array:
    """The matrix whose entry (i, j) is the share of new pixel i that old pixel j covers."""
    edges = np.linspace(0, old, min(old, size) + 1)
    covered = np.diff(np.clip(edges[:, None] - np.arange(old), 0, 1), axis=0)
    return (covered / edges[1]).astype(np.float32)


class Stack(gym.Wrapper):
    """The last few observations, oldest first, joined along their last axis."""

    def __init__(self, env: gym.Env, frames: int) -> None:
        super().__init__(env)
        space: Any = env.observation_space
        low, high = np.tile(space.low, frames), np.tile(space.high, frames)
        self.observation_space = gym.spaces.Box(low, high, dtype=space.dtype)
        self.metadata = {**env.metadata, "frames": frames}  # lets a replay store each frame once
        self.recent: deque[Array] = deque(maxlen=frames)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict]:
        frame, info = self.env.reset(seed=seed, options=options)
        self.recent.extend([np.array(frame)] * self.metadata["frames"])
        return np.concatenate(self.recent, axis=-1), info

    def step(self, action: Any) -> Step:
        frame, reward, terminated, truncated, info = self.env.step(action)
        self.recent.append(np.array(frame))
        return np.concatenate(self.recent, axis=-1), float(reward), terminated, truncated, info


class NumberedActions(gym.ActionWrapper):
    """Number every combination of a MultiDiscrete or MultiBinary action, to make it Discrete."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.parts: Any = env.action_space
        switches = np.full(self.parts.shape or (), 2)
        self.sizes = getattr(self.parts, "nvec", switches).ravel().tolist()
        self.action_space = gym.spaces.Discrete(math.prod(self.sizes))

    def action(self, action: Any) -> Array:
        parts = np.reshape(np.unravel_index(action, self.sizes), self.parts.shape)
        return np.asarray(parts + getattr(self.parts, "start", 0), self.parts.dtype)


if __name__ == "__main__":
    try:
        from experiment import by_hand, terminal
    except ModuleNotFoundError:
        sys.exit("error: this command needs experiment/ beside this file")
    terminal.command(__file__, by_hand.main)
