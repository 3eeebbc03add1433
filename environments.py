"""A name in, a ready Gymnasium environment out; Atari preprocessing in NumPy.

  python environments.py Pong               play by hand (slides, "Open AI Gym" and Deep Q #5)
  python environments.py CartPole --random  describe the spaces, then play at random

Copy it with nn.py; the commands above also need experiment/ and applied/. In homework:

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
from typing import Any, cast

import gymnasium as gym
import numpy as np

import nn
from nn import Array, BadInput

type Step = tuple[Any, float, bool, bool, dict[str, Any]]

ALE = "ale_py.env:AtariEnv"
INSTALL_BOX2D = 'pip install swig setuptools && pip install --no-build-isolation "gymnasium[box2d]"'
TIME_LIMIT = 10_000  # for environments that have none, where a greedy agent could walk for ever
MAX_NOOPS = 30
PATIENCE = 60  # steps that bring back an earlier screen, after which a game counts as stalled


def make(
    name: str | Callable[[], gym.Env],
    *,
    frames: int | None = None,  # frames per observation (4 for images, otherwise 1)
    size: int | None = None,  # images shrink to this many pixels a side (84)
    colour: bool = False,  # keep Atari's colours; other images always keep theirs
    sticky: float | None = None,  # Atari: the chance that the last action repeats (0.25)
    render_mode: str | None = None,
    kind: str | None = None,  # read the observation as this kind, not as `kind_of` would
    atari: dict[str, Any] | None = None,  # keywords for the Atari wrapper
) -> gym.Env:
    """Make an environment from an id, `module:Id`, a short name such as `pong`, or a function.

    A full Atari id keeps the frame skip and stickiness that it has. Rewards are never altered.
    """
    if frames not in (None, *range(1, 33)) or size not in (None, *range(1, 513)):
        raise BadInput(f"frames must be from 1 to 32, and size from 1 to 512: not {frames}, {size}")
    env = original(name, render_mode, sticky)
    if env.metadata.get("kind") in ("image", "Atari"):  # the function has called `make` itself
        return env
    if is_atari(env) and env.observation_space.shape != (128,):
        env = Atari(env, colour, **(atari or {}))
    elif colour:
        raise BadInput("colour applies to Atari games only: leave it out")
    if time_limit(env) == TIME_LIMIT:
        env = gym.wrappers.TimeLimit(env, TIME_LIMIT)
    env = as_numbers(env)
    kind = kind or kind_of(env)
    readable = isinstance(env.observation_space, gym.spaces.Box | gym.spaces.Discrete)
    if kind == "vector" and not readable:
        env = gym.wrappers.FlattenObservation(env)  # each counter becomes a one-hot part
    if kind in ("image", "Atari"):
        env = Stack(Shrink(env, size or 84), frames or 4)
    elif size is not None:
        raise BadInput(f"size applies to images only: leave it out for {labels(env)[0]}")
    elif frames and frames > 1:
        is_box = isinstance(env.observation_space, gym.spaces.Box) and env.observation_space.shape
        env = Stack(env if is_box else gym.wrappers.FlattenObservation(env), frames)
    env.metadata = {**env.metadata, "kind": kind}
    return env


def original(
    name: Any, render_mode: str | None = None, sticky: float | None = None, **options: Any
) -> gym.Env:
    """The environment of that name, with no preprocessing. The options go to `gym.make`."""
    if sticky is not None and not 0 <= sticky <= 1:
        raise BadInput(f"sticky must be from 0 to 1, not {sticky}")
    env_id = look_up(name) if isinstance(name, str) else name
    if sticky is not None and not is_atari_name(env_id):
        raise BadInput("sticky applies to Atari names only: leave it out")
    if not isinstance(env_id, str):
        if not callable(env_id) or not isinstance(env := env_id(), gym.Env):
            raise BadInput(f"give a name, or a class or function that makes a gym.Env: not {name}")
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
            cause = f"it needs Box2D: {INSTALL_BOX2D}"
        raise BadInput(f"cannot make {env_id}: {cause}") from error


def look_up(name: str) -> Any:
    """The registered id that a name stands for, or else the class or function `module:name`."""
    module, _, wanted = name.strip().rpartition(":")
    advice = "try CartPole or Pong"
    if module:
        try:
            maker = getattr(importlib.import_module(module.removesuffix(".py")), wanted, None)
        except (ModuleNotFoundError, TypeError) as error:
            raise BadInput(f"cannot import {module} ({error}): put it in this folder") from error
        if maker:
            return registered_as(maker, wanted) or maker
        advice = (
            f"importing {module} registers no such id. If it has a call that does, write a file"
            f" mine.py that makes that call, and name the task mine:{wanted}"
        )
    if wanted not in gym.registry and spelling(wanted) not in known_names():
        try:
            import ale_py  # noqa: F401  (it registers the Atari ids)
        except ImportError:
            install = 'pip install "gymnasium[atari]"'
            remedy = install if sys.version_info < (3, 15) else "use Python 3.14, as ale-py needs"
            advice = advice if module else f"if it is an Atari game, {remedy}"
    if wanted in gym.registry:
        return wanted
    names = known_names()
    if spelling(wanted) not in names:
        near = difflib.get_close_matches(spelling(wanted), names, n=1, cutoff=0.7)
        if near and not (module and "/" in wanted):
            advice = f"did you mean {names[near[0]][0]}?"
        raise BadInput(f"unknown environment {name!r}: {advice}")
    return names[spelling(wanted)][1]


def registered_as(maker: Any, name: str) -> str | None:
    """The id under which this very class is registered, which may add a time limit."""
    _, env_id = known_names().get(spelling(name), (None, None))
    own = maker, f"{getattr(maker, '__module__', '')}:{name}"
    return env_id if env_id and gym.spec(env_id).entry_point in own else None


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


def kind_of(env: gym.Env) -> str:
    """How to read the observation: as a vector, a board, an image, or Atari's image."""
    space: Any = env.observation_space
    if "kind" in env.metadata:
        return str(env.metadata["kind"])
    if len(space.shape or ()) not in (2, 3):
        return "vector"
    sides = space.shape[1:] if planes_first(env) else space.shape[:2]
    low, high = bounds(space)
    small_whole_numbers = high - low <= 32 or (space.dtype.kind != "f" and min(sides) < 16)
    if small_whole_numbers and min(sides) >= 2 and max(sides) <= 32:
        return "board"
    if min(sides) < 16:
        return "vector"
    return "Atari" if hasattr(env.unwrapped, "ale") else "image"


