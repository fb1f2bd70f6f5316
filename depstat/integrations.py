"""Adapters that make depstat the independence test of causal-learn and of pgmpy."""

from collections.abc import Iterable
from typing import Any

from depstat.conditional_tester import ConditionalTester

__all__ = ["pgmpy_ci_test", "register_causal_learn"]


def register_causal_learn(name: str = "depstat") -> None:
    """Register the test with causal-learn, whose searches then accept ``indep_test=name``.

    A search passes its extra keyword arguments, such as `rng`, to `ConditionalTester`. causal-learn
    requires a numpy array, so give categories as text in an array of dtype object.

    Parameters
    ----------
    name : str
        The name of the test.

    Examples
    --------
    >>> register_causal_learn()  # doctest: +SKIP
    >>> graph = pc(frame.to_numpy(), indep_test="depstat")  # doctest: +SKIP
    """
    from causallearn.utils.cit import register_ci_test

    from depstat.causal_learn_adapter import CausalLearnTest

    register_ci_test(name, CausalLearnTest)


class PgmpyTest:
    """Has the call signature and the result attributes of pgmpy's own tests."""

    def __init__(self, tester: ConditionalTester) -> None:
        self._tester = tester

    def is_independent(
        self, X: Any, Y: Any, Z: Iterable[Any] = (), significance_level: float = 0.05, **_: Any
    ) -> bool:
        self._last_query = str(X), str(Y), list(map(str, Z))  # pgmpy passes names, never positions
        self.p_value_ = self._tester(*self._last_query)
        return self.p_value_ >= significance_level

    def __call__(self, *arguments: Any, boolean: bool = True, **options: Any) -> Any:
        is_independent = self.is_independent(*arguments, **options)
        return is_independent if boolean else (self.effect_size_, self.p_value_)

    def run_test(self, X: Any, Y: Any, Z: Iterable[Any] = ()) -> tuple[float, float]:
        return self(X, Y, Z, boolean=False)

    @property
    def effect_size_(self) -> float:
        return self._tester._estimate_effect(*self._last_query)


def pgmpy_ci_test(data: Any, **options: Any) -> PgmpyTest:
    """Return a test of the columns of `data`, for the `ci_test` argument of pgmpy.

    Parameters
    ----------
    data : frame
        The frame that the search is fitted on. pgmpy does not pass it to a custom test. It may
        have missing values, which pgmpy refuses: search with
        ``PC(ci_test=pgmpy_ci_test(df)).fit(df.dropna())``, and each test uses its complete rows.
        In pgmpy 1.0, the call is ``PC(df).estimate(ci_test=pgmpy_ci_test(df))``.
    **options
        Passed to `ConditionalTester`.

    Returns
    -------
    callable
        It returns whether X and Y are independent given Z, at `significance_level`.

    Examples
    --------
    >>> test = pgmpy_ci_test({"a": range(100), "b": range(100)})
    >>> test("a", "b", [], significance_level=0.01)
    False
    """
    return PgmpyTest(ConditionalTester(data, **options))
