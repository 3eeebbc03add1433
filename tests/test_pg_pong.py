import gymnasium as gym
import numpy as np
import pytest
from conftest import ROOT, Rally, python

import experiment
import nn
import pg_pong


def test_returns():
    rewards = [0, 0, 1, 0, -1]
    assert pg_pong.discount_rewards(rewards, 0.99) == pytest.approx([0.9801, 0.99, 1, -0.99, -1])
    whole_game = pg_pong.discount_rewards(rewards, 0.99, restart=False)
    assert whole_game == pytest.approx([0.0195, 0.0197, 0.0199, -0.99, -1], abs=5e-5)


@pytest.mark.parametrize(("z", "slope"), [(1, 0.39322), (0, 0.5)])
def test_equation_6(z, slope):
    net = nn.mlp([1, 1])
    net.params[:] = z, 0
    aprob, r = nn.sigmoid(z), np.array([1, -1])
    chances, dlogps = np.array([aprob, 1 - aprob]), np.array([1, 0]) - aprob
    expected = pg_pong.policy_gradient(net, np.ones((2, 1)), dlogps, chances * r)[0]
    J = [nn.sigmoid(z + h) * r[0] + (1 - nn.sigmoid(z + h)) * r[1] for h in (1e-6, -1e-6)]
    assert expected == pytest.approx(slope, abs=5e-6) == (J[0] - J[1]) / 2e-6


@pytest.mark.parametrize("batch", [1, 32, 75])
def test_the_sparse_layer_equals_the_dense_one(batch, rng):
    x, dy = (
        rng.choice([-1, 0, 1], (batch, 300), p=[0.01, 0.98, 0.01]),
        rng.standard_normal((batch, 7)),
    )
    sparse, dense = (
        nn.Sequential(nn.SparseLinear(300, 7)),
        nn.Sequential(nn.Linear(300, 7, bias=False)),
    )
    sparse.params[:] = dense.params[:] = rng.standard_normal(dense.params.size)
    for x_now in (x, 0 * x):  # the second pass shows that no gradient is left from the first
        assert sparse(x_now) == pytest.approx(dense(x_now), abs=1e-5)
        sparse.backward(dy)
        dense.backward(dy)
        assert sparse.grads == pytest.approx(dense.grads, abs=1e-5)


def test_the_network_and_what_it_sees():
    env = pg_pong.make_pong()
    colour = pg_pong.Difference(gym.make("ALE/Pong-v5", repeat_action_probability=0.0))
    assert pg_pong.build(env).params.size == 1_280_200
    assert not env.reset(seed=0)[0].any() and not colour.reset(seed=0)[0].any()
    for t in range(60):
        x = env.step(pg_pong.UP if t < 30 else pg_pong.DOWN)[0]
        assert np.array_equal(x, colour.step(pg_pong.UP if t < 30 else pg_pong.DOWN)[0])
        assert x in env.observation_space and np.count_nonzero(x) < 80  # no background flash
        if t in (29, 59):
            assert (env.previous[:, 70].nonzero()[0].mean() < 40) == (t == 29)  # action 2 is up


@pytest.mark.parametrize(
    "settings",
    [
        {"batch_steps": 40},
        {"batch_steps": 40, "baseline": True, "entropy": 0.02},
        {"batch_games": 2, "restart": False, "gamma": 0.3},
    ],
)
def test_it_learns_and_a_seed_fixes_the_run(settings):
    nets = [pg_pong.build(Rally(), hidden=16) for _ in range(2)]
    runs = [pg_pong.train(Rally, net, steps=5000, lr=0.05, **settings) for net in nets]
    assert runs[0] == runs[1] and np.array_equal(nets[0].params, nets[1].params)
    assert abs(runs[0][0]) < 12 and np.mean(runs[0][-10:]) > 17


def test_the_original_updates_every_ten_games():
    net = pg_pong.build(Rally(), hidden=2)
    optimizer = nn.RMSProp(net.params, decay=1)  # then its weight counts the updates
    pg_pong.train(Rally, net, optimizer, steps=39 * 40, batch_games=10)
    assert optimizer.state[1] == 3


def test_bad_input():
    with pytest.raises(ValueError, match=r"use dqn\.py"):
        pg_pong.build(gym.make("CartPole-v1"))
    with pytest.raises(ValueError, match="batch_steps"):
        pg_pong.train(Rally, pg_pong.build(Rally(), hidden=2), batch_steps=0)


def test_the_command_saves_an_agent_that_plays_the_same_again(tmp_path):
    flags = "--steps", 1200, "--hidden", 20, "--episodes", 1, "--out", "a"
    result = python(ROOT / "pg_pong.py", *flags, cwd=tmp_path)
    assert "4 frames a step, no sticky" in result.stdout and (tmp_path / "a/units.png").exists()
    env, net = experiment.load_agent(tmp_path / "a", pg_pong.build)
    (score,) = experiment.evaluate(env, net, pg_pong.act, episodes=1)
    assert result.stdout.endswith(f"mean score {score:.1f} over 1 episodes\n")
    assert not np.array_equal(net.params, pg_pong.build(env, hidden=20).params)
    assert "by pg_pong.py" in python(ROOT / "dqn.py", "--evaluate", "a", cwd=tmp_path).stderr


def test_the_entropy_bonus_numerically():
    net = nn.mlp([1, 1])
    net.params[:] = 1.5, 0
    slope = pg_pong.policy_gradient(net, np.ones((1, 1)), np.zeros(1), np.zeros(1), entropy=0.1)[0]
    p = nn.sigmoid(1.5 + np.array([1e-6, -1e-6]))
    H = -p * np.log(p) - (1 - p) * np.log(1 - p)
    assert slope == pytest.approx(0.1 * (H[0] - H[1]) / 2e-6, rel=1e-4)


def test_the_gain_spares_our_own_paddle_alone():
    env = pg_pong.make_pong()
    plain, gained = (pg_pong.build(env, hidden=8, gain=gain) for gain in (1, 8))
    env.reset(seed=0)
    x = [env.step(pg_pong.UP if t % 8 < 4 else pg_pong.DOWN)[0] for t in range(30)][-1]
    paddle = x * (np.arange(80) >= 66)  # the ball is still in midfield
    assert paddle.any() and (x - paddle).any()
    assert gained.predict([x]) == pytest.approx(plain.predict([8 * x - 7 * paddle]), rel=1e-4)
    assert nn.gradient_check(nn.SparseLinear(4, 3, gains=[1, 2, 3, 4]), np.eye(4) + 1) < 1e-6


def test_the_baseline_learns_what_a_frame_foretells():
    xs, baseline = np.eye(2, 6400, dtype=np.int8).reshape(2, 80, 80), pg_pong.Baseline()
    errors = [baseline.surprise(xs, np.array([0.5, -1])) for _ in range(400)]
    assert errors[0] == pytest.approx([0.5, -1], abs=0.02) and errors[-1] == pytest.approx(
        0, abs=0.05
    )


def test_the_presets_inputs():
    env, x = pg_pong.make_pong(), np.zeros((2, 80, 80), np.int8)
    places = [10, 30, 41, 40, 50, 60], [8, 9, 33, 32, 70, 71]  # their paddle, the ball and ours
    x[0][places], x[1][places] = [1, -1, 1, -1, 1, -1], [2, 1, 24, 12, 2, 1]
    net = pg_pong.build(env, hidden=8, gain=12, ball_only=True, trail=True)
    assert net.predict(x[:1]) == pytest.approx(pg_pong.build(env, hidden=8).predict(x[1:]))