def planes_first(env: gym.Env) -> bool:
    shape = env.observation_space.shape or ()
    if len(shape) != 3 or shape[0] == shape[1] or "frames" in env.metadata:
        return False
    return shape[1] == shape[2] or shape[0] < min(shape[1:])


def bounds(space: Any) -> tuple[float, float]:
    if isinstance(space, gym.spaces.MultiDiscrete):
        return float(space.start.min()), float((space.start + space.nvec).max() - 1)
    return float(np.min(getattr(space, "low", 0))), float(np.max(getattr(space, "high", 1)))


def wrappers(env: Any) -> list[gym.Wrapper]:
    """The wrappers around a task, from the outside in."""
    return [env, *wrappers(env.env)] if isinstance(env, gym.Wrapper) else []


def time_limit(env: gym.Env) -> float:
    """The steps after which a game is cut: the task's own limit, if it has one."""
    for wrapper in wrappers(env):
        if isinstance(wrapper, gym.wrappers.TimeLimit):
            return int(wrapper._max_episode_steps)
    return math.inf if hasattr(env.unwrapped, "ale") else TIME_LIMIT  # the emulator has its own


def mask_reader(env: gym.Env) -> Callable[[dict[str, Any]], Any]:
    """A function from a step's info to its legal moves, or to None if the task does not say."""
    if env.has_wrapper_attr("action_masks"):  # the convention of sb3-contrib
        method = env.get_wrapper_attr("action_masks")
        return lambda info: method()
    return lambda info: info.get("action_mask")


