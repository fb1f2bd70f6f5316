"""Formulas such as ``"y ~ a + log(b) | z"``, resolved against a frame."""

import re
from collections.abc import Container
from typing import NoReturn

from depstat.data.containers import NamedColumns, RawColumn
from depstat.data.expressions import evaluate_expression
from depstat.data.lagging import MAX_LAG, LagIndex
from depstat.data.selection import select_columns
from depstat.data.tokens import Token, split_tokens, tokenize_formula

MAX_NESTING_DEPTH = 50
LAG_SYNTAX = (
    "Write lags as lag(x), lag(x, 2), lag(x, 1:4) or lag(x, c(1, 12)), with whole numbers from 0 "
    f"to {MAX_LAG:,}."
)
type Terms = dict[str | tuple[str, ...], list[Token]]
"""The tokens of each term, keyed by its column name or, if it is computed, by their texts."""


def is_one_sided(formula: object) -> bool:
    return isinstance(formula, str) and formula.lstrip().startswith("~")


def has_lags(formula: str) -> bool:
    return any(token[:2] == ("function", "lag") for token in tokenize_formula(formula))


def read_formula(
    formula: str,
    frame: NamedColumns,
    *,
    not_in_dot: Container[str] = (),
    is_mutual: bool = False,
    selects_only: bool = False,
    lag_index: LagIndex | None = None,
) -> tuple[NamedColumns, NamedColumns, NamedColumns]:
    """Return the response, the terms before the bar, and the terms after it.

    A dot expands to the columns that are neither used elsewhere nor in `not_in_dot`. With
    `selects_only`, a computed term is an error. With `is_mutual`, the formula has no response,
    and its last term is returned as one. `lag_index` is required for `lag()`.
    """
    parser = _Parser(formula, frame, lag_index)
    left, right, given = parser.split_sides(is_mutual)
    if sum(any(token.text == "." for token in side) for side in (left, right, given)) > 1:
        raise ValueError(f"The formula {formula!r} has a dot on several sides. Keep one of them.")
    names = [name for name, _ in frame if name not in not_in_dot]

    def parse_side(tokens: list[Token], other_tokens: list[Token]) -> Terms:
        used_names = {token.column_name for token in other_tokens}
        return parser.parse_sum(tokens, [name for name in names if name not in used_names])

    x = parse_side(right, left + given)
    y = dict([x.popitem()]) if is_mutual and x else parse_side(left, right + given)
    z = parse_side(given, left + right) if given else {}
    if not x or not y or (given and not z):
        raise ValueError(f"The formula {formula!r} leaves one side empty. Write it as 'y ~ x'.")
    if repeated := [parser.get_source(x[key]) for key in x if key in y]:
        raise ValueError(
            f"The formula {formula!r} has the response `{repeated[0]}` among its terms, where it "
            "would predict itself. Remove it from the right side."
        )
    x = {key: tokens for key, tokens in x.items() if key not in z}
    if not x:
        raise ValueError(f"The formula {formula!r} conditions on all of its terms. Remove one.")
    if selects_only and (computed := [t for key, t in (x | y).items() if isinstance(key, tuple)]):
        raise ValueError(
            f"The formula has `{parser.get_source(computed[0])}`, and a model's formula only "
            "selects columns. Add it to the data as a column."
        )
    return parser.evaluate_terms(y), parser.evaluate_terms(x), parser.evaluate_terms(z)


