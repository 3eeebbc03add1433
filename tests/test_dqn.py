import tracemalloc
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from conftest import Counter, Spot

import dqn
import environments
import experiment
import nn


def table(*rows):
    """A network whose output for state number i is rows[i]."""
    net = nn.Sequential(nn.OneHot(len(rows)), nn.Linear(len(rows), len(rows[0])))
    net.layers[1].W[...] = rows
    return net


def transition(r=1.0, discount=0.9):
    return np.array([0]), np.array([1]), np.array([r]), np.array([1]), np.array([discount])


def test_the_courses_example():
    net = table([7, 2, 7], [0, 2, 4])
    assert dqn.td_loss(net, net, transition()) == pytest.approx(3.38)
    assert net.layers[1].dW.ravel() == pytest.approx([0, -2.6, 0, 0, 0, 0])  # none through s2
    assert dqn.td_loss(net, net, transition(discount=0)) == pytest.approx(0.5)
    assert dqn.td_loss(net, net, transition(), huber=True) == pytest.approx(2.1)
    assert net.layers[1].db == pytest.approx([0, -1, 0])


def test_double_dqn_chooses_with_one_network_and_values_with_the_other():
    net, other = table([7, 2, 7], [0, 2, 4]), table([0, 0, 0], [5, 3, 1])
    dqn.td_loss(net, other, transition(), double=True)
    assert 2 - 0.5 * net.layers[1].db[1] == pytest.approx(1.95)


@pytest.mark.parametrize("huber", [False, True])
@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("quantiles", [0, 5])
def test_loss_gradients(quantiles, double, huber, rng):
    net, target = (nn.mlp([3, 6, 2 * max(quantiles, 1)], nn.Tanh, seed=seed) for seed in (0, 1))
    net.bind(net.params.astype(float), np.zeros(net.params.size))
    s, s2 = rng.standard_normal((2, 8, 3))
    batch = s, rng.integers(2, size=8), rng.normal(0, 2, 8), s2, rng.choice([0, 0.9], 8)

    def loss(params):
        net.params[:] = params
        if quantiles:
            return dqn.quantile_loss(net, target, batch, double, huber, quantiles=quantiles)
        return dqn.td_loss(net, target, batch, double, huber)

    params = net.params.copy()
    slopes = [(loss(params + h) - loss(params - h)) / 2e-6 for h in 1e-6 * np.eye(len(params))]
    loss(params)
    assert net.grads == pytest.approx(slopes, abs=1e-6)


def test_qr_dqn_learns_the_quantiles_of_the_reward(rng):
    net, zeros = table([0, 0, 0, 0]), np.zeros(256, int)
    for _ in range(400):
        dqn.quantile_loss(net, net, (zeros, zeros, rng.random(256), zeros, zeros), quantiles=4)
        net.params -= 0.03 * net.grads
    assert net.predict([0])[0] == pytest.approx([0.125, 0.375, 0.625, 0.875], abs=0.02)


@pytest.mark.parametrize(
    ("epsilon", "tau", "expected"),
    [
        (0, 1, [0.0900, 0.2447, 0.6652]),
        (0, 2, [0.0159, 0.1173, 0.8668]),
        (0, 0, [1 / 3, 1 / 3, 1 / 3]),
        (0.3, None, [0.1, 0.1, 0.8]),
    ],
)
def test_exploration(epsilon, tau, expected, rng):
    actions = dqn.explore(np.tile([1.0, 2.0, 3.0], (400_000, 1)), epsilon, tau, rng)
    assert np.bincount(actions) / 400_000 == pytest.approx(expected, abs=0.003)


def test_ties_are_broken_at_random(rng):
    actions = dqn.explore(np.zeros((8000, 4)), 0, None, rng)
    assert np.bincount(actions) / 8000 == pytest.approx(0.25, abs=0.02)


def remembered(env, steps, capacity=100, gamma=0.5, n_step=1, **rules):
    """The distinct (s, r, s2, discount) in a replay memory after some steps, and the scores."""
    replay = dqn.Replay(capacity, env)
    player = dqn.Player(nn.Game(env, 0, **rules), replay, gamma, n_step)
    scores = [score for _ in range(steps) if (score := player.play(0)) is not None]
    s, _, r, s2, discount = replay.sample(2000, np.random.default_rng(0))
    return set(zip(map(tuple, s), r, map(tuple, s2), discount, strict=True)), scores


def test_replay_is_first_in_first_out():
    held, _ = remembered(Counter(length=99), steps=5, capacity=3)
    assert sorted(s2 for _, _, (s2,), _ in held) == [3, 4, 5]


