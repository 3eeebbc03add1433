import random

import gymnasium as gym
import numpy as np
import pytest

import mdp
import tabular

TD = [tabular.q_learning, tabular.sarsa, tabular.expected_sarsa, tabular.double_q_learning]
CONTROL = [*TD, tabular.mc_control]


class Script(gym.Env):
    """Passes through the given states and rewards, whatever the action."""

    def __init__(self, states, rewards, ends=True, actions=1, first=0):
        self.observation_space = gym.spaces.Discrete(max(states) + 1, start=first)
        self.action_space = gym.spaces.Discrete(actions, start=first)
        self.states, self.rewards, self.ends = np.add(states, first), rewards, ends

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.states[0], {}

    def step(self, action):
        assert action in self.action_space
        self.t += 1
        over = self.t == len(self.rewards)
        return (
            self.states[self.t],
            self.rewards[self.t - 1],
            over and self.ends,
            over and not self.ends,
            {},
        )


def example_x(method, ends=False, **options):
    """Q(s, a) = 2, r = 1, gamma = .9, alpha = .5, Q(s2, .) = (0, 2, 4), and then action 1."""
    env, initial = Script([0, 1], [1], ends, actions=3, first=-2), [[2, 0, 0], [0, 2, 4]]
    return method(
        env, episodes=1, gamma=0.9, alpha=0.5, initial=initial, behaviour=[0, 1], **options
    )[0, 0]


def test_one_update_of_each_method():
    assert example_x(tabular.q_learning) == pytest.approx(3.3)
    assert example_x(tabular.sarsa) == pytest.approx(2.4)
    assert example_x(tabular.expected_sarsa) == pytest.approx(2.4)
    assert example_x(tabular.expected_sarsa, target_policy=0.1) == pytest.approx(3.21)
    assert example_x(tabular.expected_sarsa, target_policy=0) == pytest.approx(3.3)
    assert example_x(tabular.expected_sarsa, target_policy=[[1, 0, 0]] * 2) == pytest.approx(1.5)
    for method in (*TD[:3], tabular.mc_control):
        assert example_x(method, ends=True) == 1.5


def test_one_double_q_update(monkeypatch):
    real, outcomes = tabular.Run.table, set()

    def table(run):
        rows = real(run)
        rows[1] = [5, 3, 1] if len(run.tables) == 2 else rows[1]
        return rows

    monkeypatch.setattr(tabular.Run, "table", table)
    for seed in range(8):  # one table moves, and the result is its mean with the other's 2
        outcomes.add(round(2 * example_x(tabular.double_q_learning, seed=seed) - 2, 9))
    assert outcomes == {1.95, 1.5}


@pytest.mark.parametrize(("ends", "target"), [(True, 1), (False, 4.6)])
def test_a_time_limit_is_no_ending_in_any_learner(ends, target):
    env, settings = Script([0, 1], [1], ends), {"episodes": 20, "gamma": 0.9, "initial": 4}
    estimates = [method(env, alpha=1, **settings) for method in CONTROL]
    estimates += [tabular.td_prediction(env, [0, 0], alpha=1, **settings)]
    estimates += [
        tabular.mc_prediction(env, [0, 0], action_values=q, **settings) for q in (False, True)
    ]
    assert [table.flat[0] for table in estimates] == pytest.approx([target] * 8)


@pytest.mark.parametrize(
    ("rewards", "gamma", "returns"),
    [
        ((1, 0, 2), 0.9, (2.62, 1.8, 2)),
        ((1, 0, 2), 0, (1, 0, 2)),
        ((1, 0, 2), 1, (3, 2, 2)),
        ((0, 0, 1), 0.9, (0.81, 0.9, 1)),
        ((1, 1, 1), 0.5, (1.75, 1.5, 1)),
        ((), 0.5, ()),
    ],
)
def test_returns(rewards, gamma, returns):
    assert tabular.discounted_returns(np.array(rewards, int), gamma) == pytest.approx(returns)


@pytest.mark.parametrize(("first_visit", "value", "count"), [(True, 2, 1), (False, 1.5, 2)])
def test_first_and_every_visit(first_visit, value, count):
    env, settings = (
        Script([0, 0, 1], [1, 1]),
        {"episodes": 1, "gamma": 1, "first_visit": first_visit},
    )
    assert tabular.mc_prediction(env, [0, 0], **settings)[0] == value
    assert tabular.mc_prediction(env, [0, 0], action_values=True, **settings)[0, 0] == value
    Q, N = tabular.mc_control(env, return_visits=True, **settings)
    assert (Q[0, 0], N[0, 0]) == (value, count)