class _Parser:
    def __init__(self, formula: str, frame: NamedColumns, lag_index: LagIndex | None) -> None:
        self._lag_index = lag_index
        self._formula, self._frame, self._tokens = formula, frame, tokenize_formula(formula)
        self._names = {name for name, _ in frame}
        self._check_parentheses()
        self._check_bare_names()

    def _raise_error(self, cause: str) -> NoReturn:
        raise ValueError(f"Cannot read the formula {self._formula!r}. {cause}")

    def _raise_syntax_error(self) -> NoReturn:
        self._raise_error(
            "Write it as 'y ~ a + b' or 'y ~ a | z', with backticks around names that contain "
            "spaces or operators."
        )

    def _check_parentheses(self) -> None:
        depth = 0
        for token in self._tokens:
            depth += (token.text == "(") - (token.text == ")")
            if not 0 <= depth <= MAX_NESTING_DEPTH:
                break
        if depth:
            self._raise_error(f"Balance its parentheses, up to {MAX_NESTING_DEPTH} deep.")

    def _check_bare_names(self) -> None:
        """Reject a column name such as education-num, which would be read as several tokens."""
        first_ends = {token.start: token.end for token in self._tokens}
        ends = set(first_ends.values())
        for name in self._names:
            start = self._formula.find(name)
            while start >= 0:
                end = start + len(name)
                if end in ends and first_ends.get(start, end) < end:
                    self._raise_error(
                        f"{name!r} is both a column and an expression. Put backticks around the "
                        f"whole name, as `{name}`, or around each name in the expression."
                    )
                start = self._formula.find(name, start + 1)

    def get_source(self, tokens: list[Token]) -> str:
        if tokens[0].text == "lag" and tokens[-2].start == tokens[-2].end:  # one lag of several
            return f"lag({self.get_source(tokens[2:-3])}, {tokens[-2].text})"
        return self._formula[tokens[0].start : tokens[-1].end]

    def split_sides(self, is_mutual: bool) -> tuple[list[Token], list[Token], list[Token]]:
        """Return the tokens of the response, of the predictors and of the conditions."""
        separators, sides = zip(*split_tokens(self._tokens, {"~", "|"}), strict=True)
        if separators not in (("", "~"), ("", "~", "|")) or not all(sides[is_mutual:]):
            self._raise_syntax_error()
        if len(split_tokens(sides[0], {"*", "^", "**"})) > 1:
            self._raise_arithmetic_error(sides[0])
        return sides[0], sides[1], sides[2] if len(sides) == 3 else []

    def _raise_arithmetic_error(self, tokens: list[Token]) -> NoReturn:
        source = self.get_source(tokens)
        self._raise_error(
            f"For arithmetic, write I({source}). To take columns jointly, join them with +."
        )

    def parse_sum(self, tokens: list[Token], dot_names: list[str]) -> Terms:
        terms: Terms = {}
        interacting: Terms = {}  # removing a from a * b leaves a:b, and so a
        has_dot = any(token.text == "." for token in tokens)
        parts = split_tokens(tokens, {"+", "-"})
        for operator, part in parts if parts[0][1] or len(parts) == 1 else parts[1:]:
            operands = self._parse_product(part, dot_names)
            if operator != "-":
                terms |= operands
                interacting |= operands if len(split_tokens(part, {":", "*"})) > 1 else {}
            elif len(split_tokens(part, {":"})) == 1:  # removing a:b leaves a and b
                for key in operands:
                    if isinstance(key, str):
                        select_columns(self._frame, key, "formula")
                    if terms.pop(key, None) is None and not (has_dot and isinstance(key, str)):
                        self._raise_arithmetic_error(tokens)
        return terms | interacting

    def _parse_product(self, tokens: list[Token], dot_names: list[str]) -> Terms:
        """Columns are taken jointly, so a:b, a * b and (a + b)^2 all equal a + b."""
        terms: Terms = {}
        for operator, part in split_tokens(tokens, {":", "*", "^", "**", "/"}):
            is_power = operator in ("^", "**")
            if operator == "/" or (is_power and [token.kind for token in part] != ["number"]):
                self._raise_arithmetic_error(tokens)
            if not is_power:
                terms |= self._parse_operand(part, dot_names)
        return terms

    def _parse_operand(self, tokens: list[Token], dot_names: list[str]) -> Terms:
        match tokens:
            case [Token(text=".")]:
                return {name: [] for name in dot_names}
            case [Token(kind="number", text=text)] if text in self._names:
                self._raise_error(f"{text} is both a column and a number. Write it as `{text}`.")
            case [Token(text="0" | "1")]:  # the intercept
                return {}
            case [token] if token.column_name:
                return {token.column_name: tokens}
            case [Token(text="("), *inner, Token(text=")")]:
                return self.parse_sum(inner, dot_names)
            case [Token(kind="function", text="lag") as name, opening, *inner, Token(text=")")]:
                operand, *lags = (part for _, part in split_tokens(inner, {","}))
                if not operand or len(lags) > 1:
                    self._raise_error(LAG_SYNTAX)
                comma, terms = Token("operator", ",", 0, 0), {}
                for lag in self._parse_lags(lags[0]) if lags else [1]:
                    count = Token("number", str(lag), 0, 0)
                    call = [name, opening, *operand, comma, count, tokens[-1]]
                    terms[tuple(token.text for token in call)] = call
                return dict(terms.items())
            case [Token(kind="function"), *_, Token(text=")")]:
                return {tuple(token.text for token in tokens): tokens}
        self._raise_syntax_error()

    def _parse_lags(self, tokens: list[Token]) -> list[int]:
        """Read 2, 1:4 or c(1:3, 12)."""
        if [token.text for token in tokens[:2] + tokens[-1:]] == ["c", "(", ")"]:
            parts = split_tokens(tokens[2:-1], {","})
            return [lag for _, part in parts for lag in self._parse_lags(part)]
        bounds = re.fullmatch(r"(\d{1,4})(?: : (\d{1,4}))?", " ".join(t.text for t in tokens))
        if not bounds or not int(bounds[1]) <= int(bounds[2] or bounds[1]) <= MAX_LAG:
            self._raise_error(LAG_SYNTAX)
        return list(range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1))

    def evaluate_terms(self, terms: Terms) -> NamedColumns:
        names = [key for key in terms if isinstance(key, str)]
        columns = iter(select_columns(self._frame, names, "formula"))
        return [
            next(columns) if isinstance(key, str) else self._evaluate_term(tokens)
            for key, tokens in terms.items()
        ]

    def _evaluate_term(self, tokens: list[Token]) -> tuple[str, RawColumn]:
        source = self.get_source(tokens)
        return source, evaluate_expression(source, tokens, self._frame, self._lag_index)
