"""The command lines of bandits.py, mdp.py and tabular.py: their demos, figures and animations."""

import importlib
from types import ModuleType
from typing import Any

from experiment import terminal


def main(chapter: str, names: dict[str, Any], parser: terminal.Parser) -> None:
    """Run a chapter's demos on a script's names. It may be an edited copy, in another file."""
    lesson = ModuleType(chapter)
    vars(lesson).update(names, __name__=chapter)
    try:
        demos = importlib.import_module(f"experiment.demos.{chapter}")
    except ModuleNotFoundError as error:
        if error.name not in ("mdp", "applied", "environments"):
            raise
        parser.error(f"the demos need {error.name} from the project: copy it beside this file")
    demos.main(lesson, parser)
