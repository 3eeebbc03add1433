"""The range of every setting. A name means the same in every chapter, so it has one range."""

import numbers
from typing import Any

from nn import BadInput

MAX_WEIGHTS = 200_000_000  # in one layer; the whole network of the 2015 DQN paper has 1.7 million
MANY = 10**18

# The lowest value, the highest and the type, and then the settings that have them.
RANGES: dict[tuple[float, float, type], str] = {
    (0, 1, float): "alpha priority gamma epsilon lr_end gae elite lam slip target_policy",
    (0, 0.99, float): "gap",
    (0, 1000, float): "entropy novelty",
    (0, 10**9, float): "lr tau drift",
    (1e-9, 1000, float): "noise max_kl clip gain",
    (1e-6, 10**9, float): "minutes",
    (-MANY, MANY, float): "stop_at mean c",
    (0, MANY, int): "seed start prefill explore_steps target_every batch_games",
    (1, MANY, int): "steps memory train_every stop_games runs arms",
    (1, 10**9, int): "episodes",
    (0, 100, int): "pool shift",
    (0, 1000, int): "quantiles",
    (1, 1000, int): "seeds",
    (1, 60, int): "workers",  # Windows can wait on about 60 pipes
    (1, 256, int): "envs",
    (1, 10_000, int): "n_step t_max epochs",
    (2, 10_000, int): "population",
    (1, 100_000, int): "batch",
    (0, 100_000, int): "batch_steps",
    (2, 10**6, int): "bins",
    (1, 10**7, int): "horizon",
}
RANGE_OF = {name: limits for limits, names in RANGES.items() for name in names.split()}


def check(**settings: Any) -> None:
    """Refuse any of these settings that is out of its range. None means that it is not in use."""
    for name, value in settings.items():
        if name in RANGE_OF and value is not None:
            within(name, value, *RANGE_OF[name])


def within(name: str, value: Any, low: float, high: float, kind: type = float) -> None:
    is_number = isinstance(value, numbers.Integral if kind is int else numbers.Real)
    if not (is_number and low <= value <= high):
        limits = f"from {low:,} to {high:,}" if high < MANY else f"of {low:,} or more"
        limits = limits if low > -MANY else "that is finite"
        number = "a whole number" if kind is int else "a number"
        raise BadInput(f"{name} must be {number} {limits}, not {value}")
