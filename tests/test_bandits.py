import numpy as np
import pytest

import bandits

PI, Q = np.array([0.5, 0.3, 0.2]), np.array([1.0, 2.0, 3.0])
MEANS = bandits.testbed(runs=2000, arms=10, seed=0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def shares(actions):
    return np.bincount(actions) / len(actions)


def estimates(rewards, alpha, initial=0.0):
    values, counts, history = np.full((1, 1), initial), np.zeros((1, 1)), []
    for r in rewards:
        bandits.update(values, counts, np.array([0]), r, alpha)
        history.append(values.item())
    return history


def test_action_rules(rng):
    values = np.tile(np.eye(10)[3], (100_000, 1))
    assert shares(bandits.choose(values, 0.1, rng)) == pytest.approx(
        0.01 + 0.9 * values[0], abs=0.003
    )
    assert shares(bandits.choose(0 * values, 0, rng)) == pytest.approx([0.1] * 10, abs=0.004)
    tied = np.tile([0, 1, 0, 1], (100_000, 1))
    assert shares(bandits.argmax(tied, rng)) == pytest.approx([0, 0.5, 0, 0.5], abs=0.006)
    assert shares(bandits.sample(np.tile(PI, (100_000, 1)), rng)) == pytest.approx(PI, abs=0.006)


def test_incremental_estimates(rng):
    assert estimates([1, 2, 3], None) == [1, 1.5, 2]
    assert estimates([1, 2, 3], 0.5) == [0.5, 1.25, 2.125]
    assert estimates([1], 0.1, initial=5.0) == [4.6] and estimates([1], None, initial=5.0) == [1]
    rewards = rng.standard_normal(30)
    assert estimates(rewards, None)[-1] == pytest.approx(rewards.mean())
    assert estimates(rewards, 0.2)[-1] == pytest.approx(0.2 * 0.8 ** np.arange(30) @ rewards[::-1])


def test_the_testbed():
    assert bandits.expected_best(10) == pytest.approx(1.5388, abs=5e-5)
    assert bandits.expected_best(2) == pytest.approx(np.pi**-0.5, abs=1e-6)
    assert MEANS.max(axis=1).mean() == pytest.approx(1.5388, abs=0.04)


def test_epsilon_greedy_curves():
    rewards, optimal = bandits.epsilon_greedy(MEANS, steps=1000, epsilon=0.1, seed=0)
    assert rewards.shape == optimal.shape == (1000, 2000)
    assert rewards[0].mean() == pytest.approx(0, abs=0.1)
    assert optimal[0].mean() == pytest.approx(0.1, abs=0.02)
    assert optimal[-50:].mean() == pytest.approx(0.8, abs=0.03)
    assert bandits.epsilon_greedy(MEANS, epsilon=0)[1][-1].mean() == pytest.approx(0.35, abs=0.04)


@pytest.mark.parametrize(("epsilon", "reward", "share"), [(0.1, 1.385, 0.91), (0.01, 1.523, 0.991)])
def test_long_run_ceilings(epsilon, reward, share, rng):
    means = bandits.testbed(200_000)
    a = bandits.choose(means, epsilon, rng)  # a player whose estimates have become exact
    assert means[np.arange(len(a)), a].mean() == pytest.approx(reward, abs=0.006)
    assert np.mean(a == means.argmax(axis=1)) == pytest.approx(share, abs=0.002)


def test_a_constant_step_follows_drifting_arms():
    average, constant = (
        bandits.epsilon_greedy(MEANS[:300], 3000, alpha=a, drift=0.05) for a in (None, 0.1)
    )
    assert constant[1][-200:].mean() > average[1][-200:].mean() + 0.1


def test_optimism_and_pessimism():
    _, optimal = bandits.epsilon_greedy(
        bandits.testbed(20_000), 11, epsilon=0, alpha=0.1, initial=5
    )
    assert np.mean(optimal[:10].sum(axis=0) == 1) > 0.995  # each arm once, but for a reward over 5
    assert optimal[10].mean() == pytest.approx(0.43, abs=0.015)
    rewards, optimal = bandits.epsilon_greedy(MEANS, 200, epsilon=0, alpha=0.1, initial=-5)
    assert optimal[-1].mean() == pytest.approx(0.1, abs=0.02) and abs(rewards[-50:].mean()) < 0.07


def test_confidence_bounds():
    values, counts = np.array([1, 0.5]), np.array([8, 2])
    assert bandits.confidence_bound(values, counts, 10, 2) == pytest.approx(
        [2.073, 2.646], abs=5e-4
    )
    assert bandits.confidence_bound(values, counts, 10, -2) == pytest.approx(
        [-0.073, -1.646], abs=5e-4
    )
    for c in (2, -2):
        rewards, optimal = bandits.ucb(bandits.testbed(50_000), 11, c=c)
        assert (optimal[:10].sum(axis=0) == 1).all()
        assert rewards[10].mean() == pytest.approx(1.088, abs=0.02)
    upper, lower = (bandits.ucb(MEANS[:300], c=c)[1][-100:].mean() for c in (2, -2))
    assert upper > 0.8 and lower < 0.55


def test_one_gradient_step():
    step = 0.1 * bandits.sampled_gradient(
        bandits.softmax(np.zeros((1, 4))), np.array([0]), np.array([3]), 1
    )
    assert step[0] == pytest.approx([0.15, -0.05, -0.05, -0.05]) and step.sum() == pytest.approx(0)
    assert bandits.softmax(np.array([1000, 0])).tolist() == [1, 0]


def test_the_sampled_gradient_is_unbiased_for_any_baseline():
    exact = bandits.exact_gradient(PI, Q)
    assert pytest.approx(1.7) == PI @ Q and exact == pytest.approx([-0.35, 0.09, 0.26])
    up, down = (bandits.softmax(np.log(PI) + h * np.eye(3)) @ Q for h in (1e-6, -1e-6))
    assert (up - down) / 2e-6 == pytest.approx(exact)
    for b in (0, -3, 10):
        assert PI @ bandits.sampled_gradient(
            np.tile(PI, (3, 1)), np.arange(3), Q, b
        ) == pytest.approx(exact)


def test_the_optimal_baseline(rng):
    assert bandits.optimal_baseline(PI, Q) == pytest.approx(2.0097, abs=5e-5)
    assert bandits.optimal_baseline(np.full(3, 1 / 3), Q) == pytest.approx(2)
    assert bandits.optimal_baseline(np.eye(3)[2], Q) == 3
    for _ in range(20):
        pi, q = rng.dirichlet(np.ones(5)), rng.standard_normal(5)
        variances = [
            bandits.gradient_variance(pi, q, bandits.optimal_baseline(pi, q) + h)
            for h in (-1e-3, 0, 1e-3)
        ]
        assert np.argmin(variances) == 1
    pis = np.tile(PI, (200_000, 1))
    a = bandits.sample(pis, rng)
    draws = bandits.sampled_gradient(pis, a, rng.normal(Q[a]), 0.5)
    assert draws.var(axis=0).sum() == pytest.approx(bandits.gradient_variance(PI, Q, 0.5), rel=0.02)


def test_the_baseline_is_the_mean_of_earlier_rewards(monkeypatch):
    used, real = [], bandits.sampled_gradient
    monkeypatch.setattr(bandits, "sampled_gradient", lambda *x: used.append(x[3]) or real(*x))
    rewards, _ = bandits.gradient(MEANS[:3], steps=5)
    for t in range(1, 5):
        assert used[t] == pytest.approx(rewards[:t].mean(axis=0))


def test_a_baseline_helps():
    none, mean, optimal = (
        bandits.gradient(MEANS[:300] + 4, baseline=b)[1][-100:].mean()
        for b in ("none", "mean", "optimal")
    )
    assert min(mean, optimal) > 0.75 and none < 0.6


@pytest.mark.parametrize("method", [bandits.epsilon_greedy, bandits.ucb, bandits.gradient])
def test_a_seed_fixes_the_run_and_the_means_are_left_alone(method):
    means = MEANS[:20].copy()
    first, again, other = (method(means, 30, drift=0.1, seed=seed)[0] for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert np.array_equal(means, MEANS[:20])
    assert method([[2.0]], 5)[1].all()


def test_preferences_climb_by_alpha_times_the_gradient():
    """After two pulls, H is one step from 0: the first reward is its own baseline."""
    bandit, seen = bandits.Bandit(MEANS[:500], 3, np.random.default_rng(0)), []
    bandits.play_gradient(bandit, bandit.rng, 0.3, lambda mean, pi: seen.append(pi) or mean)
    step = 0.3 * (bandit.rewards[1] - bandit.rewards[0])
    H = np.log(seen[2]) - np.log(seen[2]).mean(axis=1, keepdims=True)
    assert np.where(step > 0, H.max(axis=1), H.min(axis=1)) == pytest.approx(0.9 * step)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bandits.testbed(0), "runs must be"),
        (lambda: bandits.testbed(seed=-1), "seed must be"),
        (lambda: bandits.epsilon_greedy(MEANS, epsilon=2), "epsilon must be"),
        (lambda: bandits.epsilon_greedy(MEANS, 10**9), "steps x runs"),
        (lambda: bandits.epsilon_greedy([[np.nan]]), "finite"),
        (lambda: bandits.ucb(MEANS, c=np.nan), "c must be"),
        (lambda: bandits.gradient(MEANS, baseline="median"), "none, mean or optimal"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
