import gymnasium as gym
import numpy as np
import pytest
from conftest import Counter, cartpole, in_float64, slopes, table

import a3c
import experiment
import nn
import policy_search
from applied.policies import policy_for
from applied.policy_search_calls import METHODS, Undecided


def test_returns():
    assert policy_search.returns(np.array([1, 1, 1]), 0.5).tolist() == [1.75, 1.5, 1]


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_cartpole(method):
    net = policy_search.build(cartpole(), method=method)
    policy_search.train(cartpole, net, method=method, steps=100_000, stop_at=200, stop_games=10)
    assert np.mean(experiment.evaluate(cartpole(), net, policy_search.act, episodes=10)) > 150


@pytest.mark.parametrize("method", ["actor-critic", "one-step-actor-critic", "trpo", "ppo"])
@pytest.mark.parametrize(("ends", "value"), [(True, 1), (False, 2)])
def test_a_time_limit_is_not_an_ending(method, ends, value):
    net, batch = nn.Sequential(nn.Scale(0), nn.Linear(1, 3)), {"batch": 5} if "po" in method else {}
    settings = dict(method=method, steps=1500, gamma=0.5, lr=0.04, **batch)
    policy_search.train(lambda: Counter(1, ends), net, **settings)
    assert net.predict([[0]])[0, -1] == pytest.approx(value, abs=0.03)


@pytest.mark.parametrize("games", [1, 3])
def test_reinforce_weighs_each_step_by_its_discounted_return(games, rng):
    actions = []
    env = gym.wrappers.TransformAction(Counter(3, True), lambda a: actions.append(a) or a, None)
    net = nn.Sequential(nn.Scale(0, 1), table(0, 0))
    next(policy_search.reinforce(env, net, nn.SGD(net.params, 1), rng, 0.5, False, games))
    each = (np.reshape(actions, (games, 3)) - 0.5) @ [1.75, 1.5, 1]
    assert net.params[1] == pytest.approx(each.mean())


@pytest.mark.parametrize("seed", range(5))
def test_a_trust_region_step_gains_and_stays_within_max_kl(seed):
    rng, net = np.random.default_rng(seed), nn.mlp([3, 8, 5], seed=seed)
    s, a, advantage = rng.normal(size=(200, 3)), rng.integers(4, size=200), rng.normal(size=200)
    old = nn.log_softmax(net.predict(s)[:, :-1])
    kl = policy_search.trust_region_step(net, s, a, advantage, 0.01)
    change = nn.log_softmax(net.predict(s)[:, :-1]) - old
    assert kl == pytest.approx(-(np.exp(old) * change).sum(axis=1).mean(), abs=1e-6)
    assert 0.002 < kl <= 0.01 and np.expm1(change[np.arange(200), a]) @ advantage > 0


def test_ppo_climbs_the_clipped_objective(rng):
    policy, net = policy_for(gym.spaces.Discrete(3)), in_float64(nn.mlp([2, 4]))
    s, a, A, G = rng.normal(size=(30, 2)), rng.integers(3, size=30), *rng.normal(size=(2, 30))
    old = policy.log_probability(net.predict(s)[:, :-1], a)[0]

    def objective():
        y = net.predict(s)
        ratio = np.exp(policy.log_probability(y[:, :-1], a)[0] - old)
        gain = np.minimum(ratio * A, ratio.clip(0.8, 1.2) * A) + 0.1 * policy.entropy(y[:, :-1])[0]
        return np.mean(gain - (G - y[:, -1]) ** 2 / 2)

    class Checker(nn.SGD):
        def step(self, grads):
            assert -grads == pytest.approx(slopes(objective, net.params), abs=1e-6)
            super().step(grads)

    parts = None, Undecided(net, policy, lambda: 0.1, {}), Checker(net.params, 1), rng
    next(policy_search.ppo(*parts, epochs=4, collect=lambda *_: (s, a, A, G)))
    assert (
        abs(policy.log_probability(net.predict(s)[:, :-1], a)[0] - old).max() > 0.25
    )  # it clipped


class Aim(Counter):
    """One continuous action, from 100 to 300. The best is 250."""

    def __init__(self):
        super().__init__(1, True)
        self.action_space = gym.spaces.Box(100, 300, (1,))

    def step(self, action):
        self.reward = -abs(action[0] - 250)
        return super().step(action)


@pytest.mark.parametrize(
    ("script", "both", "settings"),
    [(policy_search, {"method": "ppo"}, {"batch": 100}), (a3c, {}, {"workers": 1})],
)
def test_continuous_actions_are_learned_in_any_units(script, both, settings):
    net = script.build(Aim(), hidden=[8], **both)
    script.train(Aim, net, steps=3000, lr=0.02, **both, **settings)
    assert experiment.evaluate(Aim(), net, script.act, episodes=1)[0] > -10


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "sac"}, "method must be one of"),
        ({"method": "cem"}, "must output 2"),
        ({"elite": 0.5}, "elite has no effect"),
        ({"method": "ppo", "clip": 0}, "clip must be"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        policy_search.train(Counter, nn.mlp([1, 3]), **settings)


@pytest.mark.parametrize(("length", "gain"), [(1, 1), (25, 5), (200, 10)])
def test_the_critic_is_scaled_to_the_number_of_rewards_in_a_game(length, gain):
    critic = policy_search.build(Counter(length, reward=3.0), method="ppo").parts[1]
    critic.params[:], critic.layers[-3].b[:] = 0, 1
    assert critic.predict([[0]]).item() == pytest.approx(3 * gain)
