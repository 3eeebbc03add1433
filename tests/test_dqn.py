import multiprocessing

import gymnasium as gym
import numpy as np
import pytest
from conftest import Counter, Spot, cartpole, in_float64, slopes, table

import dqn
import environments
import experiment
import nn
from applied.dqn_calls import Huber, Weighted, WiderGap
from applied.games import Checked, random_play
from applied.learner import Learner
from applied.memory import Surprises, make_memory
from applied.second_core import SecondCore

X = (
    np.ones((1, 1)),
    np.array([0]),
    np.ones(1),
    np.ones((1, 1)),
    np.array([0.9]),
)  # the shared example


def huber_loss(net, target_net, batch):
    return dqn.td_loss(Huber(net), target_net, batch)


def gap_loss(net, target_net, batch):
    return dqn.td_loss(WiderGap(net, 0.5, 1), target_net, batch)


@pytest.mark.parametrize(
    ("loss", "settings", "value", "slope"),
    [
        (dqn.td_loss, {}, 3.38, -2.6),
        (dqn.double_td_loss, {}, 0.32, -0.8),  # net picks action 1, which is worth 2
        (huber_loss, {}, 3.38, -1),
        (gap_loss, {}, 2.205, -2.1),  # the action is 1 behind the best
        (dqn.quantile_loss, {"quantiles": 1}, 1.3, -0.5),
    ],
)
def test_the_courses_example(loss, settings, value, slope):
    net = table(2, 3, 0)
    assert loss(net, table(0, 2, 4), X, **settings) == pytest.approx(value)
    assert net.grads == pytest.approx([slope, 0, 0])


@pytest.mark.parametrize(
    ("loss", "settings"),
    [
        (dqn.td_loss, {}),
        (dqn.double_td_loss, {}),
        (dqn.quantile_loss, {"quantiles": 3}),
        (dqn.quantile_loss, {"quantiles": 3, "huber": True}),
    ],
)
def test_gradients(loss, settings, rng):
    net, target = in_float64(nn.mlp([2, 5, 6])), in_float64(nn.mlp([2, 5, 6], seed=1))
    s, s2 = rng.normal(size=(2, 8, 2))
    batch = s, rng.integers(2, size=8), 2 * rng.normal(size=8), s2, 0.9 * rng.integers(2, size=8)
    numerical = slopes(lambda: loss(net, target, batch, **settings), net.params)
    assert net.grads == pytest.approx(numerical, abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "mask", "shares"),
    [
        ({"tau": 2}, [1, 1, 1], [0.0159, 0.1173, 0.8668]),
        ({"tau": 50, "explore_steps": 10**9, "steps": 10**9}, [1, 1, 1], [1 / 3] * 3),
        ({"explore_steps": 10**9, "steps": 10**9}, [1, 1, 1], [1 / 3] * 3),
        ({"tau": 0}, [1, 0, 1], [0.5, 0, 0.5]),
        ({"epsilon": 0.6}, [1, 0, 1], [0.3, 0, 0.7]),
    ],
)
def test_ways_to_explore(settings, mask, shares):
    class Three(Counter):
        def reset(self, **options):
            return super().reset(**options)[0], {"action_mask": mask}

        def step(self, action):
            self.reward = action
            return super().step(0)

    env, net = Three(1), nn.Sequential(nn.Scale(0, 1), table(1, 2, 3))
    env.action_space = gym.spaces.Discrete(3)
    usual = dict(plain=True, steps=4000, prefill=10**9, log=lambda step, _, **__: step >= 4000)
    played = np.array(dqn.train(lambda: env, net, **usual | settings), int)
    assert np.bincount(played, minlength=3) / len(played) == pytest.approx(shares, abs=0.025)


