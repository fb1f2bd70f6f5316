"""Validation of text labels: missing values, identifiers, misspellings and unparsed numbers."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from itertools import filterfalse, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from depstat.backend import IntArray
from depstat.data.column import Column
from depstat.validation import UntestableError, warn_caller

SPREADSHEET_ERROR = re.compile(
    r"\s*(#(N/A|N/D|NV|GETTING_DATA|##+)|#(NAME|NOM)\?|Err:\d{3}"
    r"|#¡?(VALUE|REF|DIV/0|NUM|NULL|SPILL|CALC|FIELD|ERROR|WERT|BEZUG|ZAHL|VALEUR|VALOR)!)\s*"
)
PLACEHOLDER = re.compile(
    r"[-\u2010-\u2015\u2212?._*]+|n[./]?a|n[./]d|nan|nat|null|\\n"
    r"|[(<\[]?(missing|blank|empty|na|no data|not available|not recorded)[)>\]]?"
)
TOTAL = re.compile(r"(.+ )?(sub-?)?totals?( .+|:)?|sum( of .+)?|all|overall")
MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun)[a-z]*"
DATE = re.compile(
    rf"(?=.*\d)(?:\d|[\s.,:/+-]|{MONTH}|(?<=\d)(?:st|nd|rd|th|[tz])|\b[ap]m\b|utc|[qw](?=\d))+"
)
NUMBER = re.compile(
    r"[-+\u2212\u2013(<>~]?\s?(?:[$€£¥₹]|usd|eur|gbp|chf)?\s?[-\u2212]?[.,]?\d[\d\s.,'\u2019_]*"
    r"(?:e[-+\u2212]?\d+)?(?P<unit>[^\d]{0,12}[23]?)"
)
PLAIN_NUMBER = re.compile(r"[-+]?[0-9]*\.?[0-9]+")
BAND = re.compile(
    r"\d{1,3} ?([-\u2013] ?\d{1,3}|\+|st|nd|rd|th)|[qw]\d+"
)  # age groups and ordinals
MAX_UNIT_COUNT = 3  # such as "year", "years" and none; more suffixes suggest codes such as "12B"


def is_missing_label(label: object) -> bool:
    """Return whether `label` is blank or a spreadsheet's error value."""
    if not isinstance(label, str):
        return False
    return not label.strip() or SPREADSHEET_ERROR.fullmatch(label) is not None


def normalize_label(label: object) -> str:
    text = " ".join(unicodedata.normalize("NFKC", str(label)).split()).casefold()
    return text.removesuffix(".") or text


def check_labels(name: str, labels: NDArray[Any], counts: IntArray, *, is_declared: bool) -> None:
    """Reject identifiers, and warn of doubtful labels. `is_declared` means a categorical dtype."""
    if len(labels) >= 6 and (counts == 1).sum() > counts.sum() / 2:
        obstacles = list(islice(filterfalse(PLAIN_NUMBER.fullmatch, map(str, labels)), 4))
        examples = obstacles if 0 < len(obstacles) < 4 else labels[:3]
        raise UntestableError(
            f"`{name}` is text with {len(labels):,} distinct values in {counts.sum():,} rows, "
            f"such as {_quote_labels(examples)}. Either it is an identifier, or it contains "
            "numbers or dates read as text. Leave an identifier out; convert the others with "
            "`pd.to_numeric` or `pd.to_datetime`, or set `decimal=` when reading the file."
        )
    keys = list(map(normalize_label, labels))
    spellings = defaultdict(list)
    for key, label in zip(keys, labels, strict=True):
        spellings[key].append(label)
    if duplicates := [group for group in spellings.values() if len(group) > 1]:
        warn_caller(
            f"`{name}` has labels that differ only by case, spaces, a final dot or Unicode form: "
            f"{'; '.join(map(_quote_labels, duplicates[:5]))}. They count as different "
            "categories. Merge them with `.replace` or `.str.strip().str.lower()`."
        )
    if is_declared:
        return
    by_key = {key: group[0] for key, group in spellings.items()}
    placeholders = [by_key.pop(key) for key in spellings if PLACEHOLDER.fullmatch(key)]
    if _warn_if_unparsed(name, by_key, placeholders):
        return
    if placeholders:
        warn_caller(
            f"`{name}` has the label {_quote_labels(placeholders)}, which counts as a category. "
            "If it marks missing values, replace it with None or set `na_values=` when reading "
            'the file; if not, confirm it with `.astype("category")`.'
        )
    rare_indices = np.flatnonzero(counts <= max(1, counts.sum() / 100))
    header = name if len(name) > 1 else None
    if summaries := [
        labels[i] for i in rare_indices if TOTAL.fullmatch(keys[i]) or labels[i] == header
    ]:
        warn_caller(
            f"`{name}` has the rare label {_quote_labels(summaries[:3])}, which counts as a "
            "category. If it marks a row of totals or a repeated header, drop that row; if not, "
            'confirm it with `.astype("category")`.'
        )


