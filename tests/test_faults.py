"""Tasks that once gave a wrong result without a word, or a traceback, or a long silence."""

import functools
import re
import signal
import time

import gymnasium as gym
import numpy as np
import pytest
from conftest import Counter
from gymnasium import spaces
from test_tasks import LEARNERS, each_learner, learn

import a3c
import dqn
import environments
import experiment
import policy_search
import tabular
from applied import games
from experiment import plots, runs
from experiment.checkpoints import Checkpoint


class Quiz(gym.Env):
    """Ten questions. `show(bit)` is the observation, and the action that is the bit pays 1."""

    action_space = spaces.Discrete(2)

    def __init__(self, space=None, show=lambda bit: [bit]):
        self.observation_space, self.show = space or spaces.Box(0, 1, (1,)), show

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        np.random.RandomState(seed)  # which takes only seeds below 2**32
        self.t = 0
        return self.ask(), {}

    def ask(self):
        self.bit = int(self.np_random.integers(2))
        return self.show(self.bit)

    def step(self, action):
        self.t, reward = self.t + 1, float(action == self.bit)
        return self.ask(), reward, self.t == 10, False, {}


class Taxi(Quiz):
    pass


class Words(gym.Space):
    pass


def score(learner, make_env, steps=1500):
    net, _, act = learn(learner, make_env, steps, gamma=0.0, lr=0.01, seed=2**40)
    return np.mean(experiment.evaluate(make_env(), net, act, episodes=3, seed=2**40))


def test_a_class_named_like_a_stock_task_is_the_users_own():
    assert type(environments.original("test_faults:Taxi")) is Taxi


def test_a_module_that_registers_nothing_gets_advice_that_helps():
    with pytest.raises(ValueError, match="makes that call, and name the task mine:Mini/Pong-v1"):
        environments.make("json:Mini/Pong-v1")


def test_wrappers_around_atari_apply_or_are_refused_by_name():
    with pytest.raises(ValueError, match="skip the wrapper ClipReward"):
        environments.make(lambda: gym.wrappers.ClipReward(environments.original("Pong"), 5, 6))
    prepared = lambda: gym.wrappers.ClipReward(environments.make("Pong", size=16), 5, 6)  # noqa: E731
    env = environments.make(prepared)
    assert env.reset()[0].shape == (16, 16, 4) and env.step(0)[1] == 5


@pytest.mark.parametrize("game", ["Breakout", "Backgammon"])
def test_fire_is_found_by_its_name(game, monkeypatch):
    env = environments.Atari(environments.original(game, full_action_space=game == "Breakout"))
    pressed, advance = [], env.advance
    monkeypatch.setattr(env, "advance", lambda *x: pressed.append(x[0].name) or advance(*x))
    env.reset(seed=0)
    env.step(env.action_space.n - 1)
    assert pressed == ["NOOP", "FIRE", env.unwrapped.get_action_meanings()[-1]]


def test_one_atari_game_is_copied_for_each_of_a3cs():
    env = environments.make("Pong", size=16, frames=1)
    first, second = (games.separate(lambda: env)() for _ in range(2))
    first.reset(seed=0)
    second.reset(seed=0)
    first.step(0)
    assert first.unwrapped.ale.getFrameNumber() > second.unwrapped.ale.getFrameNumber() > 0


@each_learner
def test_a_large_constant_does_not_hide_a_small_change(learner):
    space = spaces.Box(0, 2e9, (1,), np.float64)
    assert score(learner, lambda: Quiz(space, lambda bit: [1e9 + bit])) == 10


@each_learner
def test_text_beside_the_numbers_is_left_out(learner):
    space = spaces.Dict(bit=spaces.Discrete(2), mission=Words())
    make_env = functools.partial(Quiz, space, lambda bit: {"bit": bit, "mission": "answer"})
    assert score(learner, make_env) == 10
    assert environments.make(make_env).metadata["left_out"] == ["mission"]


@each_learner
@pytest.mark.parametrize(
    ("space", "show"),
    [
        (spaces.Box(0, 1, (3, 3), np.int8), lambda bit: np.eye(3) * (2 + bit)),
        (spaces.Discrete(2, start=1), lambda bit: bit),
    ],
)
def test_a_value_outside_its_space_is_refused_by_name(learner, space, show):
    with pytest.raises(ValueError, match=r"holds [023], outside its space"):
        score(learner, lambda: Quiz(space, show))


class Drifting(gym.ObservationWrapper):
    """A normaliser of one's own. What it shows depends on all that it has seen."""

    def __init__(self, env):
        super().__init__(env)
        self.offset = 0.0

    def observation(self, observation):
        self.offset += 0.005 * (20 - self.offset)
        return np.add(observation, self.offset, dtype=np.float32)


def drifting():
    return Drifting(Quiz(show=lambda bit: [10 * bit]))


@pytest.mark.parametrize("script", [dqn, a3c])
def test_what_a_wrapper_has_learned_goes_with_the_agent(script, command, no_figures):
    own = "--prefill 50 --steps 3000" if script is dqn else "--workers 2 --steps 9000"
    printed = command(script, f"--env test_faults:drifting --gamma 0 --lr 0.01 --out a {own}")
    closing = "mean score 10.0 over 20 episodes\n"
    assert printed.endswith(closing) and command(script, "--evaluate a").endswith(closing)


