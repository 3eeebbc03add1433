import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.utils.env_checker import check_env

import mdp


def numbers(text):
    return np.array(text.split(), float)


TABLE_A = numbers("""
     3.31  8.79  4.43  5.32  1.49
     1.52  2.99  2.25  1.91  0.55
     0.05  0.74  0.67  0.36 -0.40
    -0.97 -0.44 -0.35 -0.59 -1.18
    -1.86 -1.35 -1.23 -1.42 -1.98""")
TABLE_B = numbers("""
    21.98 24.42 21.98 19.42 17.48
    19.78 21.98 19.78 17.80 16.02
    17.80 19.78 17.80 16.02 14.42
    16.02 17.80 16.02 14.42 12.98
    14.42 16.02 14.42 12.98 11.68""")
TABLE_C = ("E NESW W NESW W  NE N NW W W" + " NE N NW NW NW" * 3).split()
TABLE_D = numbers(".6450 .7444 .8478 1  .5663 0 .5719 -1  .4907 .4308 .4755 .2773")
TABLE_E = numbers(".7166 .8271 .9420 0  .6292 0 .6354  0  .5452 .4787 .5283 .3081")
TABLE_F = ["E", "E", "E", "N", "N", "N", "W", "N", "W"]
GRID, LAKE = mdp.gridworld(), mdp.from_gym(gym.make("FrozenLake-v1"))
UNIFORM = mdp.uniform_policy(GRID)
ROBOT = ". . . +1\n. # . -1\nS . . .\n"
SOLVERS = [
    mdp.value_iteration,
    mdp.policy_iteration,
    lambda *x: mdp.value_iteration(*x, in_place=True),
]
solvers = pytest.mark.parametrize("solver", SOLVERS, ids=["value", "policy", "in-place"])


def arrows(world, policy):
    return ["".join(np.array(list(world.moves))[row > 0]) for row in policy[~world.ends]]


@pytest.mark.parametrize("method", [None, "solve", "two-arrays", "in-place"])
def test_uniform_policy_on_the_grid(method):
    V = mdp.evaluate_policy(GRID, UNIFORM, 0.9, method=method)
    assert pytest.approx(TABLE_A, abs=0.005) == V
    assert V[[0, 2, 1, 10, 20]] == pytest.approx(
        [3.3090, 4.4276, 8.7893, 0.0508, -1.8577], abs=5e-5
    )
    q = mdp.action_values(GRID, V, 0.9)
    assert q[0] == pytest.approx([1.9781, 7.9104, 1.3694, 1.9781], abs=5e-5)
    assert q.mean(axis=1) == pytest.approx(V)


@solvers
def test_optimal_grid(solver):
    V, policy = solver(GRID, 0.9)
    assert pytest.approx(TABLE_B, abs=0.005) == V and arrows(GRID, policy) == TABLE_C
    assert mdp.action_values(GRID, V, 0.9)[0] == pytest.approx(
        [18.7797, 21.9775, 17.8018, 18.7797], abs=5e-5
    )
    assert solver(GRID, 0.5)[0][1] == pytest.approx(10.3226, abs=5e-5)


def test_every_digit_is_right_at_a_gamma_near_1():
    assert mdp.value_iteration(GRID, 0.999)[0][1] == pytest.approx(10 / (1 - 0.999**5), abs=1e-6)


def test_policy_iteration_solves_the_grid_in_three_rounds():
    rounds = []
    mdp.policy_iteration(GRID, 0.9, log=lambda V, _: rounds.append(V))
    assert len(rounds) == 3 and rounds[-1] == pytest.approx(TABLE_B, abs=0.005)


def test_sweep_counts():
    counts = []
    for in_place in (False, True):
        first, second = [], []
        method = "in-place" if in_place else "two-arrays"
        mdp.evaluate_policy(GRID, UNIFORM, 0.9, method=method, theta=1e-4, log=first.append)
        mdp.value_iteration(GRID, 0.9, theta=1e-4, in_place=in_place, log=second.append)
        counts += [len(first), len(second)]
    assert counts == [47, 111, 43, 24]


