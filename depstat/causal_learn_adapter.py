"""The test class for causal-learn. It is in a module of its own so that graphs can be pickled."""

from collections.abc import Iterable
from typing import Any

from causallearn.utils.cit import CIT_Base

from depstat.conditional_tester import ConditionalTester


class CausalLearnTest(CIT_Base):
    def __init__(self, data: Any, cache_path: str | None = None, **options: Any) -> None:
        super().__init__(data, cache_path)
        self.check_cache_method_consistent("depstat", str(options.get("method", "adaptive")))
        self._tester = ConditionalTester(data, **options)

    def __call__(self, x: int, y: int, condition_set: Iterable[int] | None = None) -> float:
        *_, conditions, key = self.get_formatted_XYZ_and_cachekey(x, y, condition_set)
        if key not in self.pvalue_cache:
            self.pvalue_cache[key] = float(self._tester(x, y, conditions))
        return self.pvalue_cache[key]
