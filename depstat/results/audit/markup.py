"""HTML elements. Every text passes through `element`, which escapes it."""

from collections.abc import Iterable
from html import escape
from importlib.resources import files
from os import PathLike
from pathlib import Path

VERDICT_SYMBOLS = {"exceeds": "✕", "undecided": "?", "within": "✓"}


class Markup(str):
    """Text that is already escaped."""


def element(tag: str, *children: object, **attributes: str) -> Markup:
    content = "".join(c if isinstance(c, Markup) else escape(str(c)) for c in children)
    pairs = "".join(f' {name.rstrip("_")}="{escape(v)}"' for name, v in attributes.items())
    return Markup(f"<{tag}{pairs}>" + ("" if tag in ("img", "meta") else f"{content}</{tag}>"))


def render_list(items: Iterable[object], tag: str = "ul") -> Markup:
    return element(tag, *(element("li", item) for item in items))


def render_table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> Markup:
    cells = ([c if isinstance(c, Markup) else element("td", c) for c in row] for row in rows)
    header = element("thead", element("tr", *(element("th", h, scope="col") for h in headings)))
    table = element("table", header, *(element("tr", *row) for row in cells))
    return element("div", table, class_="scroll")


def render_code_spans(text: str) -> Markup:
    """Show the `names` in a sentence of this package as code."""
    parts = text.split("`")
    return element("span", *(element("code", p) if i % 2 else p for i, p in enumerate(parts)))


def render_verdict_cell(verdict: object, *children: object) -> Markup:
    """Mark a verdict by a symbol and a word, as well as by color."""
    if not isinstance(verdict, str):
        return element("td", *children)
    text = f"{VERDICT_SYMBOLS.get(verdict, '')} {verdict}".strip()
    return element("td", text, *children, class_=verdict if verdict in VERDICT_SYMBOLS else "")


def render_fragment(*children: object) -> Markup:
    """Return a block whose styles apply only inside it, so that a notebook can show it."""
    style = element("style", Markup(files(__package__).joinpath("report.css").read_text("utf-8")))
    return element("div", style, *children, class_="depstat-audit tex2jax_ignore mathjax_ignore")


def render_document(title: str, *children: object) -> str:
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    head = element(
        "head",
        element("meta", charset="utf-8"),
        element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        element("meta", **{"http-equiv": "Content-Security-Policy", "content": policy}),
        element("title", title),
    )
    body = element("body", render_fragment(*children), style="margin:0")
    return "<!DOCTYPE html>\n" + element("html", head, body, lang="en")


def write_or_return(document: str, path: str | PathLike[str] | None) -> str | None:
    if path is None:
        return document
    Path(path).expanduser().write_text(document, encoding="utf-8")
    return None
