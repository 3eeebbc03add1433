"""Pictures of a grid: cells coloured by V, or four triangles for Q, with arrows and the agent."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image, ImageDraw, ImageFont

from applied import maps
from applied.worlds import World
from nn import Array

type Panel = tuple[str, World, Array, Array | None]  # a title, and V and the policy in a world
RAMP = np.array([(245, 150, 60), (255, 255, 255), (80, 160, 225)])  # for -scale, 0 and +scale
FONT = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")


def picture(
    world: World, values: Array, policy: Array | None, cell: int, scale: float
) -> Image.Image:
    """V[s] or Q[s, a] in cells of `cell` pixels. Those too small for numbers go without."""
    cells, stands_in = maps.layout(world)
    steps = np.array([maps.MOVES[move] for move in world.moves])
    Q = values.reshape(cells.size, -1) * np.ones(4)
    Q[~stands_in] = (Q.max(axis=1) * world.ends)[~stands_in, None]
    paint = colours(Q / (scale or 1))
    paint[cells.ravel() == "#"] = 90
    offsets = np.moveaxis(np.indices((cell, cell)), 0, -1) - (cell - 1) / 2
    tiles = paint[:, (offsets @ steps.T).argmax(axis=-1)]  # [s, y, x, colour]
    if cell >= 8:
        tiles[:, 0] = tiles[:, :, 0] = 130
    if cell >= 8 and policy is not None:
        length = 0.15 if values.ndim == 2 and cell >= 44 else 0.26
        for a, move in enumerate(world.moves):
            shown = stands_in & (policy[:, a] > 0)
            tiles[shown] = tiles[shown] * arrow(move, cell, length)
    rows, columns = cells.shape
    pixels = tiles.reshape(rows, columns, cell, cell, 3).swapaxes(1, 2)
    image = Image.fromarray(pixels.reshape(rows * cell, columns * cell, 3))
    for s in np.flatnonzero(cells != "#") if cell >= 20 else ():
        centre = cell * (np.array(divmod(s, columns))[::-1] + 0.5)
        if cells.flat[s] != ".":
            write(image, centre - 0.34 * cell, cells.flat[s], max(cell // 6, 8))
        if cell >= 44 and values.ndim == 2 and stands_in[s]:
            for q, step in zip(Q[s], steps, strict=True):
                write(image, centre + step[::-1] * [0.3, 0.33] * cell, short(q, 2), cell // 7)
        elif cell >= 44 and (stands_in[s] or world.ends[s]):
            write(image, centre + [0, 0.38 * cell], short(Q[s, 0], 4), cell // 6 + 1)
    return image


def short(x: float, digits: int) -> str:
    """A number that fits a cell, with at most two decimals."""
    decimals = min(max(digits - len(f"{abs(x):.2f}".split(".")[0].lstrip("0")), 0), 2)
    if x == 0:
        return "0"
    return f"{x:z.{decimals}f}" if abs(x) < 1e5 else f"{x:.0e}"


def colours(shares: Array) -> Array:
    channels = [np.interp(shares, [-1, 0, 1], ramp) for ramp in RAMP.T]
    return np.stack(channels, axis=-1).astype(np.uint8)


@functools.cache
def arrow(move: str, cell: int, length: float) -> Array:
    """The share of light that an arrow from a cell's centre lets through."""
    image, (down, right) = Image.new("L", (400, 400), 255), maps.MOVES[move]
    outline = np.array([(0, 0.06), (0.55, 0.06), (0.55, 0.27), (1, 0)])  # along, and across
    outline = np.concatenate([outline, outline[::-1] * [1, -1]])
    corners = 200 + 400 * length * outline @ [[right, down], [down, right]]
    ImageDraw.Draw(image).polygon(corners.ravel().tolist(), fill=0)
    return np.asarray(image.resize((cell, cell), Image.Resampling.BOX))[..., None] / 255


def write(image: Image.Image, centre: Sequence[float] | Array, text: str, size: int) -> None:
    ink = stamp(text, size)
    image.paste("black", (round(centre[0] - ink.width / 2), round(centre[1] - size * 0.6)), ink)


@functools.lru_cache(4096)
def stamp(text: str, size: int) -> Image.Image:
    ink = Image.new("L", (math.ceil(font(size).getlength(text)) + 1, 2 * size))
    ImageDraw.Draw(ink).text((0, 0), text, 255, font(size))
    return ink


@functools.cache
def font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(FONT, size)


def draw(figure: Figure, title: str, panels: Sequence[Panel]) -> None:
    """A figure with a grid in each panel. Of more than 12, it keeps the first ten and last two."""
    panels = panels if len(panels) <= 12 else [*panels[:10], *panels[-2:]]
    columns = min(len(panels), 2 if len(panels) <= 4 else 3)
    rows, (high, wide) = math.ceil(len(panels) / columns), maps.layout(panels[-1][1])[0].shape
    inches = min(8.5 / columns * np.clip(high / wide, 0.2, 1), 5.2 / min(rows, 2.5))
    figure.set_size_inches(9.5, rows * (inches + 0.6) + 0.7)
    key = "values are blue above 0 and orange below; arrows are the policy"
    figure.suptitle(f"{title}\n({key})", size="medium")
    for i, (name, world, V, policy) in enumerate(panels, 1):
        high, wide = maps.layout(world)[0].shape
        image = picture(world, V, policy, min(max(900 // max(high, wide), 2), 150), abs(V).max())
        axes = figure.add_subplot(rows, columns, i, xlabel="column", ylabel="row")
        axes.imshow(image, extent=(0.5, wide + 0.5, high + 0.5, 0.5))
        axes.set_title(name, size="medium")
        if wide > 20 * high or high > 20 * wide:  # a corridor would be a hair's breadth
            axes.set_aspect("auto")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
