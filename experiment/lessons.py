"""--lesson and --exercise: a chapter as homework, cut from the real file."""

import ast
import re
import textwrap
from pathlib import Path
from typing import Any

from experiment import files, terminal
from nn import BadInput

CHECKS = Path(__file__).with_name("checks")
GIVEN = "nn_given"  # nn.py, solved, for the deep exercises: nn.py itself may be an exercise too


def main(chapter: str, names: dict[str, Any], parser: terminal.Parser) -> None:
    given, others = parser.parse_known_args()
    if len(vars(given)) != 1 or others:
        raise BadInput("--lesson and --exercise each stand alone: leave the other flags out")
    ((kind, place),) = vars(given).items()
    if place is None:
        names["main"]()
        return
    script, folder = Path(names["__file__"]), Path(place)
    if kind == "exercise":
        texts, then = (
            exercise_files(chapter, script),
            "fill in the gaps, check them with pytest, and",
        )
    else:
        texts, then = {script.name: script.read_text("utf-8")}, "you can"
    if "nn" in names:
        solved = Path(names["nn"].__file__).read_text("utf-8")
        helper = f"{GIVEN}.py" if kind == "exercise" else "nn.py"
        texts |= {} if (folder / helper).exists() else {helper: solved}
    if taken := [name for name in texts if (folder / name).exists()]:
        raise BadInput(f"{folder / taken[0]} exists, and may be your work: name another folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"cannot make {folder} ({error.strerror}): name another folder") from error
    for name, text in texts.items():
        files.write_text(folder / name, text)
    print(f"wrote {', '.join(texts)} in {folder}. There, {then} run: python {script.name}")


def exercise_files(chapter: str, script: Path) -> dict[str, str]:
    """The chapter with gaps, which always runs its own `main`, and its checks."""
    checks = (CHECKS / f"check_{chapter}.py").read_text("utf-8")
    lesson = script.read_text("utf-8").partition("# The lesson ends here")[0]
    lesson = lesson.replace("import sys\n", "") if "sys." not in lesson else lesson
    lesson = with_gaps(lesson.replace("TYPE_CHECKING, ", ""), checks)
    lesson += 'if __name__ == "__main__":\n    main()\n'
    checks = re.sub(r"from tools import (\([^)]*\)|.*)\n", "", checks)
    checks = (CHECKS / "tools.py").read_text("utf-8") + "\n\n" + checks
    if script.stem != chapter:
        checks = checks.replace(f"\nimport {chapter}\n", f"\nimport {script.stem} as {chapter}\n")
    texts = {script.name: lesson, f"test_{script.name}": checks}
    for name, text in texts.items() if chapter != "nn" else ():
        text = text.replace("\nimport nn\n", f"\nimport {GIVEN} as nn\n")
        texts[name] = text.replace("\nfrom nn import", f"\nfrom {GIVEN} import")
    return texts


def with_gaps(text: str, checks: str) -> str:
    """Empty each function that has a check, and leave the check's docstring as its instructions."""
    tests = [node for node in ast.parse(checks).body if isinstance(node, ast.FunctionDef)]
    tasks = {test.name.removeprefix("test_"): ast.get_docstring(test) or "" for test in tests}
    lines = text.splitlines()
    for name, node in reversed(functions(text).items()):
        key = name.replace(".", "_").lower()
        if key in tasks:
            indent = " " * node.body[0].col_offset
            advice = textwrap.wrap(" ".join(tasks[key].split()), 98 - len(indent))
            gap = [f"{indent}# {line}" for line in advice] + [f"{indent}raise NotImplementedError"]
            first = node.body[0].end_lineno if ast.get_docstring(node) else node.body[0].lineno - 1
            lines[first : node.end_lineno] = gap
    return "\n".join(lines) + "\n"


def functions(text: str) -> dict[str, ast.FunctionDef]:
    """A file's functions and methods, in order, by name or by Class.name."""
    found = {}
    for node in ast.parse(text).body:
        prefix = f"{node.name}." if isinstance(node, ast.ClassDef) else ""
        for member in node.body if isinstance(node, ast.ClassDef) else [node]:
            if isinstance(member, ast.FunctionDef):
                found[prefix + member.name] = member
    return found
