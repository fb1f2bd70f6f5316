"""The result of `select_features`."""

from collections.abc import Iterable
from typing import Any

__lazy_modules__ = ["pandas"]

import pandas as pd

COLUMNS = ["feature", "pvalue", "pvalue_adjusted", "gain", "conf_low", "conf_high", "n_obs"]


class SelectedFeatures(list[Any]):
    """The list of the selected features, in order of entry."""

    def __init__(self, steps: Iterable[tuple[Any, ...]] = ()) -> None:
        self._steps = list(steps)
        super().__init__(feature for feature, *_ in self._steps)

    def tidy(self) -> pd.DataFrame:
        """Return the steps of the selection as a frame.

        Returns
        -------
        DataFrame
            One row for each `feature`. `pvalue` tests it given the earlier ones, and
            `pvalue_adjusted` allows for the candidates of that step. `gain` is its maximal
            correlation with the target given the earlier features, with 95% limits that do not
            allow for the selection.

        Examples
        --------
        >>> import depstat as ds
        >>> ds.select_features({"a": range(50)}, range(50)).tidy().gain.tolist()
        [1.0]
        """
        return pd.DataFrame(self._steps, columns=COLUMNS)
