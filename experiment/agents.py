"""An agent and its environment: making them from settings or a checkpoint, and scoring them."""

import inspect
import math
import statistics
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import environments
import nn
from experiment import terminal
from experiment.checkpoints import Checkpoint
from experiment.settings import Chapter, choose, pick
from nn import Function, Settings

PRETRAINED = terminal.ROOT / "pretrained"


def make_env(settings: Settings, wrapper: Function | None) -> gym.Env:
    if wrapper:
        env = environments.original(settings["env"], sticky=settings["sticky"])
        bare: Any = dict(merge=False, serve=False, patience=None, epsilon=0)
        return wrapper(environments.Atari(env, **bare) if environments.is_atari(env) else env)
    options: Settings = pick(settings, environments.make) | {"atari": settings.get("atari")}
    return environments.make(settings["env"], **options, kind=settings["kind"])


def make_agent(
    chapter: Chapter, settings: Settings, saved: Checkpoint | None
) -> tuple[gym.Env, nn.Sequential]:
    try:
        env = make_env(settings, chapter.first.get("wrapper"))
        net = chapter.build(env, **pick(settings, chapter.build))
        if saved:
            saved.restore_weights(net)
    except ValueError as error:
        if saved and isinstance(settings["env"], str) and saved.settings["env"] != settings["env"]:
            cause = f"an agent for {saved.settings['env']} does not fit {settings['env']}"
            raise ValueError(f"{cause}: leave --env out") from error
        raise
    return env, net


def open_run(chapter: Chapter, path: Path, given: Settings) -> tuple[Checkpoint, Settings]:
    saved = Checkpoint.load(path, chapter.path.name)
    name = saved.settings["env"]
    if "env" not in given and (name.startswith("__main__:") or "<" in name):
        advice = "name it with env=..., or with --env module:Name"
        raise ValueError(f"{path} was trained on a task that was made in code: {advice}")
    return saved, choose(chapter, given, saved.settings)


def load_agent(path: str | Path, build: Function, env: Any = None) -> tuple[gym.Env, nn.Sequential]:
    """The environment and the trained network of a run folder or checkpoint."""
    chapter = Chapter.of(inspect.unwrap(build).__globals__ | {"build": build})
    saved, settings = open_run(chapter, Path(path), {"env": env} if env else {})
    return make_agent(chapter, settings, saved)


def pretrained(chapter: Chapter, name: str) -> Path:
    """The shipped weights of a script for a task, under whichever protocol."""
    stem = chapter.path.stem
    shipped = {path.stem.split("-", 1)[1]: path for path in PRETRAINED.glob(f"{stem}-*.npz")}
    task = environments.labels(environments.original(name))[1]
    if task not in shipped:
        others = "choose --env " + " or ".join(sorted(shipped))
        advice = f"give a run folder, or {others if shipped else 'copy pretrained/ here'}"
        raise ValueError(f"{stem}.py has no shipped agent for {name}: {advice}")
    return shipped[task]


def describe(env: gym.Env, net: nn.Sequential) -> None:
    name, sees = environments.labels(env)[0], env.observation_space.shape or env.observation_space
    print(f"environment  {name}: sees {sees}, acts in {env.action_space}")
    print(f"protocol     {environments.protocol(env)}")
    print(f"network      {net}, {net.params.size:,} weights")


@nn.one_thread()
def evaluate(
    env: gym.Env, net: Any, act: Function, *, episodes: int = 20, seed: int = 0, watch: Any = None
) -> list[float]:
    """The raw scores of fresh whole games. `watch(observation, action, score)` sees each step."""
    nn.check_whole(1, 1_000_000, episodes=episodes)
    game, rng = nn.Checked(env), np.random.default_rng(seed)
    seeds = [2**31 + int(seed)] + [None] * (episodes - 1)  # training draws its own from below 2**31
    return [nn.play(game, net, act, rng, seed, watch) for seed in seeds]


def usual_episodes(env: gym.Env) -> int:
    return 10 if environments.is_atari(env) else 20


def random_scores(env: gym.Env) -> list[float]:
    """Games of random play: 2,000 steps' worth, and at least five unless they are very long."""
    game = nn.Checked(env)
    while game.tally.steps < (2000 if len(game.tally.scores) >= 5 else 10_000):
        environments.play_at_random(game, 1, seed=len(game.tally.scores))
    return game.tally.scores


def verdict(scores: list[float], by_chance: list[float]) -> None:
    """Print what random play scores, and whether the agent is clearly above that."""
    mean = statistics.fmean(by_chance)
    noise = math.sqrt(np.var(scores) / len(scores) + np.var(by_chance) / len(by_chance))
    print(f"random play  scores {terminal.score_text(mean)} over {len(by_chance)} episodes")
    if statistics.fmean(scores) <= mean + noise:
        recipe = '"A curve that does not rise" in docs/recipes.md'
        print(f"the agent is no better than random play: see {recipe}")


def closing_line(scores: list[float]) -> str:
    return f"mean score {terminal.score_text(statistics.fmean(scores))} over {len(scores)} episodes"
