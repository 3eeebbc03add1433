"""What all eight command lines share: the parser, one-line errors, and how numbers are shown."""

import argparse
import ast
import contextlib
import difflib
import functools
import io
import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import nn
from experiment.files import CannotWrite
from nn import BadInput

ROOT = Path(__file__).resolve().parent.parent
CHAPTERS = "bandits", "mdp", "tabular", "nn", "dqn", "pg_pong", "policy_search", "a3c"


class Parser(argparse.ArgumentParser):
    """A script's flags, under the top of its docstring. A mistake in them is a BadInput."""

    def __init__(self, script: Path) -> None:
        about = ast.get_docstring(ast.parse(script.read_bytes()), clean=False) or ""
        super().__init__(
            usage=argparse.SUPPRESS,
            description=about.split("\n\nCopy")[0].replace("%", "%%"),
            formatter_class=functools.partial(argparse.RawTextHelpFormatter, max_help_position=26),
            allow_abbrev=False,
            suggest_on_error=True,
        )

    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments: "):
            word = message.split()[2]
            near = difflib.get_close_matches(word, self._option_string_actions, n=1)
            advice = f"did you mean {near[0]}?" if near else "see --help"
            message = f"unknown argument {word}: {advice}"
        raise BadInput(message)


def start(name: str, names: dict[str, Any]) -> None:
    """Run the command of the chapter `name`, with the functions of the script that asks."""

    def main(parser: Parser) -> None:
        add = functools.partial(parser.add_argument, metavar="DIR", default=argparse.SUPPRESS)
        add("--lesson", nargs="?", help="run this file's own main or, with DIR, copy it there")
        add("--exercise", help="write this file with functions to fill in, and checks for pytest")
        if any(word.split("=")[0] in ("--lesson", "--exercise") for word in sys.argv[1:]):
            from experiment import lessons

            lessons.main(name, names, parser)
        elif name == "nn":
            parser.parse_args()
            names["main"]()
        elif name in ("bandits", "mdp", "tabular"):
            from experiment import demos

            demos.main(name, names, parser)
        else:
            from applied.settings import Chapter
            from experiment import commands

            commands.dispatch(Chapter(name, names), parser)

    command(names["__file__"], main)


def command(script: str, main: Callable[[Parser], object]) -> None:
    """Run a script's command line. Our own refusals take one line; other errors show in full."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace", line_buffering=True)  # any console, any pipe
    sys.path.append(os.getcwd())  # for --env module:Id
    warnings.filterwarnings("ignore", category=FutureWarning, module="gymnasium")  # not for users
    outcome: str | int
    try:
        with nn.one_thread():
            main(Parser(Path(script)))
        return
    except KeyboardInterrupt:
        outcome = 130
    except BrokenPipeError:
        silence()
        outcome = 141
    except (BadInput, CannotWrite, ChildProcessError, FloatingPointError, MemoryError) as error:
        notes = getattr(error, "__notes__", [])
        outcome = "; ".join([f"error: {' '.join(str(error).split())}", *notes])
    sys.exit(outcome)  # from inside an `except` block, IPython would print the whole chain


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
