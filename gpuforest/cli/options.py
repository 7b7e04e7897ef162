"""Options that several commands share, and the records that carry them."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, NamedTuple

from typer import Argument, Option


class Dialect(NamedTuple):
    """How to read an input file."""

    encoding: str
    decimal_comma: bool
    date_format: str | None
    sheet: str | None


class ModelKind(StrEnum):
    AUTO = "auto"
    AUTO_CLASSIFIER = "auto-classifier"
    FOREST = "forest"
    FOREST_CLASSIFIER = "forest-classifier"
    BOOSTING = "boosting"
    BOOSTING_CLASSIFIER = "boosting-classifier"
    BAGGING = "bagging"


class ColumnRoles(NamedTuple):
    """The columns of a training file that have a role other than a feature of inferred type."""

    targets: list[str]
    groups: str | None
    weights: str | None
    ignored: list[str]
    categorical: list[str]
    increasing: list[str]
    decreasing: list[str]


class PredictionJob(NamedTuple):
    """The options that `gpuforest predict` and `gpuforest screen` share."""

    model: Path
    input: Path
    output: Path
    keep: list[str]
    features: list[str]
    coverage: float
    device: str
    n_jobs: int | None
    dialect: Dialect


ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file from `gpuforest fit` or `model.save`.")]
_TABLE_FORMATS = "CSV or TSV, plain or .gz; a workbook; Parquet; or a directory of Parquet files."
TrainingFile = Annotated[Path, Argument(metavar="TRAIN", help=_TABLE_FORMATS)]
InputFile = Annotated[Path, Argument(metavar="INPUT", help=_TABLE_FORMATS)]
OutputFile = Annotated[Path, Option("--output", "-o", help="Ends in .csv, .tsv, .csv.gz, .tsv.gz or .parquet.")]
Keep = Annotated[list[str] | None, Option(metavar="COLUMN", help="Copy this column to the output. Repeatable.")]
Features = Annotated[
    list[str] | None,
    Option("--feature", metavar="COLUMN", help="The file's name for each of the model's columns, in their order."),
]
Coverage = Annotated[float, Option(help="The probability that a new observation is between `lower` and `upper`.")]
Quantiles = Annotated[
    str | None, Option(metavar="LEVELS", help="Also write these quantiles of a new observation, such as 0.1,0.5,0.9.")
]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Threads = Annotated[int | None, Option(help="Number of CPU threads; by default all cores.")]
Encoding = Annotated[str, Option(help="Encoding of a text file, such as cp1252 or utf-16.")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook; by default the first.")]
DecimalComma = Annotated[bool, Option("--decimal-comma", help="Parse 0,5 as 0.5.")]
DateFormat = Annotated[str | None, Option(metavar="FORMAT", help="For dates such as 01/02/2020: %d/%m/%Y or %m/%d/%Y.")]
