import copy
import ctypes
import pickle
import sys

import gymnasium as gym
import numpy as np
import pytest
from conftest import Spot

import nn


def convnet():
    layers = nn.Conv2d(2, 3, kernel=3, stride=2), nn.Tanh(), nn.Flatten(), nn.Linear(27, 2)
    return nn.Sequential(*layers, seed=1)


def two_networks():
    return nn.Parallel(nn.mlp([4, 8, 2], seed=1), nn.mlp([4, 8, 1], nn.Tanh, seed=2))


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Linear(4, 3), (5, 4)),
        (nn.ReLU(), (5, 4)),
        (nn.Tanh(), (5, 4)),
        (nn.Flatten(), (2, 3, 4, 2)),
        (nn.Pad(1, 2), (2, 3, 4, 2)),
        (nn.mlp([4, 8, 8, 2]), (5, 4)),
        (convnet(), (2, 7, 8, 2)),
        (nn.SparseLinear(4, 3), (40, 4)),
        (nn.Sequential(*[nn.Linear(4, 4, bias=False), nn.Tanh()] * 2), (5, 4)),
        (two_networks(), (5, 4)),
        (nn.Sequential(nn.Linear(3, 4), nn.Tanh(), two_networks(), nn.Linear(3, 1)), (5, 3)),
    ],
    ids=str,
)
def test_gradients(layer, shape, rng):
    assert nn.gradient_check(layer, rng.standard_normal(shape)) < 1e-6


@pytest.mark.parametrize("seed", range(25))
def test_any_convolution_matches_its_definition_and_its_gradient(seed):
    rng = np.random.default_rng(seed)
    k, stride, inputs, outputs, batch = rng.integers(1, 5, 5).tolist()
    x = rng.standard_normal((inputs, k + rng.integers(7), k + rng.integers(7), batch)).T
    net = nn.Sequential(nn.Conv2d(inputs, outputs, k, stride))
    net.params[:] = rng.standard_normal(net.params.size)
    layer, y = net.layers[0], net(x)
    assert y.shape == (
        batch,
        (x.shape[1] - k) // stride + 1,
        (x.shape[2] - k) // stride + 1,
        outputs,
    )
    for i, j in np.ndindex(y.shape[1:3]):
        patch = x[:, i * stride : i * stride + k, j * stride : j * stride + k]
        assert y[:, i, j] == pytest.approx(np.tensordot(patch, layer.W, 3) + layer.b, abs=1e-4)
    assert nn.gradient_check(layer, x) < 1e-6


def test_the_papers_sides_are_84_20_9():
    net = nn.Sequential(nn.Conv2d(4, 2, 8, 4))
    y = net(np.zeros((1, 84, 84, 4)))
    assert y.shape[1] == 20
    assert nn.Sequential(nn.Conv2d(2, 2, 4, 2))(y).shape[1] == 9


class Gain(nn.Layer):
    def __init__(self, dx_factor=1.0, dW_factor=1.0):
        self.W, self.factors = np.array([1.0, 2.0, 3.0]), (dx_factor, dW_factor)

    def forward(self, x):
        return x * self.W, x

    def backward(self, x, dy):
        return dy * self.W * self.factors[0]

    def weight_gradients(self, x, dy):
        self.dW[...] = (x * dy).sum(axis=0) * self.factors[1]


def test_gradient_check_judges_a_students_layer(rng):
    x = rng.standard_normal((4, 3))
    assert nn.gradient_check(Gain(), x) < 1e-6
    assert nn.gradient_check(Gain(dx_factor=1.01), x) > 1e-3
    assert nn.gradient_check(Gain(dW_factor=0), x) > 1e-3
    assert not nn.gradient_check(Gain(dW_factor=np.nan), x) < 1e-6


@pytest.mark.parametrize("make", [convnet, two_networks])
@pytest.mark.parametrize(
    "clone", [nn.Network.copy, copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))]
)
def test_views_survive_copying(make, clone, rng):
    net = make()
    x = rng.standard_normal((2, 7, 7, 2) if make is convnet else (2, 4))
    y, twin = net(x), clone(net)
    assert np.array_equal(twin(x), y)
    twin.backward(y)
    assert twin.grads.any() and not net.grads.any()
    twin.params[:] = 0
    assert not twin(x).any() and np.array_equal(net(x), y)


def test_a_pickled_optimizer_still_moves_its_network():
    net = nn.mlp([2, 1])
    net, optimizer = pickle.loads(pickle.dumps((net, nn.SGD(net.params, lr=1))))
    optimizer.step(np.array([0, 0, -5], np.float32))
    assert net.predict([[0, 0]]) == 5


