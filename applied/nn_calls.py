"""What nn.py hands out, beyond its lesson."""

from applied.layers import (
    CosinePool,
    Motion,
    Normalise,
    OneHot,
    Pad,
    Parallel,
    Scale,
    Standardise,
    Units,
)
from applied.optimizers import clip_gradient
from applied.policies import Gaussian

__all__ = [
    "CosinePool",
    "Gaussian",
    "Motion",
    "Normalise",
    "OneHot",
    "Pad",
    "Parallel",
    "Scale",
    "Standardise",
    "Units",
    "clip_gradient",
]
