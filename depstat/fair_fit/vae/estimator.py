"""FairDisCo (Liu et al. 2022): a representation that is independent of sensitive groups."""

import copy
import math
from collections.abc import Sequence
from typing import Any, Self, override

import numpy as np
import pandas as pd
import torch
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from depstat.backend import FloatArray, Seed, iter_chunks
from depstat.data.containers import NamedColumns, check_aligned, split_columns
from depstat.fair_fit.estimators.base import FairEstimator, TrainingData, split_sensitive_features
from depstat.fair_fit.options import check_number
from depstat.fair_fit.preprocessing.encoders import CategoricalEncoder, Encoder, NumericEncoder
from depstat.fair_fit.preprocessing.features import encode_features, read_features
from depstat.fair_fit.probes import check_groups
from depstat.fair_fit.training.devices import CPU, select_inference_device
from depstat.fair_fit.training.global_state import use_standard_settings
from depstat.fair_fit.vae import inputs
from depstat.fair_fit.vae.autoencoder import Autoencoder
from depstat.fair_fit.vae.likelihoods import is_embedding
from depstat.fair_fit.vae.noise import (
    draw_keyed_noise,
    has_duplicate_rows,
    has_named_index,
    read_row_ids,
)
from depstat.fair_fit.vae.training import MAX_ALIGNMENT_ROWS, train_autoencoder
from depstat.fairness.labels import has_groups
from depstat.fairness.verdicts import get_worst_verdict
from depstat.results.model_summary import ModelSummary, format_row_counts
from depstat.validation import as_generator, check_count, warn_caller

DEFAULT_CODE_WIDTH = 8
EMBEDDING_CODE_WIDTH = 16
MAX_JOINT_GROUPS = 1000


