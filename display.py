"""Showing results: the learning curve, and a game beside the network's view, in a window or a GIF.

Copy it with experiment.py and environments.py. Only the window needs a screen.
"""

from __future__ import annotations

import functools
import itertools
import os
import sys
from collections.abc import Mapping
from typing import IO, Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont  # Pillow comes with matplotlib

Array = NDArray[Any]

BLUE, ORANGE, PAPER, INK = "#0072b2", "#e69f00", "#ffffff", "#222222"  # colour-blind safe
COLOURS = BLUE, ORANGE, "#009e73", "#cc79a7", "#d55e00", "#56b4e9"
HEIGHT, PANEL_WIDTH, MARGIN = 420, 280, 12  # pixels
GIF_FRAMES = 1000  # Pillow holds a whole GIF in memory


def plot_curve(file: IO[bytes], title: str, games: Array, stats: Mapping[str, Array]) -> None:
    """Draw the scores, from rows (step, seconds, score), above each statistic's (step, value)."""
    from matplotlib.figure import Figure  # slow to import, and not needed for --help

    height = 3.6 + 1.3 * len(stats)
    figure = Figure(figsize=(7, height))
    figure.subplots_adjust(0.12, 0.55 / height, 0.94, 1 - 0.4 / height, hspace=0.15)
    ratios = [2.5] + [1] * len(stats)
    top, *others = figure.subplots(len(ratios), sharex=True, squeeze=False, height_ratios=ratios)[
        :, 0
    ]
    steps, scores = games[:, 0], games[:, 2]
    mean, window = recent_mean(scores)
    top.plot(steps, scores, ".", color=BLUE, alpha=0.35, markersize=4, label="one training game")
    top.plot(steps, mean, color=ORANGE, linewidth=2, label=f"mean of the last {window}")
    top.set(title=title, ylabel="score")
    top.legend(loc="upper left")
    for axes, (name, rows) in zip(others, stats.items(), strict=True):
        axes.plot(rows[:, 0], rows[:, 1], color=BLUE, linewidth=1)
        axes.set_ylabel(name.replace("_", " "))
    figure.axes[-1].set_xlabel("steps")
    figure.axes[-1].xaxis.set_major_formatter(short_number)
    figure.savefig(file, format="png")


def short_number(x: float, position: float = 0) -> str:
    """A tick's label: in full, millions would run into each other."""
    return f"{x / 1e6:g}M" if x >= 1e6 else f"{x / 1e3:g}k" if x >= 1e3 else f"{x:g}"


