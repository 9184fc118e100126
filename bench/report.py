"""What is measured, what is aimed at, and the table of both."""

from dataclasses import dataclass
from operator import ge
from statistics import median


@dataclass(frozen=True)
class Figure:
    """One row of the table."""

    title: str
    more_is_better: bool = False
    compared: bool = True
    """Whether a ratio between contenders means anything."""
    least_ratio: float | None = None
    """The target, as how many times better than a peer troupe must be."""
    against: str | None = None
    """The one peer that `least_ratio` is for, if the others need only be beaten."""
    same_within: float | None = None
    """The target, as the largest share by which a peer's median may differ from troupe's."""
    under: float | None = None
    """The target, as a bound on troupe's own figure in every round."""
    over: float | None = None
    """The target, as the least that the median of troupe's own figure must be."""


Sample = dict[Figure, float]
Results = dict[Figure, dict[str, list[float]]]


def number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


def spread(values: list[float]) -> str:
    return f"{number(median(values))} ({number(min(values))} to {number(max(values))})"


def ratio(figure: Figure, ours: list[float], theirs: list[float]) -> float:
    quotient = median(ours) / median(theirs)
    return quotient if figure.more_is_better else 1 / quotient


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def row(figure: Figure, values: dict[str, list[float]], names: list[str]) -> list[str]:
    ours = values[names[0]]
    peers = [name for name in names[1:] if name in values and figure.compared]
    ratios = [ratio(figure, ours, values[peer]) for peer in peers]
    target = ""
    if figure.least_ratio is not None:
        least = [figure.least_ratio if figure.against in (None, peer) else 1 for peer in peers]
        target = f"{figure.least_ratio:g} times: {verdict(all(map(ge, ratios, least)))}"
    elif figure.same_within is not None:
        gap = max(abs(median(each) / median(ours) - 1) for each in values.values())
        target = f"the same within {figure.same_within:.0%}: {verdict(gap <= figure.same_within)}"
    elif figure.under is not None:
        target = f"under {figure.under:g}: {verdict(max(ours) < figure.under)}"
    elif figure.over is not None:
        target = f"{figure.over:g} or more: {verdict(median(ours) >= figure.over)}"
    cells = [spread(values[name]) if name in values else "" for name in names]
    return [figure.title, *cells, ", ".join(map(number, ratios)), target]


def table(results: Results, names: list[str]) -> str:
    """Markdown, with troupe as the first of `names`."""
    rows = [["Median (range)", *names, "Times better", "Target"]]
    rows += [row(figure, values, names) for figure, values in results.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, cells, widths))} |" for cells in rows)