@pytest.mark.parametrize("seed", range(30))
def test_replay_never_joins_two_episodes(seed):
    rng = np.random.default_rng(seed)
    length, n, frames = rng.integers(1, 6, 3).tolist()
    ends = bool(seed % 2)
    env = environments.Stack(Counter(length, ends), frames)
    held, _ = remembered(env, steps=int(rng.integers(60, 99)), capacity=17, n_step=n)

    def stack(t):
        return tuple(max(t - back, 0) for back in reversed(range(frames)))

    expected = set()
    for t in range(length):
        k = min(n, length - t)
        discount = 0 if ends and t + k == length else 0.5**k
        expected.add((stack(t), 2 - 2 * 0.5**k, stack(t + k), discount))
    assert held == expected


@pytest.mark.parametrize(("ends", "target"), [(True, 1), (False, 4.6)])
def test_a_time_limit_is_no_ending(ends, target):
    net = nn.mlp([1, 2])
    net.params[:] = [4, 4, 0, 0]  # Q(0) = 0 and Q(1) = 4
    settings = {"steps": 1, "prefill": 0, "train_every": 1, "gamma": 0.9, "lr_end": 1}
    dqn.train(lambda: Counter(1, ends), net, nn.SGD(net.params, lr=1), **settings)
    assert net.predict([[0]]).max() == pytest.approx(target)


class FiveLives(gym.Wrapper):
    def reset(self, **options):
        return super().reset(**options)[0], {"lives": 5}

    def step(self, action):
        return *super().step(action)[:4], {"lives": 5 - self.env.t}


def test_training_conventions_do_not_touch_the_score():
    env = FiveLives(Counter(5, ends=True, reward=4))
    held, scores = remembered(env, 5, clip_rewards=True, life_ends_episode=True, n_step=3)
    assert scores == [20]
    assert {(r, discount) for _, r, _, discount in held} == {(1, 0)}
    assert {r for _, r, _, _ in remembered(env, 5)[0]} == {4}


def test_frames_are_stored_once_as_bytes(rng):
    env = environments.make("Pong", size=84)
    replay = dqn.Replay(200, env)
    player = dqn.Player(nn.Game(env, 0), replay, gamma=0.99, n_step=3)
    tracemalloc.start()
    for _ in range(450):
        player.play(0)
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 200 * 84 * 84 < used < 1.2 * replay.megabytes * 1e6 < 1.3 * 200 * 84 * 84
    assert replay.sample(2, rng)[0].dtype == np.uint8


@pytest.mark.parametrize("shape", [(), (3,), (4, 5), (4, 5, 6)])
def test_replay_returns_what_it_was_given(shape, rng):
    env = Counter()
    env.observation_space = gym.spaces.Box(0, 1, shape, np.float64)
    env.metadata = {"frames": 2 if len(shape) == 3 else 1}
    replay, (s, s2) = dqn.Replay(1, env), rng.random((2, *shape))
    replay.add(replay.pack(s), 1, 2, replay.pack(s2, replay.pack(s)), 0.5)
    for got, given in zip(replay.sample(1, rng), (s, 1, 2, s2, 0.5), strict=True):
        assert np.array_equal(got[0], given)


def test_target_period_is_independent_of_the_training_period(monkeypatch):
    seen = []

    def loss(net, target_net, *_):
        seen.append(round(float(target_net.params[0])))
        net.grads[:] = -1  # so that the weight counts the updates
        return 0.0

    monkeypatch.setattr(dqn, "td_loss", loss)
    net = nn.mlp([1, 2])
    net.params[:] = 0
    settings = {"steps": 24, "prefill": 0, "train_every": 4, "target_every": 5, "lr_end": 1}
    dqn.train(Counter, net, nn.SGD(net.params, lr=1), **settings)
    assert seen == [0, 1, 2, 3, 3, 5]  # at steps 4, 8, ... 24; copies at 5, 10, 15 and 20


def cartpole():
    return gym.make("CartPole-v1")


def test_a_seed_fixes_the_run():
    runs = []
    for seed in (1, np.int64(1), 2):
        net = dqn.build(cartpole(), seed=seed)
        scores = dqn.train(cartpole, net, steps=700, prefill=100, envs=3, seed=seed)
        runs.append((scores, net.params.tolist()))
    assert runs[0] == runs[1] != runs[2]