def recent_mean(scores: Array) -> tuple[Array, int]:
    """The mean of the last few scores at each game, and how many that is."""
    window = int(np.clip(len(scores) // 20, 5, 1000))
    total, count = np.cumsum([0, *scores]), np.arange(1, len(scores) + 1)
    return (total[count] - total[np.maximum(count - window, 0)]) / np.minimum(count, window), window


def plot_sweep(file: IO[bytes], title: str, curves: Mapping[str, list[Array]]) -> None:
    """For each setting, from its runs' games: their mean, in a band from the worst to the best."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    for i, (label, runs) in enumerate(curves.items()):
        if runs := [games for games in runs if len(games)]:
            x = np.linspace(min(g[0, 0] for g in runs), max(g[-1, 0] for g in runs), 300)
            # A run that stopped early holds its last value, so the mean is always over all seeds.
            y = np.array([np.interp(x, games[:, 0], recent_mean(games[:, 2])[0]) for games in runs])
            colour, dashes = COLOURS[i % 6], ["-", "--", ":"][i // 6 % 3]
            axes.plot(x, y.mean(axis=0), dashes, color=colour, label=f"{label} (n = {len(runs)})")
            axes.fill_between(x, y.min(axis=0), y.max(axis=0), color=colour, alpha=0.2, linewidth=0)
            axes.legend(title="mean, and worst to best seed")
    axes.set(title=title, xlabel="steps", ylabel="score of recent training games")
    axes.xaxis.set_major_formatter(short_number)
    figure.savefig(file, format="png")


def plot_weights(file: IO[bytes], pictures: Mapping[str, Array]) -> None:
    """Draw up to twelve titled arrays of weights."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 7.4))
    figure.subplots_adjust(0.01, 0.01, 0.99, 0.9, 0.05, 0.2)
    figure.suptitle(
        "Strongest hidden units: input weights along the tracks of a game (red +, blue -)"
    )
    for i, (title, weights) in enumerate(pictures.items(), 1):
        axes, limit = (
            figure.add_subplot(3, 4, i, xticks=[], yticks=[]),
            2 * weights[weights != 0].std(),
        )
        axes.imshow(weights, cmap="RdBu_r", vmin=-limit, vmax=limit)
        axes.set_title(title, size=10)
    figure.savefig(file, format="png")


def frame_rate(env: gym.Env) -> float:
    """Steps a second at the game's natural speed."""
    spec = env.unwrapped.spec
    if spec and "frameskip" in spec.kwargs:
        return 60 / float(np.mean(spec.kwargs["frameskip"]))
    return float(env.metadata.get("render_fps", 30))


def game_picture(env: gym.Env) -> Image.Image:
    if "rgb_array" not in env.metadata.get("render_modes", ()):
        raise ValueError("this environment cannot be drawn: give it the render mode 'rgb_array'")
    picture = Image.fromarray(np.asarray(env.render(), np.uint8))
    if picture.height > HEIGHT:
        return picture.resize((round(picture.width * HEIGHT / picture.height), HEIGHT))
    zoom = HEIGHT // picture.height
    return picture.resize((picture.width * zoom, picture.height * zoom), Image.Resampling.NEAREST)


def agent_picture(
    env: gym.Env, observation: Any, bars: Mapping[str, float], chosen: int, caption: str
) -> Image.Image:
    """The game; beside it the network's input, and a bar per action with the chosen one orange."""
    game = game_picture(env)
    picture = Image.new("RGB", (game.width + PANEL_WIDTH, HEIGHT), PAPER)
    picture.paste(game, (0, (HEIGHT - game.height) // 2))
    left, width, x = game.width + MARGIN, PANEL_WIDTH - 2 * MARGIN, np.asarray(observation)
    write(picture, left, 8, caption)
    write(picture, left, 34, "what the network sees")
    if x.ndim > 1:
        view = trail(np.atleast_3d(x), env.metadata.get("frames", 1))
        zoom = min(160 / view.height, width / view.width)
        size = round(view.width * zoom), round(view.height * zoom)
        picture.paste(view.resize(size, Image.Resampling.NEAREST), (left, 54))
    else:
        for i, value in enumerate(x.ravel()[:18]):
            write(picture, left + i // 9 * width // 2, 54 + i % 9 * 17, f"s[{i}] = {value:.3g}")
    write(picture, left, 224, "what it makes of each action" if bars else "")
    low, high = min(bars.values(), default=0), max(bars.values(), default=0)
    pitch = min(22, (HEIGHT - 248) / max(len(bars), 1))
    for i, (name, value) in enumerate(bars.items()):
        # Values are often close together, so bars run from the lowest to the highest, not from 0.
        y, length = round(246 + i * pitch), 4 + 90 * (value - low) / max(high - low, 0.1)
        box = left + 160, y, left + 160 + length, y + pitch * 0.7
        ImageDraw.Draw(picture).rectangle(box, ORANGE if i == chosen else BLUE)
        write(picture, left, y, name, min(14, pitch))
        write(picture, left + 105, y, f"{value:z.2f}", min(14, pitch))
    return picture


def trail(stack: Array, frames: int) -> Image.Image:
    """Stacked frames as one picture, in which the older ones are fainter."""
    x = stack.reshape(*stack.shape[:2], frames, -1).astype(np.float32)
    x = np.average(x, axis=2, weights=np.arange(1, frames + 1))
    x = (255 * np.sqrt((x - x.min()) / max(np.ptp(x), 1e-9))).astype(np.uint8)
    return Image.fromarray(x if x.shape[2] == 3 else x[..., 0])


def write(picture: Image.Image, x: int, y: int, text: str, size: float = 14) -> None:
    picture.paste(INK, (x, y), lettering(text, max(size, 1)))


@functools.lru_cache(256)
def lettering(text: str, size: float) -> Image.Image:
    mask = Image.new("L", (PANEL_WIDTH, 20))
    ImageDraw.Draw(mask).text((0, 0), text, 255, font(size))
    return mask


font = functools.lru_cache(ImageFont.load_default)


class Gif:
    """Collects the first GIF_FRAMES pictures."""

    def __init__(self, fps: float) -> None:
        self.milliseconds = max(20, round(100 / fps) * 10)  # GIFs count in hundredths of a second
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # so that drawing looks for no screen
        self.pictures: list[Image.Image] = []

    def wants_more(self) -> bool:
        return len(self.pictures) < GIF_FRAMES

    def add(self, picture: Image.Image) -> None:
        if not self.pictures:  # one palette for all is much faster: these colours, and a spread
            own = picture.quantize(131, Image.Quantize.FASTOCTREE).getpalette() or []
            spread = itertools.product((0, 64, 128, 192, 255), repeat=3)
            self.palette = Image.new("P", (1, 1))
            self.palette.putpalette([*own[: 3 * 131], *itertools.chain(*spread)])
        self.pictures.append(picture.quantize(palette=self.palette, dither=Image.Dither.NONE))

    def save(self, file: IO[bytes]) -> None:
        first, *rest = self.pictures
        first.save(
            file,
            "GIF",
            save_all=True,
            append_images=rest,
            duration=self.milliseconds,
            loop=0,
            optimize=False,
        )


class Window:
    """Shows pictures at a steady pace. Closing it, or Esc, acts as Ctrl-C does."""

    def __init__(self, fps: float, advice: str = "add --gif FILE to write to a file") -> None:
        if not has_screen():
            raise ValueError(f"there is no screen for a window: {advice}")
        self.pygame: Any = sys.modules["pygame"]
        self.fps, self.clock = fps, self.pygame.time.Clock()
        self.held: set[str] = set()  # the names of the keys that are down
        self.tapped: set[str] = set()  # and of those that went down since the last picture

    def wants_more(self) -> bool:
        return True

    def add(self, picture: Image.Image) -> None:
        pygame = self.pygame
        screen = pygame.display.get_surface() or pygame.display.set_mode(picture.size)
        screen.blit(pygame.image.frombytes(picture.tobytes(), picture.size, "RGB"), (0, 0))
        pygame.display.flip()
        self.clock.tick(self.fps)
        self.tapped = set()
        for event in pygame.event.get():
            if event.type == pygame.KEYDOWN:
                self.tapped.add(pygame.key.name(event.key))
                self.held.add(pygame.key.name(event.key))
            if event.type == pygame.KEYUP:
                self.held.discard(pygame.key.name(event.key))
            if event.type == pygame.QUIT or "escape" in self.tapped:
                raise KeyboardInterrupt


def has_screen() -> bool:
    if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"} & {
        *os.environ
    }:
        return False  # looking for one would only print complaints
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    import pygame

    try:
        pygame.display.init()
    except pygame.error:
        return False
    # With no screen SDL quietly draws to nowhere. That counts only if it was asked for.
    driver = pygame.display.get_driver()
    return driver not in ("offscreen", "dummy") or driver == os.environ.get("SDL_VIDEODRIVER")