def test_surprising_transitions_are_replayed_more(rng):
    memory = Surprises(rng, power=0.5).around(dqn.Replay(1000, []))
    for i in range(1000):
        memory.add(i % 2, 0, 0, 0, 0)
    for _ in range(300):
        s = memory.sample(32, rng)[0]
        memory.note(memory.drawn[0], np.where(s, 0.08, 0.0))
    s, weights = np.concatenate(
        [(memory.sample(32, rng)[0], memory.drawn[1]) for _ in range(100)], 1
    )
    assert s.mean() == pytest.approx(0.75, abs=0.03)
    assert (s * weights).mean() == pytest.approx(0.5, abs=0.03)  # as if they were drawn evenly


def test_a_weight_scales_the_gradient_and_not_the_error():
    net = Weighted(table(2, 3, 0), np.array([0.5]))
    dqn.td_loss(net, table(0, 2, 4), X)
    assert (net.grads[0], *net.errors) == pytest.approx((-1.3, 2.6))


def test_the_memory_is_first_in_first_out(rng):
    memory = dqn.Replay(3, [])
    for i in range(1, 6):
        memory.add(i, 0, 0.5, i, 0)
    assert {*memory.sample(99, rng)[0]} == {3, 4, 5}


class Film(Counter):
    """The counter as an image."""

    def __init__(self, ends):
        super().__init__(3, ends)
        self.observation_space = gym.spaces.Box(0, 255, (32, 32), np.uint8)

    def reset(self, **options):
        return np.full((32, 32), super().reset(**options)[0][0], np.uint8), {}

    def step(self, action):
        t, *rest = super().step(action)
        return np.full((32, 32), t[0], np.uint8), *rest


@pytest.mark.parametrize("ends", [True, False])
@pytest.mark.parametrize("n", [1, 2, 5])
@pytest.mark.parametrize("images", [True, False])
def test_no_transition_joins_two_episodes(images, n, ends, rng):
    env = Checked(environments.make(lambda: Film(ends), frames=2) if images else Counter(3, ends))
    memory, size = (
        make_memory(dqn.Replay, env, 7, n, lambda: env.over)[0],
        np.prod(env.observation_space.shape),
    )
    net = nn.Sequential(nn.Flatten(), nn.Linear(size, 2))
    loop = dqn.deep_q_learning(env, net, None, memory, rng, gamma=0.5, prefill=99)
    for _ in range(20):
        next(loop)
    s, _, r, s2, discount = memory.sample(200, rng)
    t, t2 = (x.reshape(200, -1)[:, -1].astype(int) for x in (s, s2))
    assert {*t} == {0, 1, 2} and np.array_equal(t2, np.minimum(t + n, 3))
    assert r == pytest.approx(2 - 0.5 ** (t2 - t - 1))
    assert discount == pytest.approx(0.5 ** (t2 - t) * ~(ends & (t2 == 3)))
    if images:
        assert np.array_equal(s[:, 0, 0, 0], np.maximum(t - 1, 0))
        stored = getattr(memory.memory, "memory", memory.memory)
        assert n > 1 or len({id(plane) for plane in [*stored.s.flat, *stored.s2.flat]}) <= 7 + 8


@pytest.mark.parametrize("settings", [{}, {"n_step": 1}, {"quantiles": 2}])
@pytest.mark.parametrize(("ends", "value"), [(True, 1), (False, 2)])
def test_a_time_limit_is_not_an_ending(ends, value, settings):
    net = nn.Sequential(nn.Scale(0), nn.Linear(1, 2 * settings.get("quantiles", 1)))
    quick = dict(steps=2000, prefill=9, gamma=0.5, lr=0.03, target_every=9, batch=8, train_every=2)
    dqn.train(lambda: Counter(1, ends), net, **quick, **settings)
    assert net.predict([[0]]).max() == pytest.approx(value, abs=0.05)


