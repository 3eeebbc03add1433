import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

import nn
from experiment import by_hand, plots, runs, terminal

DEEP = "dqn", "pg_pong", "policy_search", "a3c"
ROOT = Path(__file__).resolve().parent.parent
os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each new process would compile the project


def python(*args, cwd, **variables):
    """Run Python in a process of its own, as a user would."""
    return subprocess.run(
        [sys.executable, *map(str, args)],
        cwd=cwd,
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
        errors="replace",
        timeout=120,
    )


def homework(module):
    """The lines of code that a module's docstring shows."""
    lines = module.__doc__[module.__doc__.index("\n    import ") :].splitlines()
    return "\n".join(line[4:] for line in lines if line.startswith("    "))


class Counter(gym.Env):
    """Observes 0, 1, 2, ... and pays `reward` a step, until it ends or is cut at `length`."""

    def __init__(self, length=3, ends=False, reward=1.0, first_action=0):
        self.observation_space = gym.spaces.Box(0, 255, (1,), np.float32)
        self.action_space = gym.spaces.Discrete(2, start=first_action)
        self.length, self.ends, self.reward = length, ends, reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert action in self.action_space
        self.t += 1
        over = self.t == self.length
        observation = np.full(1, self.t, np.float32)
        return observation, self.reward, over and self.ends, over and not self.ends, {}


class Spot(gym.Env):
    """One picture per episode. The action that names the half with the bright spot pays 1."""

    def __init__(self, shape=(16, 16, 3)):
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.image = np.full(self.observation_space.shape, 40, np.uint8)
        row, column = self.np_random.integers(self.image.shape[:2])
        self.image[row, column], self.side = 255, int(2 * column >= self.image.shape[1])
        return self.image, {}

    def step(self, action):
        return self.image.copy(), float(action == self.side), True, False, {}


class Rally(gym.Env):
    """A tiny game on Pong's screen: a ball shows high or low, and the right move wins a point."""

    spec = EnvSpec("Rally-v0", kwargs={"game": "pong"})
    observation_space, action_space = (
        gym.spaces.Box(0, 255, (210, 160), np.uint8),
        gym.spaces.Discrete(6),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros((210, 160), np.uint8), {}

    def step(self, action):
        self.t, screen, reward = self.t + 1, np.zeros((210, 160), np.uint8), 0
        if self.t % 2:
            self.high = self.np_random.random() < 0.5
            screen[60 if self.high else 160, 80] = 255
        else:
            reward = 1 if (action == 2) == self.high else -1
        return screen, reward, self.t == 40, False, {}


class Pick(gym.Env):
    """A 2x3 board of prizes 1 and 2. Take two; an empty square is an error, and a 2 pays 1."""

    observation_space, action_space = gym.spaces.Box(0, 2, (2, 3), np.int8), gym.spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.board, self.t = self.np_random.permutation([0, 0, 1, 1, 2, 2]).astype(np.int8), 0
        return self.board.reshape(2, 3), {"action_mask": self.board > 0}

    def step(self, action):
        assert self.board[action], "an illegal move"
        r, self.board[action], self.t = float(self.board[action] == 2), 0, self.t + 1
        mask = (self.board > 0) & (self.t < 2)
        return self.board.reshape(2, 3), r, self.t == 2, False, {"action_mask": mask}


gym.register("Spot-v0", Spot)
gym.register("Counter-v0", Counter)
gym.register("Rally-v0", lambda game: Rally(), kwargs={"game": "pong"})


def cartpole():
    return gym.make("CartPole-v1")


def table(*outputs):
    """A network that gives these outputs for the input (1,), and has no other weights."""
    net = nn.Sequential(nn.Linear(1, len(outputs), bias=False))
    net.params[:] = outputs
    return net


def slopes(function, x, h=1e-6):
    """The gradient of function() for the array x, by finite differences."""
    result = np.zeros(x.shape)
    for i in np.ndindex(x.shape):
        x[i] += h
        above = function()
        x[i] -= 2 * h
        result[i] = (above - function()) / (2 * h)
        x[i] += h
    return result


def in_float64(net):
    net.keep_weights_in(net.params.astype(float), np.zeros(net.params.shape))
    net.dtype = float
    return net


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run a script's command line in this process, in an empty folder. Return what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def command(module, flags):
        monkeypatch.setattr(sys, "argv", [module.__file__, *flags.split()])
        if module.__name__ == "environments":
            terminal.command(module.__file__, by_hand.main)
        else:
            terminal.start(module.__name__, vars(module))
        return capsys.readouterr().out

    return command


@pytest.fixture
def no_figures(monkeypatch):
    """Skip the drawing and the random play, which are most of the time of a very short run."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    monkeypatch.setattr(plots, "Painter", mock.Mock)
    monkeypatch.setattr(runs.Run, "by_chance", [0.0])