class FairVAE(ClassNamePrefixFeaturesOutMixin, TransformerMixin, FairEstimator):
    """A variational autoencoder whose codes do not reveal sensitive attributes.

    Independent draws of one row would average to its posterior mean, which reveals the groups, so
    `transform` derives the noise from the row and a secret key. The key is never saved. Each
    process creates its own, unless the environment variable DEPSTAT_NOISE_KEY supplies one. If the
    training features have repeated rows, `transform` requires an identifier of each row.

    Parameters
    ----------
    n_components : int, optional
        The number of dimensions of the code. The default is 8, or 16 for an embedding, or given
        `y` as many as predicting it requires: 1 for numbers or two classes.
    max_auc : float
        The limit on the AUC with which gradient boosting separates any group from the rest, on
        validation rows. Training adapts the strength of the penalty to it, and warns if it fails.
    max_r2 : float
        The same limit on the R-squared of a continuous attribute. 0.01 is a correlation of 0.1.
    beta : float, optional
        Train as Liu et al. (2022) do instead: on the evidence lower bound, plus this multiple of
        `DensityPenalty`.
    sensitive : column name or list of names, optional
        The columns of X that are sensitive attributes, as an alternative to `sensitive_features`.
    requires_attribute : bool
        Whether the encoder receives the attributes, which removes them at a lower cost. With False,
        `transform` needs only X.
    hidden : sequence of int
        The widths of the encoder's dense layers. The decoder has them in reverse order.
    batch_size : int
        The maximum number of rows in a batch. A batch has at most 256 images.
    learning_rate : float
        The learning rate of Adam, which is divided by 3 for images.
    max_epochs : int, optional
        The number of epochs, which is doubled while the limit is violated. The default depends on
        the number of rows.
    validation_fraction : float
        The fraction of rows, up to 30,000 rows, held out for the probe and for early stopping. It
        may be 0 if `beta` is set.
    device : "auto", str or torch.device
        The device to train on, as for `FairClassifier`.
    random_state : int, Generator or RandomState, optional
        The seed of training. It has no effect on the noise of `transform`.
    progress : bool
        Whether to show a progress bar after two seconds.

    Attributes
    ----------
    leakage_ : list of dict
        For each attribute, the probe's AUC for the most predictable group or its R-squared, and
        any verdict.
    metrics_ : dict
        "retained" is the share of the input's variance that the decoder recovers from the codes.
    n_components_ : int
        The number of dimensions of the code.
    strength_ : float
        The strength of the penalty at which the model was trained.
    n_dropped_ : int
        The number of rows dropped for a missing target or attribute.

    Examples
    --------
    >>> group = np.arange(400) % 2
    >>> X = np.random.default_rng(0).normal(size=(400, 3)) + group[:, None]
    >>> vae = FairVAE(2, beta=100, max_epochs=20).fit(X, sensitive_features=group)
    >>> vae.transform(X, sensitive_features=group).shape
    (400, 2)
    """

    leakage_: list[dict[str, Any]]
    metrics_: dict[str, float]
    strength_: float

    def __init__(
        self,
        n_components: int | None = None,
        *,
        max_auc: float = 0.52,
        max_r2: float = 0.01,
        beta: float | None = None,
        sensitive: Any = None,
        requires_attribute: bool = True,
        hidden: Sequence[int] = (128, 64),
        batch_size: int = 512,
        learning_rate: float = 5e-3,
        max_epochs: int | None = None,
        validation_fraction: float = 0.25,
        device: Any = "auto",
        random_state: Any = None,
        progress: bool = True,
    ) -> None:
        self.n_components = n_components
        self.max_auc = max_auc
        self.max_r2 = max_r2
        self.beta = beta
        self.sensitive = sensitive
        self.requires_attribute = requires_attribute
        self.hidden = hidden
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.max_epochs = max_epochs
        self.validation_fraction = validation_fraction
        self.device = device
        self.random_state = random_state
        self.progress = progress

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def fit(
        self,
        X: Any,
        y: Any = None,
        sensitive_features: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> Self:
        """Fit the model. Rows with a missing `y` or attribute are dropped and counted.

        Parameters
        ----------
        X : frame or array_like
            A table, or images of shape (n, height, width) or (n, channels, height, width) with
            pixels from 0 to 1.
        y : array_like of shape (n,), optional
            Labels or values. If given, the code keeps only the information that predicts them.
        sensitive_features : array_like, series or frame, optional
            One column for each attribute, of groups or of numbers.
        sample_weight : array_like of shape (n,), optional
            The weights of the rows, in proportion to which they are sampled.
        groups : array_like of shape (n,), optional
            Cluster labels. The rows of a cluster are held out together.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> X, group = np.eye(4), list("abba")
        >>> FairVAE(beta=1, max_epochs=2).fit(X, sensitive_features=group).n_components_
        8
        """
        rng = self._start_fit()
        self._check_options()
        self.image_shape_ = list(X.shape[1:]) if inputs.is_image_batch(X) else None
        if self.image_shape_:
            features, raw_columns = inputs.read_images(X, self.image_shape_)
            self.encoders_ = []
        else:
            raw_columns = read_features(X)
            features = self._fit_features(X, raw_columns, is_invertible=True)
        data = self._read_training_data(raw_columns, y, sensitive_features, sample_weight, groups)
        self._fit_conditioning(data)
        self.has_duplicate_rows_ = has_duplicate_rows(features[:MAX_ALIGNMENT_ROWS])
        stratify = data.attributes[0] if data.attributes else None
        training, validation = data.hold_out_rows(None, stratify, self.validation_fraction, rng)
        self.n_rows_ = [len(training), len(validation)]
        if data.weights is not None:  # a systematic resample, which repeats as few rows as possible
            ends = np.cumsum(data.weights[training])
            positions = (np.arange(len(ends)) + 0.5) * ends[-1] / len(ends)
            training = rng.permutation(training[np.searchsorted(ends, positions)])
        notes = train_autoencoder(self, features, data, training, validation, rng)
        if not data.attributes:
            notes.append(
                "No sensitive attribute was given, so the codes are not protected. Pass "
                "`sensitive_features=` to `fit`, or set `sensitive=`."
            )
        for note in notes:
            warn_caller(note)
        return self

    def transform(
        self, X: Any, sensitive_features: Any = None, rng: Seed = None, row_ids: Any = None
    ) -> FloatArray:
        """Draw a code for each row.

        Parameters
        ----------
        X : frame or array_like
            Rows or images, as in `fit`.
        sensitive_features : array_like, series or frame, optional
            The attributes of the rows. They are required unless `sensitive` names columns of X, or
            `requires_attribute` is False.
        rng : int, Generator or None
            With None, a row gets the same code in every call. A seed replaces the keyed noise, for
            experiments only: anyone who knows or guesses it can subtract the noise.
        row_ids : array_like of shape (n,), optional
            A permanent identifier of each row, never its position in the batch. The default is
            the index of X, if it has a name. It is required if over 0.5% of the rows in `fit` were
            duplicates, and is otherwise ignored, because the values identify a row.

        Returns
        -------
        ndarray of shape (n, n_components)
            One sample from each row's posterior.

        Examples
        --------
        >>> X, group = np.eye(4), list("abba")
        >>> vae = FairVAE(2, beta=1, max_epochs=2).fit(X, sensitive_features=group)
        >>> vae.transform(X, group).shape
        (4, 2)
        """
        check_is_fitted(self)
        if self.image_shape_:
            features, raw_columns = inputs.read_images(X, self.image_shape_)
        else:
            raw_columns = self._match_columns(X)
            features = encode_features(self.encoders_, raw_columns)
        groups = torch.zeros(len(features), 0, dtype=torch.float64, device=CPU)
        if self.requires_attribute:
            groups = self._encode_groups(raw_columns, sensitive_features)
        device = select_inference_device(self.device, len(features))
        module = self.module_ if device == CPU else copy.deepcopy(self.module_).to(device)
        tensor = torch.from_numpy(features).to(device, torch.float64)
        if rng is None:
            ids = read_row_ids(row_ids, X, raw_columns) if self.has_duplicate_rows_ else None
            parts = [features, groups.numpy()]
            noise = draw_keyed_noise(self.module_, parts, ids, self.n_components_)
        else:
            noise = as_generator(rng).standard_normal((len(features), self.n_components_))
        return module.draw_codes(tensor, groups.to(device), noise)

    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        sensitive_features: Any = None,
        rng: Seed = None,
        row_ids: Any = None,
        **fit_params: Any,
    ) -> FloatArray:
        """Fit the model, and draw a code for each row.

        Parameters
        ----------
        X : frame or array_like
            Rows or images, as in `fit`.
        y : array_like of shape (n,), optional
            Labels or values, as in `fit`.
        sensitive_features : array_like, series or frame, optional
            One column for each attribute.
        rng : int, Generator or None
            The seed of the noise, as in `transform`.
        row_ids : array_like of shape (n,), optional
            As in `transform`. A new model has released no codes, so the default is any unique
            index of X, or else the positions.
        **fit_params
            `sample_weight` and `groups`, as in `fit`.

        Returns
        -------
        ndarray of shape (n, n_components)
            One sample from each row's posterior.

        Examples
        --------
        >>> FairVAE(2, beta=1, max_epochs=2).fit_transform(np.eye(4), None, list("abba")).shape
        (4, 2)
        """
        self.fit(X, y, sensitive_features, **fit_params)
        if row_ids is None and self.has_duplicate_rows_ and not has_named_index(X):
            if isinstance(X, pd.DataFrame) and X.index.is_unique:
                row_ids = X.index
            else:
                row_ids = np.arange(
                    X.shape[0] if hasattr(X, "shape") else len(read_features(X)[0][1])
                )
        return self.transform(X, sensitive_features, rng, row_ids)

    def inverse_transform(self, z: Any, sensitive_features: Any = None) -> Any:
        """Decode codes into their most probable rows or images, in any group.

        Parameters
        ----------
        z : array_like of shape (n, n_components)
            Codes from `transform`.
        sensitive_features : label, array_like, series or frame
            The groups to decode into. A single label applies to every row.

        Returns
        -------
        pandas.DataFrame or ndarray
            A frame if the model was fitted on one, and otherwise an array.

        Examples
        --------
        >>> vae = FairVAE(2, beta=1, max_epochs=2).fit(np.eye(4), None, list("abba"))
        >>> vae.inverse_transform([[0.0, 0.0]], "b").shape
        (1, 4)
        """
        check_is_fitted(self)
        codes = inputs.read_codes(z, self.n_components_)
        if sensitive_features is None and self.group_encoders_:
            raise ValueError("`sensitive_features` is None. Give the groups to decode into.")
        groups = self._encode_groups(split_columns(codes[:, 0], "z"), sensitive_features)
        latents = self.module_.align_codes(torch.from_numpy(codes), groups, inverse=True)
        chunks = iter_chunks(len(codes), 256)
        with torch.no_grad():
            outputs = torch.cat([self.module_.decode_codes(latents[c], groups[c]) for c in chunks])
        if self.image_shape_:
            return outputs.sigmoid().reshape(-1, *self.image_shape_).numpy()
        blocks = outputs.split([encoder.width for encoder in self.encoders_], 1)
        pairs = zip(self.encoders_, blocks, strict=True)
        frame = pd.DataFrame({e.name: e.decode_outputs(block.numpy()) for e, block in pairs})
        return frame if hasattr(self, "feature_names_in_") else frame.to_numpy()

    def summary(self) -> ModelSummary:
        """Describe the fit, and what a probe predicts from the codes of the validation rows.

        Returns
        -------
        ModelSummary
            A printable result with a `verdict` and a `tidy` method. For a target of two classes,
            it includes the probe's AUC for that target.

        Examples
        --------
        >>> vae = FairVAE(2, beta=1, max_epochs=2).fit(np.eye(16), None, list("ab") * 8)
        >>> vae.summary().tidy().attribute.tolist()
        ['sensitive_features']
        """
        check_is_fitted(self)
        limit = f"max_auc = {self.max_auc:g}" if self.beta is None else f"beta = {self.beta:g}"
        lines = [f"Code: {self.n_components_} dimensions, {limit}, strength {self.strength_:.4g}"]
        if self.n_rows_:
            lines.append(format_row_counts(self.n_rows_[0], self.n_rows_[1], self.n_dropped_))
        lines.append("auc: of a probe for the most predictable group; 0.5 means no leakage")
        if any("r2" in record for record in self.leakage_):
            lines.append(
                f"r2: of a probe for a continuous attribute, with max_r2 = {self.max_r2:g}"
            )
        return ModelSummary(
            title="FairVAE",
            verdict=get_worst_verdict(record.get("verdict") for record in self.leakage_),
            lines=lines,
            records=self.leakage_,
            metrics=self.metrics_,
            baselines={},
            audit_function="leakage_report",
            settings={"strength": self.strength_},
        )

    def _check_options(self) -> None:
        if self.n_components is not None:
            check_count("n_components", self.n_components, 1, 1000)
        check_number("max_auc", self.max_auc, 0.501, 1)
        check_number("max_r2", self.max_r2, 1e-4, 1)
        if self.beta is not None:
            check_number("beta", self.beta, 0, 1e300)
        elif not self.validation_fraction:
            raise ValueError(
                f"`max_auc={self.max_auc}` requires `validation_fraction > 0`; got 0. Increase "
                "`validation_fraction` or set `beta`."
            )

    def _fit_conditioning(self, data: TrainingData) -> None:
        """Fit the encoders of the groups and the target, and choose the width of the code."""
        grouped = list(filter(has_groups, data.attributes))
        for attribute in grouped:
            check_groups(attribute)
        if self.beta is not None and len(grouped) < len(data.attributes):
            raise ValueError(
                "`beta` weighs the penalty of Liu et al. (2022), which supports groups only. Omit "
                "it for a continuous attribute."
            )
        joint_count = math.prod(attribute.n_levels for attribute in grouped)
        if joint_count > MAX_JOINT_GROUPS:
            raise ValueError(
                f"The sensitive attributes combine into {joint_count:,} groups; the limit is "
                f"{MAX_JOINT_GROUPS:,}. Merge rare groups, or use fewer attributes."
            )
        missing = np.zeros(len(data.indices), dtype=bool)
        self.group_encoders_ = [
            (CategoricalEncoder if has_groups(a) else NumericEncoder).fit_column(a, missing)
            for a in data.attributes
        ]
        self.is_embedding_ = self.beta is None and is_embedding(self.encoders_)
        self.target_encoder_: Encoder | None = None
        default_width = EMBEDDING_CODE_WIDTH if self.is_embedding_ else DEFAULT_CODE_WIDTH
        if data.target:
            encoder_type = CategoricalEncoder if has_groups(data.target) else NumericEncoder
            self.target_encoder_ = encoder_type.fit_column(data.target, missing)
            if self.beta is None:
                default_width = min(default_width, max(1, self.target_encoder_.width - 1))
        self.n_components_: int = int(self.n_components or default_width)

    def _build_module(self, generator: torch.Generator) -> Autoencoder:
        return Autoencoder(
            encoders=self.encoders_,
            image_shape=self.image_shape_,
            attribute_encoders=self.group_encoders_,
            requires_attribute=self.requires_attribute,
            is_embedding=self.is_embedding_,
            code_width=self.n_components_,
            hidden=self.hidden,
            target_encoder=self.target_encoder_,
            generator=generator,
        )

    @override
    def _restore_module(self, state: dict[str, Tensor]) -> None:
        with use_standard_settings(CPU):
            self.module_ = self._build_module(torch.Generator(CPU)).double().eval()
        self.module_.load_state_dict(state)

    def _encode_groups(self, raw_columns: NamedColumns, sensitive_features: Any) -> Tensor:
        """Return the one-hot groups of the rows of `raw_columns`. A scalar applies to every row."""
        row_count = len(raw_columns[0][1])
        if np.isscalar(sensitive_features):
            sensitive_features = [sensitive_features] * row_count
        attributes = split_sensitive_features(sensitive_features)
        if len(attributes) < len(self.group_encoders_):
            attributes = self._collect_attributes(raw_columns, sensitive_features)
        check_aligned(raw_columns[:1] + attributes)
        groups = inputs.encode_groups(self.group_encoders_, attributes, row_count)
        return torch.from_numpy(groups).double()
