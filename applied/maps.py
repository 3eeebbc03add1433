"""Grids as text: reading a map into a world, and writing out its values and its policy."""

import csv
import itertools
import re
from typing import Any

import numpy as np

from applied.checks import check
from applied.worlds import World, from_arrays
from nn import Array, BadInput

MOVES = {"N": (-1, 0), "E": (0, 1), "S": (1, 0), "W": (0, -1)}  # as (rows, columns)


def gridworld(*, lesson: Any = None) -> World:
    """The slides' 5x5 grid, where A pays 10 and leads to A', and B 5 and to B'."""
    world = from_arrays(*lesson.grid_model())
    world.cells = np.full((5, 5), ".", "U2")
    world.cells.flat[[1, 21, 3, 13]] = "A", "A'", "B", "B'"
    world.start = (world.cells == ".").ravel() / 21
    return world


def robot(slip: float = 0.2, step_reward: float = 0.0, *, pay_on_entry: bool = False) -> World:
    """The slides' 3x4 world. Its ends are worth +1 and -1; or, if entering them pays, 0."""
    text = ". . . +1 \n . # . -1 \n S . . ."
    return from_map(text, slip=slip, step_reward=step_reward, pay_on_entry=pay_on_entry)


def from_map(
    text: str, slip: float = 0.0, step_reward: float = 0.0, *, pay_on_entry: bool = False
) -> World:
    """A grid of your own. Slip is split between the two sides, and every move pays step_reward."""
    check(slip=slip)
    cells = read_map(text)
    labels, next_state = cells.ravel(), neighbours(cells)
    ends = ~np.isin(labels, [".", "S"])  # walls too, which are never entered
    value = np.array([float(LETTERS.get(label, label)) for label in labels])
    prob = np.tile([1.0 - slip, slip / 2, slip / 2], (cells.size, 4, 1))
    reward, done = np.full(prob.shape, float(step_reward)), np.zeros(prob.shape, bool)
    if pay_on_entry:
        reward, done, value = reward + value[next_state], ends[next_state], 0 * value
    next_state[ends], done[ends] = np.flatnonzero(ends)[:, None, None], True
    reward[ends] = value[ends, None, None]
    start, legal = labels == ("S" if "S" in labels else "."), np.ones((cells.size, 4), bool)
    return World(prob, next_state, reward, done, legal, start / start.sum(), cells)


def neighbours(cells: Array) -> Array:
    """Where each move leads if it goes ahead, slips left or slips right: [s, a, outcome]."""
    here = np.arange(cells.size).reshape(cells.shape)
    free = np.pad(np.where(cells == "#", -1, here), 1, constant_values=-1)
    shifted = [np.roll(free, (-down, -right), (0, 1)) for down, right in MOVES.values()]
    beside = np.stack([grid[1:-1, 1:-1].ravel() for grid in shifted], axis=1)
    target = beside[:, (np.arange(4)[:, None] + np.array([0, -1, 1])) % 4]
    return np.where(target < 0, here.reshape(-1, 1, 1), target)  # a bump leaves one in place


LETTERS = {".": 0, "#": 0, "S": 0, "H": 0, "G": 1}  # and what each is worth as an end


def read_map(text: str) -> Array:
    """The cells of a map, as it is typed in Notepad or saved by a spreadsheet."""
    rows: dict[int, list[str]] = {}
    lines = text.lstrip("\ufeff").replace("\u2212", "-").splitlines()
    titles: dict[int, list[str]] = {}
    for number, line in enumerate(lines, 1):
        if any(row := split_row(line, number)):
            (rows if rows or not is_title(row) else titles)[number] = row
    if rows:
        refuse_labels(lines, rows, titles)
    used = [i for row in rows.values() for i, cell in enumerate(row) if cell] or [0]
    columns = range(min(used), max(used) + 1)  # a spreadsheet may add empty ones on either side
    for (number, row), i in itertools.product(rows.items(), columns):
        cell = row[i] if i < len(row) else ""
        if not is_cell(cell):
            fault = f"unknown cell {cell!r}" if cell else "a cell is missing"
            advice = "write . # S F H G or a number, parted by blanks, in rows of one length"
            raise BadInput(f"line {number}, column {i + 1}: {fault}; {advice}")
    cells = np.array([row[columns.start : columns.stop] for row in rows.values()], str)
    numbers = [float(cell) for cell in cells.flat if cell not in LETTERS]
    filler = max(numbers, key=numbers.count) if numbers and "." not in cells else None
    if filler == 0 or (filler is not None and len(numbers) > 2 and numbers.count(filler) > 1):
        fault = f"the map has no free cell, since every number, {filler:g} too, is an ending"
        raise BadInput(f"{fault}: write . for a free cell, and # for a wall")
    if not np.isin(cells, [".", "S"]).any():
        raise BadInput("the map has no free cell: write rows such as S . . +1")
    return cells


