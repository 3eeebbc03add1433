"""--lesson and --exercise: a chapter's Part 1 as a file of its own, cut from the real one."""

import ast
import re
import textwrap
from pathlib import Path

from experiment import files, terminal

CHECKS = Path(__file__).with_name("checks")
ONE_THREAD = """import os

# Products this small run far faster on one thread, and NumPy reads that setting as it is imported.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
"""


def main(script: Path, parser: terminal.Parser) -> None:
    given = vars(parser.parse_known_args()[0])
    if len(given) != 1 or parser.parse_known_args()[1]:
        raise ValueError("--lesson DIR or --exercise DIR stands alone: leave the other flags out")
    ((kind, name),) = given.items()
    folder, texts = Path(name), {script.name: lesson(script)}
    if kind == "exercise":
        checks = (CHECKS / f"check_{script.name}").read_text("utf-8")
        texts[script.name] = exercise(texts[script.name], checks)
        tools = (CHECKS / "tools.py").read_text("utf-8")
        texts[f"test_{script.name}"] = re.sub(
            r"from tools import .*\n", "", tools + "\n\n" + checks
        )
    if "\nimport nn\n" in texts[script.name] and not (folder / "nn.py").exists():
        texts["nn.py"] = lesson(terminal.ROOT / "nn.py")
    if taken := [name for name in texts if (folder / name).exists()]:
        raise ValueError(f"{folder / taken[0]} exists, and may be your work: name another folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(f"cannot make {folder} ({error.strerror}): name another folder") from error
    for name, text in texts.items():
        files.write_text(folder / name, text)
    then = (
        "fill in the gaps, and check them with: pytest"
        if kind == "exercise"
        else f"run: python {script.name}"
    )
    print(f"wrote {', '.join(texts)} in {folder}. In that folder, {then}")


def lesson(script: Path) -> str:
    """Part 1, under the first paragraph of the docstring, and a call of its `main`."""
    part_1 = script.read_text("utf-8").partition("\n# Part 2")[0]
    _, about, code = part_1.split('"""', 2)
    code = re.sub(r"\n# Part 1.*\n", "", code).strip()
    threads = ONE_THREAD + "\n" if "\nimport nn\n" in code else ""
    about = about.partition("\n\n")[0]
    about += "\n" if "\n" in about else ""
    return f'"""{about}"""\n\n{threads}{code}\n\n\nif __name__ == "__main__":\n    main()\n'


def exercise(text: str, checks: str) -> str:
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
