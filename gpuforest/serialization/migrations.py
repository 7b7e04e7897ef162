"""The format version, and the migrations from earlier versions. Model files and pickles share both."""

from collections.abc import Callable

from gpuforest.errors import ModelFileError
from gpuforest.serialization import format_1
from gpuforest.serialization.format_1 import Fields

FORMAT_VERSION = 2

REPLACED_RECORDS = {(1, "Calibration"), (1, "Intervals")}
"""These have no class any more. The migration of the record that holds one receives its `Fields`."""

MIGRATIONS: dict[tuple[int, str], Callable[[Fields], Fields]] = {
    (1, "Boosted"): format_1.migrate_boosted_rounds,
    (1, "BoostedMembers"): format_1.migrate_boosted_trees,
    (1, "BoostingModel"): format_1.migrate_boosting_model,
    (1, "ClassificationModel"): format_1.migrate_classification_model,
    (1, "RegressionModel"): format_1.migrate_regression_model,
}
"""`MIGRATIONS[version, name]` converts the fields of the record with that stored name to `version + 1`."""


def parse_version(version: object, source: str) -> int:
    """Return `version` as an integer. Raise if it is not a version that this release reads."""
    if str(version) not in map(str, range(1, FORMAT_VERSION + 1)):
        raise ModelFileError(
            f"{source} has format version {version}, and this gpuforest reads versions up to {FORMAT_VERSION}. "
            "A newer format requires a newer gpuforest."
        )
    return int(str(version))


def migrate_fields(record_name: str, fields: Fields, version: int) -> Fields:
    """Convert `fields` from `version` to `FORMAT_VERSION`."""
    for source_version in range(version, FORMAT_VERSION):
        if migration := MIGRATIONS.get((source_version, record_name)):
            fields = migration(fields)
    return fields
