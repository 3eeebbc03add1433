"""Watching an agent: the game, where the network looks, what it sees, and what it makes of that."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw, ImageFont

import environments
import nn
from applied import networks
from applied.door import Function
from experiment import agents, screen
from experiment.plots import BLUE, ORANGE
from nn import Array

HEIGHT, PANEL_WIDTH, MARGIN = 420, 280, 12  # pixels


def record(
    env: gym.Env,
    net: Any,
    act: Function,
    file: str | Path | None,
    *,
    episodes: int = 1,
    seed: int = 0,
) -> list[float]:
    """Play into a GIF, or with no file into a window, and return the scores."""
    fps = frame_rate(env)
    film = screen.Gif(Path(file), fps) if file else screen.Window(fps)
    names = environments.action_names(env)

    def watch(observation: Any, action: Any, score: float) -> None:
        if film.wants_more():
            chosen = action - getattr(env.action_space, "start", 0) if names else -1
            film.add(agent_picture(env, net, observation, names, chosen, score))

    with drawable(env):
        scores = agents.evaluate(env, net, act, episodes=episodes, seed=seed, watch=watch)
    if isinstance(film, screen.Gif):
        film.save()
        part = "all" if film.wants_more() else "the first"
        print(f"wrote {file}: {part} {len(film.pictures)} steps")
    return scores


@contextlib.contextmanager
def drawable(env: gym.Env) -> Iterator[None]:
    """Within the block, `render` gives a picture if it can, and looks for no screen of its own."""
    inner, mode, driver = env.unwrapped, env.render_mode, os.environ.get("SDL_VIDEODRIVER")
    if "rgb_array" in inner.metadata.get("render_modes", ()):
        inner.render_mode = "rgb_array"
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    try:
        yield
    finally:
        inner.render_mode = mode
        if driver is None:
            del os.environ["SDL_VIDEODRIVER"]


def frame_rate(env: gym.Env) -> float:
    """Steps a second at the game's natural speed."""
    spec = env.unwrapped.spec
    if spec and "frameskip" in spec.kwargs:
        return 60 / float(np.mean(spec.kwargs["frameskip"]))
    return float(env.metadata.get("render_fps", 8))


def game_picture(env: gym.Env, heat: Array | None = None) -> Image.Image:
    """The game as it draws itself, if it does, with `heat` from 0 to 1 laid over it in cyan."""
    if env.unwrapped.render_mode != "rgb_array":
        return Image.new("RGB", (0, 0))
    picture = Image.fromarray(np.asarray(env.unwrapped.render(), np.uint8))
    if heat is not None:
        top, bottom = 0, picture.height
        if environments.is_atari(env):  # pg_pong.py sees the playfield alone, as (80, 80)
            playfield = env.observation_space.shape == (80, 80)
            rows = slice(34, 194) if playfield else env.get_wrapper_attr("rows")
            top, bottom, _ = rows.indices(picture.height)
        mask = Image.fromarray((200 * heat).astype(np.uint8))
        mask = mask.resize((picture.width, bottom - top), Image.Resampling.BILINEAR)
        picture.paste("#00e5ff", (0, top), mask)
    if picture.height > HEIGHT:
        return picture.resize((round(picture.width * HEIGHT / picture.height), HEIGHT))
    zoom = HEIGHT // picture.height
    return picture.resize((picture.width * zoom, picture.height * zoom), Image.Resampling.NEAREST)


