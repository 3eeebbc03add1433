"""Slips in each exercise's solution, made mechanically, and what the checks say about them.

`python tests/mutants.py` lists the slips that change a result, and that no check notices.
"""

import ast
import collections
import copy
import importlib
import itertools
import re
import sys
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))
lessons = importlib.import_module("experiment.lessons")
CHAPTERS = importlib.import_module("experiment.terminal").CHAPTERS

OPERATORS = {
    ast.Add: [ast.Sub, ast.Mult],
    ast.Sub: [ast.Add],
    ast.Mult: [ast.Add, ast.Div],
    ast.Div: [ast.Mult, ast.FloorDiv],
    ast.FloorDiv: [ast.Mult],
    ast.MatMult: [ast.Mult],
    ast.Mod: [ast.FloorDiv],
    ast.And: [ast.Or],
    ast.Or: [ast.And],
    ast.Lt: [ast.Gt, ast.LtE],
    ast.LtE: [ast.GtE, ast.Lt],
    ast.Gt: [ast.Lt, ast.GtE],
    ast.GtE: [ast.LtE, ast.Gt],
    ast.Eq: [ast.NotEq, ast.GtE],
    ast.NotEq: [ast.Eq, ast.Gt],
    ast.Is: [ast.IsNot],
}
CALLS = {"max": ["min", "mean"], "argmax": ["argmin"], "sum": ["mean"], "mean": ["max"]}
CALLS |= {"zeros": ["ones"], "zeros_like": ["ones_like"], "log": ["log10"], "sqrt": ["square"]}
UNWRAPPED = "abs", "reversed", "copy"  # calls that a slip leaves out


HARMLESS = {
    "another array of the same length or type": [r"-> \w+ in (len\(\w+\)|\w+\.(shape|dtype))$"],
    "first values that are all overwritten": [r"^(returns|discount_rewards|losses): np.zeros"],
    "a draw that is never exactly on the edge": [r"rng.random\(.*-> rng.random\(.*\) <= "],
    "a fair coin, called the other way": [r"double_q_episode: .*(-> \(Q2, Q1\) if|\) > 0.5)"],
    "the same array under another name": [
        r"old -> V in (V.copy|backup)",
        "net -> optimizer in optimizer.params",
    ],
    "another measure of what is only rounding": [r"^improve: .*(abs\(V\).mean|abs\(q\))"],
    "the only row, or any negative length": [r"0 -> -1 in (net.predict|\(-1, :-1)", "1 -> 2 in -2"],
    "a count that cannot skip, and lists of one length": [">= t_max", "strict=False"],
}


def why_harmless(slip):
    reasons = [why for why, patterns in HARMLESS.items() if re.search("|".join(patterns), slip)]
    return "".join(reasons[:1])


def changed(node, **fields):
    twin = copy.copy(node)
    vars(twin).update(fields)
    return twin