@solvers
def test_robot(solver):
    for pay_on_entry, table in ((False, TABLE_D), (True, TABLE_E)):
        world = mdp.robot(pay_on_entry=pay_on_entry)
        V, policy = solver(world, 0.9)
        assert pytest.approx(table, abs=5e-5) == V and arrows(world, policy) == TABLE_F
    assert solver(mdp.robot(slip=0, pay_on_entry=True), 0.9)[0][8] == pytest.approx(0.6561)


@pytest.mark.parametrize(
    ("order", "value"),
    [
        (False, 0.7848),
        ([8, 9, 10, 11, 4, 5, 6, 7, 0, 1, 2, 3], 0.8234),
        ([8, 4, 0, 9, 5, 1, 10, 6, 2, 11, 7, 3], 0.8234),
    ],
)
def test_the_robots_first_sweeps(order, value):
    history = []
    mdp.value_iteration(mdp.robot(), 0.9, in_place=order, log=history.append)
    assert history[0] == pytest.approx([0, 0, 0.72, 1, 0, 0, 0, -1, 0, 0, 0, 0])
    assert history[1][[1, 6, 2]] == pytest.approx([0.5184, 0.4284, value], abs=5e-5)


def test_adding_a_constant():
    V, policy = mdp.value_iteration(mdp.add_constant(GRID, 2), 0.9)
    assert pytest.approx(TABLE_B + 20, abs=0.005) == V and arrows(GRID, policy) == TABLE_C
    for world in (mdp.robot(), mdp.robot(pay_on_entry=True)):
        assert mdp.value_iteration(mdp.add_constant(world, 1), 0.9)[0][
            ~world.ends
        ] == pytest.approx(10)


@solvers
def test_frozen_lake(solver):
    assert LAKE.prob[0, 0] @ (LAKE.next_state[0, 0] == 0) == pytest.approx(2 / 3)
    for gamma, value in ((0.9, 0.06889), (1, 14 / 17), (0.99, 0.54203)):
        V, policy = solver(LAKE, gamma)
        assert V[0] == pytest.approx(value, abs=5e-6)
    assert mdp.action_values(LAKE, V, 0.99)[0] == pytest.approx(
        [0.542, 0.5278, 0.5278, 0.5223], abs=5e-5
    )
    assert mdp.evaluate_policy(LAKE, policy, 1, horizon=100)[0] == pytest.approx(0.7402, abs=5e-5)
    assert solver(mdp.from_gym(gym.make("FrozenLake-v1", is_slippery=False)), 0.9)[0][
        0
    ] == pytest.approx(0.9**5)


def test_time_limits_and_random_play_on_the_lake():
    uniform = mdp.uniform_policy(LAKE)
    assert mdp.value_iteration(LAKE, 1, horizon=100)[0][0] == pytest.approx(0.7442, abs=5e-5)
    assert mdp.value_iteration(LAKE, 1, horizon=1)[0][14] == pytest.approx(1 / 3)
    assert mdp.evaluate_policy(LAKE, uniform, 1, horizon=100)[0] == pytest.approx(0.01394, abs=5e-6)
    assert mdp.evaluate_policy(LAKE, uniform, 0.99)[[0, 14]] == pytest.approx(
        [0.0124, 0.4336], abs=5e-5
    )


@pytest.mark.parametrize(("name", "best"), [("Taxi-v4", 7.93), ("CliffWalking-v1", -13)])
@pytest.mark.parametrize("solver", SOLVERS[:2])
def test_endings_are_respected(name, best, solver):
    world = mdp.from_gym(gym.make(name))
    assert world.start @ solver(world, 1)[0] == pytest.approx(best)


