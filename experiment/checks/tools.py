"""Checks for an exercise: run `pytest` in this folder.

Each begins with a case that fits on paper. Then come larger ones, where no two numbers are alike.
"""

import ctypes
import itertools
import threading
import traceback
from pathlib import Path

import numpy as np
import pytest

PATIENCE = 10  # seconds, after which a check stops waiting
TIME_LIMIT = "a time limit is taken for an ending"
NO_ENDING = "an ending is ignored, and the value after it still counts"
NO_GAMMA = "gamma is left out"
SIGN = "the sign is flipped"
WHOLE = "whole-number rewards give whole-number returns"


class Wrong(Exception):
    """What a check has found."""


class TooSlow(BaseException):
    """Raised inside a function that has not returned in time."""


def check(*needs):
    """Make a test that fails in plain words. `needs` are the tests of what its function calls."""

    def make(test):
        def checked():
            fault = fault_of(test)
            for need in needs if fault and not fault.startswith("Write") else ():
                if not hasattr(need, "test") and (theirs := fault_of(need)):
                    pytest.fail(f"{need.__doc__} {theirs}", pytrace=False)
                if hasattr(need, "test") and fault_of(need.test):
                    pytest.skip(f"first make {need.test.__name__} pass")
            if fault:
                pytest.fail(fault, pytrace=False)

        checked.test = test
        return checked

    return make


def fault_of(test):
    """What is wrong, in words, or None."""
    thread, stop = ctypes.c_ulong(threading.get_ident()), ctypes.py_object(TooSlow)
    timer = threading.Timer(PATIENCE, ctypes.pythonapi.PyThreadState_SetAsyncExc, (thread, stop))
    timer.start()
    try:
        with np.errstate(all="ignore"):
            return test()
    except Wrong as wrong:
        return str(wrong)
    except TooSlow:
        return "It never returns: look for a loop that cannot end, or a missing yield."
    except Exception as error:
        frames = [x for x in traceback.extract_tb(error.__traceback__) if x.filename != __file__]
        if isinstance(error, NotImplementedError) and len(frames) == 1:
            return " ".join(test.__doc__.split())
        where = [f"{Path(x.filename).name}, line {x.lineno}, in {x.name}: {x.line}" for x in frames]
        where = where or ["Its result has the wrong form, or is missing"]
        return "\n".join([*where[:4], f"{type(error).__name__}: {error}"])
    finally:
        timer.cancel()


def expect(case, got, right, mistakes=(), within=1e-4):
    """Fail unless got is right. `mistakes` pairs a wrong value with the slip that gives it."""

    require(not isinstance(got, list) or "[...]" not in repr(got), f"{case}: a list holds itself.")

    def near(value):
        try:
            same_shape = np.shape(got) == np.shape(value)
            return same_shape and np.allclose(got, value, rtol=1e-5, atol=within)
        except TypeError, ValueError:
            return False

    if not near(right):
        shown = [np.array2string(np.asarray(x), precision=4, separator=", ") for x in (right, got)]
        hints = [f"This is what you get if {slip}." for value, slip in mistakes if near(value)]
        raise Wrong("\n".join([f"{case}: expected {shown[0]}, got {shown[1]}.", *hints]))


def require(fact, otherwise):
    if not fact:
        raise Wrong(otherwise)


def shares(draws, n):
    """How often each of n choices was drawn."""
    require(0 <= np.min(draws) <= np.max(draws) < n, f"A choice must be from 0 to {n - 1}.")
    return np.bincount(np.ravel(draws), minlength=n) / np.size(draws)


def sums(rewards, gamma, tail=0.0):
    """Each step's return, written out from its definition."""
    terms = [*rewards, tail]
    return [sum(gamma**k * r for k, r in enumerate(terms[t:])) for t in range(len(rewards))]


def slopes(function, x):
    """The gradient of function() for the array x, by finite differences."""
    result = np.zeros(x.shape)
    for i in np.ndindex(x.shape):
        x[i] += 1e-6
        above = function()
        x[i] -= 2e-6
        result[i] = (above - function()) / 2e-6
        x[i] += 1e-6
    return result


def take(count, generator):
    """What a generator yields first. Each array is copied as it was then."""
    require(hasattr(generator, "__next__"), "It must be a generator: it has no yield.")
    return [x.copy() if hasattr(x, "copy") else x for x in itertools.islice(generator, count)]


def network_works(nn):
    def works():
        net = nn.mlp([3, 4, 2])
        expect("its gradient check", nn.gradient_check(net, np.eye(3) + 0.3), 0)
        expect("softmax of (0, ln 3)", nn.softmax([0, np.log(3)]), [0.25, 0.75])
        nn.SGD(net.params, 1).step(net.copy().params)
        expect("its weights after a step back to 0", net.params, 0 * net.params)

    works.__doc__ = f"The fault is in {nn.__name__}.py, not in your function:"
    return works


class Script:
    """An environment that plays these games in turn, whatever the actions, and keeps a record.

    A game is its first state, and then (s2, r) for each step, and last "terminated" or "truncated".
    """

    def __init__(self, *games):
        self.games, self.left, self.record = itertools.cycle(games), [], []

    def reset(self, **options):
        require(not (self.left and self.under_way), "env.reset came in the middle of a game.")
        self.s, *self.left, self.end = next(self.games)
        self.under_way = False
        return self.s, {}

    def step(self, action):
        require(self.left, "env.step came with no game under way: call env.reset.")
        require(len(self.record) < 500, "It plays on and on: is a yield missing?")
        require(isinstance(action, int | np.integer), f"env.step was given {action!r}.")
        (s2, r), self.under_way = self.left.pop(0), True
        ends = [not self.left and self.end == end for end in ("terminated", "truncated")]
        self.record.append((self.s, action, r, s2, *ends))
        self.s = s2
        return s2, r, *ends, {}
