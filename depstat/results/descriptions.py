"""The lines of a printed test that say what the relation looks like."""

from depstat.data import Sample, Variable
from depstat.effect.shape import Shape

SHAPE_TEXTS = {
    "increasing": "{y} rises with {x}",
    "decreasing": "{y} falls as {x} rises",
    "U-shaped": "{y} falls and then rises with {x}",
    "inverted U": "{y} rises and then falls with {x}",
    "periodic": "{y} repeats in cycles along {x}",
    "spread": "the spread of {y} changes with {x}",
    "other": "plot() shows how {y} changes with {x}",
}


def describe_shape(shape: Shape, sample: Sample, decisive_row_count: int) -> str:
    text = SHAPE_TEXTS[shape].format(x=name_direction(sample.x), y=name_direction(sample.y))
    if decisive_row_count:
        rows = f"{decisive_row_count:,} of the {sample.n:,} rows"
        text += f"; {rows} carry over half of the estimate"
    return f"{shape} ({text})"


def name_direction(variable: Variable) -> str:
    """Return the name of the variable, with the order of its labels if it has two."""
    column, *others = variable.columns
    if others or column.kind != "nominal" or column.n_levels != 2:
        return variable.name
    low, high = column.decode_values(column.levels.values)
    return f"{variable.name} [{low} < {high}]"
