"""Are two variables related, in any way, and how strongly?"""

from importlib.util import find_spec
from typing import Any

from depstat import datasets, integrations
from depstat.coefficients import chi2, dcor, dcov, hgr, rdc
from depstat.conditional_tester import ConditionalTester
from depstat.fairness import fairness_audit, make_fairness_scorer
from depstat.feature_selection import score_features, select_features
from depstat.graphs import graph_test
from depstat.independence import independence_test, maximal_correlation
from depstat.lags import screen_lags
from depstat.measures import HGR, HSIC, RDC, Adaptive, Chi2, DCov, Hoeffding, Pearson, Spearman, Xi
from depstat.pairwise import pairwise_test
from depstat.planning import AnalysisPlan
from depstat.power import PATTERNS, power_simulation, power_test, simulate
from depstat.results.audit import Audit, FairnessError
from depstat.results.correlation import MaximalCorrelation
from depstat.results.htest import HTest

__version__ = "0.3.0"
__all__ = [
    "HGR",
    "HSIC",
    "PATTERNS",
    "RDC",
    "Adaptive",
    "AnalysisPlan",
    "Audit",
    "Chi2",
    "ConditionalTester",
    "DCov",
    "FairnessError",
    "HTest",
    "Hoeffding",
    "MaximalCorrelation",
    "Pearson",
    "Spearman",
    "Xi",
    "chi2",
    "datasets",
    "dcor",
    "dcov",
    "fairness_audit",
    "graph_test",
    "hgr",
    "independence_test",
    "integrations",
    "make_fairness_scorer",
    "maximal_correlation",
    "pairwise_test",
    "power_simulation",
    "power_test",
    "rdc",
    "score_features",
    "screen_lags",
    "select_features",
    "simulate",
]


def __dir__() -> list[str]:
    return sorted([*globals(), "FairPostprocessor"])


def __getattr__(name: str) -> Any:
    # It is not in `__all__`, because scikit-learn is optional and slow to import.
    if name != "FairPostprocessor":
        raise AttributeError(f"module 'depstat' has no attribute {name!r}")
    if not find_spec("sklearn"):
        raise ImportError(
            "FairPostprocessor requires scikit-learn. Install depstat's `repair` extra."
        )
    from depstat.fairness.postprocessing.estimator import FairPostprocessor

    return FairPostprocessor