def attention(net: nn.Sequential, observation: Array, n_actions: int) -> Array:
    """Where the agent looks: for each pixel, its input times the gradient of the choice, 0 to 1.

    The gradient alone is noise wherever nothing is, and the inputs are 0 on the background.
    """
    x, trace = np.asarray(observation[None], net.dtype), []
    for layer in networks.branches(net)[0].layers:
        y, cache = layer.forward(x)
        trace.append((layer, x, cache))
        x = y
    outputs = per_action(x[0], n_actions)
    lead = (outputs == outputs.max()) - 1 / n_actions  # of the best action, over their mean
    dy = np.zeros_like(x)
    lead = lead.repeat(x.shape[1] // len(lead))
    dy[0, : len(lead)] = lead
    for layer, x, cache in reversed(trace):
        if type(layer).backward is nn.Layer.backward:  # an input layer
            break
        dy = layer.backward(cache, dy)
        heat = dy * x
    heat = np.abs(np.atleast_3d(heat[0]).sum(axis=2))
    rows, columns = heat.shape
    heat = blur(rows) @ heat @ blur(columns)
    return np.asarray(np.floor(5.5 * heat / max(heat.max(), 1e-30)) / 5)  # few shades, a small GIF


@functools.cache
def blur(side: int) -> Array:
    distance = (np.arange(side)[:, None] - np.arange(side)) / side
    return np.exp(-((distance / 0.035) ** 2))


def per_action(y: Array, n_actions: int) -> Array:
    """A network's outputs for each action: less a critic's V, and with quantiles averaged."""
    if n_actions and len(y) % n_actions == 0:
        return y.reshape(n_actions, -1).mean(axis=1)
    return y[:n_actions]


def agent_picture(
    env: gym.Env, net: Any, observation: Any, names: list[str], chosen: int, score: float
) -> Image.Image:
    """The game; beside it the network's input, and a bar per action with the chosen one orange."""
    x, ours = np.asarray(observation), isinstance(net, nn.Sequential)
    looks = ours and bool(names) and environments.kind_of(env) in ("image", "Atari")
    game = game_picture(env, attention(net, x, len(names)) if looks else None)
    picture = Image.new("RGB", (game.width + PANEL_WIDTH, HEIGHT), "white")
    picture.paste(game, (0, (HEIGHT - game.height) // 2))
    left, width = game.width + MARGIN, PANEL_WIDTH - 2 * MARGIN
    key = "      cyan: where it looks" if looks and game.width else ""
    write(picture, left, 8, f"score {score:g}{key}")
    write(picture, left, 34, "what it sees")
    if x.ndim > 1:
        planes_last = np.moveaxis(x, 0, 2) if environments.planes_first(env) else x
        view = trail(planes_last, env.metadata.get("frames", 1))
        zoom = min(160 / view.height, width / view.width)
        size = round(view.width * zoom), round(view.height * zoom)
        picture.paste(view.resize(size, Image.Resampling.NEAREST), (left, 54))
    else:
        for i, value in enumerate(x.ravel()[:18]):
            write(picture, left + i // 9 * width // 2, 54 + i % 9 * 17, f"s[{i}] = {value:.3g}")
    if ours and names:
        values = per_action(net.predict([x])[0], len(names))
        labels = names if len(values) == len(names) else ["its one output"]
        bars(picture, left, dict(zip(labels, values, strict=False)), chosen)
    return picture


def bars(picture: Image.Image, left: int, values: dict[str, float], chosen: int) -> None:
    """Values are often close together, so the bars run from the lowest to the highest."""
    write(picture, left, 224, "what it makes of each action")
    low, high = min(values.values()), max(values.values())
    pitch, draw = min(22, (HEIGHT - 248) / len(values)), ImageDraw.Draw(picture)
    digits = max(0, 3 - math.floor(math.log10(max(abs(low), abs(high), 1e-6))))
    for i, (name, value) in enumerate(values.items()):
        y, length = round(246 + i * pitch), 4 + 90 * (value - low) / max(high - low, 1e-30)
        box = left + 160, y, left + 160 + length, y + pitch * 0.7
        draw.rectangle(box, ORANGE if i == chosen else BLUE)
        write(picture, left, y, name, min(14, pitch))
        write(picture, left + 105, y, f"{value:z.{digits}f}", min(14, pitch))


def trail(stack: Array, frames: int) -> Image.Image:
    """Stacked frames as one picture, in which the older ones are fainter."""
    x: Array = stack.reshape(*stack.shape[:2], frames, -1).astype(np.float32)
    x = x.swapaxes(2, 3) @ np.arange(1, frames + 1, dtype=np.float32)
    x = x if x.shape[2] == 3 else x @ np.arange(1, x.shape[2] + 1)  # a grey for each plane
    return Image.fromarray((255 * np.sqrt((x - x.min()) / max(np.ptp(x), 1e-9))).astype(np.uint8))


def write(picture: Image.Image, x: int, y: int, text: str, size: float = 14) -> None:
    mask = lettering(text, max(size, 1))
    picture.paste("#222222", (x, y), mask)


@functools.lru_cache(1024)
def lettering(text: str, size: float) -> Image.Image:
    mask = Image.new("L", (min(10 * len(text) + 2, PANEL_WIDTH), 20))
    ImageDraw.Draw(mask).text((0, 0), text, 255, font(size))
    return mask


font = functools.lru_cache(ImageFont.load_default)
