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
from conftest import ROOT, Counter, Spot, cartpole, python, slopes
from gymnasium.envs.registration import EnvSpec

import a3c
import experiment
import nn
from applied import workers
from applied.policies import generalised, policy_for
from experiment.checkpoints import Checkpoint

posix = pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")


def test_returns():
    assert a3c.returns([1, 0, 2], 10, 0.9) == pytest.approx([9.91, 9.9, 11])
    assert a3c.returns([1, 0, 2], 0, 0.9) == pytest.approx([2.62, 1.8, 2])


@pytest.mark.parametrize("space", [gym.spaces.Discrete(4), gym.spaces.Box(-9, 9, (2,))])
def test_the_gradient_of_the_losses(space, rng):
    policy, y, R = policy_for(space), rng.normal(size=(6, 5)), rng.normal(size=6)
    a, advantage = np.array([policy.sample(row[:-1], rng) for row in y]), R - y[:, -1]

    def total():
        log_pi = policy.log_probability(y[:, :-1], a)[0]
        return -log_pi @ advantage + np.sum((R - y[:, -1]) ** 2) / 2

    dy = a3c.losses(y, a, R, policy)[1]
    assert dy == pytest.approx(slopes(total, y), abs=1e-5)


def test_gae_is_a_fading_sum_of_td_errors():
    r, V = np.array([1.0, 0, 2]), np.array([3.0, 1, 4, 10])
    td = r + 0.9 * V[1:] - V[:-1]
    right = [td[0] + 0.45 * td[1] + 0.45**2 * td[2], td[1] + 0.45 * td[2], td[2]]
    assert generalised(a3c.returns(r, 10, 0.9) - V[:-1], 0.9, 0.5) == pytest.approx(right)


@pytest.mark.parametrize(("ends", "value"), [(True, 1), (False, 2)])
def test_a_time_limit_is_not_an_ending(ends, value):
    net = nn.Sequential(nn.Scale(0), nn.Linear(1, 3))  # every state looks the same
    settings = dict(steps=2000, workers=1, envs=1, gamma=0.5, lr=0.02)
    a3c.train(lambda: Counter(1, ends), net, **settings)
    assert net.predict([[0]])[0, -1] == pytest.approx(value, abs=0.02)


def test_one_worker_learns_cartpole_and_a_seed_fixes_the_run():
    nets = [a3c.build(cartpole(), seed=1) for _ in range(2)]
    scores = [a3c.train(cartpole, net, steps=2000, workers=1, seed=1) for net in nets]
    assert scores[0] == scores[1] and np.array_equal(nets[0].params, nets[1].params)
    a3c.train(cartpole, nets[0], steps=100_000, workers=1, stop_at=300, stop_games=5)
    assert np.mean(experiment.evaluate(cartpole(), nets[0], a3c.act, episodes=5)) > 150


def test_workers_print_no_banner_over_the_progress_line(tmp_path):
    script = "import a3c, environments, nn; make = lambda: environments.make('Pong', size=1)\n"
    script += "a3c.train(make, nn.Sequential(nn.Flatten(), nn.Linear(4, 7)), steps=9, workers=2)"
    result = python("-c", script, cwd=tmp_path, PYTHONPATH=str(ROOT))
    assert (result.returncode, result.stderr) == (0, "")


def test_two_workers_learn_from_pixels_and_leave_nothing_behind():
    net, before = a3c.build(Spot(), conv=[(4, 4, 4)], hidden=[16], pool=2), dict(os.environ)
    a3c.train(Spot, net, steps=3000, workers=2, lr=0.01)
    assert np.mean(experiment.evaluate(Spot(), net, a3c.act, episodes=200)) > 0.85
    assert dict(os.environ) == before and not multiprocessing.active_children()


def test_an_update_by_one_worker_is_seen_by_another():
    def job(rank, shared, tally):
        while shared.updates < rank:
            time.sleep(0.001)
        shared.optimizer.step(np.full(2, rank + 1, np.float32))
        shared.counts[1, rank] += 1
        yield 1, [(os.getpid(), os.environ["OPENBLAS_NUM_THREADS"])], {}, {}

    shared = a3c.Shared(nn.SGD(np.zeros(2, np.float32), 0.1), 2)
    reports, seen = workers.from_processes(job, shared), []
    while len(seen) < 2:
        seen += next(reports)[1]
    reports.close()
    assert shared.optimizer.params == pytest.approx(-0.3)
    assert len({os.getpid(), *dict(seen)}) == 3 and {*dict(seen).values()} == {"1"}


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (lambda: 1 / 0, RuntimeError, r"(?s)worker \d failed.*in step.*ZeroDivisionError"),
        (lambda: os._exit(7), ChildProcessError, "exit code 7"),
        (lambda: math.nan, ValueError, "the reward nan at step"),
    ],
)
def test_one_failing_worker_fails_the_run(fault, error, message, tmp_path):
    class Faulty(Counter):
        def step(self, action):
            if not multiprocessing.parent_process():
                return super().step(action)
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


