"""Scores in words: how many digits are known, and what a few samples can tell apart."""

import math
import statistics
from collections.abc import Mapping, Sequence


def score_text(score: float) -> str:
    """One decimal; under 1, as many as it takes to show three digits."""
    if score == 0 or not abs(score) < 1:
        return f"{score:z.{1 if score else 2}f}"
    text = f"{score:.{2 - math.floor(math.log10(abs(score)))}f}"
    return text.removesuffix("0") if abs(score) >= 0.1 else text


def closing_line(scores: Sequence[float]) -> str:
    return f"mean score {score_text(statistics.fmean(scores))} over {len(scores)} episodes"


def standard_error(scores: Sequence[float]) -> float:
    return statistics.stdev(map(float, scores)) / math.sqrt(len(scores)) if len(scores) > 1 else 0


def with_error(scores: Sequence[float]) -> str:
    """The mean and its standard error, down to the first digit that the error leaves in doubt."""
    mean, error = statistics.fmean(scores), standard_error(scores)
    if error <= 1e-12 * abs(mean):
        return score_text(mean) + (" ± 0" if len(scores) > 1 else "")
    digits = -math.floor(math.log10(error / 2))  # an error of 1.4 keeps both its digits
    return " ± ".join(f"{round(x, digits):z,.{max(digits, 0)}f}" for x in (mean, error))


def clearly_above(high: Sequence[float], low: Sequence[float]) -> bool:
    """Whether chance alone would give such a lead less than once in 20 (Welch's t-test)."""
    if min(len(high), len(low)) < 2:
        return False
    a, b = standard_error(high) ** 2, standard_error(low) ** 2
    freedom = (a + b) ** 2 / (a**2 / (len(high) - 1) + b**2 / (len(low) - 1)) if a + b else 1
    t = 1.96 + 2.4 / freedom + 3 / freedom**2 + 5.4 / freedom**4  # near Student's 97.5% point
    return statistics.fmean(high) - statistics.fmean(low) > t * math.sqrt(a + b)


def ranking(groups: Mapping[str, Sequence[float]]) -> str:
    """What the scores of each setting's seeds say about which setting is best."""
    best, *others = sorted(groups, key=lambda name: -statistics.fmean(groups[name]))
    close = [name for name in others if not clearly_above(groups[best], groups[name])]
    if close:
        return f"these seeds cannot tell {best} from {' or '.join(close)}: more seeds might"
    return f"{best} is ahead of the rest by more than the seeds differ"
