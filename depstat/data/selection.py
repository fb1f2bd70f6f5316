"""Selection of a frame's columns by name."""

from collections import defaultdict
from typing import Any

from depstat.data.containers import NamedColumns, split_columns
from depstat.validation import format_choices


def select_columns(frame: NamedColumns, names: Any, argument: str) -> NamedColumns:
    """Return the columns of `frame` that one name or a list of names refers to."""
    selected, by_name = [], defaultdict(list)
    for entry in frame:
        by_name[entry[0]].append(entry)
    for name in _list_names(names, frame):
        matches = by_name[str(name)]
        if not matches:
            raise ValueError(
                f"The column {name!r}, which `{argument}` refers to, is not in the data. "
                + format_choices(name, [label for label, _ in frame])
                + _suggest_file_options(frame)
            )
        if len(matches) > 1:
            raise ValueError(
                f"The data have {len(matches)} columns named {name!r}. Rename or drop the extras."
            )
        selected += matches
    return selected


def resolve_columns(values: Any, frame: NamedColumns | None, argument: str) -> NamedColumns:
    """Read an argument that contains data or, if there is a `frame`, names of its columns."""
    if frame is not None:
        names = _list_names(values, frame)
        is_data = len(names) == len(frame[0][1]) and len(names) > len(frame)
        if not is_data and all(isinstance(name, str | int | tuple) for name in names):
            return select_columns(frame, values, argument)
    elif isinstance(values, str):
        raise TypeError(
            f"`{argument}` is the text {values!r}. Pass the frame that contains it as `data=`."
        )
    return split_columns(values, argument)


def _suggest_file_options(frame: NamedColumns) -> str:
    """Return a hint if the column names suggest that a file was parsed with the wrong options."""
    if len(frame) == 1 or any(name == "" or name.startswith("Unnamed: ") for name, _ in frame[1:]):
        return " If the data came from a file, check its separator and which row is the header."
    return ""


def _list_names(names: Any, frame: NamedColumns) -> list[Any] | tuple[Any, ...]:
    """Wrap a single name in a list. A tuple is a single name if the frame has a MultiIndex."""
    if isinstance(names, tuple) and str(names) in dict(frame):
        return [names]
    return names if isinstance(names, list | tuple) else [names]
