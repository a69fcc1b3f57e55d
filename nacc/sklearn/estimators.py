"""A regressor and a classifier that minimise `mean(loss(y, model(X, w))) + alpha * penalty(w)`."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from nacc.api import Circuit, data, input
from nacc.api.stand_ins import StandIns
from nacc.frontend import functions
from nacc.frontend.activations import softplus
from nacc.frontend.expression import Expression, as_expression
from nacc.frontend.special import huber
from nacc.ir.node import Array
from nacc.sklearn.rows import checked_weights, standard_rows
from nacc.streaming.blockwise import gather

Function = Callable[..., Any]
_PENALTIES: dict[str | None, Function] = {
    "l1": lambda w: abs(w).sum(),
    "l2": lambda w: (w**2).sum() / 2,
    None: lambda w: 0.0,
}


def _linear(features: Any, w: Any) -> Any:
    return features @ w[:-1] + w[-1]


def _log_loss(y: Expression, scores: Expression) -> Any:
    if scores.ndim == 1:
        return softplus(-y * scores)
    return functions.logsumexp(scores, 1) - (scores * y).sum(1)


def _hinge_loss(y: Expression, scores: Expression) -> Any:
    if scores.ndim == 1:
        return functions.relu(1 - y * scores)
    return (scores + (1 - y)).max(1) - (scores * y).sum(1)


def _chosen(kind: str, given: Any, named: Mapping[Any, Function]) -> Function:
    if callable(given):
        return StandIns(thorough=False).function(given)
    if not isinstance(given, str | None) or given not in named:
        raise ValueError(f"{kind} must be a function or one of {list(named)}, not {given!r}")
    return named[given]


class _CircuitEstimator(BaseEstimator):  # type: ignore[misc]
    _LOSSES: ClassVar[dict[str, Function]]

    def __init__(
        self,
        model: Function | None = None,
        *,
        loss: str | Function | None = None,
        penalty: str | Function | None = "l2",
        alpha: float = 1e-4,
        start: Any = None,
        lower: Any = None,
        upper: Any = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.model, self.loss, self.penalty, self.alpha = model, loss, penalty, alpha
        self.start, self.lower, self.upper, self.options = start, lower, upper, options

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _start(self, outputs: tuple[int, ...]) -> Any:
        if self.start is None and self.model is not None:
            raise ValueError("a model of your own needs a start, which gives its parameters' shape")
        if self.start is None:
            return np.zeros((self.n_features_in_ + 1, *outputs))
        return self.start(self.n_features_in_) if callable(self.start) else self.start

    def _fit(
        self,
        features: Any,
        targets: Any,
        weights: Any,
        outputs: tuple[int, ...],
        encode: Function,
    ) -> Self:
        """`encode(targets, ndim)` gives what the loss takes beside predictions of `ndim` axes."""
        if not 0 <= self.alpha < np.inf:
            raise ValueError(f"alpha must be finite and 0 or more, not {self.alpha!r}")
        features, targets, weights = standard_rows(
            features, targets, checked_weights(weights, len(targets))
        )
        start = self._start(outputs)
        first = None if self.start is None else start
        w = input("w", np.shape(start), lower=self.lower, upper=self.upper, start=first)
        model = _chosen("model", self.model, {None: _linear})
        prediction = as_expression(model(data("X", features), w))
        y = encode(targets, prediction.ndim)
        if prediction.node.shape != y.shape:
            raise ValueError(f"the model must give the shape {y.shape}, not {prediction.shape}")
        named: dict[Any, Function] = {None: next(iter(self._LOSSES.values())), **self._LOSSES}
        losses = as_expression(_chosen("loss", self.loss, named)(data("y", y), prediction))
        if losses.node.shape != weights.shape:
            raise ValueError("the loss must give one number for each row, and not their total")
        penalty = _chosen("penalty", self.penalty, _PENALTIES)(w if self.model else w[:-1])
        objective = losses @ data("weights", weights) + data("alpha", self.alpha) * penalty
        self.result_ = Circuit(objective, names={"w": w}).solve(**(self.options or {}))
        if not self.result_.success:
            warnings.warn(self.result_.message, ConvergenceWarning, stacklevel=3)
        self.parameters_ = self.result_.variables["w"]
        if self.model is None:
            self.coef_, self.intercept_ = self.parameters_[:-1].T, self.parameters_[-1]
        return self

    def _values(self, features: Any) -> Array:
        check_is_fitted(self)
        features = validate_data(self, features, accept_sparse="csr", dtype=float, reset=False)
        value = (self.model or _linear)(features, self.parameters_)
        return np.array(gather([value.node])[0] if isinstance(value, Expression) else value)


class CircuitRegressor(RegressorMixin, _CircuitEstimator):  # type: ignore[misc]
    """`model(X, w)` predicts a number for each row. The default is linear, with squared loss."""

    _LOSSES: ClassVar[dict[str, Function]] = {
        "squared_error": lambda y, prediction: (y - prediction) ** 2 / 2,
        "absolute_error": lambda y, prediction: abs(y - prediction),
        "huber": lambda y, prediction: huber(1.0, y - prediction),
    }

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=float, y_numeric=True)
        return self._fit(X, y.astype(np.float64), sample_weight, (), lambda targets, _: targets)

    def predict(self, X: Any) -> Array:
        return self._values(X)


class CircuitClassifier(ClassifierMixin, _CircuitEstimator):  # type: ignore[misc]
    """`model(X, w)` scores each class, or with two classes may give one score, for the second.

    The loss is given one-hot rows as y in the first case, and -1 or 1 in the other.
    """

    _LOSSES: ClassVar[dict[str, Function]] = {"log_loss": _log_loss, "hinge": _hinge_loss}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=float)
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        if (count := len(self.classes_)) < 2:
            raise ValueError("a classifier needs two classes or more, and y has one class")

        def encode(targets: Any, ndim: int) -> Any:
            return 2.0 * targets - 1 if ndim == 1 and count == 2 else np.eye(count)[targets]

        return self._fit(X, numbers, sample_weight, (count,) * (count > 2), encode)

    def decision_function(self, X: Any) -> Array:
        scores = self._values(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1:] == (2,) else scores

    def _class_scores(self, X: Any) -> Array:
        scores = self._values(X)
        return scores if scores.ndim == 2 else np.column_stack([np.zeros_like(scores), scores])

    def predict(self, X: Any) -> Any:
        winners = self._class_scores(X).argmax(1)
        return self.classes_[winners]

    @available_if(lambda self: self.loss in (None, "log_loss"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        return softmax(self._class_scores(X), axis=1)
