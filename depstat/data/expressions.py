"""The computed terms of a formula, interpreted from a fixed set of elementwise operations.

Operators have R's precedence, and a result is missing wherever an operand is missing.
"""

import ast
import re
from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from numbers import Real
from typing import Any

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd

from depstat.data.column import Column
from depstat.data.containers import NamedColumns, RawColumn, check_aligned, list_indexes
from depstat.data.lagging import MAX_LAG, LagIndex
from depstat.data.numbers import merge_rounding_errors
from depstat.data.reading import read_column
from depstat.data.selection import select_columns
from depstat.data.tokens import Token
from depstat.validation import warn_caller

PYTHON_OPERATORS = {
    **{"^": "**", "%%": "%", "%/%": "//", "!": "not", "~": "not"},
    **{"&": "and", "&&": "and", "|": "or", "||": "or"},
}
OPERATIONS: dict[type[ast.AST], np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: np.logical_not,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
CONSTANTS = {"TRUE": 1.0, "FALSE": 0.0, "True": 1.0, "False": 0.0}
CONSTANTS |= {"np.pi": np.pi, "np.e": np.e, "np.inf": np.inf, "np.nan": np.nan}
WRAPPERS = ("I", "C", "factor")
FUNCTION_NAMES = ("log", "log2", "log10", "exp", "sqrt", "abs")
# These functions define their own result for a missing operand.
NAN_AWARE_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "np.isnan": lambda values: pd.isna(values),
    "np.isfinite": lambda values: np.isfinite(values),
    "np.nan_to_num": lambda values: np.nan_to_num(values),
    "np.fmax": lambda first, second: np.fmax(first, second),
    "np.fmin": lambda first, second: np.fmin(first, second),
    "np.where": lambda test, yes, no: _mask_missing(np.where(test, yes, no), pd.isna(test)),
    "np.clip": lambda values, low, high: np.clip(values, low, high),
    "np.round": lambda values, decimals=0: np.round(values, int(decimals)),
}


def evaluate_expression(
    source: str, tokens: list[Token], frame: NamedColumns, lag_index: LagIndex | None
) -> RawColumn:
    """Evaluate the function call in `tokens`. `source` is its text, for messages."""
    interpreter = _Interpreter(source, tokens, frame, lag_index)
    try:
        with np.errstate(all="ignore"):
            values = interpreter.evaluate_term()
    except (ArithmeticError, RecursionError, SyntaxError, TypeError, ValueError) as error:
        raise ValueError(
            f"Cannot evaluate `{source}` in the formula: {error}. A term may use columns, "
            f"operators, {', '.join(FUNCTION_NAMES)}, lag, factor, C, I and numpy's elementwise "
            "functions. Add anything else to the data as a column."
        ) from error
    indexes = list_indexes(interpreter.columns)
    return pd.Series(values, indexes[0][1]) if indexes else values


