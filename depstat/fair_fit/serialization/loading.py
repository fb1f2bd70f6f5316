"""Loading of saved models."""

import os
from typing import Any

from depstat import fair_fit
from depstat.fair_fit.serialization.schema import import_model
from depstat.fairness.fitting.model_files import read_model
from depstat.fairness.postprocessing.estimator import FairPostprocessor


def load(path: str | os.PathLike[str], *, model: Any = None) -> Any:
    """Read a model that `save` wrote, without running any code from the file.

    Parameters
    ----------
    path : str or path-like
        The model file.
    model : torch.nn.Module or estimator, optional
        Required if the file was saved from your own model, whose code it does not contain. For a
        module, pass one of the same architecture; a copy receives the saved weights. For a
        scikit-learn estimator, pass the fitted `estimator_`.

    Returns
    -------
    FairClassifier, FairRegressor, FairVAE or FairPostprocessor
        The fitted estimator, on the CPU.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> data = {"x": [0, 1] * 20, "y": ["no", "yes"] * 20, "group": list("aabb") * 10}
    >>> model = fair_fit.fit("y ~ x", data, sensitive="group", model="linear", strength=0)
    >>> with TemporaryDirectory() as directory:
    ...     model.save(f"{directory}/model.safetensors")
    ...     load(f"{directory}/model.safetensors").predict({"x": [1]}).tolist()
    ['yes']
    """
    document, arrays = read_model(path)
    if document["class"] == "FairPostprocessor":
        return FairPostprocessor.load(path, estimator=model)
    return import_model(document, arrays, fair_fit, model)
