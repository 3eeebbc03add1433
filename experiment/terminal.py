"""What all eight command lines share: the parser, one-line errors, and how numbers are shown."""

import argparse
import ast
import contextlib
import difflib
import functools
import io
import math
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import nn

ROOT = Path(__file__).resolve().parent.parent
CHAPTERS = "bandits", "mdp", "tabular", "nn", "dqn", "pg_pong", "policy_search", "a3c"


class Parser(argparse.ArgumentParser):
    """A script's flags, under the top of its docstring. A mistake in them is a ValueError."""

    def __init__(self, script: Path) -> None:
        about = ast.get_docstring(ast.parse(script.read_bytes()), clean=False) or ""
        super().__init__(
            usage=argparse.SUPPRESS,
            description=about.split("\n\nCopy")[0].replace("%", "%%"),
            formatter_class=functools.partial(argparse.RawTextHelpFormatter, max_help_position=26),
            allow_abbrev=False,
        )
        if b"\n# Part 2" in script.read_bytes():
            add = functools.partial(self.add_argument, metavar="DIR", default=argparse.SUPPRESS)
            add("--lesson", help="write Part 1 as a file of its own, which runs")
            add("--exercise", help="the same with functions to fill in, and checks for pytest")

    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments: "):
            word = message.split()[2]
            near = difflib.get_close_matches(word, self._option_string_actions, n=1)
            advice = f"did you mean {near[0]}?" if near else "see --help"
            message = f"unknown argument {word}: {advice}"
        raise ValueError(message)


def command(script: str | Path, main: Callable[[Parser], object]) -> None:
    """Run a script's command line. Our own refusals take one line; other errors show in full."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace", line_buffering=True)  # any console, any pipe
    sys.path.append(os.getcwd())  # for --env module:Id
    outcome: str | int
    try:
        if any(word.split("=")[0] in ("--lesson", "--exercise") for word in sys.argv[1:]):
            from experiment import lessons

            lessons.main(Path(script), Parser(Path(script)))
        else:
            with nn.one_thread():
                main(Parser(Path(script)))
        return
    except KeyboardInterrupt:
        outcome = 130
    except BrokenPipeError:
        silence()
        outcome = 141
    except (ValueError, OSError, FloatingPointError, MemoryError) as error:
        if not is_refusal(error, Path(script)):
            raise
        notes = getattr(error, "__notes__", [])
        outcome = "; ".join([f"error: {' '.join(str(error).split())}", *notes])
    sys.exit(outcome)  # from inside an `except` block, IPython would print the whole chain


def without_flags(script: str, main: Callable[[], None]) -> None:
    """The command line of a script that has only --help, --lesson and --exercise."""

    def parse_and_run(parser: Parser) -> None:
        parser.parse_args()
        main()

    command(script, parse_and_run)


def is_refusal(error: BaseException, script: Path) -> bool:
    """Whether a `raise` of ours made this error, and not a student's code or a slip in an edit."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    file = Path(frame.filename).resolve()
    ours = (
        file.stem in (*CHAPTERS, "environments", script.stem) or ROOT / "experiment" in file.parents
    )
    return isinstance(error, MemoryError) or (ours and (frame.line or "").startswith("raise "))


def silence() -> None:
    """Send what is printed from now on to nowhere, for the terminal or the pipe has gone."""
    with contextlib.suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def whole(text: str) -> int:
    with contextlib.suppress(ValueError):
        if float(text).is_integer() and abs(float(text)) < 2**53:
            return int(float(text))
    raise argparse.ArgumentTypeError(f"needs a whole number such as 5000 or 1e6, not {text!r}")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def score_text(score: float) -> str:
    """One decimal; under 1, as many as it takes to show three digits."""
    if score == 0 or not abs(score) < 1:
        return f"{score:z.{1 if score else 2}f}"
    text = f"{score:.{2 - math.floor(math.log10(abs(score)))}f}"
    return text.removesuffix("0") if abs(score) >= 0.1 else text
