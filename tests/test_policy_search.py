import gymnasium as gym
import numpy as np
import pytest
from conftest import ROOT, Counter, python

import experiment
import nn
import policy_search as ps

METHODS = list(ps.LR)


def cartpole():
    return gym.make("CartPole-v1")


def test_returns():
    assert ps.returns(np.array([1, 0, 2]), 0.9) == pytest.approx([2.62, 1.8, 2])
    assert ps.returns(np.array([1, 0, 2]), 0.9, tail=10) == pytest.approx([9.91, 9.9, 11])
    assert ps.returns(np.array([1, 1, 1]), 0.5) == pytest.approx([1.75, 1.5, 1])


def test_ascent_is_the_gradient_with_the_advantage_held_constant(rng):
    y, a, G = rng.standard_normal((5, 4)), rng.integers(3, size=5), rng.standard_normal(5)
    advantage = G - y[:, -1]

    def objective(y):
        return nn.log_softmax(y[:, :-1])[range(5), a] @ advantage - np.sum((G - y[:, -1]) ** 2) / 2

    slopes = [
        (objective(y + h) - objective(y - h)) / 2e-6 for h in 1e-6 * np.eye(20).reshape(20, 5, 4)
    ]
    assert ps.ascent(y, a, advantage).ravel() == pytest.approx(slopes, abs=1e-7)
    pi = nn.softmax(y[0])
    assert pi @ ps.grad_log_pi(np.tile(y[0], (4, 1)), np.arange(4)) == pytest.approx(
        0
    )  # so baselines are free


class Recorder(nn.SGD):
    def step(self, grads, lr=None):
        self.state.append(-grads[-3:])  # the biases: two logits and V


def directions(method, env, V, steps):
    """What each update asks of the output, for a uniform policy with V(s) = V[0] + V[1] s."""
    net = nn.mlp([1, 3])
    net.params[:] = 0, 0, V[1], 0, 0, V[0]
    recorder = Recorder(net.params)
    ps.train(lambda: env, net, recorder, method=method, gamma=0.9, steps=steps)
    return np.array([[*sorted(row[:2], reverse=True), row[2]] for row in recorder.state])


def test_one_step_actor_critic_with_its_gamma_to_the_t():
    first, second = directions("one-step-actor-critic", Counter(), V=(1, 1), steps=2)
    assert first == pytest.approx([0.9, -0.9, 1.8])
    assert second == pytest.approx([0.9 * 0.85, -0.9 * 0.85, 1.7])


@pytest.mark.parametrize("method", ["actor-critic", "one-step-actor-critic"])
@pytest.mark.parametrize(("ends", "target"), [(True, 1), (False, 4.6)])
def test_a_time_limit_is_no_ending(method, ends, target):
    assert directions(method, Counter(1, ends), V=(0, 4), steps=1)[0, 2] == pytest.approx(target)


def test_the_actor_critic_updates_once_per_episode():
    assert len(directions("actor-critic", Counter(length=3), V=(0, 0), steps=14)) == 4


@pytest.mark.parametrize(("baseline", "moves"), [(True, False), (False, True)])
def test_a_baseline_removes_what_no_action_changes(baseline, moves):
    net = nn.mlp([1, 2])
    ps.train(Counter, net, method="reinforce", baseline=baseline, steps=30)
    assert np.array_equal(net.params, nn.mlp([1, 2]).params) != moves


def mean_kl(old_logits, logits):
    change = nn.log_softmax(old_logits) - nn.log_softmax(logits)
    return (nn.softmax(old_logits) * change).sum(axis=1).mean()


def test_the_fisher_product_is_the_curvature_of_the_kl(rng):
    net, s = nn.mlp([3, 4, 3], nn.Tanh), rng.standard_normal((20, 3))
    net.bind(rng.standard_normal(net.params.size), np.zeros(net.params.size))
    product, params, old = ps.fisher_product(net, s, 3), net.params.copy(), net.predict(s)
    v = 1e-4 * rng.standard_normal(len(params))

    def kl(change):
        net.params[:] = params + change
        return mean_kl(old, net.predict(s))

    numerical = [
        (kl(v + e) - kl(v - e) - kl(e - v) + kl(-v - e)) / 4e-4 for e in 1e-4 * np.eye(len(v))
    ]
    assert product(v) == pytest.approx(numerical, abs=1e-9, rel=1e-3)


def test_conjugate_gradient(rng):
    A, g = rng.standard_normal((6, 6)), rng.standard_normal(6)
    A = A @ A.T + np.eye(6)
    assert ps.conjugate_gradient(A.dot, g) == pytest.approx(np.linalg.solve(A, g))
    assert not ps.conjugate_gradient(A.dot, 0 * g).any()


@pytest.mark.parametrize("seed", range(15))
def test_no_accepted_step_exceeds_the_kl_limit(seed):
    rng, max_kl = np.random.default_rng(seed), [0.001, 0.02, 0.5][seed % 3]
    net, s = nn.mlp([3, 16, 2], seed=seed), rng.normal(0, 3, (100, 3))
    old, advantage = net.predict(s), rng.standard_normal(100)
    a = nn.sample(nn.softmax(old), rng)
    reported = ps.trust_region_step(net, s, a, advantage, 2, max_kl)
    assert (
        0 < mean_kl(old, net.predict(s)) == pytest.approx(reported, abs=1e-6) and reported <= max_kl
    )
    assert (nn.softmax(net.predict(s)) / nn.softmax(old) - 1)[range(100), a] @ advantage > 0
    assert (
        ps.trust_region_step(net, s, a, 0 * advantage, 2, max_kl) == 0
        and np.isfinite(net.params).all()
    )


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_cartpole(method):
    scores = []
    for seed in range(3):
        net = ps.build(cartpole(), method=method, seed=seed)
        ps.train(cartpole, net, method=method, steps=20_000, stop_at=150, stop_games=5, seed=seed)
        scores.append(np.mean(experiment.evaluate(cartpole(), net, ps.act, episodes=5)))
    assert np.median(scores) > 100  # random play scores 22


@pytest.mark.parametrize("method", METHODS)
def test_a_seed_fixes_the_run_and_steps_are_exact(method):
    runs, steps = [], []
    for seed in (1, 1, 2):
        net = ps.build(cartpole(), method=method)
        settings = {"method": method, "steps": 555, "batch": 100, "population": 4, "seed": seed}
        scores = ps.train(cartpole, net, **settings, log=lambda step, *_, **__: steps.append(step))
        runs.append((scores, net.params.tolist()))
    assert runs[0] == runs[1] != runs[2] and steps[-1] == max(steps) == 555


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "ppo"}, "one of cem"),
        ({"method": "cem"}, "must output 2"),
        ({"elite": 2}, "elite"),
        ({"max_kl": 0}, "max_kl"),
    ],
)
def test_bad_input(settings, message):
    with pytest.raises(ValueError, match=message):
        ps.train(cartpole, nn.mlp([4, 3]), **settings)


def test_the_command_line(tmp_path):
    def run(flags):
        result = python(ROOT / "policy_search.py", *flags.split(), cwd=tmp_path)
        return result.stdout + result.stderr

    assert f"lr={ps.LR['trpo']}" in run("--method TRPO --steps 1500 --episodes 2 --out a")
    assert "3,000 steps" in run("--resume a --steps 3000 --episodes 2")
    assert (
        run("--method cem --gamma 0.9")
        == "error: --gamma has no effect with --method cem: leave it out\n"
    )
