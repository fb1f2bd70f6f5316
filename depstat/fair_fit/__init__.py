"""Models and representations that do not depend on sensitive attributes."""

from importlib.util import find_spec

if missing_packages := [
    name for name in ("torch", "sklearn", "safetensors") if not find_spec(name)
]:
    raise ImportError(
        f"depstat.fair_fit requires {', '.join(missing_packages)}. Install depstat with its "
        '`fair` extra: pip install ".[fair]" in a clone.'
    )

from depstat.fair_fit.estimators.classifier import FairClassifier
from depstat.fair_fit.estimators.formula import fit
from depstat.fair_fit.estimators.regressor import FairRegressor
from depstat.fair_fit.front import tradeoff
from depstat.fair_fit.leakage import leakage_report
from depstat.fair_fit.penalties.kl import KL
from depstat.fair_fit.penalties.mixtures import DensityPenalty, MMDPenalty
from depstat.fair_fit.penalties.penalty import Penalty
from depstat.fair_fit.serialization.loading import load
from depstat.fair_fit.vae.estimator import FairVAE

__all__ = [
    "KL",
    "DensityPenalty",
    "FairClassifier",
    "FairRegressor",
    "FairVAE",
    "MMDPenalty",
    "Penalty",
    "fit",
    "leakage_report",
    "load",
    "tradeoff",
]
