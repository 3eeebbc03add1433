"""A name in, a ready Gymnasium environment out; Atari preprocessing in NumPy.

    python environments.py Pong               play by hand (slides, "Open AI Gym" and Deep Q #5)
    python environments.py CartPole --random  describe the spaces, then play at random

Copy it with nn.py; the commands above also need display.py. In homework:

    import environments

    env = environments.make("Pong", frames=4, size=84)
    observation, info = env.reset(seed=0)  # (84, 84, 4) bytes: the last four frames, oldest first
    observation, reward, terminated, truncated, info = env.step(2)
"""

from __future__ import annotations

import argparse
import contextlib
import difflib
import importlib
import os
import re
import sys
import warnings
from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np

import nn
from nn import Array

Step = tuple[Array, float, bool, bool, dict[str, Any]]

ALE = "ale_py.env:AtariEnv"
PLAYFIELD = {"pong": slice(34, 194), "breakout": slice(34, 194)}  # other games keep every row
WAITS_FOR_FIRE = {"breakout"}  # these stand still after a lost life
NOOP, FIRE, MAX_NOOPS = 0, 1, 30
TIME_LIMIT = 10_000  # for environments that have none, where a greedy agent could walk for ever


def make(
    name: str,
    *,
    frames: int | None = None,  # frames per observation (4 for images, otherwise 1)
    size: int | None = None,  # images shrink to this many pixels a side (84)
    colour: bool = False,  # keep Atari's colours; other images always keep theirs
    render_mode: str | None = None,
) -> gym.Env:
    """Make an environment from a Gymnasium id, `module:Id`, or a short name such as `pong`.

    A short Atari name means the DQN papers' protocol, with no sticky actions. A full id keeps the
    stickiness and frame skip that Gymnasium gives it. Rewards are never altered.
    """
    nn.check_real(1, 32, frames=frames)
    nn.check_real(1, 512, size=size)
    env = original(name, render_mode)
    if is_atari(env):
        env = Atari(env, colour)
    elif colour:
        raise ValueError(f"colour applies to Atari games only: leave it out for {name}")
    elif env.spec and env.spec.max_episode_steps is None:
        env = gym.wrappers.TimeLimit(env, TIME_LIMIT)
    if not isinstance(env.observation_space, gym.spaces.Box | gym.spaces.Discrete):
        env = gym.wrappers.FlattenObservation(env)  # Blackjack's tuple, say, as one-hot parts
    if is_image(env):
        return Stack(Shrink(env, size or 84), frames or 4)
    if size is not None:
        raise ValueError(f"size applies to images only: leave it out for {name}")
    if frames in (None, 1):
        return env
    if isinstance(env.observation_space, gym.spaces.Discrete):
        env = gym.wrappers.FlattenObservation(env)
    return Stack(env, frames or 1)


def original(name: str, render_mode: str | None = None, **options: Any) -> gym.Env:
    """The environment of that name, with no preprocessing. The options go to `gym.make`."""
    env_id, settings = look_up(name)
    if render_mode:
        settings["render_mode"] = render_mode
    try:
        with warnings.catch_warnings(action="ignore"):  # CartPole-v0, the slides' own, is "old"
            return gym.make(env_id, **settings, **options)
    except (gym.error.Error, ImportError, TypeError) as error:
        cause = str(error).split(" was raised")[0]
        if render_mode and isinstance(error, TypeError) and not options:
            cause += "; to be drawn, it needs a render_mode argument that takes 'rgb_array'"
        raise ValueError(f"cannot make {env_id}: {cause}") from error


def look_up(name: str) -> tuple[str, dict[str, Any]]:
    """The registered id that a name stands for, and any settings that a short name implies."""
    module, _, wanted = name.strip().rpartition(":")
    if module:
        try:
            importlib.import_module(module.removesuffix(".py"))
        except (ImportError, TypeError) as error:
            raise ValueError(f"cannot import {module} ({error}): put it in this folder") from error
    import ale_py  # registers the Atari ids

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # no banner
    if wanted in gym.registry:
        return wanted, {}
    names: dict[str, tuple[str, str]] = {}  # by spelling; the newest version comes last, and wins
    for spec in sorted(gym.registry.values(), key=lambda spec: spec.version or 0):
        names[spelling(spec.id)] = spec.id, spec.id
        if spec.entry_point != ALE:
            bare = spec.id.removesuffix(f"-v{spec.version}")
            names[spelling(bare)] = bare, spec.id
        elif spec.namespace == "ALE":
            names.setdefault(spelling(spec.name), (spec.name, spec.id))  # Atari has a Blackjack too
    if spelling(wanted) not in names:
        near = difflib.get_close_matches(spelling(wanted), names, n=1)
        advice = f"did you mean {names[near[0]][0]}?" if near else "try CartPole or Pong"
        raise ValueError(f"unknown environment {name!r}: {advice}")
    known, env_id = names[spelling(wanted)]
    short_atari = env_id.startswith("ALE/") and not known.startswith("ALE/")
    return env_id, {"repeat_action_probability": 0.0} if short_atari else {}