class _Interpreter:
    """Evaluates Python's syntax tree of the tokens, in which identifier _i stands for token i."""

    def __init__(
        self, source: str, tokens: list[Token], frame: NamedColumns, lag_index: LagIndex | None
    ) -> None:
        self._source, self._tokens, self._lag_index = source, tokens, lag_index
        constants = CONSTANTS.keys() - dict(frame).keys()
        names = dict.fromkeys(t.column_name for t in tokens if t.text not in constants)
        self.columns = select_columns(frame, [name for name in names if name], "formula")
        if self.columns:
            check_aligned(self.columns)

    def evaluate_term(self) -> RawColumn:
        python_source = " ".join(self._translate_token(index) for index in range(len(self._tokens)))
        node = ast.parse(python_source, mode="eval").body
        match node:
            case ast.Call(ast.Name(name), [argument], []) if self._get_text(name) in WRAPPERS:
                values = self._evaluate_unconverted(argument)
                if self._get_text(name) != "I":
                    values = pd.CategoricalIndex(values)
            case _:
                values = self._evaluate_merged(node)
        if isinstance(values, pd.Categorical):
            values = pd.CategoricalIndex(values)
        if np.ndim(values) != 1:
            raise ValueError("it uses no column")
        return values

    def _translate_token(self, index: int) -> str:
        token = self._tokens[index]
        if token.text == "(" and self._tokens[index - 1].kind != "function":
            return "_ ("  # a call, so that the tree records the parentheses
        return (
            PYTHON_OPERATORS.get(token.text, token.text)
            if token.kind == "operator"
            else f"_{index}"
        )

    def _evaluate_merged(self, node: ast.AST) -> Any:
        values = self._evaluate(node)
        if not isinstance(values, np.ndarray) or values.ndim != 1:
            return values
        is_float32 = any(column.dtype == np.float32 for _, column in self.columns)
        return merge_rounding_errors(values, is_float32=is_float32)

    def _get_text(self, identifier: str) -> str:
        return self._tokens[int(identifier[1:])].text if identifier[1:] else "I"

    def _get_raw_column(self, node: ast.AST) -> tuple[str, RawColumn] | None:
        name = self._tokens[int(node.id[1:])].column_name if isinstance(node, ast.Name) else None
        return next((entry for entry in self.columns if entry[0] == name), None)

    def _evaluate_unconverted(self, node: ast.AST) -> Any:
        """Keep the dtype of a bare column, such as the order of its categories."""
        entry = self._get_raw_column(node)
        return (
            entry[1] if entry and not np.ma.isMaskedArray(entry[1]) else self._evaluate_merged(node)
        )

    def _evaluate(self, node: ast.AST) -> Any:
        if entry := self._get_raw_column(node):
            return _read_operand(
                *entry, uses_local_time=any(t.kind == "text" for t in self._tokens)
            )
        match _apply_r_precedence(node):
            case ast.Name(identifier):
                text = self._get_text(identifier)
                if text[0] in "\"'":
                    return text[1:-1]
                return CONSTANTS[text] if text in CONSTANTS else float(text)
            case ast.UnaryOp(operator, operand) if type(operator) in OPERATIONS:
                return self._apply(OPERATIONS[type(operator)], self._evaluate(operand))
            case ast.BinOp(left, operator, right) if type(operator) in OPERATIONS:
                return self._apply(OPERATIONS[type(operator)], *map(self._evaluate, (left, right)))
            case ast.BoolOp(operator, operands):
                return self._fold(OPERATIONS[type(operator)], list(map(self._evaluate, operands)))
            case ast.Compare(left, operators, others):
                pairs = zip(operators, pairwise(map(self._evaluate, [left, *others])), strict=True)
                results = [self._apply(OPERATIONS[type(op)], *pair) for op, pair in pairs]
                return self._fold(np.logical_and, results)
            case ast.Call(ast.Name(identifier), arguments, []):
                return self._call(self._get_text(identifier), arguments)
        raise ValueError("its syntax is not supported")

    def _fold(self, function: np.ufunc, operands: list[Any]) -> Any:
        return reduce(lambda first, second: self._apply(function, first, second), operands)

    def _shift_rows(self, values: Any, lag: Any = 1, *others: Any) -> Any:
        if self._lag_index is None:
            raise ValueError("`lag` is available only in tests and estimates")
        if others or np.ndim(values) != 1 or np.ndim(lag) or lag not in range(MAX_LAG + 1):
            raise ValueError(f"`lag` takes a column and a whole number from 0 to {MAX_LAG:,}")
        rows = self._lag_index.find_earlier_rows(int(lag))
        return pd.api.extensions.take(values, rows, allow_fill=True)

    def _call(self, name: str, arguments: list[ast.expr]) -> Any:
        if name == "lag" and arguments:
            values = self._evaluate_unconverted(arguments[0])
            if isinstance(values.dtype if np.ndim(values) else None, pd.CategoricalDtype):
                return self._shift_rows(pd.Categorical(values), *map(self._evaluate, arguments[1:]))
            return self._shift_rows(*map(self._evaluate, arguments))
        operands = list(map(self._evaluate, arguments))
        if name == "I" and len(operands) == 1:
            return operands[0]
        if name in NAN_AWARE_FUNCTIONS:
            return _mask_missing(NAN_AWARE_FUNCTIONS[name](*operands), False)
        is_numpy = name.startswith("np.") or name in FUNCTION_NAMES
        function = vars(np).get(name.removeprefix("np.")) if is_numpy else None
        if not isinstance(function, np.ufunc) or function.signature or function.nout != 1:
            raise ValueError(f"`{name}` is not an available function")
        if len(operands) != function.nin:  # numpy would write its result to an extra argument
            raise ValueError(
                f"`{name}` takes {function.nin} argument{('s' if function.nin > 1 else '')}"
            )
        return self._apply(function, *operands)

    def _convert_operand(self, operand: Any, operands: tuple[Any, ...]) -> Any:
        """Convert text to the order of a categorical operand, or to a date beside a number."""
        ordered = next((other for other in operands if isinstance(other, pd.Categorical)), None)
        if ordered is not None and all(
            isinstance(other, str | pd.Categorical) for other in operands
        ):
            if isinstance(operand, str):
                return float(list(ordered.categories).index(operand))
            codes = ordered.categories.get_indexer(operand)
            return _mask_missing(codes, codes < 0)
        is_beside_number = any(np.asarray(other).dtype.kind == "f" for other in operands)
        if isinstance(operand, str) and is_beside_number and re.match(r"\d{4}-\d\d", operand):
            return (np.datetime64(operand) - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
        return operand

    def _apply(self, function: np.ufunc, *operands: Any) -> Any:
        arrays = [np.asarray(self._convert_operand(operand, operands)) for operand in operands]
        kinds = {array.dtype.kind for array in arrays}
        if kinds & set("OU") and (function not in (np.equal, np.not_equal) or "f" in kinds):
            raise ValueError("text can only be compared with text, by == or !=")
        is_missing = reduce(np.logical_or, map(pd.isna, arrays))
        result = _mask_missing(function(*arrays), is_missing)
        if undefined_count := np.sum(pd.isna(result) & ~is_missing):
            warn_caller(
                f"`{self._source}` is undefined in {undefined_count:,} rows, which count as "
                f"missing. Check the operands of `{function.__name__}` in those rows."
            )
        return result


def _apply_r_precedence(node: ast.AST) -> ast.AST:
    """Regroup a * b %% c as a * (b %% c), and likewise for / and %/%."""
    match node:
        case ast.BinOp(left, ast.Mod() | ast.FloorDiv() as operator, right):
            match _apply_r_precedence(left):
                case ast.BinOp(first, ast.Mult() | ast.Div() as outer, second):
                    return ast.BinOp(first, outer, ast.BinOp(second, operator, right))
    return node


def _read_operand(name: str, values: RawColumn, *, uses_local_time: bool) -> Any:
    """Return floats with dates in days, labels, or ordered text as a Categorical."""
    if uses_local_time and isinstance(values.dtype, pd.DatetimeTZDtype):
        values = pd.DatetimeIndex(values).tz_localize(None)
    column, is_missing = read_column(name, values)
    if is_missing.all():
        return np.full(len(values), np.nan)
    if column.labels is None:
        return _mask_missing(column.data / _count_ticks_per_day(column), is_missing)
    if all(isinstance(label, Real) for label in column.labels):
        return _mask_missing(column.labels.astype(np.float64)[column.data], is_missing)
    if column.kind == "ordered":
        return pd.Categorical.from_codes(np.where(is_missing, -1, column.data), column.labels, True)
    return _mask_missing(column.labels[column.data], is_missing)


def _count_ticks_per_day(column: Column) -> float:
    """Round the count, so that midnight is exactly a whole day."""
    return round(1 / column.days_per_tick) or 1 / column.days_per_tick


def _mask_missing(values: Any, is_missing: Any) -> Any:
    values = np.asarray(values)
    if values.dtype.kind in "OU":
        return np.where(is_missing, np.array(None), values)
    return np.where(is_missing, np.nan, values.astype(np.float64))
