import gymnasium as gym
import numpy as np
import pytest
from conftest import ROOT, Counter, python

import environments
import experiment
from experiment import by_hand


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("cartpole", "CartPole-v1"),
        ("CartPole-v0", "CartPole-v0"),
        ("mountain_car", "MountainCar-v0"),
        ("frozenlake-V1", "FrozenLake-v1"),
        ("Pong", "Pong"),
        ("blackjack", "Blackjack-v1"),
        ("space invaders", "SpaceInvaders"),
        ("ale/pong-v5", "Pong"),
        ("conftest:Spot", "Spot-v0"),
    ],
)
def test_names(name, label):
    assert environments.labels(environments.make(name))[0] == label


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("Pnog", {}, "did you mean Pong"),
        ("Taxi-v3", {}, "did you mean Taxi-v4"),
        ("", {}, "unknown environment"),
        ("no_such_module:Thing-v0", {}, "cannot import no_such_module"),
        ("Pong", {"frames": 0}, "frames"),
        ("Pong", {"size": 10**6}, "size"),
        ("CartPole", {"size": 40}, "images only"),
        ("CartPole", {"colour": True}, "Atari games only"),
    ],
)
def test_bad_input(name, settings, message):
    with pytest.raises(ValueError, match=message):
        environments.make(name, **settings)


@pytest.mark.parametrize(
    ("name", "skips", "sticky"),
    [
        ("Pong", {4}, 0.25),
        ("ALE/Pong-v5", {4}, 0.25),
        ("Pong-v0", {2, 3, 4}, 0.25),
        ("PongNoFrameskip-v4", {1}, 0),
    ],
)
def test_protocols(name, skips, sticky):
    env = environments.make(name)
    env.reset(seed=0)
    ale, frames = env.unwrapped.ale, []
    for _ in range(40):
        env.step(0)
        frames.append(ale.getEpisodeFrameNumber())
    assert set(np.diff(frames)) == skips
    assert ale.getFloat("repeat_action_probability") == sticky
    assert ("no sticky" in environments.protocol(env)) == (sticky == 0)


def test_games_start_after_1_to_30_noops():
    env, waits = environments.make("Pong", sticky=0), set()
    for seed in [0] + [None] * 15:
        env.reset(seed=seed)
        waits.add(env.unwrapped.ale.getEpisodeFrameNumber())
    assert len(waits) > 5 and min(waits) >= 1 + 4 and max(waits) <= 30 + 4  # and 4 frames of FIRE


def test_a_step_shows_the_brighter_of_gymnasiums_last_two_frames(rng):
    ours = environments.Atari(environments.original("SpaceInvaders", sticky=0), True, serve=False)
    theirs = gym.make("SpaceInvadersNoFrameskip-v4")
    ours.reset(seed=0)
    theirs.reset(seed=0)
    for _ in range(ours.ale.getEpisodeFrameNumber()):
        theirs.step(0)
    for action in rng.integers(6, size=150):
        steps = [theirs.step(action) for _ in range(4)]
        screen, reward, *_ = ours.step(action)
        assert np.array_equal(screen, np.maximum(steps[2][0], steps[3][0]))  # all 210 rows
        assert reward == sum(step[1] for step in steps)


def idle_game(name):
    env = environments.make(name, size=40)
    _, info = env.reset(seed=0)
    score, lives, done = 0, [info["lives"]], False
    while not done and len(lives) < 2000:
        observation, reward, done, _, info = env.step(0)
        score += reward
        lives.append(info["lives"])
    assert done and observation in env.observation_space
    return env, score, lives, observation


def test_idle_pong_loses_21_to_0():
    env, score, _, observation = idle_game("Pong")
    assert (score, env.action_space.n, observation.shape) == (-21, 6, (40, 40, 4))
    assert environments.original("Pong").reset()[0].shape == (210, 160, 3)


def test_breakout_is_served_for_all_five_lives_and_shows_the_paddle():
    env, _, lives, observation = idle_game("Breakout")
    assert env.action_space.n == 4 and sorted(set(lives)) == [0, 1, 2, 3, 4, 5]
    assert observation[36, 3:37].any()