def test_log_sees_every_game_and_the_last_step_and_can_stop():
    calls, net = [], nn.mlp([1, 2])

    def log(step, score=None, **stats):
        calls.append((step, score))

    make = lambda: Counter(first_action=-1)  # noqa: E731
    assert dqn.train(make, net, start=10, steps=17, log=log) == [3, 3]
    assert calls == [(10, None), (13, 3), (16, 3), (17, None)]
    assert dqn.train(make, net, log=lambda step, score=None, **_: step > 5) == [3, 3]
    assert dqn.act(net, [0], make().action_space, None) in (-1, 0)


def test_the_weights_that_stop_a_run_are_those_that_earned_it():
    net, weights = nn.mlp([1, 2]), []
    settings = {"prefill": 0, "train_every": 1, "stop_at": 3, "stop_games": 4}
    scores = dqn.train(
        Counter,
        net,
        **settings,
        log=lambda *_, **__: weights.append(net.params[-1] + net.params[-2]),
    )
    assert scores == [3] * 4
    assert weights[0] != weights[1] == weights[-1]


@pytest.mark.parametrize(
    "variant",
    [
        {},
        {"double": True},
        {"quantiles": 32},
        {"n_step": 5, "huber": True, "envs": 4},
        {"tau": 10, "target_every": 0},
    ],
    ids=str,
)
def test_learns_cartpole(variant):
    scores = []
    for seed in range(3):
        net = dqn.build(cartpole(), quantiles=variant.get("quantiles", 0), seed=seed)
        dqn.train(cartpole, net, steps=8000, stop_at=150, stop_games=3, seed=seed, **variant)
        scores.append(np.mean(experiment.evaluate(cartpole(), net, dqn.act, episodes=5)))
    assert np.median(scores) > 100  # random play scores 22


def test_online_updates_find_the_lakes_true_value():
    def lake():
        return gym.make("FrozenLake-v1", is_slippery=False, desc=["SFF", "FHF", "FFG"])

    net = dqn.build(lake(), hidden=[32])
    online = {"memory": 1, "batch": 1, "train_every": 1, "target_every": 0, "prefill": 0}
    dqn.train(lake, net, steps=8000, gamma=0.9, epsilon=0.5, **online)
    assert net.predict([0]).max() == pytest.approx(0.9**3, abs=0.03)
    assert experiment.evaluate(lake(), net, dqn.act, episodes=1) == [1]


@pytest.mark.parametrize(("shape", "pool"), [((10, 10), 0), ((10, 10, 3), 0), ((10, 10), 3)])
def test_learns_from_grey_and_colour_images(shape, pool):
    net = dqn.build(Spot(shape), conv=[(8, 3, 2)], hidden=[16], pool=pool)
    dqn.train(lambda: Spot(shape), net, steps=1500, prefill=100, batch=32)
    assert np.mean(experiment.evaluate(Spot(shape), net, dqn.act, episodes=100)) > 0.9


@pytest.mark.parametrize(
    "setting",
    [
        {"steps": 0},
        {"steps": 1.5},
        {"gamma": 1.1},
        {"gamma": float("nan")},
        {"lr": -1},
        {"epsilon": 2},
        {"gap": 1},
        {"tau": float("inf")},
        {"memory": 10**13},
        {"batch": 0},
        {"n_step": 0},
        {"envs": 10**6},
        {"target_every": -1},
        {"seed": -1},
        {"quantiles": -1},
    ],
    ids=str,
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        dqn.train(Counter, nn.mlp([1, 2]), **setting)


def test_wrong_kinds_of_network_and_environment():
    with pytest.raises(ValueError, match="must output 2"):
        dqn.train(Counter, nn.mlp([1, 4]))
    with pytest.raises(ValueError, match=r"a3c\.py"):
        dqn.train(lambda: gym.make("Pendulum-v1"), nn.mlp([3, 1]))


def test_a_nan_loss_stops_before_it_spoils_the_weights():
    net = nn.mlp([1, 2])
    with pytest.raises(FloatingPointError, match="NaN"):
        dqn.train(lambda: Counter(reward=float("nan")), net, prefill=0)
    assert np.isfinite(net.params).all()


@pytest.mark.parametrize("quantiles", [0, 1])
def test_the_gap_keeps_the_best_value_and_sets_the_others_further_back(quantiles):
    net, s = table([0, 0, 0]), np.zeros(3, int)
    batch = s, np.arange(3), np.array([1.0, 0.9, 0.5]), s, np.zeros(3)
    loss = partial(dqn.quantile_loss, quantiles=1) if quantiles else dqn.td_loss
    for _ in range(400):
        loss(net, net, batch, huber=True, gap=0.75)
        net.params -= net.grads
    assert net.predict([0])[0] == pytest.approx([1, 0.6, -1], abs=1e-3)  # 4 times as far
