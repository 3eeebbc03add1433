"""A student's own task: its units, its boards and legal moves, and its mistakes."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from conftest import Counter, Pick, Spot, cartpole
from gymnasium import spaces

import a3c
import dqn
import environments
import experiment
import nn
import policy_search
from applied.games import Checked, random_play
from applied.judge import Kept
from applied.learner import ILLEGAL, Learner
from applied.policy_search_calls import METHODS

LEARNERS = {
    "dqn": (dqn, {}, {"prefill": 50}),
    "a3c": (a3c, {}, {"workers": 1}),
    "ppo": (policy_search, {"method": "ppo"}, {"batch": 100}),
}
OTHERS = {
    "quantiles": (dqn, {"quantiles": 2}, {"prefill": 50, "double": True}),
    "softmax": (dqn, {}, {"prefill": 50, "tau": 0}),
    **{name: (policy_search, {"method": name}, {}) for name in METHODS if name != "ppo"},
}
each_learner = pytest.mark.parametrize("learner", LEARNERS)


def learn(learner, make_env, steps=300, **settings):
    script, both, own = (LEARNERS | OTHERS)[learner]
    net = script.build(make_env(), **both)
    return net, script.train(make_env, net, steps=steps, **both, **own, **settings), script.act


def in_units(reward, observation):
    space = spaces.Box(-np.inf, np.inf, (5,))
    env = gym.wrappers.TransformObservation(
        cartpole(), lambda s: np.append(s, s[2] > 0.2) * observation, space
    )
    return gym.wrappers.TransformReward(env, lambda r: r * reward)


@each_learner
@pytest.mark.parametrize("seed", range(2))
def test_units_do_not_matter(learner, seed):
    """Powers of two change no digit of a float, so the whole run must be the same."""
    reward, *observation = 2.0 ** np.random.default_rng(seed).integers(-30, 30, 6)
    net, scores, _ = learn(learner, lambda: in_units(1, 1))
    scaled, scaled_scores, _ = learn(learner, lambda: in_units(reward, observation))
    assert np.array_equal(net.params, scaled.params) and scaled_scores == [
        reward * x for x in scores
    ]
    value = scaled.predict(np.full((1, 5), 0.1) * observation)[0, -1]
    assert value == pytest.approx(reward * net.predict(np.full((1, 5), 0.1))[0, -1], rel=1e-4)


def test_dqn_weighs_a_rare_large_loss_in_full():
    class Gamble(Counter):
        """Action 0 pays 1. Action 1 pays 2, or one time in ten -40: a mean of -2.2."""

        def step(self, action):
            s, _, *rest = super().step(action)
            return s, self.np_random.choice([2, -40], p=[0.9, 0.1]) if action else 1, *rest

    def choice(**settings):
        net = dqn.build(Gamble(1, ends=True), hidden=[8])
        quick = dict(steps=2000, prefill=50, lr=0.02, kept=Kept())
        dqn.train(lambda: Gamble(1, ends=True), net, **quick, **settings)
        net.params[:] = quick[
            "kept"
        ].latest  # what it has learned, and not an earlier agent that was lucky
        return dqn.act(net, [0], spaces.Discrete(2))

    assert (choice(), choice(huber=True)) == (0, 1)


def test_what_random_play_never_reached_stays_within_bounds(rng):
    layer = nn.Standardise(rng.normal(size=(99, 3)) * [1e-9, 0, 0] + [0, 0, 7])
    y = layer.forward(np.array([[1e6, 1e6, 1e6], [0, 1e-6, 14]], np.float32))[0]
    assert abs(y).max() < 20 and (y[:, 1:] > 0.5).all()


@pytest.mark.parametrize(
    ("space", "kind"),
    [
        (spaces.Box(0, 1, (8, 8, 3), np.uint8), "board"),
        (spaces.Box(0, 1, (2, 6, 7), np.float32), "board"),
        (spaces.Box(-1, 1, (3, 3), np.int8), "board"),
        (spaces.Box(0, 4, (20, 20), np.int64), "board"),
        (spaces.Box(0, 2**16, (4, 4), np.int64), "board"),
        (spaces.MultiBinary((5, 5)), "board"),
        (spaces.MultiDiscrete(np.full((3, 4), 3)), "board"),
        (spaces.Box(0, 255, (20, 24), np.uint8), "image"),
        (spaces.Box(0, 255, (3, 40, 50), np.uint8), "image"),
        (spaces.Box(0, 1, (40, 40, 3), np.float32), "image"),
        (spaces.Box(-np.inf, np.inf, (5, 3), np.float32), "vector"),
        (spaces.Box(0, 1, (), np.float32), "vector"),
        (spaces.MultiDiscrete([6, 6]), "vector"),
        (spaces.Discrete(3, start=-1), "vector"),
    ],
    ids=str,
)
def test_every_kind_of_observation_by_import_and_by_name(space, kind):
    def raw():
        return gym.wrappers.TransformObservation(Counter(), lambda _: space.sample(), space)

    assert environments.kind_of(raw()) == environments.kind_of(environments.make(raw)) == kind
    assert kind != "board" or environments.make(raw).observation_space == space
    for make_env in raw, functools.partial(environments.make, raw):
        net = learn("dqn", make_env, steps=60, memory=99)[0]
        assert ("Conv2d" in repr(net)) == (kind != "vector")


def test_an_image_with_channels_first_is_read_as_the_same_image():
    def first():
        space = spaces.Box(0, 255, (3, 20, 24), np.uint8)
        return gym.wrappers.TransformObservation(
            Spot((20, 24, 3)), lambda s: s.transpose(2, 0, 1), space
        )

    x = first().reset(seed=0)[0]
    same = dqn.build(Spot((20, 24, 3))).predict([x.transpose(1, 2, 0)])
    assert dqn.build(first()).predict([x]) == pytest.approx(same, abs=1e-5)


@pytest.mark.parametrize("learner", LEARNERS | OTHERS)
def test_no_learner_plays_an_illegal_move(learner, tmp_path):
    learns = learner in LEARNERS
    net, _, act = learn(learner, Pick, steps=4000 if learns else 200)
    assert np.mean(experiment.evaluate(Pick(), net, act, episodes=50)) > (1.8 if learns else 0)
    assert experiment.record(Pick(), net, act, tmp_path / "game.gif")[0] in (0, 1, 2)


def test_the_target_takes_its_max_over_legal_moves_only(rng):
    net = nn.Sequential(nn.Flatten(), nn.Linear(6, 6))
    learner = Learner(Checked(Pick()), net, random_play(Pick(), 0, None), rng)
    s, info = learner.env.reset()
    assert np.array_equal(learner.net().copy().predict([s])[0] > ILLEGAL, info["action_mask"])
    assert not random_play(gym.make("Taxi-v4"), 0, None).has_masks


def test_episodes_that_never_end_are_cut_and_ones_own_limit_holds():
    net, scores, act = learn("actor-critic", lambda: Counter(length=-1), steps=100)
    assert scores == experiment.evaluate(Counter(length=-1), net, act, episodes=1) == [10_000]
    assert not np.array_equal(net.params, policy_search.build(Counter(length=-1)).params)
    longer = environments.make(lambda: gym.wrappers.TimeLimit(Counter(length=-1), 10_500))
    assert experiment.evaluate(longer, None, lambda *_: 0, episodes=1) == [10_500]


def spoiled(at, change, space=None):
    class Spoiled(Counter):
        steps = 0

        def step(self, action):
            self.steps += 1
            return change(*super().step(action)) if self.steps >= at else super().step(action)

    env = Spoiled()
    env.observation_space = space or env.observation_space
    return env


@each_learner
@pytest.mark.parametrize(
    ("change", "space", "message"),
    [
        (lambda s, *rest: (s * np.nan, *rest), None, r"observation \[nan\] at step \d+"),
        (lambda s, r, *rest: (s, np.inf, *rest), None, r"reward inf at step \d+"),
        (lambda s, *rest: (s + 0.5, *rest), spaces.Box(0, 9, (1,), int), "cannot hold it"),
        (lambda s, *rest: ([s, s], *rest), None, r"shape \(2, 1\)"),
        (lambda *step: (*step[:4], {"action_mask": [1]}), None, "for each action"),
        (lambda s, r, ended, cut, info: (s, r, ended, info), None, "terminated, truncated, info"),
    ],
)
def test_a_mistake_in_the_task_is_named(learner, change, space, message):
    script, both, own = LEARNERS[learner]
    with pytest.raises(ValueError, match=message):
        script.train(
            lambda: spoiled(20, change, space), script.build(Counter(), **both), **both, **own
        )


def test_the_old_interface_is_one_line_and_ones_own_error_a_traceback(command):
    class Old(Counter):
        def reset(self):
            return np.zeros(1)

    gym.register("Old-v0", Old, max_episode_steps=9)
    gym.register("Raises-v0", lambda: spoiled(1, lambda *_: int("mine")))
    with pytest.raises(SystemExit, match="old Gym interface.*terminated, truncated"):
        command(dqn, "--env Old-v0")
    with pytest.raises(ValueError, match="mine"):
        command(dqn, "--env Raises-v0")


@each_learner
def test_one_environment_is_copied_for_each_game(learner):
    env = Counter()
    assert {*learn(learner, lambda: env, steps=1000)[1]} == {3}


@each_learner
def test_the_advice_for_multidiscrete_actions_works(learner):
    class Dials(Counter):
        def __init__(self):
            super().__init__(1, True)
            self.action_space = spaces.MultiDiscrete([2, 3], start=[0, 1])

        def step(self, action):
            self.reward = float(action.tolist() == [1, 2])
            return super().step(action)

    with pytest.raises(ValueError, match=r"environments\.NumberedActions"):
        learn(learner, Dials)
    net, _, act = learn(learner, lambda: environments.NumberedActions(Dials()), steps=1000)
    assert experiment.evaluate(environments.NumberedActions(Dials()), net, act, episodes=1) == [1]


@each_learner
def test_train_alone_has_the_settings_of_the_command(learner, no_figures, tmp_path):
    script, both, own = LEARNERS[learner]
    run = experiment.run(script, env=Pick, steps=200, **both, **own, out=tmp_path)
    assert np.array_equal(run.net.params, learn(learner, Pick, steps=200)[0].params)