@solvers
@pytest.mark.parametrize("slippery", [False, True])
def test_with_no_discount_the_policy_does_not_idle_on_a_tie(solver, slippery):
    world = mdp.from_gym(gym.make("FrozenLake-v1", is_slippery=slippery))
    V, policy = solver(world, 1)
    for choice in (policy, policy.argmax(axis=1), 3 - policy[:, ::-1].argmax(axis=1)):
        assert mdp.evaluate_policy(world, choice, 1) == pytest.approx(V, abs=1e-7)


def deterministic(next_states, rewards):
    return mdp.from_arrays(np.eye(len(next_states))[next_states], rewards)


@solvers
def test_no_discount(solver):
    assert solver(deterministic([[1], [2], [2]], [[-1], [-1], [0]]), 1)[0].tolist() == [-2, -1, 0]
    lure = deterministic([[0, 1], [2, 2], [2, 2]], [[0, 1], [-2, -2], [0, 0]])  # +1 now, -2 later
    assert solver(lure, 1)[0].tolist() == [0, -2, 0]
    V = solver(mdp.robot(step_reward=-0.04), 1)[0]
    assert V[[0, 1, 2, 8]] == pytest.approx([0.812, 0.868, 0.918, 0.705], abs=5e-4)


@pytest.mark.parametrize("solver", SOLVERS[:2])
@pytest.mark.parametrize(
    "world", [GRID, mdp.robot(step_reward=0.01), mdp.from_map("S # 1", step_reward=-1)]
)
def test_infinite_values_are_an_error(solver, world, monkeypatch):
    monkeypatch.setattr("applied.mdp_calls.MAX_SWEEPS", 1000)
    with pytest.raises(ValueError, match="gamma under 1"):
        solver(world, 1)
    with pytest.raises(ValueError, match="gamma under 1"):
        mdp.evaluate_policy(GRID, UNIFORM, 1, method="in-place")


@solvers
def test_illegal_actions_and_zero_rewards(solver):
    V, policy = solver(mdp.from_arrays([[[1], [0]]], [[-1, 0]]), 0.9)
    assert pytest.approx([-10]) == V and policy.tolist() == [[1, 0]]
    assert not solver(mdp.from_map(". .\n. ."), 0.9)[0].any()


@pytest.mark.parametrize("seed", range(15))
def test_random_worlds_against_trying_every_policy(seed):
    rng, gamma = np.random.default_rng(seed), [0, 0.5, 0.95][seed % 3]
    P = rng.random((4, 2, 4)) * (rng.random((4, 2, 4)) < 0.5) + 0.01 * np.eye(4)[:, None]
    P, R, s = P / P.sum(axis=2, keepdims=True), rng.standard_normal((4, 2, 4)), np.arange(4)
    values = [
        np.linalg.solve(np.eye(4) - gamma * P[s, a], (P * R).sum(2)[s, a])
        for a in itertools.product((0, 1), repeat=4)
    ]
    world, best, sweeps, rounds = mdp.from_arrays(P, R), np.max(values, axis=0), [], []
    V, policy = mdp.value_iteration(world, gamma, log=sweeps.append)
    assert pytest.approx(best) == V and mdp.evaluate_policy(world, policy, gamma) == pytest.approx(
        best
    )
    errors = abs(np.array(sweeps) - best).max(axis=1)
    assert (errors[1:] <= gamma * errors[:-1] + 1e-12).all()  # the operator contracts
    assert mdp.policy_iteration(world, gamma, log=lambda V, _: rounds.append(V))[
        0
    ] == pytest.approx(best)
    assert (np.diff(rounds, axis=0) > -1e-12).all()  # and improvement never lowers a value


@pytest.mark.parametrize("seed", range(15))
def test_random_maps_with_no_discount(seed):
    rng = np.random.default_rng(seed)
    cells = rng.choice([".", ".", ".", ".", "#", "1", "-2"], (4, 4))
    world = mdp.from_map("\n".join(map(" ".join, cells)), slip=[0, 0.2, 1][seed % 3])
    V, policy = mdp.value_iteration(world, 1)
    assert pytest.approx(mdp.policy_iteration(world, 1 - 1e-9)[0], abs=1e-3) == V
    assert mdp.evaluate_policy(world, policy.argmax(axis=1), 1) == pytest.approx(V, abs=1e-6)


