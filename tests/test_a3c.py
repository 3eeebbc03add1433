"""a3c.py: the maths first, then real worker processes."""

import json
import math
import multiprocessing
import os
import signal
import subprocess
import sys
import time

import gymnasium as gym
import numpy as np
import pytest
from conftest import ROOT, Counter, Spot, python

import a3c
import experiment
import nn

posix = pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")


def cartpole():
    return gym.make("CartPole-v1")


def column(*values):
    return np.array(values)[:, None]


class Aim(Counter):
    """One step, which pays more the nearer the action is to (0.5, -1.2), just out of reach."""

    def __init__(self):
        super().__init__(length=1, ends=True)
        self.action_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, -np.square(action - [0.5, -1.2]).sum(), *rest


def test_the_handbooks_returns():
    r, V = column(1, 0, 2), column(5, 6, 7)
    assert a3c.returns(r, column(0, 0, 0), V, 10, 0.9) == pytest.approx(column(9.91, 9.9, 11))
    assert a3c.returns(r, column(0, 0, 1), V, 10, 0.9) == pytest.approx(column(2.62, 1.8, 2))
    assert a3c.returns(r, column(0, 1, 0), V, 10, 0.9) == pytest.approx(column(1, 0, 11))


@pytest.mark.parametrize("gae", [0, 0.6, 1])
def test_gae_is_the_discounted_sum_of_td_errors(gae, rng):
    r, V, over = rng.normal(size=(9, 20)), rng.normal(size=(10, 20)), rng.random((9, 20)) < 0.2
    td_error = r + 0.9 * ~over * V[1:] - V[:-1]
    advantage = [
        sum((0.9 * gae) ** (k - t) * ~over[t:k].any(axis=0) * td_error[k] for k in range(t, 9))
        for t in range(9)
    ]
    assert a3c.returns(r, over, V[:-1], V[-1], 0.9, gae) == pytest.approx(advantage + V[:-1])


@pytest.mark.parametrize("Policy", [a3c.Softmax, a3c.Gaussian])
def test_the_gradient_numerically(Policy, rng):
    y, R = rng.normal(size=(6, 5)), rng.normal(size=6)
    a, advantage = Policy(y[:, :-1]).sample(rng), R - y[:, -1]

    def loss(y):
        policy = Policy(y[:, :-1])
        policy_loss = -policy.log_probability(a)[0] @ advantage  # which is held constant
        return policy_loss + np.square(R - y[:, -1]).sum() / 2 - 0.3 * policy.entropy()[0].sum()

    nudges = 1e-6 * np.eye(y.size).reshape(-1, *y.shape)
    stats, dy = a3c.losses(Policy, y, a, R, entropy=0.3)
    assert dy.ravel() == pytest.approx([(loss(y + h) - loss(y - h)) / 2e-6 for h in nudges], 1e-5)
    total = stats["policy_loss"] + stats["value_loss"] - 0.3 * stats["entropy"]
    assert total == pytest.approx(loss(y) / 6)


@pytest.mark.parametrize("Policy", [a3c.Softmax, a3c.Gaussian])
def test_draws_follow_the_stated_probabilities(Policy, rng):
    policy = Policy(np.tile([0.5, -1, 0.3, 1], (50_000, 1)))
    log_pi, gradient = policy.log_probability(policy.sample(rng))
    assert -log_pi.mean() == pytest.approx(policy.entropy()[0][0], abs=0.02)
    assert gradient.mean(axis=0) == pytest.approx(0, abs=0.02)  # so a baseline adds no bias


def test_known_densities_and_huge_logits():
    log_pi = a3c.Gaussian(np.array([[1, math.log(2)]])).log_probability(np.array([[3]]))[0]
    assert np.exp(log_pi) == pytest.approx(0.120985, abs=1e-6)
    stats, dy = a3c.losses(a3c.Softmax, np.array([[1000.0, 0, 0]]), np.array([1]), np.ones(1), 1)
    assert stats["policy_loss"] == 1000 and dy.tolist() == [[1, -1, -1]]


@pytest.mark.parametrize(("ends", "target"), [(True, 1), (False, 4.6)])
def test_a_time_limit_is_not_an_ending(ends, target):
    net = nn.mlp([1, 3])
    net.params[:] = 0, 0, 4, 0, 0, 0  # V(s) = 4 s, for s = 0 and then 1
    settings = dict(steps=1, workers=1, envs=1, gamma=0.9)
    a3c.train(lambda: Counter(1, ends, first_action=-5), net, nn.SGD(net.params, 1), **settings)
    assert net.predict([[0]])[0, -1] == pytest.approx(target)


def test_plain_s3_updates_after_t_max_steps_or_at_the_end():
    steps = []

    def log(step, score=None, **stats):
        steps.extend([step] if "value_loss" in stats else [])

    net = nn.mlp([1, 3])
    a3c.train(lambda: Counter(7), net, steps=14, workers=1, envs=1, t_max=5, log=log)
    assert steps == [5, 7, 12, 14]


