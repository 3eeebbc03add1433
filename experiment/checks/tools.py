"""Checks for an exercise: run `pytest` in this folder. Each uses a case that fits on paper."""

import functools

import numpy as np
import pytest


def check(test):
    """Until the function is written, fail with its instructions, and with no traceback."""

    @functools.wraps(test)
    def checked():
        try:
            return test()
        except NotImplementedError:
            pass
        pytest.fail(" ".join(test.__doc__.split()), pytrace=False)

    return checked


def expect(case, got, right, mistakes=(), within=1e-4):
    """Fail unless got is right. `mistakes` pairs a wrong value with the slip that gives it."""

    def near(value):
        try:
            same_shape = np.shape(got) == np.shape(value)
            return same_shape and np.allclose(got, value, rtol=0, atol=within)
        except (TypeError, ValueError):
            return False

    if not near(right):
        shown = [np.array2string(np.asarray(x), precision=4, separator=", ") for x in (right, got)]
        hints = [f"This is what you get if {slip}." for value, slip in mistakes if near(value)]
        lines = [f"{case}: expected {shown[0]}, got {shown[1]}.", *hints]
        pytest.fail("\n".join(lines), pytrace=False)


def shares(draws, n):
    """How often each of n choices was drawn."""
    return np.bincount(np.ravel(draws), minlength=n) / np.size(draws)


class Script:
    """An environment that plays these (s2, r, terminated, truncated) from `first`, each game."""

    def __init__(self, first, *steps):
        self.first, self.steps, self.t, self.actions = first, steps, len(steps), []

    def reset(self, **options):
        self.t = 0
        return self.first, {}

    def step(self, action):
        if self.t == len(self.steps):
            pytest.fail("env.step came with no episode under way: call env.reset", pytrace=False)
        self.t += 1
        self.actions.append(action)
        return *self.steps[self.t - 1], {}


TIME_LIMIT = "a time limit is taken for an ending"
NO_ENDING = "an ending is ignored, and the value after it still counts"
NO_GAMMA = "gamma is left out"
SIGN = "the sign is flipped"
