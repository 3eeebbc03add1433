import numpy as np
import pytest
from conftest import Counter, Rally, slopes

import experiment
import nn
import pg_pong
from applied.pg_pong_calls import rarity

sigmoid = np.vectorize(pg_pong.sigmoid)


def test_discounted_rewards():
    rewards = [0, 0, 1, 0, -1]
    assert pg_pong.discount_rewards(rewards, 0.99) == pytest.approx([0.9801, 0.99, 1, -0.99, -1])
    whole_game = pg_pong.discount_rewards(rewards, 0.99, restart=False)
    assert whole_game == pytest.approx([0.0195, 0.0197, 0.0199, -0.99, -1], abs=1e-4)


@pytest.mark.parametrize(("z", "slope"), [(1, 0.39322), (0, 0.5)])
def test_equation_6(z, slope):
    """Up pays 1 and down -1. Each sample is weighed by its chance."""
    net, p = nn.Sequential(nn.Linear(1, 1, bias=False)), sigmoid(z)
    net.params[:] = z
    assert pg_pong.chance_of_up(net, np.ones(1)) == pytest.approx(p)
    dlogps, rewards = np.array([1 - p, -p]), np.array([p, -(1 - p)])
    assert pg_pong.policy_gradient(net, np.ones((2, 1)), dlogps, rewards) == pytest.approx(
        slope, 1e-4
    )


def test_the_bonus_climbs_the_entropy(rng):
    z, y = rng.normal(size=9), rng.integers(2, size=9)
    entropy = lambda: -sum(sigmoid(x) @ np.log(sigmoid(x)) for x in (z, -z))  # noqa: E731
    dlogps = y - sigmoid(z)
    assert dlogps * rarity(dlogps) == pytest.approx(slopes(entropy, z), abs=1e-6)


def test_the_network_is_that_of_the_slides_and_sees_what_moves(rng):
    env = pg_pong.make_pong()
    net = pg_pong.build(env, gain=1, trail=False)
    assert not env.reset(seed=0)[0].any()
    xs = np.array([env.step(pg_pong.UP + step // 9 % 2)[0] for step in range(60)])
    assert net.params.size == 1_280_200 and {*np.unique(xs)} == {-1, 0, 1}
    assert np.count_nonzero(xs[30:], axis=(1, 2)).max() < 100
    W1, W2 = net.layers[0].W, net.layers[2].W
    assert net.predict(xs) == pytest.approx(np.maximum(xs.reshape(60, -1) @ W1, 0) @ W2, abs=1e-6)


@pytest.mark.parametrize(
    "settings",
    [
        {"batch_steps": 20},
        {"batch_games": 2, "entropy": 0, "baseline": False},
        {"restart": False, "gamma": 0.3},
    ],
)
def test_it_learns(settings):
    env = pg_pong.Difference(Rally())
    net = pg_pong.build(env, hidden=16)
    pg_pong.train(Rally, net, steps=2500, lr=0.02, stop_at=None, **settings)
    assert np.mean(experiment.evaluate(env, net, pg_pong.act, episodes=5)) > 15


def test_bad_input():
    with pytest.raises(ValueError, match=r"dqn\.py"):
        pg_pong.build(Counter())
    with pytest.raises(ValueError, match="ball_only has no effect"):
        pg_pong.build(Rally(), gain=1, ball_only=True)
    with pytest.raises(ValueError, match="batch_steps has no effect"):
        pg_pong.train(Rally, None, batch_games=2, batch_steps=9)


def test_the_lessons_main_plays_pong_and_learns_a_small_game(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    pg_pong.main(steps=1200)
    monkeypatch.setattr(pg_pong, "make_pong", lambda: pg_pong.Difference(Rally()))
    pg_pong.main(hidden=50, lr=0.01, steps=2400)
    first, *_, last, _ = capsys.readouterr().out.splitlines()
    assert first.startswith("game 1: score -") and float(last.split()[-1]) > 12
    assert (tmp_path / "pg_pong.png").exists()
