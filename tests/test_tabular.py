import pydoc
import random

import gymnasium as gym
import numpy as np
import pytest

import environments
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


@pytest.mark.parametrize(
    ("ends", "expected"), [(False, {(1.95, 2), (2, 1.5)}), (True, {(1.5, 2), (2, 1.5)})]
)
def test_one_double_q_update(ends, expected):
    outcomes = set()
    for seed in range(8):
        Q1, Q2 = {0: [2, 0, 0], 1: [0, 2, 4]}, {0: [2, 0, 0], 1: [5, 3, 1]}
        env = Script([0, 1], [1], ends, actions=3)
        tabular.double_q_episode(env, Q1, Q2, random.Random(seed), alpha=0.5, epsilon=0, gamma=0.9)
        outcomes.add((round(Q1[0][0], 9), round(Q2[0][0], 9)))
    assert outcomes == expected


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
    assert tabular.softmax([1, 2], 0) == [0.5, 0.5]
    assert tabular.softmax([1000, 0], 1) == [1, 0]
    rng = random.Random(0)
    assert np.bincount(
        [tabular.argmax([0.0] * 4, rng) for _ in range(8000)]
    ) / 8000 == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize(
    ("rule", "chances"),
    [
        ({"epsilon": 0.3}, [0.45, 0.1, 0.45]),
        ({"tau": np.log(2) / 3}, [0.4, 0.2, 0.4]),
        ({"behaviour": [[0.2, 0, 0.8]] * 2}, [0.2, 0, 0.8]),
    ],
)
def test_exploring_follows_the_chances(rule, chances):
    env, settings = Script([0, 1], [0], actions=3), {"initial": [[4, 1, 4]] * 2, "alpha": 1e-99}
    _, N = tabular.mc_control(env, episodes=4000, return_visits=True, **settings, **rule)
    assert N[0] / 4000 == pytest.approx(chances, abs=0.025)


def test_schedules():
    rates, env = [], Script([0, 1], [0])
    settings = {"episodes": 101, "alpha": (0.4, 0.1), "epsilon": (1, 0.2)}
    tabular.q_learning(env, log_update=lambda run, *_: rates.append(run.rates), **settings)
    assert np.array(rates)[[0, 50, 100], 0] == pytest.approx([0.4, 0.2, 0.1])
    assert np.array(rates)[[0, 15, 30, 100], 1] == pytest.approx([1, 0.6, 0.2, 0.2])


def test_maximisation_bias():
    assert tabular.maximisation_bias(2) == pytest.approx((0.5642, 0), abs=0.01)
    assert tabular.maximisation_bias(10) == pytest.approx((1.5388, 0), abs=0.01)


def test_prediction_nears_the_exact_values():
    world = mdp.from_gym(gym.make("FrozenLake-v1"))
    env, policy = mdp.Simulator(world, 100), mdp.uniform_policy(world)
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
        Q = method(mdp.Simulator(world), episodes=1000, gamma=0.9, seed=seed, **options)
        values.append(mdp.evaluate_policy(world, Q.argmax(axis=1), 0.9)[8])
    assert np.median(values) > 0.46  # the optimum is 0.4907, and random play earns -0.06


def test_q_learning_finds_q_star_from_random_play():
    world = mdp.robot()
    Q = tabular.q_learning(
        mdp.Simulator(world),
        episodes=3000,
        gamma=0.9,
        behaviour=mdp.uniform_policy(world),
        alpha=(0.3, 0.005),
    )
    assert (
        pytest.approx(mdp.action_values(world, mdp.value_iteration(world, 0.9)[0], 0.9), abs=0.07)
        == Q
    )


def test_on_the_cliff_q_learning_takes_the_edge_and_sarsa_does_not():
    env = gym.make("CliffWalking-v1")
    tables = [
        method(mdp.Simulator(mdp.from_gym(env)), episodes=1000, epsilon=0.1) for method in TD[:2]
    ]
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


def test_q_learning_from_old_episodes():
    env = gym.make("FrozenLake-v1", is_slippery=False)
    records = tabular.record(env, episodes=1500)
    Q = tabular.q_from_records(env, records, passes=15, gamma=0.9, alpha=0.9)
    assert Q.max(axis=1) == pytest.approx(mdp.value_iteration(mdp.from_gym(env), 0.9)[0], abs=1e-3)
    assert {a for _, a, *_ in tabular.record(env, np.full(16, 1), episodes=2)} == {1}
    for bad in ([], [(0, 4, 0.0, 1, False)], [(-1, 0, 0.0, 1, False)]):
        with pytest.raises(ValueError, match="records must be"):
            tabular.q_from_records(env, bad)


