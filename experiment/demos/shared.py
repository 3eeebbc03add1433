"""From flags to demos to figure files.

A demo gets the chapter and a figure to draw on. Its other parameters are flags.
"""

import argparse
import inspect
import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from experiment import files, plots, terminal
from experiment.scores import score_text

type Demo = Callable[..., Any]
STYLES = cycler(linestyle=["-", "--", "-."]) * cycler(color=plots.COLOURS)  # one for each curve


def parse(parser: terminal.Parser, demos: Sequence[Demo], usual: str) -> dict[str, Any]:
    """Add what the three command lines share, and give the flags that were typed."""
    names = [name_of(demo) for demo in demos]
    parser.epilog = "demos:\n" + "\n".join(f"  {name_of(x):<12}{x.__doc__}" for x in demos)
    parser.add_argument("demo", nargs="?", choices=names, metavar="DEMO", help=f"if none: {usual}")
    if "map" in names:
        add = parser.add_argument
        add("file", nargs="?", type=text_of, metavar="FILE", help="map: its text file")
        add("--slip", type=float, metavar="X", help="chance of going sideways (robot 0.2; map 0)")
        add("--step-reward", type=float, metavar="X", help="robot, map: paid on every move (0)")
        add("--slippery", action=argparse.BooleanOptionalAction, help="FrozenLake's is_slippery")
        add("--watch", action="store_const", const=True, help="step through it in a window")
        add("--gif", type=Path, metavar="FILE", help="or write that to a GIF")
    parser.add_argument("--out", type=Path, metavar="DIR", help="for the figures (figures)")
    flags = {name: x for name, x in vars(parser.parse_intermixed_args()).items() if x is not None}
    if flags.get("demo") == "map" and "file" not in flags:
        parser.error("name the map's file, as in: map FILE")
    if "watch" in flags and "gif" in flags:
        parser.error("--gif takes the place of the window: leave out --watch")
    return flags


def text_of(file: str) -> str:
    try:
        return Path(file).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "it is not UTF-8")
        advice = "give a text file saved as UTF-8"
        raise argparse.ArgumentTypeError(f"cannot read {file} ({reason}): {advice}") from error


@rc_context({"axes.prop_cycle": STYLES})
def run(
    parser: terminal.Parser,
    chapter: Any,
    demos: Sequence[Demo],
    flags: dict[str, Any],
    helper: Demo,  # the function to which demos hand their **options
) -> None:
    """Run the demo that the flags name, or else all of these. Every flag must have a use."""
    name, out = flags.pop("demo", None), flags.pop("out", Path("figures"))
    demos = [demo for demo in demos if name in (None, name_of(demo))]
    plan = {demo: [x for x in flags if x in parameters(demo, helper)] for demo in demos}
    unused = sorted(set(flags).difference(*plan.values()))
    if unused:
        shown = "a FILE" if unused[0] == "file" else terminal.flag(unused[0])
        names = " or ".join(map(name_of, demos))
        parser.error(f"the {names} demo does not use {shown}: leave it out, or see --help")
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot write to {out} ({error.strerror}): choose another --out")
    for demo, used in plan.items():
        print(f"{name_of(demo)}: {demo.__doc__}")
        figure = Figure(figsize=(8, 6.5), layout="constrained")
        demo(chapter, figure, **{name: flags[name] for name in used})
        if figure.axes:
            print(f"  figure: {save(figure, out, f'{chapter.__name__}-{name_of(demo)}')}")


def name_of(demo: Demo) -> str:
    return demo.__name__.removeprefix("own_")  # own_map leaves the builtin alone


def parameters(demo: Demo, helper: Demo) -> set[str]:
    names = set(inspect.signature(demo).parameters)
    if "options" in names:
        names.update(inspect.getfullargspec(helper).kwonlyargs)
    return names


def save(figure: Figure, folder: Path, stem: str) -> Path:
    """Write stem.png, or stem-2.png and so on if another figure has the name."""
    png = io.BytesIO()
    figure.savefig(png, format="png")
    path, copies = folder / f"{stem}.png", 1
    while path.exists() and path.read_bytes() != png.getvalue():
        copies += 1
        path = folder / f"{stem}-{copies}.png"
    files.replace(path, lambda file: file.write(png.getvalue()))
    return path


def make(name: str, slippery: bool | None = None) -> Any:
    import environments  # bandits.py's demos do without Gymnasium

    options: dict[str, Any] = {} if slippery is None else {"is_slippery": slippery}
    return environments.original(name, **options)


def number(x: float) -> str:
    """Four decimals, as the course's tables have, or more if it takes that to show three digits."""
    return f"{x:z.4f}" if x == 0 or abs(x) >= 0.01 else score_text(x)
