"""Text columns that hold quantities, dates or identifiers."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpuforest import CellError, load
from tests.support.models import KINDS, compute_r2, fit_estimator, make_estimator

pytestmark = pytest.mark.filterwarnings("error")
VALUES = np.random.default_rng(0).uniform(10, 99, 120).round(1)
QUANTITY_FORMATS = [
    *("{} mg", "{}°C", "{} €", "¥{}", "({})", "{:.0f}\N{NO-BREAK SPACE}700", "{:.0f}\N{NARROW NO-BREAK SPACE}700"),
    *("14:{:.0f}", "2:{:.0f} PM", "{:.0f}mg", "{:.0f} kg/m³", "USD {:.0f}", "R$ {}", "~{}", "≤ {}", "{} ± 0.2"),
    *("{}(3)", "pH {}", "\N{MINUS SIGN}{} K", "{:.0f} h 30 min", "-${}", "{} µmol per L"),
]


def fit_column(cells, **options):
    return fit_estimator("forest", pd.DataFrame({"x": cells}), VALUES, **options)


@pytest.mark.parametrize("template", QUANTITY_FORMATS)
def test_numbers_with_units_are_rejected_unless_listed(template):
    cells = [None, *map(template.format, VALUES[1:])]
    with pytest.raises(CellError) as error:
        fit_column(cells)
    assert (error.value.column, error.value.row) == ("x", 1)
    assert repr(cells[1]) in str(error.value)
    assert fit_column(cells, categorical_features=["x"]).schema_.kinds == ["category"]


def test_a_few_repeated_quantities_are_levels_with_a_warning():
    with pytest.warns(UserWarning, match="'x' has numbers such as '36 months'"):
        assert fit_column(["36 months", "60 months"] * 60).schema_.levels == [["36 months", "60 months"]]


@pytest.mark.filterwarnings("error")
def test_one_frequent_label_with_a_number_is_a_level():
    cells = ["<1H OCEAN", "<1H OCEAN", "<1H OCEAN", "INLAND", "NEAR BAY"] * 24
    assert fit_column(cells).schema_.kinds == ["category"]


@pytest.mark.parametrize(
    "levels",
    [
        ["1st", "2nd", "3rd"],
        ["18-25", "26-35", "65+"],
        ["1-butanol", "2-propanol", "water"],
        [f"site {number}" for number in range(30)],
        [f"{row}{seat}" for row in range(1, 6) for seat in "ABCDEF"],
        ["10-10-10", "20-20-20"],
    ],
)
def test_labels_that_contain_digits_are_levels(levels):
    assert fit_column(np.resize(levels, 120)).schema_.levels == [levels]


def test_dates_as_text_are_dates():
    days = pd.to_datetime(VALUES * 10, unit="D").round("D")
    expected = fit_column(days).predict(pd.DataFrame({"x": days}))
    for form in ("%Y-%m-%d", "%d %b %Y", "%Y-%m-%dT01:00:00+01:00"):
        table = pd.DataFrame({"x": days.strftime(form)})
        assert_array_equal(fit_column(table.x).predict(table), expected)
    with pytest.raises(CellError, match="ambiguous"):
        fit_column(days.strftime("%d/%m/%Y"))


@pytest.mark.parametrize(
    "make_id",
    [lambda i: f"S{i:04}", lambda i: "C" * i + "O", lambda i: f"Fe{i}O{i % 7}", lambda i: f"{i * 7919**3:x}z"],
)
@pytest.mark.parametrize("dtype", [object, "category"])
def test_identifiers_alone_are_an_error(make_id, dtype):
    with pytest.raises(ValueError, match="No feature remains after leaving out 'x'"):
        fit_column(pd.Series([make_id(index % 110) for index in range(120)], dtype=dtype))


@pytest.mark.parametrize("kind", KINDS)
def test_identifiers_are_left_out(kind):
    table = pd.DataFrame({"id": [f"S{index}" for index in range(120)], "dose": VALUES})
    with pytest.warns(UserWarning, match="Leaving out 'id'"):
        model = fit_estimator(kind, table, VALUES / 20)
    assert model.schema_.kinds == ["identifier", "number"]
    for other in (table.assign(id="new"), table[["dose"]], table.to_numpy()):
        assert_array_equal(pickle.loads(pickle.dumps(model)).predict(other), model.predict(table))


def test_new_identifiers_are_in_range_on_each_device(device, tmp_path):
    table = pd.DataFrame({"id": [f"S{index}" for index in range(40)], "dose": VALUES[:40]})
    with pytest.warns(UserWarning, match="Leaving out 'id'"):
        fit_estimator("forest", table, table.dose, device).save(tmp_path / "model")
    model = load(tmp_path / "model").set_params(device=device)
    assert not model.predict_uncertainty(table.assign(id="new")).out_of_range.any()
    assert compute_r2(model, table, table.dose) > 0.95
    assert model.feature_importances_.tolist() == [0, 1]


def test_one_error_lists_every_invalid_column():
    table = pd.DataFrame({"a": VALUES, "b": VALUES, "c": VALUES, "d": VALUES})
    invalid = table.assign(a=[*VALUES[:-1], "x"], c=[f"{value} mg" for value in VALUES], d=[[1]] * 120)
    with pytest.raises(CellError, match=r"'a', row 119: 'x'.*'c', row 1: .*'d', row 1: ") as error:
        make_estimator("forest").fit(invalid, VALUES, np.arange(120))
    assert [other.column for other in pickle.loads(pickle.dumps(error.value)).others] == ["c", "d"]
    with pytest.raises(CellError, match=r"'a', row 119.*'c', row 0.*'d', row 0"):
        fit_estimator("forest", table, VALUES).predict(invalid)