def lengths(learn, env, **settings):
    """The scores of a run, which on these tasks count the steps."""
    scores = []
    learn(env, log=lambda _, score, **__: scores.append(abs(score)), **settings)
    return scores


def test_endless_episodes_are_cut_and_a_students_own_limit_holds():
    def walk(steps):
        return Script([0] * (steps + 1), [1] * steps, ends=False)

    assert lengths(tabular.sarsa, walk(20_000), episodes=3) == [10_000, 1000, 1000]
    assert lengths(tabular.sarsa, walk(2500), episodes=2) == [2500, 2500]
    limited = gym.Wrapper(gym.wrappers.TimeLimit(walk(20_000), 12_000))
    assert lengths(tabular.mc_control, limited, episodes=2) == [12_000, 12_000]
    wall = mdp.Simulator(mdp.from_map("S . 1", step_reward=-1))
    V = tabular.td_prediction(wall, [3, 3, 3], episodes=2, gamma=0.9)
    assert V[0] == pytest.approx(-10)


class Doors(gym.Env):
    """One room, whose doors pay 1, 2 and 6. Each visit, a different one of them is locked."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(4, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return 0, self.lock()

    def lock(self):
        self.mask = np.array([1, 1, 1, 0], np.int8)
        self.mask[self.np_random.integers(3)] = 0
        return {"action_mask": self.mask}

    def step(self, action):
        assert self.mask[action - 1]
        self.t += 1
        return 0, [1, 2, 6][action - 1], False, self.t == 20, self.lock()


@pytest.mark.parametrize("method", CONTROL)
@pytest.mark.parametrize("rule", [{"epsilon": 0.3}, {"tau": 0.2}, {"behaviour": [[0.25] * 4]}])
def test_masks_that_differ_between_visits(method, rule):
    Q = method(Doors(), episodes=100, gamma=0.5, **rule)
    assert Q[0, 3] == -np.inf and Q[0, 2] - Q[0, :2] == pytest.approx([5, 4], abs=0.6)
    assert tabular.evaluate(Doors(), Q).mean() == pytest.approx(20 * 14 / 3, abs=3)


def test_the_target_takes_the_best_of_the_actions_that_are_legal_then():
    Q = tabular.q_learning(Doors(), episodes=400, gamma=0.5, alpha=(0.3, 0.003))
    assert Q[0, :3] == pytest.approx(np.array([1, 2, 6]) + 14 / 3, abs=0.2)  # and not + 6
    for predict in (tabular.td_prediction, tabular.mc_prediction):
        assert predict(Doors(), [[0.25] * 4], episodes=400, gamma=0.5) == pytest.approx(
            [6], abs=0.3
        )
    assert {a for _, a, *_ in tabular.record(Doors(), episodes=3)} == {0, 1, 2}


def test_old_episodes_do_not_value_an_illegal_action_at_0():
    env = mdp.Simulator(mdp.from_arrays([[[0], [1]]], [[0, -1]]))
    Q = tabular.q_from_records(env, tabular.record(env, episodes=1), gamma=0.9)
    assert Q[0] == pytest.approx([-np.inf, -10], abs=1e-3)


def test_taxis_mask_is_only_advice():
    assert np.isfinite(tabular.q_learning(gym.make("Taxi-v4"), episodes=3)).all()


def seen_as(space, first, second):
    env = Script([0, 1], [7])
    return gym.wrappers.TransformObservation(env, lambda s: [first, second][s], space)


@pytest.mark.parametrize(
    ("space", "first", "second", "shape", "index"),
    [
        (gym.spaces.MultiDiscrete([3, 4]), np.array([2, 1]), np.array([0, 0]), (3, 4), (2, 1)),
        (gym.spaces.MultiDiscrete([3, 4], start=[-1, 5]), [1, 6], [0, 5], (3, 4), (2, 1)),
        (gym.spaces.MultiBinary(2), [1, 0], [0, 0], (2, 2), (1, 0)),
        (gym.spaces.Box(-1, 1, (1, 2), np.int8), [[1, -1]], [[0, 0]], (3, 3), (2, 0)),
        (gym.spaces.Dict(x=gym.spaces.Box(0, 4, (1,), int)), {"x": [3]}, {"x": [0]}, (5,), (3,)),
    ],
)
def test_a_table_has_an_axis_per_counter(space, first, second, shape, index):
    Q = tabular.q_learning(seen_as(space, first, second), episodes=1, alpha=1)
    assert Q.shape == (*shape, 1) and Q[index] == Q.sum() == 7


def test_the_advice_for_several_actions_at_once_works():
    class Dials(Script):
        def step(self, action):
            assert action in self.action_space
            return 0, float(list(action) == [2, 1]), True, False, {}

    env = Dials([0], [])
    env.action_space = gym.spaces.MultiDiscrete([2, 3], start=[1, 0])
    with pytest.raises(ValueError, match="MultiDiscrete") as error:
        tabular.q_learning(env)
    wrapped = eval(str(error.value).split(": use ")[1], {"environments": environments, "env": env})
    assert tabular.evaluate(wrapped, tabular.q_learning(wrapped, episodes=100)).mean() == 1


class OldReset(Script):
    def reset(self):
        return super().reset()[0]


class OldStep(Script):
    def step(self, action):
        return 0, 0, True, {}


class Slip(Script):
    def step(self, action):
        raise ValueError("the student's own")


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Script([0] * 4, [0, 0, np.inf]), "reward inf at step 3"),
        (Script([0] * 4, [0, np.nan, 0]), "reward nan at step 2"),
        (seen_as(gym.spaces.Discrete(2), 0, np.nan), "observation nan at step 1"),
        (seen_as(gym.spaces.Discrete(2), 0, -1), "observation -1 at step 1"),
        (seen_as(gym.spaces.Box(0, 3, (1,), int), [0], [0.5]), r"observation \[0.5\] at step 1"),
        (OldReset([0, 1], [1]), "old Gym.*terminated, truncated"),
        (gym.wrappers.TimeLimit(OldStep([0, 1], [1]), 9), "old Gym.*terminated, truncated"),
        (Slip([0, 1], [1]), "^the student's own$"),
    ],
)
@pytest.mark.parametrize("learn", [tabular.q_learning, tabular.mc_control, tabular.record])
def test_a_fault_in_the_environment_is_named(env, message, learn):
    with pytest.raises(ValueError, match=message):
        learn(env, episodes=2)


def test_bins_take_their_bounds_from_the_box_or_else_from_play():
    car = tabular.Bins(gym.make("MountainCar-v0"), 18)
    assert car.observation([-1.2, 0.07]) == (0, 17)
    assert car.observation([-0.05, 0.001]) == (11, 9)
    pole, box = gym.make("CartPole-v1"), gym.spaces.Box(-np.inf, np.inf, (4,))
    envs = [gym.wrappers.TransformObservation(pole, lambda x, u=u: u * x, box) for u in (1, 1024)]
    first, second = (tabular.q_learning(tabular.Bins(env, 6), episodes=20) for env in envs)
    assert first.shape == (6, 6, 6, 6, 2) and np.array_equal(first, second)


def test_a_table_on_bins_learns_cartpole():
    env = tabular.Bins(gym.make("CartPole-v1"), 6)
    Q = tabular.q_learning(env, episodes=500)
    assert Q.max() == pytest.approx(100, abs=0.1)  # bins start from 1 / (1 - gamma) steps' pay
    assert tabular.evaluate(env, Q, episodes=10).mean() > 100  # random play scores 22


def test_bad_bins():
    for name, bins in (("FrozenLake-v1", 5), ("CartPole-v1", 1), ("CartPole-v1", 100)):
        with pytest.raises(ValueError, match="bins"):
            tabular.q_learning(tabular.Bins(gym.make(name), bins))


@pytest.mark.parametrize("method", CONTROL)
def test_none_is_the_usual_alpha_and_help_names_the_options(method):
    env = gym.make("FrozenLake-v1")
    assert np.array_equal(method(env, alpha=None, episodes=99), method(env, episodes=99))
    assert "options" in pydoc.render_doc(method) and "lesson" not in pydoc.render_doc(method)
