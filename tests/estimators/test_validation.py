import pytest

from tests.support.models import (
    KINDS,
    make_estimator,
    make_regression_data,
)


@pytest.mark.parametrize(
    ("kind", "name"), [(k, name) for k in KINDS for name in make_estimator(k).get_params(deep=False)]
)
def test_invalid_parameter_is_named_in_the_error(kind, name):
    X, y, _ = make_regression_data(20)
    for value in ("nonsense", -1.5):
        with pytest.raises(ValueError, match=rf"^{name} must be .+; got {value!r}"):
            make_estimator(kind).set_params(**{name: value}).fit(X, y > 2)