def spelling(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


def is_atari(env: gym.Env) -> bool:
    spec = env.unwrapped.spec
    return bool(spec and spec.entry_point == ALE and "frameskip" in spec.kwargs)


def is_image(env: gym.Env) -> bool:
    shape = env.observation_space.shape or ()
    return len(shape) in (2, 3) and min(shape[:2]) >= 16


def labels(env: gym.Env) -> list[str]:
    """What to call this task, from the most exact name to its kind. Presets go by these."""
    spec = env.unwrapped.spec
    assert spec is not None
    if not is_atari(env):
        return [spec.id, spec.name, "image" if is_image(env) else "vector"]
    game = spec.name.removesuffix("NoFrameskip")
    if spec.kwargs["repeat_action_probability"]:
        return [spec.id, f"sticky {game}", game, "Atari", "image"]
    return [game if spec.namespace else spec.id, game, "Atari", "image"]


def protocol(env: gym.Env) -> str:
    """The rules under which a score on this environment is earned."""
    if is_atari(env):
        return str(env.get_wrapper_attr("protocol"))
    assert env.unwrapped.spec is not None
    limit = env.spec and env.spec.max_episode_steps
    return f"whole episodes of at most {limit or TIME_LIMIT:,} steps, raw score"


def action_names(env: gym.Env) -> list[str]:
    space: Any = env.action_space
    if known := [ACTION_NAMES[label] for label in labels(env) if label in ACTION_NAMES]:
        return known[0]
    if is_atari(env):
        return [name.lower() for name in env.get_wrapper_attr("get_action_meanings")()]
    return [str(space.start + a) for a in range(getattr(space, "n", 0))]


class Atari(gym.Wrapper):
    """Drive the emulator directly, and fetch only the two screens of a step that the agent sees."""

    def __init__(self, env: gym.Env, colour: bool = False, merge: bool = True) -> None:
        super().__init__(env)
        assert env.spec is not None
        settings, self.ale = env.spec.kwargs, env.get_wrapper_attr("ale")
        self.skip, self.sticky = settings["frameskip"], settings["repeat_action_probability"]
        self.rows = PLAYFIELD.get(settings["game"], slice(None))
        self.serves = settings["game"] in WAITS_FOR_FIRE
        self.merge, self.actions = merge, self.ale.getMinimalActionSet()
        self.grab = self.ale.getScreenRGB if colour else self.ale.getScreenGrayscale
        self.observation_space = gym.spaces.Box(0, 255, self.grab()[self.rows].shape, np.uint8)
        skip = self.skip if isinstance(self.skip, int) else f"{self.skip[0]} to {self.skip[1] - 1}"
        start = f"no sticky actions, up to {MAX_NOOPS} no-ops at the start"
        self.protocol = (
            f"{skip} frames a step, {f'sticky actions ({self.sticky})' if self.sticky else start}, "
            f"{'FIRE pressed to serve, ' if self.serves else ''}whole games, raw score"
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict]:
        self.env.reset(seed=seed, options=options)
        # Without sticky actions the emulator is deterministic: a random wait makes games differ.
        self.advance(NOOP, 1 if self.sticky else int(self.np_random.integers(1, MAX_NOOPS + 1)))
        if self.serves:
            self.advance(FIRE, 4)
        self.lives = self.ale.lives()
        return self.screen(), {"lives": self.lives}

    def step(self, action: int) -> Step:
        skip = self.skip if isinstance(self.skip, int) else self.np_random.integers(*self.skip)
        reward, lives = self.advance(action, skip), self.ale.lives()
        if self.serves and 0 < lives < self.lives:
            reward += self.advance(FIRE, 4)
        self.lives = lives
        terminated, truncated = self.ale.game_over(with_truncation=False), self.ale.game_truncated()
        return self.screen(), reward, terminated, truncated, {"lives": lives}

    def advance(self, action: int, frames: int) -> float:
        reward = 0.0
        for left in reversed(range(frames)):
            if left == 0 and self.merge:
                self.before = self.grab()[self.rows]
            reward += self.ale.act(self.actions[action])
        return reward

    def screen(self) -> Array:
        """To merge is to take the brighter of two frames: some objects show on every other one."""
        now: Array = self.grab()[self.rows]
        return np.maximum(self.before, now) if self.merge else now


class Shrink(gym.ObservationWrapper):
    """Shrink each side to at most `size` pixels, by averaging: (height, width, colours)."""

    def __init__(self, env: gym.Env, size: int) -> None:
        super().__init__(env)
        space: Any = env.observation_space
        height, width, *colours = space.shape
        self.down, self.across = averaging(height, size), averaging(width, size).T.copy()
        shape = (min(height, size), min(width, size), *(colours or [1]))
        self.observation_space = gym.spaces.Box(
            space.low.min(), space.high.max(), shape, space.dtype
        )
        self.rounding = 0.5 if np.issubdtype(space.dtype, np.integer) else 0.0

    @nn.one_thread()
    def observation(self, image: Array) -> Array:
        planes = np.atleast_3d(image).transpose(2, 0, 1).astype(np.float32, order="C")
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


# Playing by hand and at random

ACTION_NAMES = {
    "Pong": ["stay", "fire", "up", "down", "up+fire", "down+fire"],
    "CartPole": ["left", "right"],
    "MountainCar": ["left", "coast", "right"],
    "FrozenLake": ["left", "down", "right", "up"],
}
KEYS = {  # "" is what happens when no key is down; without it, the game waits for one
    "Pong": {"": 0, "up": 2, "down": 3},
    "Breakout": {"": 0, "space": 1, "right": 2, "left": 3},
    "MountainCar": {"": 1, "left": 0, "right": 2},
    "CartPole": {"left": 0, "right": 1},
    "FrozenLake": {"left": 0, "down": 1, "right": 2, "up": 3},
}


def play_by_hand(env: gym.Env) -> None:
    import display

    keys = next((KEYS[label] for label in labels(env) if label in KEYS), {})
    if not keys and is_atari(env):  # "upfire" is up and space together
        keys = {
            name.replace("fire", "space").replace("noop", ""): a
            for a, name in enumerate(action_names(env))
        }
    if not keys:
        raise ValueError(f"keys are set for Atari games and {', '.join(KEYS)}: add --random")
    window = display.Window(display.frame_rate(env) if "" in keys else 30, "add --random")
    names = [name for name in ("up", "down", "left", "right", "space") if name in "".join(keys)]
    print(f"keys          {', '.join(names)}; Esc ends", flush=True)
    score, _ = 0.0, env.reset()
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            window.add(display.game_picture(env))
            down = window.tapped | window.held if "" in keys else window.tapped
            action = keys.get("".join(name for name in names if name in down), keys.get(""))
            if action is not None:
                _, reward, terminated, truncated, _ = env.step(action)
                score += float(reward)
                if terminated or truncated:
                    print(f"score {score:g}", flush=True)
                    score, _ = 0.0, env.reset()


def play_at_random(env: gym.Env, episodes: int, seed: int, watch: bool) -> None:
    """The agent-environment loop of the slides, with the simplest agent."""
    import display

    window = display.Window(display.frame_rate(env)) if watch else None
    env.action_space.seed(seed)
    scores = []
    for episode in range(episodes):
        env.reset(seed=None if episode else seed)
        score, done = 0.0, False
        while not done:
            _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            score, done = score + float(reward), terminated or truncated
            if window:
                window.add(display.game_picture(env))
        scores.append(score)
    print(f"mean score {np.mean(scores):.4g} over {episodes} episodes")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__.split("\n\nCopy")[0], formatter_class=argparse.RawTextHelpFormatter
    )
    parser.error = lambda message: sys.exit(f"error: {message}")  # type: ignore[method-assign]
    parser.add_argument("env", nargs="?", help="an id, module:Id or short name")
    parser.add_argument("--random", action="store_true", help="play at random, not by hand")
    parser.add_argument("--episodes", type=int, help="score this many random games, with no window")
    parser.add_argument("--seed", type=int, default=0, help="for random play")
    parser.add_argument("--no-slippery", action="store_true", help="for FrozenLake")
    args = parser.parse_args()
    if args.seed < 0 or (args.episodes is not None and not 1 <= args.episodes <= 1_000_000):
        parser.error("--seed must be 0 or more, and --episodes from 1 to 1,000,000")
    sys.path.append(os.getcwd())  # for module:Id
    try:
        import display

        by_hand = args.env and not args.random and not args.episodes
        watch = by_hand or (not args.episodes and display.has_screen())
        options = {"is_slippery": False} if args.no_slippery else {}
        env = original(args.env or "CartPole", "rgb_array" if watch else None, **options)
        print(f"environment   {labels(env)[0]}")
        print(f"observations  {' '.join(str(env.observation_space).split())}")
        print(f"actions       {env.action_space} {', '.join(action_names(env))}")
        if by_hand:
            play_by_hand(env)
        else:
            limited = env if is_atari(env) else gym.wrappers.TimeLimit(env, TIME_LIMIT)
            play_at_random(limited, args.episodes or 3, args.seed, watch)
    except ModuleNotFoundError as error:
        parser.error(f"{error}: copy display.py beside this file and install requirements.txt")
    except ValueError as error:
        parser.error(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
