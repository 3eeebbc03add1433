import pickle

import gymnasium as gym
import numpy as np
import pytest
from conftest import Counter, Spot, cartpole, slopes

import a3c
import dqn
import nn
from applied import layers
from applied.optimizers import Accumulate
from applied.pg_pong_calls import SparseLinear
from applied.policies import policy_for

ROWS, IMAGES = (5, 4), (2, 9, 8, 3)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Linear(4, 3), ROWS),
        (nn.Linear(4, 3, bias=False), ROWS),
        (SparseLinear(4, 3, gains=[1, 2, 3, 4]), (40, 4)),
        (nn.ReLU(), ROWS),
        (nn.Normalise(), ROWS),
        (nn.Scale([1, 2, 3, 4], 5), ROWS),
        (nn.Units(7.0, first=2), ROWS),
        (layers.Dueling(3), ROWS),
        (layers.Dueling(1, 2), ROWS),
        (nn.Conv2d(3, 4, 3, 2), IMAGES),
        (nn.Conv2d(3, 4, 4, 2), IMAGES),
        (nn.Flatten(), IMAGES),
        (nn.Pad(1, 2, margin=1), IMAGES),
        (nn.CosinePool(9, 8, 3), IMAGES),
        (nn.Sequential(nn.Linear(4, 4), nn.Parallel(nn.mlp([4, 8, 2]), nn.mlp([4, 1]))), ROWS),
        (nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(48, 2)), IMAGES),
    ],
    ids=repr,
)
def test_every_gradient(layer, shape, rng):
    assert nn.gradient_check(layer, rng.normal(size=shape)) < 1e-6


def test_the_gradient_check_sees_a_wrong_backward_pass(rng):
    class Wrong(nn.ReLU):
        def backward(self, y, dy):
            return dy * (1 - y)

    assert nn.gradient_check(Wrong(), rng.normal(size=ROWS)) > 1e-3