def labels(env: gym.Env) -> list[str]:
    """What to call this task: its name, its name with no version, and its kind."""
    spec, kind = env.unwrapped.spec, kind_of(env)
    if spec is None:
        return [type(env.unwrapped).__name__] * 2 + [kind]
    game = spec.name.removesuffix("NoFrameskip")
    short = is_atari(env) and spec.namespace and look_up(game) == spec.id
    return [game if short else spec.id, game, kind]


def protocol(env: gym.Env) -> str:
    """The rules under which a score on this environment is earned."""
    with contextlib.suppress(AttributeError):
        return str(env.get_wrapper_attr("atari_protocol"))
    return f"whole episodes of at most {time_limit(env):,} steps, raw score"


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
    env, scores = as_numbers(env), []
    env.action_space.seed(seed + 2**32)  # with the same seed, it would echo the task's own draws
    mask_of, limit = mask_reader(env), time_limit(env)
    for episode in range(episodes):
        _, info = env.reset(seed=None if episode else seed % 2**32)
        score, steps, over = 0.0, 0, False
        while not over:
            mask = None if mask_is_advice(env) else mask_of(info)
            _, reward, terminated, truncated, info = env.step(random_action(env, mask))
            score, steps = score + float(reward), steps + 1
            over = terminated or truncated or steps >= limit
            if watch:
                watch()
        scores.append(score)
    return scores


def mask_is_advice(env: gym.Env) -> bool:
    """Taxi allows every move. Its mask only tells which ones would change something."""
    return type(env.unwrapped).__module__ == "gymnasium.envs.toy_text.taxi"


def random_action(env: gym.Env, mask: Any) -> Any:
    return env.action_space.sample(None if mask is None else np.asarray(mask, bool).view(np.int8))


def as_numbers(env: gym.Env) -> gym.Env:
    """Flatten an observation that has parts: Blackjack's tuple, say, as one-hot parts."""
    return Flattened(env) if isinstance(env.observation_space, PARTS) else env


PARTS = gym.spaces.Dict | gym.spaces.Tuple