def test_running_statistics_are_saved(tmp_path, no_figures):
    make_env = lambda: gym.wrappers.NormalizeObservation(Quiz())  # noqa: E731
    run = experiment.run(policy_search, env=make_env, steps=500, out=tmp_path)
    env = experiment.load_agent(run.folder, policy_search.build, env=make_env)[0]
    assert env.get_wrapper_attr("obs_rms").count > 500


class Forbidding(Counter):
    """Action 1 is an error at the third step, once `after` steps have been played in all."""

    def __init__(self, way, after=0):
        super().__init__(4, True)
        self.way, self.after = way, after
        if way == "method":
            self.action_masks = self.legal
        if way == "observation":
            parts = {"observation": spaces.Discrete(5), "action_mask": spaces.MultiBinary(2)}
            self.observation_space = spaces.Dict(parts)
        else:
            self.observation_space = spaces.Discrete(5)

    def legal(self):
        return np.array([self.way != "none", self.t != 2 or self.after > 0], np.int8)

    def show(self):
        if self.way == "observation":
            return {"observation": self.t, "action_mask": self.legal()}, {}
        return self.t, {} if self.way == "method" or self.legal().all() else {
            "action_mask": self.legal()
        }

    def reset(self, **options):
        super().reset(**options)
        return self.show()

    def step(self, action):
        assert self.legal()[action], "an illegal move"
        self.after, self.reward = self.after - 1, float(action)
        _, r, terminated, truncated, _ = super().step(action)
        return self.show()[0], r, terminated, truncated, self.show()[1]


@pytest.mark.parametrize("learner", [*LEARNERS, "table"])
@pytest.mark.parametrize("way", ["late", "method", "observation", "none"])
def test_every_way_to_give_legal_moves(learner, way):
    def result():
        if learner == "table":
            return tabular.evaluate(
                Forbidding(way), tabular.q_learning(Forbidding(way), episodes=99)
            ).mean()
        return score(learner, lambda: Forbidding(way))

    if way == "none":
        with pytest.raises(ValueError, match="no legal move"):
            result()
    else:
        assert result() == 3 and environments.play_at_random(Forbidding(way), 20)


@each_learner
def test_a_mask_that_random_play_never_met_is_obeyed_too(learner):
    assert learn(learner, lambda: Forbidding("late", after=1100), steps=6000)[1][-1] <= 3


@pytest.mark.parametrize("learner", ["a3c", "ppo"])
def test_actions_with_no_bounds_are_refused(learner):
    env = Counter()
    env.action_space = spaces.Box(-np.inf, np.inf, (1,))
    with pytest.raises(ValueError, match="finite bounds"):
        learn(learner, lambda: env)


def test_a_stuck_game_is_played_out_once_and_then_ended_with_the_same_score():
    player = games.Player(gym.make("CliffWalking-v1"), lambda *_: 0)
    assert [player.play(None, None, 0) for _ in range(5)] == [-10_000] * 5
    assert player.stuck == 5 and player.game.tally.steps < 11_000 and player.steps < 1100


class Waiting(Counter):
    def step(self, action):
        return np.zeros(1), *super().step(action)[1:]


@pytest.mark.parametrize(("length", "reward"), [(900, -1), (-1, 1)])
def test_a_game_that_ends_itself_or_keeps_paying_is_not_stuck(length, reward):
    player = games.Player(Waiting(length, reward=reward), lambda *_: 0)
    assert player.play(None, None, 0) == player.play(None, None, 0) == reward * player.game.t
    assert not player.stuck


def test_the_command_says_that_games_were_stuck(no_figures, tmp_path, capsys):
    experiment.run(dqn, env=lambda: Waiting(-1, reward=-1), steps=50, out=tmp_path)
    printed = capsys.readouterr().out
    assert "20 of 20 games were stuck" in printed and "does not rise" not in printed


@each_learner
def test_minutes_bound_every_stage(learner, monkeypatch, tmp_path):
    """The clock here is the simulator's own, at 20 steps a second."""
    now = [0.0]

    class Slow(Counter):
        def step(self, action):
            now[0] += 0.05
            return super().step(action)

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(plots, "Painter", type("Idle", (), dict.fromkeys(["draw", "close"], print)))
    script, both, _ = LEARNERS[learner]
    one_worker = {"workers": 1} if script is a3c else {}
    run = experiment.run(
        script, env=lambda: Slow(30), minutes=0.2, out=tmp_path, **both, **one_worker
    )
    assert run.step > 100 and run.eval_scores and 12 < now[0] < 28


def test_a_slow_stage_shows_progress(capsys, no_figures, tmp_path):
    class Sleepy(Counter):
        naps = 1

        def step(self, action):
            Sleepy.naps, _ = 0, time.sleep(1.5 * Sleepy.naps)
            return super().step(action)

    experiment.run(dqn, env=Sleepy, steps=9, out=tmp_path)
    assert re.match("looking at the task", capsys.readouterr().out)


def test_ctrl_c_in_a_batch_of_many_games_saves_once(monkeypatch, no_figures, tmp_path):
    saves, save = [], Checkpoint.save
    monkeypatch.setattr(Checkpoint, "save", lambda x: saves.append(x.step) or save(x))
    log = runs.Run.log

    def interrupted(run, step, *score, **stats):
        log(run, step, *score, **stats)
        if step:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(runs.Run, "log", interrupted)
    with pytest.raises(KeyboardInterrupt):
        experiment.run(policy_search, method="ppo", env="Blackjack", out=tmp_path)
    assert len(saves) == 2 and saves[0] == 0 < saves[1]  # at the start, and now