@pytest.mark.parametrize("seed", range(30))
def test_the_convolution_matches_the_definition(seed):
    rng = np.random.default_rng(seed)
    k, stride, channels = rng.integers(1, 5, 3).tolist()
    x = rng.normal(size=(2, *rng.integers(k, 12, 2), channels)).astype(np.float32)
    layer = nn.Sequential(nn.Conv2d(channels, 3, k, stride)).layers[0]
    y = layer.forward(x)[0]
    assert y.shape[1:3] == tuple((side - k) // stride + 1 for side in x.shape[1:3])
    for i, j in np.ndindex(y.shape[1:3]):
        patch = x[1, i * stride : i * stride + k, j * stride : j * stride + k]
        assert y[1, i, j] == pytest.approx(patch.ravel() @ layer.W, abs=1e-5)
    assert seed > 9 or nn.gradient_check(layer, x[:1]) < 1e-6


def test_the_handbooks_sides():
    net = nn.Sequential(nn.Conv2d(4, 2, 8, 4), nn.Conv2d(2, 2, 4, 2))
    assert net.predict(np.zeros((1, 84, 84, 4))).shape == (1, 9, 9, 2)


@pytest.mark.parametrize("motion", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_every_pixel_reaches_the_output(seed, motion):
    rng = np.random.default_rng(seed)
    conv = [(2, int(k), int(rng.integers(1, k + 1))) for k in (rng.integers(2, 6), 2)]
    env = Spot((*rng.integers(16, 22, 2), 1))
    net = dqn.build(env, conv=conv, hidden=[], pool=0, motion=motion, dueling=False)
    net.params[:] = 0.1
    size = np.prod(env.observation_space.shape)
    y = net.predict(
        np.vstack([np.zeros(size), np.eye(size)]).reshape(-1, *env.observation_space.shape) * 99
        + 150
    )
    assert (y[1:, 0] > y[0, 0]).all()
    assert any(isinstance(layer, nn.Motion) for layer in net.layers) == motion


def test_probabilities_never_overflow(rng):
    assert nn.log_softmax([1000.0, 0]).tolist() == [0, -1000]
    draws = [nn.sample(np.array([1.0, 2, 3]), rng) for _ in range(10_000)]
    assert np.bincount(draws) / 10_000 == pytest.approx([0.09, 0.2447, 0.6652], abs=0.015)


@pytest.mark.parametrize(
    ("Optimizer", "end"), [(nn.SGD, -0.3), (nn.RMSProp, -0.22631), (nn.Adam, -0.19639)]
)
def test_two_steps_of_each_optimizer(Optimizer, end):
    optimizer = Optimizer(np.zeros(1, np.float32), 0.1)
    for gradient in (1, 2):
        optimizer.step(np.full(1, gradient, np.float32))
    assert optimizer.params[0] == pytest.approx(end, abs=1e-5)
    assert optimizer.params.dtype == np.float32


def test_a_part_that_is_in_a_network_cannot_join_another():
    trunk, layer = nn.mlp([2, 3]), nn.Linear(3, 1)
    first = nn.Sequential(trunk, nn.ReLU(), layer)
    for parts in (trunk, nn.Linear(3, 2)), (nn.Linear(2, 3), layer), [nn.Linear(2, 2)] * 2:
        with pytest.raises(ValueError, match=r"in a network already.*copy"):
            nn.Sequential(*parts)
    before, second = trunk.params.copy(), nn.Sequential(trunk.copy(), layer.copy())
    first.backward(np.ones_like(first(np.eye(2))))
    nn.SGD(first.params).step(first.grads)
    assert (trunk.params != before).any() and np.array_equal(second.parts[0].params, before)


def test_weights_that_are_set_by_hand_stay():
    first, second = nn.Linear(2, 2), nn.Linear(2, 1)
    first.W, second.W[:] = np.array([[1, 2], [3, 4]]), 0
    assert nn.Sequential(first, second).params.tolist() == [1, 2, 3, 4, 0, 0, 0, 0, 0]


def test_accumulating_and_clipping():
    summed = Accumulate(nn.SGD(np.zeros(2), 1), 2)
    seen = [(summed.step(np.array([g, 0.0])), summed.params[0])[1] for g in (1, 2, 4, 8)]
    assert seen == [0, -3, -3, -15]
    grads = np.array([3.0, 4])
    assert nn.clip_gradient(grads, 1) == 5 and grads == pytest.approx([0.6, 0.8])


def test_copies_keep_their_views_and_share_nothing():
    net = nn.Parallel(nn.mlp([2, 3, 1]), nn.mlp([2, 1]))
    for twin in net.copy(), pickle.loads(pickle.dumps(net)), net.parts[0].copy():
        twin.params[:] = 0
        assert not twin.predict([[1, 1]]).any() and net.predict([[1, 1]]).all()


@pytest.mark.parametrize(
    "space", [gym.spaces.Discrete(4), gym.spaces.Box(-9, 9, (2,)), gym.spaces.Box(0, 0.8, (2,))]
)
def test_the_gradients_of_each_policy(space, rng):
    policy, y = policy_for(space), rng.normal(size=(5, 4))
    a = np.array([policy.sample(row, rng) for row in y])
    for quantity in (lambda: policy.log_probability(y, a)), (lambda: policy.entropy(y)):
        assert quantity()[1] == pytest.approx(slopes(lambda f=quantity: f()[0].sum(), y), abs=1e-5)


def test_the_entropy_bonus_brings_a_mean_and_a_std_back_within_the_bounds():
    policy = nn.Gaussian(gym.spaces.Box(0, 4, (1,)))
    slope = policy.entropy(np.array([[3.0, 0], [9, 5], [-9, 5]]))[1]
    assert np.sign(slope).tolist() == [[0, 1], [-1, -1], [1, -1]]
    unbounded = nn.Gaussian(gym.spaces.Box(-np.inf, np.inf, (1,)))
    H, slope = unbounded.entropy(np.array([[99.0, -1]]))
    assert H.tolist() == pytest.approx([0.4189385]) and slope.tolist() == [[0, 1]]


def test_a_saved_network_comes_back_with_its_scaling(tmp_path):
    net, other, x = a3c.build(cartpole(), seed=1), a3c.build(cartpole(), seed=2), [[1, 2, 3, 4]]
    net.save(tmp_path / "agent")
    assert np.array_equal(other.load(tmp_path / "agent").predict(x), net.predict(x))


def test_a_file_that_does_not_fit_changes_nothing(tmp_path):
    net, path = nn.mlp([2, 6, 1]), tmp_path / "agent.npz"
    before = net.params.copy()
    for other, cause in (
        (nn.mlp([4, 4, 1]), r"\(4, 4\).*\(2, 6\)"),
        (nn.mlp([2, 6, 1], nn.Normalise), "Normalise"),
    ):
        other.save(path)
        with pytest.raises(ValueError, match=cause):
            net.load(path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match="cannot load"):
        net.load(path)
    assert np.array_equal(net.params, before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.mlp([4]), "two or more widths"),
        (lambda: nn.mlp([4, 2])(np.ones((3, 5))), r"Linear\(4, 2\) cannot take .*\(3, 5\)"),
        (lambda: nn.mlp([4, 2]).backward(np.ones((1, 2))), r"net\(x\) first"),
        (lambda: dqn.build(Counter(), hidden=[10**9]), "weights in a layer"),
        (lambda: dqn.build(Spot(), conv=[(4, 99, 1)]), "does not fit"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_one_thread_puts_the_count_back():
    before = nn.blas_threads()[0]()
    with nn.one_thread():
        assert nn.blas_threads()[0]() == 1
    assert nn.blas_threads()[0]() == before
