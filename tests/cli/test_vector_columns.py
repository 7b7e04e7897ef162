"""A Parquet column of packed bits, or of lists of numbers, holds many features."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpuforest

BITS = np.random.default_rng(0).integers(0, 2, (60, 24), np.uint8)
DOSE = np.linspace(0, 1, 60)
Y = BITS[:, 0] + 2.0 * BITS[:, 23] + DOSE
PACKED = [row.tobytes() for row in np.packbits(BITS, axis=1)]
COLUMNS = {
    "fixed_size_binary": pa.array(PACKED, pa.binary(3)),
    "binary": pa.array(PACKED),
    "fixed_size_list": pa.array(BITS.tolist(), pa.list_(pa.float32(), 24)),
    "list": pa.array(BITS.astype(bool).tolist()),
}
FIT = "fit train.parquet -o fitted --target y --device cpu --n-estimators 32 --max-features 8 --novelty true"


def fit_forest(X):
    return gpuforest.RandomForestRegressor(32, max_features=8, novelty=True, device="cpu", random_state=0).fit(X, Y)


@pytest.mark.parametrize("column_type", COLUMNS)
@pytest.mark.parametrize("has_dose", [False, True])
def test_a_vector_column_gives_the_model_of_its_elements(shell, column_type, has_dose):
    pq.write_table(pa.table({"fp": COLUMNS[column_type], "dose": DOSE, "y": Y}), "train.parquet", row_group_size=25)
    shell.run(FIT + " --ignore dose" * (not has_dose))
    assert gpuforest.load("fitted").schema_.names[23] == "fp[23]"
    X = np.column_stack([BITS, DOSE]) if has_dose else BITS
    expected, result = fit_forest(X).predict_uncertainty(X), shell.predict("train.parquet", "--keep y", "fitted")
    for name in ("mean", "std_obs", "novelty"):
        np.testing.assert_allclose(result[name], getattr(expected, name))
    np.testing.assert_array_equal(result.y, Y)


def test_bytes_are_bits_unless_they_are_printable_text(shell):
    ascii_bits = [row.tobytes() for row in np.packbits(BITS, axis=1) & 127]
    pq.write_table(pa.table({"solvent": [b"water", b"oil"] * 30, "fp": ascii_bits, "y": Y}), "train.parquet")
    shell.run(FIT)
    assert gpuforest.load("fitted").schema_.kinds == ["category"] + ["number"] * 24


def test_feature_names_the_bits_of_a_model_from_python(shell):
    forest = fit_forest(gpuforest.PackedBits(np.packbits(BITS, axis=1), 21))
    forest.save("fitted")
    pq.write_table(pa.table({"fp": COLUMNS["binary"]}), "new.parquet")
    np.testing.assert_allclose(
        shell.predict("new.parquet", "--feature fp", "fitted")["mean"], forest.predict(BITS[:, :21])
    )
    shell.run("screen fitted new.parquet -o top.parquet --feature fp --top 3 --device cpu")
    assert (
        pq.read_table("top.parquet")["row"].to_numpy() - 1 == gpuforest.screen(forest, BITS[:, :21], k=3).rows
    ).all()
    assert "'fp' holds binary, which only Parquet" in shell.get_error(
        "predict fitted new.parquet -o out.csv --feature fp --keep fp --device cpu"
    )
    pq.write_table(pa.table({"fp": COLUMNS["binary"][:0]}), "new.parquet")
    assert shell.predict("new.parquet", "--feature fp", "fitted").empty


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*PACKED[:7], b"\xff", *PACKED[8:]], "row 8, column 'fp': every cell must have 3 bytes of packed bits; got 1"),
        ([*PACKED[:7], None, *PACKED[8:]], "row 8, column 'fp': every cell must have 3 bytes of packed bits; got 0"),
        ([[1.0, 2.0]] * 59 + [[1.0]], "row 60, column 'fp': every cell must have 2 elements; got 1"),
        ([["a"]] * 60, "packed bits or lists of numbers"),
        ([[]] * 60, "must not be empty"),
    ],
)
def test_an_invalid_cell_is_located(shell, cells, message):
    pq.write_table(pa.table({"fp": cells, "y": Y}), "train.parquet")
    assert message in shell.get_error(FIT)


def test_a_classifier_reports_novelty_and_the_bits_that_are_out_of_range(shell):
    packed = np.packbits(BITS & (np.arange(24) != 9), axis=1)
    pq.write_table(pa.table({"fp": [row.tobytes() for row in packed], "y": Y > 1.5}), "train.parquet")
    shell.run(f"{FIT} --model forest-classifier")
    pq.write_table(pa.table({"fp": PACKED}), "new.parquet")
    assert f"'fp[9]' in {BITS[:, 9].sum()} row(s)" in shell.run(
        "predict fitted new.parquet -o out.parquet --device cpu"
    )
    result = pq.read_table("out.parquet")
    np.testing.assert_array_equal(result["out_of_range"], BITS[:, 9])
    expected = gpuforest.load("fitted").predict_novelty(BITS)
    np.testing.assert_array_equal(result["novelty"], expected)