class Flattened(gym.Wrapper):
    """The numbers in an observation's parts, as one vector. Other parts are left out.

    Legal moves in a part called "action_mask", as PettingZoo and RLlib have them, go to the info.
    """

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        space: Any = env.observation_space
        parts = space.spaces if isinstance(space, gym.spaces.Dict) else dict(enumerate(space))
        self.parts: dict[Any, gym.Space] = {}
        for name, part in parts.items():
            with contextlib.suppress(NotImplementedError):  # a space of its own may refuse to say
                self.parts |= {name: part} if part.is_np_flattenable else {}
        if not self.parts:
            raise BadInput(f"there are no numbers in {space}: add a Box or a Discrete")
        self.observation_space = gym.spaces.flatten_space(gym.spaces.Tuple(self.parts.values()))
        self.metadata = {**env.metadata, "left_out": [x for x in parts if x not in self.parts]}

    def read(self, observation: Any, info: dict[str, Any]) -> tuple[Array, dict[str, Any]]:
        if "action_mask" in self.parts:
            info = info | {"action_mask": observation["action_mask"]}
        flat: Any = [gym.spaces.flatten(part, observation[x]) for x, part in self.parts.items()]
        return np.concatenate(flat), info

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict]:
        return self.read(*self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        numbers, info = self.read(observation, info)
        return numbers, float(reward), terminated, truncated, info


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
        *,
        crop: Sequence[int] = (0, 999),  # the first row that is shown, and the end of them
        merge: bool = True,  # take the brighter of two frames: some objects show on every other one
        serve: bool = True,
        patience: float | None = PATIENCE,
        epsilon: float = 0.05,  # for scoring without sticky actions, as in the 2015 paper
    ) -> None:
        super().__init__(env)
        from ale_py import Action

        for wrapper in wrappers(env):
            if type(wrapper) not in (gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker):
                name = type(wrapper).__name__
                advice = f'wrap the prepared game, as in {name}(environments.make("Pong"))'
                raise BadInput(f"Atari's preprocessing would skip the wrapper {name}: {advice}")
        if not isinstance(env.action_space, gym.spaces.Discrete):
            raise BadInput("Atari's preprocessing takes buttons: leave continuous=True out")
        self.emulator = cast(Any, env.unwrapped)
        settings, buttons = self.emulator.spec.kwargs, self.emulator.get_action_meanings()
        self.skip, self.sticky = settings["frameskip"], settings["repeat_action_probability"]
        self.rows, self.merge, self.patience = slice(*crop), merge, patience or 0
        self.actions = [Action.__members__[button] for button in buttons]
        self.noop, self.fire, self.colour = Action.NOOP, Action.FIRE, colour
        self.serve = serve and "FIRE" in buttons
        self.observation_space = gym.spaces.Box(0, 255, self.grab().shape, np.uint8)
        self.metadata = {**env.metadata, "scoring_epsilon": 0 if self.sticky else epsilon}
        skip = self.skip if isinstance(self.skip, int) else f"{self.skip[0]} to {self.skip[1] - 1}"
        rules = {
            f"{skip} frames a step": True,
            f"sticky actions ({self.sticky})": self.sticky,
            f"no sticky actions, up to {MAX_NOOPS} no-ops at the start": not self.sticky,
            f"epsilon {epsilon} when scoring": self.metadata["scoring_epsilon"],
            "FIRE pressed at each new life": self.serve,
            "random moves if the game stands still": patience,
            "whole games, raw score": True,
        }
        self.atari_protocol = ", ".join(rule for rule, holds in rules.items() if holds)

    @property
    def ale(self) -> Any:
        return self.emulator.ale

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict]:
        self.env.reset(seed=seed, options=options)
        # Without sticky actions the emulator is deterministic: a random wait makes games differ.
        self.advance(self.noop, 1 if self.sticky else self.np_random.integers(1, MAX_NOOPS + 1))
        self.advance(self.fire, 4 if self.serve else 0)
        self.lives, self.stalled = self.ale.lives(), False
        self.seen: set[int] = set()
        self.repeats = 0
        return self.screen(), {"lives": self.lives}

    def step(self, action: int) -> Step:
        if self.stalled and self.np_random.random() < 0.5:
            action = int(self.np_random.integers(len(self.actions)))
        skip = self.skip if isinstance(self.skip, int) else self.np_random.integers(*self.skip)
        reward, lives = self.advance(self.actions[action], skip), self.ale.lives()
        if self.serve and 0 < lives < self.lives:
            reward += self.advance(self.fire, 4)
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

    def advance(self, button: Any, frames: Any) -> float:
        reward, act = 0.0, self.ale.act
        for left in reversed(range(frames)):
            if left == 0 and self.merge:
                self.before = self.grab()
            reward += act(button)
        return reward

    def grab(self) -> Array:
        screen: Array = self.ale.getScreenRGB() if self.colour else self.ale.getScreenGrayscale()
        return screen[self.rows]

    def screen(self) -> Array:
        return np.maximum(self.before, self.grab()) if self.merge else self.grab()


class Shrink(gym.ObservationWrapper):
    """Shrink each side to at most `size` pixels, by averaging: (height, width, colours)."""

    def __init__(self, env: gym.Env, size: int) -> None:
        super().__init__(env)
        space: Any = env.observation_space
        self.order = (0, 1, 2) if planes_first(env) else (2, 0, 1)
        colours, height, width = np.atleast_3d(space.low).transpose(self.order).shape
        self.down, self.across = averaging(height, size), averaging(width, size).T.copy()
        shape = min(height, size), min(width, size), colours
        self.observation_space = gym.spaces.Box(*bounds(space), shape, space.dtype)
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
        sys.exit("error: this command needs experiment/ and applied/ beside this file")
    terminal.command(__file__, by_hand.main)