@pytest.mark.parametrize(
    "world", [GRID, LAKE, mdp.robot(), mdp.from_arrays([[[1], [0]]], [[-1, 0]])]
)
def test_simulator_is_a_gymnasium_environment(world):
    check_env(mdp.Simulator(world), skip_render_check=True)


def test_simulated_returns_average_to_the_value():
    env, returns = mdp.Simulator(mdp.robot(step_reward=-0.1)), []
    V, policy = mdp.value_iteration(env.world, 0.9)
    for episode in range(3000):
        (s, _), G, t, done = env.reset(seed=episode), 0, 0, False
        while not done:
            s, r, done, _, _ = env.step(policy[s].argmax())
            G, t = G + 0.9**t * r, t + 1
        returns.append(G)
    assert np.mean(returns) == pytest.approx(V[8], abs=0.025)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + ROBOT.replace("\n", "\r\n"),
        ROBOT.replace(" ", ","),
        ROBOT.replace(" ", ""),
        "Robot\nFFFG\nF#F-1\nSFFF",
        ROBOT.replace(" ", ", "),
        ROBOT.replace(" ", ";").replace("+1", "1,0"),
        ROBOT.replace(" ", "\t").replace("-1", "\u22121.0"),
        "Robot world,,,\n,,,\n" + ROBOT.replace(" ", ",").replace("\n", ",,\n") + ",,,\n",
        "# My map\n\n" + ROBOT.replace("S", "s").replace(" ", "   "),
        ',".",".",".","1"\n,".","#",".","-1"\n,"S",".",".","."',
    ],
)
def test_maps_as_people_save_them(text):
    assert mdp.value_iteration(mdp.from_map(text, slip=0.2), 0.9)[0] == pytest.approx(
        TABLE_D, abs=5e-5
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mdp.from_map(". . 1\n\n. .\n"), "line 3, column 3"),
        (lambda: mdp.from_map(". . 1\n. X ."), "line 2, column 2: unknown cell 'X'"),
        (lambda: mdp.from_map("# goal #\n. . ."), "line 1, column 2"),
        (lambda: mdp.from_map(".,,1\n.,.,."), "line 1, column 2"),
        (lambda: mdp.from_map(".,,1\n.,,."), "line 1, column 2"),
        (lambda: mdp.from_map("0,1,2,3\n.,.,.,1\nS,.,.,."), "line 1 counts 0, 1, 2"),
        (lambda: mdp.from_map(",0,1\n0,.,1\n1,S,."), "line 1 counts 0, 1"),
        (lambda: mdp.from_map("0,.,1\n1,S,.\n2,.,."), "first column counts"),
        (lambda: mdp.from_map("free,wall,goal\nS,.,."), "line 1 has a word for each column"),
        (lambda: mdp.from_map("S nan"), "unknown cell"),
        (lambda: mdp.from_map("S . 0,5"), "one cell or two"),
        (lambda: mdp.from_map("S;.;1,000"), "one cell or two"),
        (lambda: mdp.from_map("S 0 0 1\n0 # 0 -1"), "every number, 0 too, is an ending"),
        (lambda: mdp.from_map("0,0,1\n0,1,0"), "every number, 0 too"),
        (lambda: mdp.from_map("S001\n0010"), "parted by blanks"),
        (lambda: mdp.from_map("S -0.04 -0.04 1"), "-0.04 too"),
        (lambda: mdp.from_map("S..10\n....."), "line 1"),
        (lambda: mdp.from_map("S..0.5"), "unknown cell"),
        (lambda: mdp.from_map("SFXF\nFFFG"), "line 1"),
        (lambda: mdp.from_gym(gym.make("Taxi-v4", fickle_passenger=True)), "fickle"),
        (lambda: mdp.from_gym(gym.wrappers.ClipReward(gym.make("Taxi-v4"), 0, 1)), "ClipReward"),
        (lambda: mdp.evaluate_policy(GRID, UNIFORM, method="solve", theta=1), "no theta"),
        (lambda: mdp.from_map(""), "no free cell"),
        (lambda: mdp.from_map(ROBOT, slip=2), "slip"),
        (lambda: mdp.from_map(ROBOT, step_reward=np.inf), "finite"),
        (lambda: mdp.from_arrays([[[0.9]]], [[0]]), "sum to 0.9"),
        (lambda: mdp.from_arrays([[[1]]], [[np.nan]]), "finite"),
        (lambda: mdp.from_arrays(np.ones((2, 3, 3)) / 3, np.zeros((3, 2))), "shapes"),
        (lambda: mdp.from_gym(gym.make("Blackjack-v1")), "tabular.py"),
        (lambda: mdp.value_iteration(GRID, float("nan")), "gamma"),
        (lambda: mdp.value_iteration(GRID, theta=0), "theta"),
        (lambda: mdp.evaluate_policy(GRID, UNIFORM / 2), "sum to 1"),
        (lambda: mdp.evaluate_policy(GRID, UNIFORM.T), "shape"),
        (lambda: mdp.evaluate_policy(GRID, UNIFORM, horizon=0), "horizon"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("solver", SOLVERS[:2])
@pytest.mark.parametrize(
    ("length", "step_reward", "gamma", "slip"),
    [(250, -1, 0.9, 0), (60, 0, 0.5, 0), (420, -1, 0.9, 0.2), (200, 0, 0.01, 0), (60, 0, 1, 0)],
)
def test_every_cell_of_a_corridor_points_to_the_goal(solver, length, step_reward, gamma, slip):
    world = mdp.from_map(". " * length + "+1", slip, step_reward)
    assert set(arrows(world, solver(world, gamma)[1])) == {"E"}


@solvers
def test_tiny_values_are_exact_too(solver):
    V, _ = solver(mdp.from_map(". " * 60 + "+1"), 0.5)
    np.testing.assert_allclose(V, 0.5 ** np.arange(60, -1, -1), rtol=1e-12)


def test_with_nothing_at_stake_every_move_ties():
    world = mdp.from_map("S . H # . G")
    assert arrows(world, mdp.value_iteration(world, 0.9)[1]) == ["NESW", "NESW", "E"]


def test_a_corridor_with_no_ending_leads_to_its_best_state():
    s = np.arange(100)
    moves = np.clip(s[:, None] + np.array([-1, 1]), 0, 99)
    _, policy = mdp.value_iteration(deterministic(moves, np.where(moves == 99, 5, -1)), 0.5)
    assert (policy == [0, 1]).all()


def gambler(p, least_stake):
    P = np.zeros((101, 51, 101))
    for s in range(1, 100):
        for stake in range(least_stake, min(s, 100 - s) + 1):
            P[s, stake, s + stake] += p
            P[s, stake, s - stake] += 1 - p
    return mdp.from_arrays(P, P[..., 100])


@pytest.mark.parametrize("solver", SOLVERS[:2])
@pytest.mark.parametrize("least_stake", [0, 1])
def test_the_gambler(solver, least_stake):
    V, policy = solver(gambler(0.55, least_stake), 1)
    assert (policy[1:100, 1] == 1).all()
    assert V[:100] == pytest.approx((1 - (9 / 11) ** np.arange(100)) / (1 - (9 / 11) ** 100))
    _, policy = solver(gambler(0.4, least_stake), 1)
    assert [np.flatnonzero(policy[s]).tolist() for s in (51, 64)] == [[1, 49], [11, 14, 36]]


@pytest.mark.parametrize("unit", [1e-30, 1e30])
@solvers
def test_units_do_not_change_the_ties(solver, unit):
    P, R = mdp.grid_model()
    assert arrows(GRID, solver(mdp.from_arrays(P, unit * R), 0.9)[1]) == TABLE_C


@solvers
def test_actions_that_a_table_leaves_out_are_illegal(solver):
    env = gym.Env()
    env.observation_space, env.action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(3)
    env.P = {0: {1: [(1, 1, 0, False)]}, 1: {2: [(1, 2, 10, True)], 0: [(1, 2, 1, True)]}, 2: {}}
    V, policy = solver(mdp.from_gym(env), 0.9)
    assert V.tolist() == [9, 10, 0] and policy[:2].tolist() == [[0, 1, 0], [0, 0, 1]]


def test_the_advice_for_pymdptoolboxs_layout_works():
    P, R = np.array([np.eye(3), np.eye(3)[[1, 2, 2]]]), [[0, 0], [0, 0], [1, 1]]
    with pytest.raises(ValueError, match=r"\(A, S, S\).*np.transpose\(P, \(1, 0, 2\)\)"):
        mdp.from_arrays(P, R)
    V, _ = mdp.value_iteration(mdp.from_arrays(np.transpose(P, (1, 0, 2)), R), 0.5)
    assert V.tolist() == pytest.approx([0.5, 1, 2])


@pytest.mark.parametrize(
    "text",
    [
        "SFFF\nFHFH\nFFFH\nHFFG",
        "S F F F\nF H F H\nF F F H\nH F F G",
        '"SFFF",\n"FHFH",\n"FFFH",\n"HFFG"',
        "s...\n.h.h\n...h\nh..g",
    ],
)
def test_frozen_lakes_letters(text):
    world = mdp.from_map(text, slip=2 / 3, pay_on_entry=True)
    assert mdp.value_iteration(world, 0.99)[0] == pytest.approx(mdp.value_iteration(LAKE, 0.99)[0])


class Lake(FrozenLakeEnv):
    """Its step passes through `change`, and its P knows nothing of that."""

    def __init__(self, change):
        super().__init__()
        self.change = change

    def step(self, a):
        return *self.change(*super().step(a)[:3]), False, {}


@pytest.mark.parametrize(
    "change",
    [
        lambda s, r, done: (s, 10 * r, done),
        lambda s, r, done: (s, r, done or s == 9),
        lambda s, r, done: (0 if s == 10 else s, r, done),
    ],
)
def test_a_step_that_departs_from_the_table_is_refused(change):
    with pytest.raises(ValueError, match="P leaves out a step seen in play"):
        mdp.from_gym(Lake(change))


def test_a_step_that_keeps_to_the_table_is_accepted_and_its_game_is_left_alone():
    env = Lake(lambda *outcome: outcome)
    env.reset(seed=5)
    before = env.s, env.np_random.bit_generator.state
    assert np.array_equal(mdp.from_gym(env).prob, LAKE.prob)
    assert (env.s, env.np_random.bit_generator.state) == before


def test_from_100_states_up_no_threaded_solve_is_needed(monkeypatch):
    world = mdp.from_map(". " * 99 + "+1", slip=0.2)
    uniform = mdp.uniform_policy(world)
    solved = mdp.evaluate_policy(world, uniform, 0.99, method="solve")
    monkeypatch.delattr(np.linalg, "solve")
    assert mdp.evaluate_policy(world, uniform, 0.99) == pytest.approx(solved)
    assert set(arrows(world, mdp.policy_iteration(world, 0.99)[1])) == {"E"}


def test_a_long_horizon_costs_no_sweeps_once_nothing_changes(monkeypatch):
    world, backups, real = mdp.from_map("S . . G"), [], mdp.backup
    monkeypatch.setattr(mdp, "backup", lambda *x: backups.append(x) or real(*x))
    V, policy = mdp.value_iteration(world, 0.5, horizon=10_000)
    assert V[0] == mdp.evaluate_policy(world, policy, 0.5, horizon=10_000)[0] == 0.125
    assert len(backups) < 20