def test_lives_and_clipping_change_what_is_learned_and_never_the_score(rng):
    class Lives(Counter):
        def reset(self, **options):
            return super().reset(**options)[0], {"lives": 5}

        def step(self, action):
            return *super().step(action)[:4], {"lives": 5 - self.t}

    game, sample = Checked(Lives(5, True, reward=4)), random_play(Counter(), 0, None)
    env, tally = (
        Learner(game, table(0, 0), sample, rng, clip_rewards=True, life_ends_episode=True).env,
        game.tally,
    )
    for life in range(5):
        assert env.reset()[0] == [life] and env.step(0)[1:3] == (1, True)
    assert tally.scores == [20] and env.reset()[0] == [0]


@pytest.mark.parametrize("settings", [{"tau": 10}, {"double": True}])
def test_variants_learn_cartpole(settings):
    net = dqn.build(cartpole())
    dqn.train(
        cartpole,
        net,
        steps=40_000,
        prefill=500,
        stop_at=150,
        stop_games=5,
        target_every=20 * ("double" in settings),
        **settings,
    )
    assert np.mean(experiment.evaluate(cartpole(), net, dqn.act, episodes=5)) > 100


def test_it_learns_from_plain_pixels():
    net = dqn.build(Spot(), conv=[(4, 4, 4)], hidden=[16], pool=2, motion=False)
    dqn.train(Spot, net, steps=2500, prefill=100, train_every=2, explore_steps=1000, lr=0.01)
    assert np.mean(experiment.evaluate(Spot(), net, dqn.act, episodes=200)) > 0.8


def test_the_second_core_gives_each_gradient_one_call_late():
    net, target = table(2, 3, 0), table(0, 2, 4)
    loss, seen = SecondCore(lambda net, target, *batch: dqn.td_loss(net, target, batch)), []
    for reward in 1, 2, 3, 4:
        value = loss(net, target, X[0], X[1], reward * X[2], *X[3:])
        seen += [value, net.grads[0]]
        net.params[0] -= 1
        target.params[2] += 10
    loss.close()
    errors = [2.6, 2.6, 13.6, 24.6]
    assert seen == pytest.approx([x for error in errors for x in (error**2 / 2, -error)])


def test_two_cores_learn_from_pixels_and_a_seed_fixes_the_run():
    nets = [dqn.build(Spot(), conv=[(4, 4, 4)], hidden=[16], pool=2) for _ in range(2)]
    for net in nets:
        settings = dict(steps=2000, prefill=100, train_every=2, explore_steps=1000, lr=0.01)
        dqn.train(Spot, net, **settings, priority=0.5, second_core=True)
    assert np.array_equal(nets[0].params, nets[1].params) and not multiprocessing.active_children()
    assert np.mean(experiment.evaluate(Spot(), net, dqn.act, episodes=200)) > 0.8


def test_a_seed_fixes_the_run_and_actions_may_start_anywhere():
    def run(seed):
        net = dqn.build(Counter(first_action=-5), seed=seed)
        dqn.train(lambda: Counter(first_action=-5), net, steps=200, prefill=9, seed=seed)
        assert dqn.act(net, [0], Counter(first_action=-5).action_space) in (-5, -4)
        return net.params.tolist()

    assert run(1) == run(1) != run(2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gamma": 2}, "gamma must be"),
        ({"steps": 1e4}, "whole number"),
        ({"memory": 10**12}, "lower memory"),
        ({"quantiles": 3}, "must output 6"),
        ({"double": True, "target_every": 0}, "double has no effect"),
        ({"tau": 1, "epsilon": 0.1}, "epsilon has no effect"),
        ({"optimizer": nn.SGD(np.zeros(4))}, "net's own"),
        ({"stop_games": 3}, "without stop_at"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        dqn.train(Counter, nn.mlp([1, 2]), **settings)


def test_a_refused_call_leaves_the_network_as_it_was():
    net = dqn.build(Counter(reward=7))
    before = net.predict([[1]])
    with pytest.raises(ValueError, match="lower memory"):
        dqn.train(lambda: Counter(reward=7), net, clip_rewards=True, memory=10**12)
    assert np.array_equal(net.predict([[1]]), before)
