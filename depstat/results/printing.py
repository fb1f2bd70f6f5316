"""Text in the format of R's `print.htest`, and its HTML equivalent for notebooks."""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd

LINE_WIDTH = 100
MAX_SUMMARY_LINES = 30


def format_significant(values: Sequence[float], digits: int = 7) -> list[str]:
    """Format numbers as R formats a vector: with the decimals that the most precise one needs."""
    finite = [float(f"{value:.{digits}g}") for value in values if math.isfinite(value)]
    fixed = [np.format_float_positional(value, trim="-") for value in finite]
    powers = [np.format_float_scientific(value, trim="-") for value in finite]
    decimals = max((len(text.partition(".")[2]) for text in fixed), default=0)
    mantissa = max((len(text.partition("e")[0].partition(".")[2]) for text in powers), default=0)
    fixed_point, scientific = (
        [f"{v:{spec}}" for v in values] for spec in (f".{decimals}f", f".{mantissa}e")
    )
    texts = fixed_point if max(map(len, fixed_point)) <= max(map(len, scientific)) else scientific
    return [text.rjust(max(map(len, texts))) for text in texts]


def format_number(value: float, digits: int = 7) -> str:
    return format_significant([value], digits)[0]


def format_pvalue(pvalue: float) -> str:
    return "< 2.2e-16" if pvalue < np.finfo(float).eps else f"= {format_number(pvalue, 4)}"


def format_pvalue_column(pvalues: Iterable[float]) -> list[str]:
    return [format_pvalue(pvalue).removeprefix("= ") for pvalue in pvalues]


def format_limit(limit: float | Mapping[Any, float]) -> str:
    if isinstance(limit, Mapping):
        return ", ".join(f"{value:g} for {name}" for name, value in limit.items())
    return f"{limit:g}"


def wrap_text(text: str, max_lines: int, prefix: str = "") -> list[str]:
    """Wrap after `prefix`. Any line break in a user's label becomes a space."""
    return textwrap.wrap(
        " ".join(text.split()),
        LINE_WIDTH,
        initial_indent=prefix,
        subsequent_indent=" " * len(prefix),
        max_lines=max_lines,
        placeholder=" ...",
        break_on_hyphens=False,
    )


def shorten_label(label: object, width: int) -> str:
    text = " ".join(str(label).split())
    return text if len(text) <= width else text[: width - 3] + "..."


def format_heading(title: str) -> list[str]:
    return ["", *("\t" + line for line in textwrap.wrap(title, 71)), ""]


def format_estimate_lines(
    name: str, estimate: float, conf_int: tuple[float, float], conf_level: float
) -> list[str]:
    lines = []
    if not math.isnan(conf_int[0]):
        lines += [f"{100 * conf_level:g} percent confidence interval:"]
        lines += [" " + " ".join(format_significant(conf_int))]
    value = format_number(estimate)
    width = max(len(name), len(value))
    return [*lines, "sample estimates:", f"{name:>{width}} ", f"{value:>{width}} ", ""]


def format_html_table(title: str, rows: Iterable[tuple[str, str]]) -> str:
    body = "".join(
        f'<tr><th style="text-align:left">{escape(label)}</th>'
        f'<td style="text-align:left">{escape(value)}</td></tr>'
        for label, value in rows
    )
    return wrap_html(f"<table><caption>{escape(title)}</caption>{body}</table>")


def wrap_html(markup: str) -> str:
    """Keep a notebook's MathJax from reading the dollar signs in users' text."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{markup}</div>'


class Summary(NamedTuple):
    title: str
    lines: list[str]
    table: "pd.DataFrame"
    notes: list[str]
    sections: tuple[tuple[str, "pd.DataFrame"], ...] = ()
    """Further tables, each with its caption."""


class TableResult:
    """A result that prints as a heading, a few lines, a table and notes."""

    def _summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        title, lines, table, notes, sections = self._summary()
        body = [table.to_string(index=False, na_rep=""), ""] if len(table) else []
        for caption, section in sections:
            body += [caption, section.to_string(index=False, na_rep=""), ""]
        return "\n".join([*format_heading(title), *lines, "", *body, *notes])

    def _repr_html_(self) -> str:
        title, lines, table, notes, sections = self._summary()
        before, after = ("".join(f"<p>{escape(t)}</p>" for t in texts) for texts in (lines, notes))
        body = table.to_html(index=False, na_rep="")
        for caption, section in sections:
            body += f"<p>{escape(caption)}</p>{section.to_html(index=False, na_rep='')}"
        return wrap_html(f"<p><strong>{escape(title)}</strong></p>{before}{body}{after}")
