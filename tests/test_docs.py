"""What the docs show exists and runs."""

import importlib
import re
import shutil
import sys
import textwrap
from unittest import mock

import pytest
from conftest import DEEP, ROOT

import experiment.flags
from experiment import agents, settings, sweeps, terminal

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "pretrained/README.md"]
SCRIPTS = sorted(path.stem for path in ROOT.glob("*.py"))
MODULES = "|".join(SCRIPTS)
TEXTS = [page.read_text(encoding="utf-8") for page in PAGES]
TEXTS += [importlib.import_module(name).__doc__ for name in SCRIPTS]
COMMAND = rf"python ({MODULES})\.py((?: [^\s`#]+)*)"  # up to a backtick, a comment or two blanks
COMMANDS = sorted({command for text in TEXTS for command in re.findall(COMMAND, text)})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_snippets_run_and_names_and_links_exist(page, monkeypatch, tmp_path, no_figures):
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "dqn.py", tmp_path / "my_dqn.py")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "my_dqn", raising=False)
    text = page.read_text(encoding="utf-8")
    for snippet in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        if page.name == "README.md":  # its excerpt is the real loop
            assert textwrap.indent(snippet, "    ") in (ROOT / "dqn.py").read_text("utf-8")
        else:
            exec(re.sub(r"steps=[\d_]+", "steps=300", snippet), {})
    for module, name in re.findall(rf"`({MODULES}|experiment)\.(?!py\b)(\w+)", text):
        assert hasattr(importlib.import_module(module), name)
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", text):
        target = page.parent / link if link else page
        assert target.exists()
        headings = target.read_text("utf-8").lower().replace("?", "") if anchor else ""
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in headings


def read_flags(script, flags):
    chapter = settings.chapter_of(script)
    parser = terminal.Parser(chapter.path)
    experiment.flags.add_flags(parser, chapter)
    asked, given = experiment.flags.parse(parser, chapter, flags.split())
    for text in asked.sweep or ():
        sweeps.values(text, settings.defaults(chapter), given)
    if (asked.play or asked.evaluate) is True:
        assert agents.pretrained(chapter, (settings.default_task(chapter) | given)["env"]).exists()
    elif "LunarLander" not in flags:  # which needs a package of its own
        assert settings.choose(chapter, given).items() >= {**given, "env": mock.ANY}.items()


@pytest.mark.parametrize(("name", "flags"), COMMANDS, ids=map("".join, COMMANDS))
def test_commands(name, flags, command, no_figures, tmp_path, monkeypatch):
    """Each runs at a tiny size. Of those that need Atari, a run or many, the flags are read."""
    monkeypatch.setattr("applied.driver.Driver.last_games", lambda *_: None)
    script = importlib.import_module(name)
    (tmp_path / "my.txt").write_text("S . +1")
    flags = flags.replace("FILE", "my.txt").replace("corridor:Corridor-v0", "FrozenLake")
    flags = flags.replace("--watch", "--gif watched.gif")
    if re.search("--lesson|--exercise", flags):
        assert "wrote" in command(script, flags + " hw" * flags.endswith("--lesson"))
    elif name in DEEP:
        if name == "pg_pong" or re.search("Pong|Breakout|Lunar|--(play|eval|sweep|workers)", flags):
            read_flags(script, flags)
        else:
            tiny = "--steps 40 --episodes 1" + " --workers 1" * (name == "a3c")
            assert "mean score" in command(script, f"{flags} {tiny}")
    elif name == "environments":
        assert "mean score" in command(script, f"{flags} --episodes 1")
    else:
        tiny = {"bandits": "--runs 5", "tabular": "" if "bias" in flags else "--episodes 5"}
        tiny = "" if re.search("baseline|testbed", flags) else tiny.get(name, "")
        printed = command(script, f"{flags} {tiny}")
        assert re.search(r"\d ± \d|\d\.\d\d", printed) and not re.search(r"\b(nan|error:)", printed)
        assert "Taxi" in flags or re.search(r"figure: figures.\w+-|curve is in", printed)