HOMEWORK = """
import functools, a3c, gymnasium as gym
from gymnasium.envs.classic_control import PendulumEnv
type Number = float

@functools.cache
def pay(n: int) -> Number:
    return 1.0 if n == 0 else pay(n - 1)

class Mine(PendulumEnv):
    def step(self, action):
        return super().step(action)[0], pay(3), False, False, {}

print("once")
gym.register("Mine-v0", "__main__:Mine", max_episode_steps=7)
make = lambda: gym.make("Mine-v0")
print({*a3c.train(make, a3c.build(make(), hidden=[300, 300]), steps=99, workers=2)})
"""


def test_a_script_needs_no_main_guard_and_its_task_keeps_its_time_limit(tmp_path):
    (tmp_path / "homework.py").write_text(HOMEWORK)
    result = python("homework.py", cwd=tmp_path, PYTHONPATH=str(ROOT))
    assert result.stdout == "once\n{7.0}\n", result.stderr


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
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])  # `timeout` sends SIGTERM to the group
def test_a_signal_saves_and_ends_every_worker_and_the_run_resumes(
    name, tmp_path, command, no_figures
):
    process, _ = endless(tmp_path)
    os.killpg(process.pid, getattr(signal, name))
    out, errors = process.communicate(timeout=30)
    assert (process.returncode, errors) == (130, "") and out.endswith("--resume a\n")
    saved = Checkpoint.load(tmp_path / "a", "a3c.py")
    assert saved.step > 0 and saved.arrays["optimizer/0"].any()
    assert {f"stats/{name}" for name in ("policy_loss", "value_loss", "entropy", "staleness")} < {
        *saved.arrays
    }
    flags = f"--resume a --steps {saved.step + 500} --episodes 1 --workers 1"
    assert "mean score" in command(a3c, flags)
    assert json.loads((tmp_path / "a/summary.json").read_text())["steps"] >= saved.step + 500


@posix
def test_a_killed_worker_is_one_line_and_the_checkpoint_is_kept(tmp_path):
    process, pids = endless(tmp_path)
    os.kill(pids[0], signal.SIGKILL)
    errors = process.communicate(timeout=30)[1]
    assert process.returncode == 1 and errors.count("\n") == 1
    assert "killed" in errors and "--resume a" in errors
    assert Checkpoint.load(tmp_path / "a", "a3c.py").step > 0


def test_a_killed_parent_leaves_no_worker_even_one_that_is_stuck(tmp_path):
    process, _ = endless(tmp_path, stall=60)
    process.kill()
    assert "Traceback" not in process.communicate(timeout=30)[1]


def test_other_registered_tasks_need_not_reach_the_workers(monkeypatch):
    monkeypatch.setitem(sys.modules, "gone", gone := type(sys)("gone"))
    gone.Task = type("Task", (Counter,), {"__module__": "gone"})
    with open(__file__) as file:
        monkeypatch.setitem(gym.registry, "Gone-v0", EnvSpec("Gone-v0", gone.Task))
        monkeypatch.setitem(
            gym.registry, "Held-v0", EnvSpec("Held-v0", Counter, kwargs={"x": file.buffer})
        )
        assert a3c.train(Counter, nn.mlp([1, 3]), steps=9, workers=2)


def test_workers_start_after_ipython_has_run_a_script(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", type(sys)("__main__"))
    del sys.modules["__main__"].__spec__
    assert a3c.train(Counter, nn.mlp([1, 3]), steps=9, workers=2)


@pytest.mark.parametrize(
    "settings", [{"workers": 0}, {"workers": 1000}, {"t_max": 0}, {"gae": 2}, {"entropy": -1}]
)
def test_bad_settings(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        a3c.train(Counter, nn.mlp([1, 3]), **settings)


def test_the_wrong_network():
    with pytest.raises(ValueError, match="must output 3 values"):
        a3c.train(Counter, nn.mlp([1, 2]))