def test_the_papers_stack_is_28224_bytes():
    assert environments.make("Pong").reset()[0].nbytes == 28_224
    assert environments.make("Pong", frames=2, colour=True).reset()[0].shape == (84, 84, 6)


@pytest.mark.parametrize("seed", range(10))
def test_shrinking_averages_and_drops_no_pixel(seed):
    old, new = sorted(np.random.default_rng(seed).integers(1, 211, 2), reverse=True)
    matrix = environments.averaging(old, new)
    assert matrix.sum(axis=1) == pytest.approx(1, abs=1e-5)
    assert matrix.sum(axis=0) == pytest.approx(new / old, abs=1e-5)


def test_a_students_colour_image_keeps_its_colours():
    env = environments.make("Spot", size=4, frames=1)
    observation, _ = env.reset(seed=0)
    blocks = env.unwrapped.image.reshape(4, 4, 4, 4, 3).mean(axis=(1, 3))
    assert np.array_equal(observation, blocks.round())


def test_tuples_are_flattened_and_endless_games_are_cut():
    assert environments.make("Blackjack").reset(seed=0)[0].shape == (45,)
    env = environments.make("CliffWalking")
    env.reset(seed=0)
    assert [env.step(0)[3] for _ in range(environments.TIME_LIMIT)][-2:] == [False, True]


def test_random_play_describes_the_spaces(tmp_path):
    result = python(ROOT / "environments.py", "CartPole", "--episodes", 500, cwd=tmp_path)
    assert "Discrete(2) left, right" in result.stdout
    assert 20 < float(result.stdout.split()[-4]) < 25


def test_random_play_does_not_echo_the_tasks_own_random_numbers():
    class Guess(Counter):
        def step(self, action):
            self.reward = float(action == self.np_random.integers(2))
            return super().step(action)

    assert 0.4 < np.mean(environments.play_at_random(Guess(1), 500)) < 0.6


def test_playing_by_hand(monkeypatch, capsys):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    import pygame

    keys = iter(["right", "right", "down", "down", "down", "right", "escape"])

    def quick_tap():  # down and up again within one frame
        key = pygame.key.key_code(next(keys))
        return [pygame.event.Event(kind, key=key) for kind in (pygame.KEYDOWN, pygame.KEYUP)]

    monkeypatch.setattr(pygame.event, "get", quick_tap)
    by_hand.play(environments.original("FrozenLake", is_slippery=False))
    assert capsys.readouterr().out.endswith("score 1\n")


@pytest.mark.parametrize("game", ["Bowling", "Kaboom"])
def test_an_agent_that_stands_still_cannot_stall_a_game(game):
    env = environments.make(game, size=16, frames=1)
    env.reset(seed=0)
    assert any(step[1] or step[2] for step in (env.step(0) for _ in range(1500)))


@pytest.mark.parametrize(("sticky", "least", "most"), [(0, 0.01, 0.08), (0.25, 0, 0)])
def test_scoring_explores_only_without_sticky_actions(sticky, least, most):
    env, actions = environments.make("Pong", size=16, frames=1, sticky=sticky), []
    watch = lambda observation, action, score: actions.append(action)  # noqa: E731
    experiment.evaluate(env, None, lambda *_: 0, episodes=1, watch=watch)
    assert least <= np.mean(np.array(actions) != 0) <= most


@pytest.mark.parametrize(
    ("missing", "name", "remedy"), [("ale_py", "Pong", "atari"), ("Box2D", "LunarLander", "box2d")]
)
def test_a_missing_package_is_named_and_the_rest_works_without_it(missing, name, remedy, tmp_path):
    (tmp_path / f"{missing}.py").write_text("raise ModuleNotFoundError('no wheel')")
    hidden = dict(cwd=tmp_path, PYTHONPATH=str(tmp_path))
    result = python(ROOT / "dqn.py", "--env", name, **hidden)
    assert result.stderr.count("\n") == 1 and f'"gymnasium[{remedy}]"' in result.stderr
    assert missing == "Box2D" or python(ROOT / "dqn.py", "--steps", 9, **hidden).returncode == 0
