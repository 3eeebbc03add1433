"""The command lines of bandits.py, mdp.py and tabular.py: their demos, figures and animations."""

import runpy
import sys
from types import ModuleType
from typing import Any

from experiment import terminal


def command(chapter: str, names: dict[str, Any]) -> None:
    """Run a chapter's demos on a script's names. It may be an edited copy, in another file."""
    module = ModuleType(chapter)
    vars(module).update(names)

    def main(parser: terminal.Parser) -> None:
        before = sys.modules.get(chapter)
        sys.modules[chapter] = module
        try:
            demos = runpy.run_module(f"experiment.demos.{chapter}")  # afresh, for a second %run
            demos["main"](parser)
        except ModuleNotFoundError as error:
            if error.name not in (*terminal.CHAPTERS, "environments"):
                raise
            parser.error(f"the demos need {error.name}.py: copy it beside this file")
        finally:
            del sys.modules[chapter]
            if before:
                sys.modules[chapter] = before

    terminal.command(names["__file__"], main)
