"""An agent and its environment: making them from settings or a checkpoint, and scoring them."""

import contextlib
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import environments
import nn
from applied import games, wrapper_state
from applied.checks import check
from applied.door import Function
from applied.settings import Chapter, Settings, pick
from experiment import terminal
from experiment.checkpoints import Checkpoint
from experiment.progress import Progress
from experiment.scores import closing_line, standard_error, with_error
from experiment.settings import choose, in_use
from nn import BadInput

PRETRAINED = terminal.ROOT / "pretrained"


def env_maker(chapter: Chapter, settings: Settings) -> Callable[[], gym.Env]:
    """A function that makes the task, and that can be sent to a3c.py's workers."""

    def with_own_frames() -> gym.Env:  # pg_pong.py takes the bare screen
        env = environments.original(settings["env"], sticky=settings["sticky"])
        if environments.is_atari(env) and env.observation_space.shape != (80, 80):
            env = environments.Atari(env, merge=False, serve=False, patience=None, epsilon=0)
        return chapter.calls.preprocess(env, chapter.lesson)

    usual = partial(environments.make, settings["env"], **pick(settings, environments.make))
    return with_own_frames if hasattr(chapter.calls, "preprocess") else usual


def make_agent(
    chapter: Chapter, settings: Settings, saved: Checkpoint | None, seconds: float | None = None
) -> tuple[gym.Env, nn.Sequential]:
    """`seconds` limits random play, whose measurements a checkpoint replaces in any case."""
    try:
        env = env_maker(chapter, settings)()
        glance = 1 if settings["kind"] == "board" else 0  # a board's layers depend on what is seen
        limited = settings | {"seconds": glance if saved else seconds}
        net = chapter.build(env, **in_use(chapter, limited, chapter.build_names))
        if saved:
            saved.restore_weights(net)
            wrapper_state.restore(env, saved.named("wrappers"))
    except BadInput as error:
        if saved and isinstance(settings["env"], str) and saved.settings["env"] != settings["env"]:
            cause = f"an agent for {saved.settings['env']} does not fit {settings['env']}"
            raise BadInput(f"{cause}: leave --env out") from error
        raise
    return env, net


def open_run(chapter: Chapter, path: Path, given: Settings) -> tuple[Checkpoint, Settings]:
    saved = Checkpoint.load(path, chapter.path.name)
    name = saved.settings["env"]
    if "env" not in given and (name.startswith("__main__:") or "<" in name):
        advice = "name it with env=..., or with --env module:Name"
        raise BadInput(f"{path} was trained on a task that was made in code: {advice}")
    return saved, choose(chapter, given, saved.settings)


def load_agent(path: str | Path, build: Any, env: Any = None) -> tuple[gym.Env, nn.Sequential]:
    """The environment and the trained network of a run folder or checkpoint."""
    if not hasattr(build, "chapter"):
        raise BadInput("give the build of a deep chapter, such as dqn.build")
    saved, settings = open_run(build.chapter, Path(path), {"env": env} if env else {})
    return make_agent(build.chapter, settings, saved)


def pretrained(chapter: Chapter, name: str) -> Path:
    """The shipped weights of a script for a task, under whichever protocol."""
    stem = chapter.path.stem
    shipped = {path.stem.split("-", 1)[1]: path for path in PRETRAINED.glob(f"{stem}-*.npz")}
    task = environments.labels(environments.original(name))[1]
    if task not in shipped:
        others = "choose --env " + " or ".join(sorted(shipped))
        advice = f"give a run folder, or {others if shipped else 'copy pretrained/ here'}"
        raise BadInput(f"{stem}.py has no shipped agent for {name}: {advice}")
    return shipped[task]


def describe(env: gym.Env, net: nn.Sequential, progress: Progress) -> None:
    name, sees = environments.labels(env)[0], env.observation_space.shape or env.observation_space
    progress.say("environment", f"{name}: sees {sees}, acts in {env.action_space}")
    if left_out := env.metadata.get("left_out"):
        progress.say("left out", f"{', '.join(map(str, left_out))}: text, or else not numbers")
    progress.say("protocol", environments.protocol(env))
    progress.say("network", f"{net}, {net.params.size:,} weights")


def fresh_games(player: games.Player, net: Any, seed: int, watch: Any = None) -> Iterator[float]:
    """Training draws its own seeds from below 2**31, so these games are new to the agent."""
    rng = np.random.default_rng(seed)
    yield player.play(net, rng, 2**31 + int(seed) % 2**30, watch)
    while True:
        yield player.play(net, rng, None, watch)


@nn.one_thread()
def evaluate(
    env: gym.Env, net: Any, act: Function, *, episodes: int = 20, seed: int = 0, watch: Any = None
) -> list[float]:
    """The raw scores of fresh whole games. `watch(observation, action, score)` sees each step."""
    check(episodes=episodes, seed=seed)
    scores = fresh_games(games.Player(env, act), net, seed, watch)
    return [next(scores) for _ in range(episodes)]


@nn.one_thread()
def closing_games(
    player: games.Player,
    net: nn.Sequential,
    seed: int,
    progress: Progress,
    episodes: int | None,
    seconds: float | None = None,
) -> list[float]:
    """As many as `episodes`; or else the usual number, or as many of those as fit in `seconds`."""
    count = episodes or (10 if environments.is_atari(player.game) else 20)
    scores, end = list[float](), games.deadline(None if episodes else seconds)
    progress.status = lambda: f"final games: {len(scores)} of {count}"
    with contextlib.suppress(games.TimeUp):
        for _, score in zip(range(count), fresh_games(player, net, seed), strict=False):
            scores.append(score)
            player.game.tally.deadline = end  # the first game is always played to its end
    return scores


def random_scores(env: gym.Env) -> list[float]:
    """Games of random play: 2,000 steps' worth, and five or more, if that fits in three seconds."""
    tally = games.Tally(deadline=games.deadline(3))
    game = games.Checked(env, tally)
    with contextlib.suppress(games.TimeUp):
        while tally.steps < (2000 if len(tally.scores) >= 5 else 10_000):
            environments.play_at_random(game, 1 + len(tally.scores) // 4, seed=len(tally.scores))
    return tally.scores


def verdict(scores: list[float], stuck: int, by_chance: list[float], progress: Progress) -> None:
    """Print the score with its uncertainty, what there is to say about it, and the closing line."""
    if len(scores) > 1:
        progress.say("the agent", f"scores {with_error(scores)} (one standard error)")
    if by_chance:
        progress.say(
            "random play", f"scores {with_error(by_chance)} over {len(by_chance)} episodes"
        )
    noise = np.hypot(standard_error(scores), standard_error(by_chance))
    if stuck:
        cause = "the agent repeated its moves for ever, and is scored as at the cut"
        progress.say(f"{stuck} of {len(scores)} games were stuck: {cause}")
    elif by_chance and statistics.fmean(scores) <= statistics.fmean(by_chance) + noise:
        recipe = '"A curve that does not rise" in docs/recipes.md'
        progress.say(f"the agent is no better than random play: see {recipe}")
    progress.finish(closing_line(scores))