@pytest.mark.parametrize(("lam", "gamma"), [(0, 1), (0.3, 1), (1, 1), (0.5, 0.5)])
def test_traces_decay_by_gamma_lambda(lam, gamma):
    V = tabular.td_prediction(
        Script([0, 1, 2], [0, 1]), [0] * 3, episodes=1, gamma=gamma, alpha=0.5, lam=lam
    )
    assert pytest.approx([0.5 * gamma * lam, 0.5, 0]) == V


def test_action_rules():
    assert tabular.softmax([1, 2, 3], 1) == pytest.approx([0.0900, 0.2447, 0.6652], abs=5e-5)
    assert tabular.softmax([1, 2, 3], 2) == pytest.approx([0.0159, 0.1173, 0.8668], abs=5e-5)
    assert tabular.softmax([1, 2, -np.inf], 0) == [0.5, 0.5, 0]
    assert tabular.softmax([1000, 0], 1) == [1, 0]
    rng = random.Random(0)
    assert np.bincount(
        [tabular.argmax([0.0] * 4, rng) for _ in range(8000)]
    ) / 8000 == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("rule", [{"epsilon": 0.3}, {"tau": 1}, {"behaviour": [[0.2, 0, 0.8]] * 2}])
@pytest.mark.parametrize("q", [[1, 2, 3], [3, 0, 3], [1, -np.inf, 0]])
def test_exploring_follows_the_chances(rule, q):
    run = tabular.Run(Script([0, 1], [0], actions=3), 1, 1, **rule)
    next(run.episodes())
    counts = np.bincount([run.explore(0, q) for _ in range(10_000)])
    assert counts / 10_000 == pytest.approx(run.chances(0, q), abs=0.02)


def test_schedules():
    run = tabular.Run(Script([0, 1], [0]), 101, 1, alpha=(0.4, 0.1), epsilon=(1, 0.2))
    values = np.array([(alpha, run.epsilon) for _, alpha in run.episodes()])
    assert values[[0, 50, 100], 0] == pytest.approx([0.4, 0.2, 0.1])
    assert values[[0, 15, 30, 100], 1] == pytest.approx([1, 0.6, 0.2, 0.2])


def test_maximisation_bias():
    assert tabular.maximisation_bias(2) == pytest.approx((0.5642, 0), abs=0.01)
    assert tabular.maximisation_bias(10) == pytest.approx((1.5388, 0), abs=0.01)


def test_prediction_nears_the_exact_values():
    world = mdp.from_gym(gym.make("FrozenLake-v1"))
    env, policy = mdp.Simulator(world), mdp.uniform_policy(world)
    V = mdp.evaluate_policy(world, policy, 0.99)
    assert tabular.mc_prediction(env, policy) == pytest.approx(V, abs=0.06)
    for lam in (0, 0.7):
        assert tabular.td_prediction(env, policy, lam=lam) == pytest.approx(V, abs=0.06)
    Q = tabular.mc_prediction(env, policy, action_values=True)
    assert Q[:4] == pytest.approx(mdp.action_values(world, V, 0.99)[:4], abs=0.03)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        *((method, {}) for method in CONTROL),
        (tabular.q_learning, {"tau": 5}),
        (tabular.mc_control, {"epsilon": 0.3}),
    ],
)
def test_every_method_learns_the_robot(method, options):
    world, values = mdp.robot(), []
    for seed in range(3):
        Q = method(mdp.Simulator(world), episodes=2000, gamma=0.9, seed=seed, **options)
        values.append(mdp.evaluate_policy(world, Q.argmax(axis=1), 0.9)[8])
    assert np.median(values) > 0.46  # the optimum is 0.4907, and random play earns -0.06


def test_q_learning_finds_q_star_from_random_play():
    world = mdp.robot()
    Q = tabular.q_learning(
        mdp.Simulator(world),
        episodes=5000,
        gamma=0.9,
        behaviour=mdp.uniform_policy(world),
        alpha=(0.3, 0.003),
    )
    assert (
        pytest.approx(mdp.action_values(world, mdp.value_iteration(world, 0.9)[0], 0.9), abs=0.07)
        == Q
    )


def test_on_the_cliff_q_learning_takes_the_edge_and_sarsa_does_not():
    env = gym.make("CliffWalking-v1")
    tables = [method(env, episodes=1000, epsilon=0.1) for method in TD[:2]]
    edge, safe = (
        mdp.evaluate_policy(mdp.from_gym(env), Q.argmax(axis=1), 1, horizon=99)[36] for Q in tables
    )
    assert edge == -13 and safe in (-15, -17)