def test_a2c_learns_cartpole_and_a_seed_fixes_the_run():
    nets = [a3c.build(cartpole(), hidden=[32]) for _ in range(2)]
    runs = [a3c.train(cartpole, net, steps=20_000, workers=1, lr=0.01, t_max=32) for net in nets]
    assert runs[0] == runs[1] and np.array_equal(nets[0].params, nets[1].params)
    assert np.mean(experiment.evaluate(cartpole(), nets[0], a3c.act, episodes=5)) > 120


def test_it_learns_from_images():
    net = a3c.build(Spot(), conv=[(8, 4, 4)], hidden=[32])
    scores = a3c.train(Spot, net, steps=6000, workers=1, envs=32)
    assert np.mean(scores[-300:]) > 0.9


def test_it_learns_continuous_actions_within_their_bounds(rng):
    net = a3c.build(Aim())
    a3c.train(Aim, net, steps=8000, workers=1, envs=16, lr=0.005)
    assert a3c.act(net, [0], Aim().action_space, rng) == pytest.approx([0.5, -1], abs=0.15)


def test_two_workers_learn_in_place_and_leave_nothing_behind(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    before, seen, net = dict(os.environ), [], a3c.build(Spot((4, 4)))
    optimizer, params = nn.RMSProp(net.params, 0.01), net.params
    gym.register("OnlyHere-v0", lambda: Spot((4, 4)), disable_env_checker=True)

    def log(step, score=None, staleness=0, **stats):
        seen.append((step, staleness, net.params.sum()))

    settings = dict(steps=40_000, workers=2, log=log)
    scores = a3c.train(lambda: gym.make("OnlyHere-v0"), net, optimizer, **settings)
    steps, staleness, sums = np.transpose(seen)
    assert np.mean(scores[-200:]) > 0.9 and len(scores) == steps[-1] < 40_000 + 2 * 8
    assert steps[-1] >= 40_000 and staleness.max() > 0
    assert len(set(sums)) > 2  # so a checkpoint that `log` writes is up to date
    assert net.params is params is optimizer.params and optimizer.state[0].any()
    assert np.mean(experiment.evaluate(Spot((4, 4)), net, a3c.act, episodes=50)) > 0.85
    assert dict(os.environ) == before and not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("Optimizer", "end"), [(nn.SGD, -0.3), (nn.RMSProp, -0.22631), (nn.Adam, -0.19639)]
)
def test_an_update_by_one_worker_is_seen_by_another(Optimizer, end):
    def job(rank, shared):
        while shared.updates < rank:
            time.sleep(0.001)
        saw = float(shared.params[0])
        shared.update(rank, np.full(2, rank + 1, np.float32), steps=1)
        yield rank, saw, os.getpid(), os.environ["OPENBLAS_NUM_THREADS"]

    net, alone = nn.mlp([1, 1]), Optimizer(np.zeros(2, np.float32), 0.1)
    net.params[:] = 0
    shared = a3c.Shared(nn.Progress(0, 9, Optimizer(net.params, 0.1), None, 1, None, 1, None), 2)
    with shared.lend(net):
        _, saw, pids, threads = zip(*sorted(a3c.from_processes(job, shared, 2)), strict=True)
    for gradient in (1, 2):
        alone.step(np.full(2, gradient, np.float32))
    assert saw == pytest.approx((0, -0.1)) and net.params == pytest.approx(alone.params)
    assert net.params[0] == pytest.approx(end, abs=1e-5)
    assert len({os.getpid(), *pids}) == 3 and threads == ("1", "1")


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (lambda: 1 / 0, RuntimeError, r"(?s)worker \d failed.*in step.*ZeroDivisionError"),
        (lambda: os._exit(7), ChildProcessError, "exit code 7"),
        (lambda: math.nan, FloatingPointError, "NaN"),
    ],
)
def test_one_failing_worker_fails_the_run(fault, error, message, tmp_path):
    class Faulty(Counter):
        def step(self, action):
            try:
                (tmp_path / "first").mkdir()  # only one worker fails, and the other would go on
            except FileExistsError:
                return super().step(action)
            self.reward = fault()
            return super().step(action)

    net = nn.mlp([1, 3])
    with pytest.raises(error, match=message):
        a3c.train(Faulty, net, steps=10**9, workers=2)
    assert not multiprocessing.active_children() and np.isfinite(net.params).all()


def test_a_missing_main_guard_is_named(tmp_path):
    script = "import a3c, gymnasium as gym\nmake = lambda: gym.make('CartPole-v1')\n"
    script += "a3c.train(make, a3c.build(make(), hidden=[300, 300]), workers=2)"
    (tmp_path / "homework.py").write_text(script)
    result = python("homework.py", cwd=tmp_path, PYTHONPATH=str(ROOT))
    assert result.returncode == 1 and result.stderr.count("Traceback") == 1
    assert 'under if __name__ == "__main__":' in result.stderr.splitlines()[-1]