def slips(node, variables):
    """What might have been written in the place of this node."""
    match node:
        case ast.Expr(value=ast.Constant()):
            pass
        case ast.Assign() | ast.AnnAssign() | ast.Expr() | ast.Return() | ast.If() | ast.For():
            yield ast.Pass()
        case ast.AugAssign():
            yield from (ast.Pass(), ast.Assign([node.target], node.value))
        case ast.Compare(ops=[op]):
            yield from (changed(node, ops=[other()]) for other in OPERATORS[type(op)])
        case ast.BinOp():
            yield from (node.left, node.right)
        case ast.BoolOp():
            yield from node.values
        case ast.IfExp():
            yield from (node.body, node.orelse, changed(node, body=node.orelse, orelse=node.body))
        case ast.UnaryOp():
            yield node.operand
        case ast.Constant(value=bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(value=int(value) | float(value)):
            yield from (ast.Constant(value + 1), ast.Constant(value - 1))
        case ast.Name(ctx=ast.Load()) if node.id in variables:
            yield from (ast.Name(name, ast.Load()) for name in sorted(variables - {node.id}))
        case ast.Attribute(attr="T"):
            yield node.value
        case ast.Attribute():
            yield from (changed(node, attr=other) for other in CALLS.get(node.attr, []))
        case ast.Subscript(ctx=ast.Store(), slice=ast.Slice(lower=None, upper=None)):
            yield changed(node.value, ctx=ast.Store())
        case ast.Call():
            if any(keyword.arg == "axis" for keyword in node.keywords):
                yield changed(node, keywords=[])
            if getattr(node.func, "id", getattr(node.func, "attr", "")) in UNWRAPPED:
                yield node.args[0] if node.args else node.func.value
    if isinstance(node, ast.BinOp | ast.BoolOp | ast.AugAssign):
        yield from (changed(node, op=other()) for other in OPERATORS.get(type(node.op), []))


def mutants(function):
    """Change the function in place, one slip at a time. Yield a description of each."""
    body = [node for statement in function.body for node in ast.walk(statement)]
    variables = {argument.arg for argument in function.args.args + function.args.kwonlyargs}
    variables |= {x.id for x in body if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
    for parent in [function, *body]:
        for field, value in ast.iter_fields(parent):
            if field in ("annotation", "returns") or (parent is function and field != "body"):
                continue
            for i, node in enumerate(value if isinstance(value, list) else [value]):
                for slip in list(slips(node, variables - {"self", "_"})):
                    many = isinstance(value, list)
                    setattr(parent, field, [*value[:i], slip, *value[i + 1 :]] if many else slip)
                    before, after = (
                        ast.unparse(ast.fix_missing_locations(x)) for x in (node, slip)
                    )
                    context = "" if isinstance(node, ast.stmt) else f" in {ast.unparse(parent)}"
                    yield f"{before} -> {after}{context}".split("\n")[0]
                    setattr(parent, field, value)


class Exercise:
    """A chapter and its checks, as --exercise writes them, with functions that can be swapped."""

    def __init__(self, chapter, patience=10):
        self.chapter, self.solution = chapter, (ROOT / f"{chapter}.py").read_text("utf-8")
        self.text, checks = lessons.exercise_files(chapter, ROOT / f"{chapter}.py").values()
        self.module, self.checks = types.ModuleType(chapter), {"__file__": "checks.py"}
        self.use(self.solution)
        self.given = types.ModuleType(lessons.GIVEN)
        exec((ROOT / "nn.py").read_text("utf-8"), vars(self.given))
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(sys.modules, chapter, self.module)
            patch.setitem(sys.modules, lessons.GIVEN, self.given)
            exec(compile(checks, "checks.py", "exec"), self.checks)
        self.checks["PATIENCE"] = patience
        self.tests = {name: test for name, test in self.checks.items() if name.startswith("test_")}
        functions = lessons.functions(self.solution)
        self.gaps = {name: node for name, node in functions.items() if self.test_of(name)}

    def test_of(self, name):
        return self.tests.get("test_" + name.replace(".", "_").lower())

    def use(self, text):
        exec(compile(text, f"{self.chapter}.py", "exec"), vars(self.module))

    def fill(self, name, node):
        """Put a function into a gap."""
        *owner, last = name.split(".")
        made = types.ModuleType("made")
        exec(
            compile(ast.unparse(node), f"{self.chapter}.py", "exec"), vars(self.module), vars(made)
        )
        setattr(getattr(self.module, owner[0]) if owner else self.module, last, getattr(made, last))

    def verdicts(self):
        """What each check that does not pass has to say."""
        said = {}
        for name, test in self.tests.items():
            try:
                test()
            except (pytest.fail.Exception, pytest.skip.Exception) as failure:
                said[name] = str(failure)
        return said

    def survivors(self, every=1):
        """The number of mutants, and those that pass their function's check."""
        count, passed = 0, []
        for name, node in self.gaps.items():
            for slip in itertools.islice(mutants(node), 0, None, every):
                self.fill(name, node)
                count += 1
                if not self.checks["fault_of"](self.test_of(name).test):
                    passed.append(f"{name}: {slip}")
            self.fill(name, node)
        return count, passed


if __name__ == "__main__":
    reasons = collections.Counter()
    for chapter in sys.argv[1:] or CHAPTERS:
        count, passed = Exercise(chapter, patience=1).survivors()
        missed = [slip for slip in passed if not why_harmless(slip)]
        reasons.update(why_harmless(slip) or "MISSED" for slip in passed)
        print(f"{chapter}: {len(passed)} of {count} mutants pass", *missed, sep="\n  ", flush=True)
    print(*(f"{count:4} {reason}" for reason, count in reasons.most_common()), sep="\n")
    sys.exit("MISSED" in reasons)
