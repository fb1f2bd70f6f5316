"""The tokens of a formula."""

import re
from typing import NamedTuple

TOKEN_PATTERN = re.compile(
    r"""
    (?P<quoted>`[^`]+`)
    | (?P<text>"[^"]*"|'[^']*')
    | (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.]))
    | (?P<function>\w[\w.]*(?=\s*\())
    | (?P<name>\.*\w[\w.\u0300-\u036f]*)
    | (?P<operator>\*\*|//|%%|%/%|[<>=!]=|&&|\|\||\S)
    """,
    re.VERBOSE,
)


class Token(NamedTuple):
    kind: str  # a group name of `TOKEN_PATTERN`
    text: str
    start: int
    end: int

    @property
    def column_name(self) -> str | None:
        """The name of the column that the token refers to, if it refers to one."""
        return {"quoted": self.text[1:-1], "name": self.text}.get(self.kind)


def tokenize_formula(formula: str) -> list[Token]:
    matches = TOKEN_PATTERN.finditer(formula)
    return [Token(str(match.lastgroup), match[0], *match.span()) for match in matches]


def split_tokens(tokens: list[Token], separators: set[str]) -> list[tuple[str, list[Token]]]:
    """Split at `separators` outside parentheses. Each part has the separator that precedes it."""
    parts: list[tuple[str, list[Token]]] = [("", [])]
    depth = 0
    for token in tokens:
        depth += (token.text == "(") - (token.text == ")")
        if depth == 0 and token.text in separators:
            parts.append((token.text, []))
        else:
            parts[-1][1].append(token)
    return parts
