"""What a task's wrappers have learned, such as the running means of NormalizeObservation.

An agent is right only for the task as it was in training, so these numbers go wherever it goes.
"""

import functools
from typing import Any

import gymnasium as gym
import numpy as np

import environments
from nn import Array

type State = dict[str, Array]  # by depth and attribute, as in "0.obs_rms.mean"


def users_wrappers(env: gym.Env) -> list[gym.Wrapper]:
    ours = "gymnasium.wrappers.common", "environments", "applied."
    return [x for x in environments.wrappers(env) if not type(x).__module__.startswith(ours)]


def numbers_in(env: gym.Env) -> State:
    found: State = {}

    def search(thing: Any, path: str) -> None:
        if isinstance(thing, int | float | np.number | np.ndarray):
            found.update({path: np.array(thing)} if np.asarray(thing).dtype.kind in "iuf" else {})
        elif path.count(".") < 2:
            for name, value in getattr(thing, "__dict__", {}).items():
                if not isinstance(value, gym.Env | gym.Space | type):
                    search(value, f"{path}.{name}")

    for depth, wrapper in enumerate(users_wrappers(env)):
        search(wrapper, str(depth))
    return found


def changes(env: gym.Env, at_first: State) -> State:
    """The numbers that play has changed. The others are settings, which stay the user's own."""
    now = numbers_in(env) if at_first else {}
    return {x: now[x] for x in at_first if x in now and not np.array_equal(now[x], at_first[x])}


def restore(env: gym.Env, state: State) -> None:
    known, wrappers = numbers_in(env) if state else {}, users_wrappers(env)
    for path in state.keys() & known.keys():
        depth, *owners, name = path.split(".")
        value = state[path].copy() if state[path].ndim else state[path].item()
        setattr(functools.reduce(getattr, owners, wrappers[int(depth)]), name, value)