def _warn_if_unparsed(name: str, labels: dict[str, Any], placeholders: list[Any]) -> bool:
    """Warn if most of `labels`, which are keyed by normalized text, are numbers or dates."""
    units = {key: match["unit"].strip() for key in labels if (match := NUMBER.fullmatch(key))}
    if len(set(units.values())) > MAX_UNIT_COUNT:
        units = {key: unit for key, unit in units.items() if not unit}
    others = [
        label
        for key, label in labels.items()
        if BAND.fullmatch(key) or not (key in units or DATE.fullmatch(key))
    ]
    if len(labels) - len(others) <= max(2, 4 * len(others)):
        return False
    example = next(label for label in labels.values() if label not in others)
    obstacles = [*placeholders, *others][:3]
    cause = f", perhaps because of {_quote_labels(obstacles)}" if obstacles else ""
    warn_caller(
        f"`{name}` looks like numbers or dates read as text, such as {_quote_labels([example])}"
        f"{cause}, and counts as {len(labels) + len(placeholders):,} unordered categories. Remove "
        "any units and convert it with `pd.to_numeric` or `pd.to_datetime`; or read the file with "
        '`decimal=`, `thousands=` or `na_values=`; or confirm it with `.astype("category")`.'
    )
    return True


def check_shared_labels(columns: Iterable[tuple[Column, NDArray[np.bool_]]]) -> None:
    """Warn if two otherwise unlike columns have one label in exactly the same few rows.

    Such rows, a footer or a placeholder in any language, alone make the columns dependent.
    """
    nominal = [
        (column, is_missing, {label for label in column.labels if isinstance(label, str)})
        for column, is_missing in columns
        if column.kind == "nominal" and column.labels is not None
    ]
    if len(nominal) < 2:
        return
    first_columns: dict[tuple[str, float, float], tuple[Column, set[str]]] = {}
    seen_labels: set[str] = set()
    shared_labels: set[str] = set()
    for *_, labels in nominal:
        shared_labels |= labels & seen_labels
        seen_labels |= labels
    for column, is_missing, labels in nominal:
        if not labels & shared_labels:
            continue
        assert column.labels is not None
        rows = np.flatnonzero(~is_missing)
        counts, checksums = (np.bincount(column.data[rows], w) for w in (None, np.sqrt(rows)))
        for code in np.flatnonzero((counts > 0) & (counts < len(rows) / 10)):
            label = column.labels[code]
            signature = label, counts[code], checksums[code]
            first, first_labels = first_columns.setdefault(signature, (column, labels))
            if len(labels & first_labels) < min(len(labels), len(first_labels)) / 2:
                warn_caller(
                    f"`{first.name}` and `{column.name}` both have the label {label!r} in exactly "
                    f"the same {counts[code]:,} rows, which alone makes them dependent. If it "
                    "marks missing values or totals, replace it with None or drop those rows."
                )
                return


def _quote_labels(labels: Any) -> str:
    return ", ".join(repr(str(label)[:40]) for label in labels)
