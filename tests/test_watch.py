"""--watch and --gif: the pace of the keys, the sums that are written out, and the pictures."""

import functools
import re

import numpy as np
import pytest
from PIL import Image

import mdp
import tabular
from experiment import screen
from experiment.demos import grids, watch

WORLD = mdp.robot(step_reward=-0.04)


@pytest.fixture
def captions(monkeypatch):
    """The title and the sums of each picture that is made."""
    seen, real = [], watch.Viewer.picture

    def picture(viewer, title, values, q, sums="", *where):
        seen.append((title, sums))
        return real(viewer, title, values, q, sums, *where)

    monkeypatch.setattr(watch.Viewer, "picture", picture)
    return seen


def press(monkeypatch, *keys):
    """Press a key, or none, at each frame of a window that draws to nowhere; then close it."""
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    assert screen.has_screen()
    import pygame

    keys, real = iter(keys), screen.Window.add

    def add(window, picture):
        key, window.fps = next(keys, "escape"), 0
        if key:
            pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=pygame.key.key_code(key)))
        real(window, picture)

    monkeypatch.setattr(screen.Window, "add", add)


def assert_true(sums):
    terms, written = re.fullmatch(r".*? = (.*);.* = (.*)", sums.replace("−", "-")).groups()
    assert eval(terms.replace("×", "*")) == pytest.approx(float(written), abs=0.015), sums


def test_one_key_is_one_sweep(monkeypatch, captions):
    press(monkeypatch, None, None, "space", None, "space", None, None)
    with pytest.raises(KeyboardInterrupt):
        watch.sweeps(mdp, mdp.robot(), 0.9, False, None)
    assert len(captions) == 3 and "sweep 2" in captions[2][0]
    assert captions[1][1].startswith("Q(s,→) = 0.8 × (0 + 0.9 × 1.00) + 0.1 × (0 + 0.9 ×")
    assert captions[1][1].endswith("= 0.72")


def test_enter_runs_on_and_pauses(monkeypatch, captions):
    learn = functools.partial(tabular.q_learning, mdp.Simulator(WORLD), episodes=30, gamma=0.9)
    press(monkeypatch, "space", "return", None, None, "return", None, None, None)
    with pytest.raises(KeyboardInterrupt):
        watch.updates(mdp, learn, "Q", WORLD, 0.9, None)
    assert len(captions) == 5 and "update 5" in captions[-1][0]


def test_watching_to_the_end_learns_the_same_table(monkeypatch, captions):
    learn = functools.partial(tabular.sarsa, mdp.Simulator(WORLD), episodes=3, gamma=0.9)
    press(monkeypatch, "return", *[None] * 80)
    assert np.array_equal(watch.updates(mdp, learn, "Q", WORLD, 0.9, None), learn())
    assert "after all" in captions[-1][0]


@pytest.mark.parametrize(("wrong", "written"), [(False, "0.46"), (True, "0.50")])
def test_an_update_shows_what_its_function_was_given_and_wrote(
    wrong, written, captions, tmp_path, monkeypatch
):
    if wrong:  # a student has left gamma out
        real = tabular.q_learning_update
        monkeypatch.setattr(tabular, "q_learning_update", lambda *x: real(*x[:-1], 1))
    world, first = mdp.from_map("S . G"), [[0, 0.2, 0, 0], [0, 0.8, 0, 0], [0, 0, 0, 0]]
    settings = {"episodes": 1, "gamma": 0.9, "alpha": 0.5, "epsilon": 0, "initial": first}
    learn = functools.partial(tabular.q_learning, mdp.Simulator(world), **settings)
    watch.updates(mdp, learn, "Q", world, 0.9, tmp_path / "a.gif")
    given = "Q(s,→) = 0.20, α = 0.5, γ = 0.9, r = 0, Q(s′) = (0.00, 0.80, 0.00, 0.00)"
    assert captions[0][1] == f"given {given};  it wrote {written}"


@pytest.mark.parametrize(
    ("method", "shown"),
    [(tabular.double_q_learning, r"Q\(s′\).*Q\(s′\)"), (tabular.mc_control, "score")],
)
def test_other_methods_show_their_own_numbers(method, shown, captions, tmp_path):
    learn = functools.partial(method, mdp.Simulator(WORLD), episodes=3, gamma=0.9)
    watch.updates(mdp, learn, "Q", WORLD, 0.9, tmp_path / "a.gif")
    assert len(captions) > 10 and re.search(shown, captions[0][1])


@pytest.mark.parametrize("order", [False, [8, 9, 10, 11, 4, 5, 6, 7, 0, 1, 2, 3]])
def test_a_gif_of_sweeps_needs_no_screen(order, captions, tmp_path):
    watch.sweeps(mdp, WORLD, 0.9, order, tmp_path / "a.gif")
    with Image.open(tmp_path / "a.gif") as gif:
        assert gif.n_frames == len(captions) > 6
    for _, sums in captions[1:-1]:
        assert_true(sums)


def test_no_screen_is_one_line(monkeypatch):
    monkeypatch.setattr(screen, "has_screen", lambda: False)
    with pytest.raises(ValueError, match="no screen.*--gif"):
        watch.sweeps(mdp, WORLD, 0.9, False, None)


@pytest.mark.parametrize("moves", ["NESW", "WSEN"])
def test_triangles_and_arrows_point_the_way_of_their_action(moves):
    world, east = mdp.from_map("."), np.eye(4)[[moves.index("E")]]
    world.moves = moves
    image = np.asarray(grids.picture(world, east, None, 40, 1))
    assert image[20, 37].tolist() == grids.RAMP[2].tolist() and image[20, 3].min() == 255
    image = np.asarray(grids.picture(world, np.zeros(1), east, 40, 1))
    assert image[20, 26].max() < 50 and image[20, 14].min() == 255