@pytest.mark.parametrize("method", TD)
@pytest.mark.parametrize("options", [{}, {"tau": 1}, {"behaviour": [[0.5, 0.5]]}])
def test_illegal_actions_are_not_worth_0(method, options):
    env = mdp.Simulator(mdp.from_arrays([[[0], [1]]], [[0, -1]]))
    Q = method(env, episodes=30, gamma=0.9, **options)
    assert Q[0] == pytest.approx([-np.inf, -10], abs=1e-3)
    assert tabular.td_prediction(env, [1], episodes=30, gamma=0.9, alpha=0.5) == pytest.approx(
        [-10]
    )


def test_taxis_mask_and_blackjacks_tuples():
    scores = []
    Q = tabular.sarsa(
        gym.make("Taxi-v4"), episodes=5, mask=True, log=lambda _, score, **__: scores.append(score)
    )
    assert Q.shape == (500, 6) and min(scores) >= -200  # never the -10 for a wrong pick-up
    Q = tabular.mc_control(gym.make("Blackjack-v1"), episodes=4000, gamma=1)
    assert Q.shape == (32, 11, 2, 2) and Q[20, 10, 0].argmax() == 0  # stick on 20


@pytest.mark.parametrize("method", CONTROL)
def test_a_seed_fixes_the_run_and_log_can_stop_it(method):
    env, initial = gym.make("FrozenLake-v1"), np.ones((16, 4))
    first, again, other = (
        method(env, initial=initial, seed=seed, log=lambda n, *_, **__: n == 30)
        for seed in (1, np.int64(1), 2)
    )
    assert (
        np.array_equal(first, again) and not np.array_equal(first, other) and (initial == 1).all()
    )


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("CartPole-v1", {}, "dqn.py"),
        ("FrozenLake-v1", {"episodes": 0}, "episodes"),
        ("FrozenLake-v1", {"gamma": float("nan")}, "gamma"),
        ("FrozenLake-v1", {"alpha": (0.5, 0)}, "alpha"),
        ("FrozenLake-v1", {"epsilon": 2}, "epsilon"),
        ("FrozenLake-v1", {"epsilon": 0.1, "tau": 1}, "only one"),
        ("FrozenLake-v1", {"behaviour": np.ones((16, 4))}, "sum to 1"),
        ("FrozenLake-v1", {"initial": np.ones((4, 16))}, "initial"),
        ("FrozenLake-v1", {"mask": True}, "no action_mask"),
    ],
)
def test_bad_input(name, options, message):
    with pytest.raises(ValueError, match=message):
        tabular.q_learning(gym.make(name), **options)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--episodes 50 --method sarsa --alpha 0.1 0.5:0.1", "sarsa, alpha=(0.5, 0.1)"),
        ("control --episodes 50 --method q-learning --random", "optimum 0.7442"),
        ("control --episodes 50 --env Blackjack-v1 --method monte-carlo", "monte-carlo"),
        ("taxi --episodes 5 --mask --method expected-sarsa --target-policy 0", "optimum 7.9300"),
        ("cliff --episodes 20", "S # # #"),
        ("robot --episodes 50", "visits"),
        ("prediction --episodes 50", "exactly 0.0124, 0.4336"),
        ("bias", "10 trees: 1.5"),
    ],
)
def test_demos(command, flags, expected):
    assert expected in command(tabular, flags)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("taxi --lam 0.5", "--lam has no effect"),
        ("--target-policy 0", "no effect"),
        ("--env Lake", "cannot make"),
        ("--episodes 0", "episodes must"),
    ],
)
def test_bad_flags(command, flags, message):
    with pytest.raises(SystemExit, match=message):
        command(tabular, flags)


def test_q_learning_from_old_episodes():
    env = gym.make("FrozenLake-v1", is_slippery=False)
    records = tabular.record(env, episodes=1500)
    Q = tabular.q_from_records(env, records, passes=15, gamma=0.9, alpha=0.9)
    assert Q.max(axis=1) == pytest.approx(mdp.value_iteration(mdp.from_gym(env), 0.9)[0], abs=1e-3)
    assert {a for _, a, *_ in tabular.record(env, np.full(16, 1), episodes=2)} == {1}
    for bad in ([], [(0, 4, 0.0, 1, False)], [(-1, 0, 0.0, 1, False)]):
        with pytest.raises(ValueError, match="records must be"):
            tabular.q_from_records(env, bad)
