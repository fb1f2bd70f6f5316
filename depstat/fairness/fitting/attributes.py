"""The matching of the attributes of new rows to those of a fit."""

import re

from depstat.data.containers import NamedColumns

DEFAULT_NAME = re.compile(r"sensitive_features(\[\d+\])?|\d+")  # of a column without a name


def match_attributes(raw_columns: NamedColumns, names: list[str]) -> NamedColumns:
    """Return the columns in the order of `names`. Unnamed ones are matched by position."""
    if len(raw_columns) != len(names):
        raise ValueError(
            f"`sensitive_features` has {len(raw_columns)} columns. Pass the {len(names)} that were "
            f"used in `fit`: {names}. In a pipeline, set `sensitive=`."
        )
    remaining, matched = list(raw_columns), {}
    for index, name in enumerate(names):
        if name in (remaining_names := [entry[0] for entry in remaining]):
            matched[index] = remaining.pop(remaining_names.index(name))
    unmatched_indices = [index for index in range(len(names)) if index not in matched]
    for index, entry in zip(unmatched_indices, remaining, strict=True):
        if not (DEFAULT_NAME.fullmatch(entry[0]) or DEFAULT_NAME.fullmatch(names[index])):
            raise ValueError(
                f"`sensitive_features` has the columns {[name for name, _ in raw_columns]}, and "
                f"`fit` used {names}. Pass those columns, or rename {entry[0]!r}."
            )
        matched[index] = entry
    return [matched[index] for index in range(len(names))]
