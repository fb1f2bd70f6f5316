"""The docstring sections that the classifier and the regressor share."""

PARAMETERS = """Parameters
    ----------
    model : {"mlp", "linear", "boosting"}, torch.nn.Module or estimator
        The scores of "mlp", "boosting" or a scikit-learn estimator go to a solver, which assigns
        the most accurate levels that meet the limits. A pipeline receives the columns of X, and
        any other estimator the encoded features. "linear" and a module are trained on a penalized
        loss. A module is copied. It receives standardized numbers and one-hot categories, and must
        return logits or unbounded values.
    criterion : {"demographic_parity", "equalized_odds", "equal_opportunity"}
        The definition of fairness.
    penalty : str or measure, optional
        A differentiable measure of dependence, as for `Penalty`. It replaces the solver by gradient
        descent on the penalized loss, where the default measure is "adaptive".
    max_dependence : float or dict
        The limit on the maximal correlation of the score with each attribute and subgroup, as
        `fairness_audit` measures it on validation rows.
    min_ratio : float or None
        The four-fifths rule of `fairness_audit`, which the search also enforces.
    intersections : int
        The largest number of attributes in an intersection that the search constrains.
    strength : float, optional
        A fixed multiple of the penalty to add to the cross-entropy or the mean squared error: the
        lambda of Mary et al. (2019). It replaces the limits and the solver.
    sensitive : column name or list of names, optional
        The columns of X that are sensitive attributes. They are excluded from the features, so
        `predict` does not require them.
    pos_label : object, optional
        The favorable class, for equal opportunity. It defaults to 1 for 0/1 and boolean labels.
    hidden : sequence of int
        The widths of the hidden layers of "mlp".
    batch_size : int
        The maximum number of rows in a batch. For small ones, the penalty draws 4,096 rows.
    learning_rate : float
        The learning rate of AdamW.
    weight_decay : float
        The weight decay of AdamW.
    max_epochs : int, optional
        The number of epochs. Under a penalty, it is doubled while the limit is violated. The
        default depends on the number of rows.
    validation_fraction : float
        The fraction of rows, up to 30,000 rows, held out for the limit and for early stopping. It
        may be 0 if `strength` is set.
    device : "auto", str or torch.device
        The device to train on. "auto" selects CUDA if it is available and the fit is large. The
        fitted model is stored on the CPU.
    random_state : int, Generator or RandomState, optional
        The seed of the split, the initial weights and the batches.
    progress : bool
        Whether to show a progress bar after two seconds."""

DECISION_PARAMETERS = """threshold : float, optional
        The probability of `pos_label`, or of the second class, from which it is predicted. The
        limits then apply to the decisions only.
    max_gap : dict, optional
        Limits on the difference between any two groups in the "selection_rate", "tpr" or "fpr" of
        the decisions. They replace `criterion`, `max_dependence` and `min_ratio`."""

ATTRIBUTES = """Attributes
    ----------
    module_ : torch.nn.Module
        The fitted network, which takes encoded features.
    strength_ : float
        The strength of the penalty, which is 0 if the unconstrained model meets the limits.
    metrics_ : dict
        The predictive performance on the validation rows.
    baselines_ : dict
        The same for an "unconstrained" model and a "constant" one.
    estimator_ : estimator or None
        The fitted copy of `model`, if that is a scikit-learn estimator.
    dependence_ : list of dict
        For each attribute and intersection, the maximal correlation and any verdict.
    n_rows_ : list of int
        The numbers of training rows and validation rows.
    n_dropped_ : int
        The number of rows dropped for a missing target or attribute.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of str
        The column names, if X was a frame."""
