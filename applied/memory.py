"""Memories around the lesson's Replay. `game_over()` tells whether the step just added was last."""

import math
import os
import sys
from collections import deque
from collections.abc import Callable
from typing import Any, Self

import gymnasium as gym
import numpy as np

from nn import Array, BadInput


class NStep:
    """Join n steps of one episode into one transition, before they go into a memory."""

    def __init__(self, memory: Any, n: int, game_over: Callable[[], bool]) -> None:
        self.memory, self.n, self.game_over, self.sample = memory, n, game_over, memory.sample
        self.pending: deque[tuple[Any, int, float, float]] = deque()

    def add(self, s: Any, a: int, r: float, s2: Any, discount: float) -> None:
        self.pending.append((s, a, r, discount))
        waiting = 0 if self.game_over() or not discount else self.n - 1
        while len(self.pending) > waiting:
            G, weight = 0.0, 1.0
            for _, _, reward, gamma in self.pending:
                G, weight = G + weight * reward, weight * gamma
            first_s, first_a, _, _ = self.pending.popleft()
            self.memory.add(first_s, first_a, G, s2, weight)


class Surprises(np.random.Generator):
    """A memory that favours the transitions with a large TD error: "prioritised replay".

    It does so by standing in for the `rng` of Replay.sample. Most of a game teaches nothing new,
    so this saves many updates. For Q to be a mean, what is drawn twice as often must weigh half.
    """

    def __init__(self, rng: np.random.Generator, power: float) -> None:
        super().__init__(rng.bit_generator)
        self.strength = power
        self.drawn = np.zeros(0, int), np.ones(1)  # the last batch's places, and their weights

    def around(self, replay: Any) -> Self:
        self.replay, self.log_priority = replay, np.zeros(replay.capacity)
        return self

    def add(self, *transition: Any) -> None:
        self.log_priority[self.replay.added % self.replay.capacity] = 0  # as for an error of 1
        self.replay.add(*transition)

    def sample(self, size: int, rng: np.random.Generator) -> tuple[Array, ...]:
        return self.replay.sample(size, self)

    def integers(self, high: int, size: int) -> Array:
        """A draw by priority, among 16 times as many transitions that are drawn evenly."""
        some = super().integers(high, size=16 * size)
        keys = self.log_priority[some] + self.gumbel(size=len(some))
        chosen, priority = np.argpartition(keys, -size)[-size:], np.exp(self.log_priority[some])
        self.drawn = some[chosen], priority.mean() / priority[chosen]
        return some[chosen]

    def note(self, places: Array, td_errors: Array) -> None:
        if len(places):  # an edited Replay may draw in another way
            self.log_priority[places] = self.strength * np.log(td_errors + 0.01)


class Frames:
    """Store each plane of an image once, as bytes, however many stacks it is part of."""

    def __init__(self, memory: Any, space: Any) -> None:
        self.memory, self.space = memory, space
        self.recent: dict[bytes, bytes] = {}  # the planes of the last image, each under itself

    def pack(self, image: Array) -> list[bytes]:
        planes = [plane.tobytes() for plane in image.transpose(2, 0, 1)]
        planes = [self.recent.get(plane, plane) for plane in planes]
        self.recent = {plane: plane for plane in planes}
        return planes

    def unpack(self, states: Array) -> Array:
        pixels = np.frombuffer(b"".join(states.ravel().tolist()), self.space.dtype)
        return pixels.reshape(*states.shape, *self.space.shape[:2]).transpose(0, 2, 3, 1)

    def add(self, s: Array, a: int, r: float, s2: Array, discount: float) -> None:
        self.memory.add(self.pack(s), a, r, self.pack(s2), discount)

    def sample(self, size: int, rng: np.random.Generator) -> tuple[Array, ...]:
        s, a, r, s2, discount = self.memory.sample(size, rng)
        return self.unpack(s), a, r, self.unpack(s2), discount


def make_memory(
    replay: Any,
    env: gym.Env,
    capacity: int,
    n_step: int,
    game_over: Callable[[], bool],
    surprises: Surprises | None = None,
) -> tuple[Any, float]:
    """A memory that suits the observations, around `replay(...)`, and its megabytes when full."""
    space: Any = env.observation_space
    size = math.prod(space.shape) * space.dtype.itemsize
    images, frames = len(space.shape) == 3 and size > 1000, env.metadata.get("frames", 1)
    megabytes = capacity * (size / frames + 50 * space.shape[2] if images else 2 * size + 16) / 1e6
    room = 16_000.0  # Windows has no sysconf
    if sys.platform != "win32":
        room = 0.8 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e6
    if megabytes > room:
        raise BadInput(
            f"a replay memory of {capacity:,} needs {megabytes:,.0f} MB,"
            f" and there is room for {room:,.0f}: lower memory"
        )
    shape, dtype = (space.shape[2:], object) if images else (space.shape, space.dtype)
    memory = replay(capacity, shape, dtype)
    memory = surprises.around(memory) if surprises and surprises.strength else memory
    memory = NStep(memory, n_step, game_over) if n_step > 1 else memory
    return Frames(memory, space) if images else memory, megabytes