def test_reusing_layers_leaves_the_first_network_whole():
    first = nn.mlp([2, 3, 1], seed=3)
    second = nn.Sequential(*first.layers, nn.Tanh())
    assert second([[1, 2]]) == np.tanh(first([[1, 2]]))
    first.params[:] = 0
    assert first([[1, 2]]) == 0 != second([[1, 2]])


def test_backward_overwrites_and_predict_keeps_nothing(rng):
    net, x = convnet(), rng.standard_normal((3, 7, 7, 2))
    y = net(x)
    net.backward(y)
    grads = net.grads.copy()
    net.predict(2 * x)
    net.backward(y)
    assert np.array_equal(net.grads, grads)
    assert y.dtype == net.params.dtype == grads.dtype == np.float32


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.mlp([4, 2])(np.zeros((7, 3))), r"Linear\(4, 2\).*\(batch, 4\).*\(7, 3\)"),
        (lambda: nn.mlp([4, 2])(np.zeros(4)), r"\(batch, 4\).*\(4,\)"),
        (lambda: convnet()(np.zeros((1, 2, 7, 7))), r"Conv2d\(2, 3.*more, 2\).*\(1, 2, 7, 7\)"),
        (lambda: nn.mlp([4, 2]).backward(np.zeros((1, 2))), "forward pass first"),
        (lambda: nn.mlp([4]), "input and an output"),
        (lambda: nn.mlp([4, 0, 2]), "layer_outputs"),
        (lambda: nn.Linear(10**6, 10**6), "weights_in_a_layer"),
        (lambda: nn.Conv2d(1, 1, 3, stride=0), "stride"),
        (lambda: nn.RMSProp(np.zeros(1), lr=float("nan")), "lr"),
        (lambda: nn.RMSProp(np.zeros(1), decay=2), "decay"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_probabilities_at_the_extremes():
    assert nn.log_softmax([1000, 0]).tolist() == [0, -1000]
    assert nn.softmax([1000, 0]).tolist() == [1, 0]
    assert nn.sigmoid([-1000, 0, 1000]).tolist() == [0, 0.5, 1]
    assert nn.sigmoid(1.0) == pytest.approx(1 / (1 + np.exp(-1)))
    assert nn.sigmoid(np.float32([1])).dtype == nn.softmax(np.float32([1])).dtype == np.float32


def test_sgd_and_clipping():
    params, grads = np.zeros(2), np.array([3.0, 4.0])
    assert nn.clip_gradient(grads, 10) == 5 and grads.tolist() == [3, 4]
    assert nn.clip_gradient(grads, 1) == 5
    nn.SGD(params, lr=0.1).step(grads)
    assert params == pytest.approx([-0.06, -0.08])


def test_rmsprop_matches_its_formula_across_pieces(rng):
    params, expected, mean = np.zeros(70_000, np.float32), np.zeros(70_000), 0
    optimizer = nn.RMSProp(params, lr=0.01, decay=0.9, eps=0.1)
    for t in range(1, 6):
        g = rng.standard_normal(70_000).astype(np.float32)
        optimizer.step(g)
        mean = 0.9 * mean + 0.1 * g**2
        expected -= 0.01 * g / np.sqrt(mean / (1 - 0.9**t) + 0.1**2)
    np.testing.assert_allclose(params, expected, atol=1e-6)


def test_rmsprop_never_holds_denormals():
    optimizer = nn.RMSProp(np.zeros(1, np.float32), decay=0.5)
    for g in [1] + [0] * 140:
        optimizer.step(np.float32([g]))
    assert optimizer.state[0] >= np.finfo(np.float32).tiny


def test_input_layers(rng):
    assert nn.Sequential(nn.OneHot(3, start=-1))([1, -1]).tolist() == [[0, 0, 1], [1, 0, 0]]
    x = rng.normal([5, -3, 7], [10, 0.01, 0], (500, 3))
    y = nn.Sequential(nn.Standardise(x))(x)
    assert y.mean(axis=0) == pytest.approx(0, abs=1e-3)
    assert y.std(axis=0) == pytest.approx([1, 1, 0], abs=1e-3)


def test_motion_shows_differences_and_the_newest_frame(rng):
    x = rng.integers(0, 256, (50, 5, 5, 6), np.uint8)  # three frames of two colours
    y, x = nn.Sequential(nn.Motion(x, frames=3))(x), x.astype(float)
    expected = np.concatenate([x[..., 2:] - x[..., :4], x[..., 4:] - x[..., 4:].mean(axis=0)], 3)
    for channel in range(6):
        assert np.corrcoef(y[..., channel].ravel(), expected[..., channel].ravel())[0, 1] > 0.9999


@pytest.mark.parametrize("seed", range(20))
def test_every_pixel_affects_the_output(seed):
    rng = np.random.default_rng(seed)
    shape = (*rng.integers(30, 45, 2).tolist(), 1)
    conv = [(2, k, int(rng.integers(1, k + 1))) for k in rng.integers(2, 6, 2).tolist()]
    if seed == 0:
        shape, conv = (40, 40, 1), [(2, 4, 2), (2, 4, 2)]
    net = nn.Sequential(*nn.for_environment(Spot(shape), 1, [], conv, seed=0).layers[1:])
    net.params[:] = 1
    y, cache = net.forward(np.ones((1, *shape), np.float32))
    assert net.propagate(cache, np.ones_like(y), need_dx=True).all()


@pytest.mark.parametrize(
    ("env", "conv", "message"),
    [
        (Spot(), [(4, 2, 3)], "stride <= kernel"),
        (Spot(), [(4, 17, 1)], "does not fit"),
        (gym.make("CartPole-v1"), [(4, 2, 1)], "needs an image"),
        (gym.make("Blackjack-v1"), [], "FlattenObservation"),
    ],
)
def test_networks_that_cannot_be_built(env, conv, message):
    with pytest.raises(ValueError, match=message):
        nn.for_environment(env, 2, [8], conv, seed=0)


def test_one_thread_sets_and_restores_the_blas_threads():
    library = ctypes.CDLL(sys.modules["numpy._core._multiarray_umath"].__file__)
    threads = getattr(library, "scipy_openblas_get_num_threads64_", None)
    if threads is None:
        pytest.skip("this NumPy's BLAS cannot be asked in this way")
    before = threads()
    with nn.one_thread():
        assert threads() == 1
    assert threads() == before


def test_still_scales_the_newest_frame_and_not_the_differences(rng):
    x = rng.random((5, 6, 6, 6)).astype(np.float32)  # three frames of two colours
    plain, faint = (nn.Motion(x, 3, still).forward(x)[0] for still in (1, 0.1))
    assert faint == pytest.approx(plain * [1, 1, 1, 1, 0.1, 0.1], abs=1e-5)


def test_adam_matches_its_formula(rng):
    params, expected, m, v = np.zeros((4, 40_000))
    optimizer = nn.Adam(params, lr=0.01, decay=0.95, momentum=0.8)
    for t, g in enumerate(rng.standard_normal((4, 40_000)), 1):
        optimizer.step(g)
        m, v = 0.8 * m + 0.2 * g, 0.95 * v + 0.05 * g * g
        expected -= 0.01 * m / (1 - 0.8**t) / np.sqrt(v / (1 - 0.95**t) + 1e-16)
    assert np.allclose(params, expected)


def test_adam_never_holds_denormals():
    optimizer = nn.Adam(np.zeros(1, np.float32), momentum=0.5)
    for g in [1] + [0] * 140:
        optimizer.step(np.array([g], np.float32))
    assert optimizer.state[2] > np.finfo(np.float32).tiny


def test_pooling_turns_a_place_into_its_cosines():
    x = np.zeros((1, 3, 2, 2))
    x[0, 0, 1, 1] = 4  # at y = 1/6 and x = 3/4, in the second channel
    y = nn.CosinePool(3, 2, waves=2).forward(x)[0][0]
    assert y[:, 1] == pytest.approx([4, -(2**0.5), 3**0.5]) and not y[:, 0].any()


@pytest.mark.parametrize("seed", range(8))
def test_pooling_has_the_right_gradient_and_with_enough_waves_loses_nothing(seed):
    rng = np.random.default_rng(seed)
    height, width, waves = rng.integers(1, 7, 3).tolist()
    x = rng.standard_normal((2, height, width, 3))
    assert nn.gradient_check(nn.CosinePool(height, width, waves), x) < 1e-6
    full = nn.CosinePool(height, width, 20).basis
    assert len(full) == np.linalg.matrix_rank(full) == height * width


def test_a_convolution_without_bias(rng):
    layer = nn.Conv2d(2, 3, kernel=2, bias=False)
    assert nn.Sequential(layer).params.size == 24
    assert nn.gradient_check(layer, rng.standard_normal((2, 4, 5, 2))) < 1e-6