TELLTALE = """
import multiprocessing, os, time, gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv

class Telltale(CartPoleEnv):
    steps = 0
    def step(self, action):
        self.steps += 1
        if self.steps == 2000 and multiprocessing.parent_process():
            open(f"{os.getpid()}.pid", "w").close()
            time.sleep(float(os.environ["STALL"]))
        return super().step(action)

gym.register("Telltale-v0", Telltale, max_episode_steps=50)
"""


def endless(folder, stall=0):
    """Start the command, and wait until both workers are at work. Return it and their ids."""
    (folder / "telltale.py").write_text(TELLTALE)
    flags = "--env telltale:Telltale-v0 --steps 1e9 --workers 2 --envs 1 --out a"
    process = subprocess.Popen(
        [sys.executable, ROOT / "a3c.py", *flags.split()],
        cwd=folder,
        env={**os.environ, "STALL": str(stall)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    while len(pids := [int(path.stem) for path in folder.glob("*.pid")]) < 2:
        assert process.poll() is None
        time.sleep(0.02)
    return process, pids


# The workers share the command's stdout, so `communicate` returns only once they are all gone.


@posix
def test_ctrl_c_saves_and_ends_every_worker_and_the_run_resumes(tmp_path):
    process, _ = endless(tmp_path)
    os.killpg(process.pid, signal.SIGINT)
    out, errors = process.communicate(timeout=30)
    assert (process.returncode, errors) == (130, "") and out.endswith("--resume a\n")
    saved = experiment.Checkpoint.load(tmp_path / "a", "a3c.py")
    assert saved.step > 0 and saved.arrays["optimizer/0"].any()
    assert {f"stats/{name}" for name in ("policy_loss", "value_loss", "entropy", "staleness")} < {
        *saved.arrays
    }
    flags = "--resume", "a", "--steps", saved.step + 500, "--episodes", 1
    assert "mean score" in python(ROOT / "a3c.py", *flags, cwd=tmp_path).stdout
    assert json.loads((tmp_path / "a/summary.json").read_text())["steps"] >= saved.step + 500


@posix
def test_a_killed_worker_is_one_line_and_the_checkpoint_is_kept(tmp_path):
    process, pids = endless(tmp_path)
    os.kill(pids[0], signal.SIGKILL)
    errors = process.communicate(timeout=30)[1]
    assert process.returncode == 1 and errors.count("\n") == 1
    assert "killed" in errors and "--resume a" in errors
    assert experiment.Checkpoint.load(tmp_path / "a", "a3c.py").step > 0


def test_a_killed_parent_leaves_no_worker_even_one_that_is_stuck(tmp_path):
    process, _ = endless(tmp_path, stall=60)
    process.kill()
    assert "Traceback" not in process.communicate(timeout=30)[1]


def test_stop_at_pauses_learning_and_then_stops():
    net, seen = nn.mlp([1, 3]), []
    settings = dict(workers=1, envs=1, stop_at=3, stop_games=5)
    scores = a3c.train(Counter, net, **settings, log=lambda *_, **__: seen.append(net.params.sum()))
    assert scores == [3] * 5 and len(set(seen)) == 2  # the first weights, and one update


@pytest.mark.parametrize(
    "settings", [{"workers": 0}, {"workers": 1000}, {"t_max": 0}, {"gae": 2}, {"entropy": -1}]
)
def test_bad_settings(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        a3c.train(Counter, nn.mlp([1, 3]), **settings)


def test_the_wrong_network_or_actions():
    with pytest.raises(ValueError, match="must output 3 values"):
        a3c.train(Counter, nn.mlp([1, 2]))
    env = Counter()
    env.action_space = gym.spaces.MultiBinary(3)
    with pytest.raises(ValueError, match="cannot act in MultiBinary"):
        a3c.build(env)


def test_many_workers_take_smaller_steps_and_a_longer_trial(monkeypatch):
    monkeypatch.setattr(a3c, "from_processes", lambda job, shared, workers: job(0, shared))
    for workers, step in ((2, 1), (8, 0.5)):
        net = nn.mlp([1, 3])
        net.params[:] = 0
        settings = dict(workers=workers, envs=1, stop_at=1, stop_games=5)
        scores = a3c.train(lambda: Counter(1, True), net, nn.SGD(net.params, 1), **settings)
        assert net.params[-1] == step and len(scores) == 5 + workers - 1


def test_the_entropy_bonus_fades_to_nothing(monkeypatch):
    bonuses, losses = [], a3c.losses
    monkeypatch.setattr(a3c, "losses", lambda *args: bonuses.append(args[-1]) or losses(*args))
    net = a3c.build(Counter())
    a3c.train(lambda: Counter(99), net, steps=8, workers=1, envs=1, t_max=2, entropy=0.4)
    assert bonuses == pytest.approx([0.4, 0.3, 0.2, 0.1])