def refuse_labels(
    lines: list[str], rows: dict[int, list[str]], titles: dict[int, list[str]]
) -> None:
    """Numbers or words that could be the map's cells, or else the labels of its table."""
    top, across = min(rows), [cell for cell in rows[min(rows)] if cell]
    down = [next(filter(None, row)) for row in rows.values()]
    for where, cells in (f"line {top}", across), ("the first column", down):
        counts = [[str(first + i) for i in range(len(cells))] for first in (0, 1)]
        if cells in counts and len(cells) > 1 and len(across) * len(down) > len(cells):
            advice = "delete it, or save with header=False, index=False; for end states, write +1"
            raise BadInput(
                f"{where} counts {', '.join(cells[:3])}, as a table's labels do: {advice}"
            )

    def parting(number: int) -> str:
        marks = [mark for mark in ",;\t " if mark in lines[number - 1].strip(",;\t ")]
        return "".join(marks[:1])

    for number, title in titles.items():
        if sum(map(bool, title)) == len(across) > 1 and parting(number) == parting(top):
            advice = "write . # S F H G or a number in each cell, or if it is a title, delete it"
            raise BadInput(f"line {number} has a word for each column of the map: {advice}")


def split_row(line: str, number: int) -> list[str]:
    exported = ";" in line or "\t" in line
    if exported:  # then 0,5 is a decimal, though 1,000 may not be
        line = re.sub(r"(?<=\d),(?=\d)(?!\d{3}\b)", ".", line)
    doubt = re.search(r"[^\s;]*\d,\d[^\s;]*", line)
    if doubt and (exported or re.search(r"[^,\s] +[^,\s]", line)):
        raise BadInput(f"line {number}: is {doubt[0]} one cell or two? Write 0.5, 1000 or 0 5")
    fields = next(csv.reader([line.replace(";", ",")], skipinitialspace=True), [])
    cells = [cell.strip("\"'") for field in fields for cell in field.split() or [""]]
    words = [cell for cell in cells if cell]
    # A row with no blanks has a cell per sign. In it, 10 or 0.5 could be one cell or several.
    if len(words) == 1 and re.fullmatch(r"(?i)([.#SFHG]|[+-]?\d(?!\.?\d))+", words[0]):
        cells = re.findall(r"[+-]?.", words[0])
    cells = [cell.upper() if cell in ("s", "f", "h", "g") else cell for cell in cells]
    return ["." if cell == "F" else cell for cell in cells]


def is_title(row: list[str]) -> bool:
    words = [cell for cell in row if re.search(r"[^\W\d]{2}", cell)]
    words = [word for word in words if 2 * len(re.findall("[.#SFHG]", word)) < len(word)]  # no SFXF
    return len(words) >= max(sum(map(is_cell, row)), 1) and "." not in row and "S" not in row


def is_cell(text: str) -> bool:
    return text in LETTERS or bool(re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d\d?)?", text))


ARROWS = dict(zip("NESW", "^>v<", strict=True))  # plain ASCII, which every console can print


def as_text(world: World, V: Array, policy: Array | None = None, digits: int = 3) -> str:
    """A grid's values, and beside them its policy, with every tied arrow."""
    cells, stands_in = layout(world)
    values = np.where(stands_in | world.ends, [f"{v:z.{digits}f}" for v in V], cells.ravel())
    tables = [np.where(cells.ravel() == "#", "#", values)]
    if policy is not None:
        arrows = ["".join(ARROWS[m] for m in "WNSE" if pi[world.moves.index(m)]) for pi in policy]
        marked = np.char.add(np.char.strip(cells.ravel(), "."), arrows)
        tables.append(np.where(stands_in, marked, cells.ravel()))
    blocks = [np.char.rjust(table, max(map(len, table))).reshape(cells.shape) for table in tables]
    lines = ["   |   ".join(map("  ".join, rows)) for rows in zip(*blocks, strict=True)]
    return "  " + "\n  ".join(lines)


def layout(world: World) -> tuple[Array, Array]:
    """A grid's labels, and the states in which the agent has a move to make."""
    if world.cells is None:
        raise BadInput("this world is not a grid: print V and policy themselves")
    return world.cells, ~world.ends & ~np.isin(world.cells.ravel(), ["#", "G"])
