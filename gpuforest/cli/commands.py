"""The commands and their options. Each imports its implementation when it runs, so that `--help` is fast."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option, Typer

from gpuforest import __version__
from gpuforest.cli import options
from gpuforest.cli.messages import report_errors
from gpuforest.cli.options import ColumnRoles, Dialect, ModelKind, PredictionJob

app = Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"gpuforest {__version__}")
        raise Exit


@app.callback()
def main(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version and exit.")] = False,
) -> None:
    """Tree ensembles with calibrated error bars, on CUDA or the CPU."""


def _column_option(description: str) -> Any:
    return Option(metavar="COLUMN", help=description)


def _parameter_option(metavar: str, description: str) -> Any:
    return Option(metavar=metavar, help=description, callback=_record_parameter)


def _record_parameter(context: Context, parameter: Any, text: str | None) -> None:
    """Record the text of an estimator's parameter. The estimator validates it."""
    if text is not None:
        context.meta.setdefault("parameters", {})[parameter.name] = text


@app.command()
def fit(
    context: Context,
    train: options.TrainingFile,
    target: Annotated[list[str], _column_option("The column to predict. Repeatable for several targets.")],
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    model: Annotated[ModelKind, Option(help="The kind of model.")] = ModelKind.FOREST,
    groups: Annotated[str | None, _column_option("Group labels. Error bars then hold for new groups.")] = None,
    weights: Annotated[str | None, _column_option("Sample weights.")] = None,
    ignore: Annotated[list[str] | None, _column_option("Exclude from the features. Repeatable.")] = None,
    categorical_features: Annotated[list[str] | None, _column_option("Treat as categorical. Repeatable.")] = None,
    increasing: Annotated[list[str] | None, _column_option("Predictions never fall as it rises. Repeatable.")] = None,
    decreasing: Annotated[list[str] | None, _column_option("Predictions never rise as it rises. Repeatable.")] = None,
    report: Annotated[Path | None, Option(help="Draw the model's plots in this .png, .svg or .pdf file.")] = None,
    encoding: options.Encoding = "utf-8",
    decimal_comma: options.DecimalComma = False,
    date_format: options.DateFormat = None,
    sheet: options.Sheet = None,
    device: Annotated[str | None, _parameter_option("NAME", "auto, cpu, cuda or cuda:N.")] = None,
    n_jobs: Annotated[str | None, _parameter_option("N", "CPU threads; by default all cores.")] = None,
    random_state: Annotated[str | None, _parameter_option("N", "The seed; by default 0.")] = None,
    n_estimators: Annotated[str | None, _parameter_option("N", "Trees, members or rounds.")] = None,
    min_samples_leaf: Annotated[str | None, _parameter_option("N", "Minimum rows in a leaf.")] = None,
    min_samples_split: Annotated[str | None, _parameter_option("N|FRACTION", "Forests: minimum rows to split.")] = None,
    min_weight_fraction_leaf: Annotated[
        str | None, _parameter_option("FRACTION", "Forests: minimum weight in a leaf.")
    ] = None,
    min_impurity_decrease: Annotated[str | None, _parameter_option("GAIN", "Forests: minimum gain of a split.")] = None,
    ccp_alpha: Annotated[str | None, _parameter_option("COST", "Forests: cost-complexity pruning.")] = None,
    max_samples: Annotated[str | None, _parameter_option("N|FRACTION", "Forests: rows drawn for a tree.")] = None,
    max_depth: Annotated[str | None, _parameter_option("N|none", "Maximum depth of a tree.")] = None,
    max_features: Annotated[
        str | None, _parameter_option("N|FRACTION|oob|sqrt|log2", "Features per node. Boosting takes a fraction.")
    ] = None,
    n_projections: Annotated[str | None, _parameter_option("N", "Forests and auto: learnt oblique features.")] = None,
    splitter: Annotated[str | None, _parameter_option("best|random", "Forests: threshold search.")] = None,
    bootstrap: Annotated[str | None, _parameter_option("true|false", "Forests, bagging: resample the rows.")] = None,
    n_blocks: Annotated[
        str | None, _parameter_option("N|none", "Forests, bagging: blocks of rows to resample.")
    ] = None,
    bias_correction: Annotated[
        str | None, _parameter_option("true|false", "Forest, bagging: correct the bias.")
    ] = None,
    novelty: Annotated[
        str | None, _parameter_option("true|false", "Forests, bagging, auto: measure the distance from the data.")
    ] = None,
    leaf_model: Annotated[str | None, _parameter_option("mean|linear", "Forest: the model in each leaf.")] = None,
    voting: Annotated[str | None, _parameter_option("soft|hard", "Forest classifier: how trees vote.")] = None,
    class_weight: Annotated[str | None, _parameter_option("balanced|none", "Forest, boosting: class weights.")] = None,
    loss: Annotated[
        str | None, _parameter_option("NAME", "Boosting: such as absolute_error, huber, poisson, gamma or tweedie.")
    ] = None,
    tweedie_variance_power: Annotated[str | None, _parameter_option("POWER", "Boosting: from 1 to 2.")] = None,
    quantile: Annotated[str | None, _parameter_option("Q[,Q...]", "Boosting: the quantiles to fit.")] = None,
    learning_rate: Annotated[str | None, _parameter_option("RATE", "Boosting: the step size.")] = None,
    max_leaf_nodes: Annotated[str | None, _parameter_option("N", "Forests, boosting: leaves in a tree.")] = None,
    subsample: Annotated[str | None, _parameter_option("FRACTION", "Boosting: rows per round.")] = None,
    colsample: Annotated[str | None, _parameter_option("FRACTION", "Boosting: columns per round.")] = None,
    l2_regularization: Annotated[str | None, _parameter_option("PENALTY", "Boosting: shrinks small leaves.")] = None,
    max_bins: Annotated[str | None, _parameter_option("N", "Boosting: maximum bins per column.")] = None,
    early_stopping: Annotated[str | None, _parameter_option("auto|true|false", "Boosting: stop early.")] = None,
    validation_fraction: Annotated[str | None, _parameter_option("FRACTION", "Boosting: validation rows.")] = None,
    n_iter_no_change: Annotated[str | None, _parameter_option("N", "Boosting: rounds without improvement.")] = None,
) -> None:
    """Fit a model to a table, save it, and print its scores."""
    with report_errors():
        from gpuforest.cli.fit import make_estimator, run_fit

        estimator = make_estimator(model, context.meta.get("parameters", {}))
        roles = ColumnRoles(
            target, groups, weights, ignore or [], categorical_features or [], increasing or [], decreasing or []
        )
        run_fit(estimator, train, Dialect(encoding, decimal_comma, date_format, sheet), roles, output, report)


@app.command("import")
def import_model(
    source: Annotated[Path, Argument(metavar="SOURCE", help="A file from XGBoost's or LightGBM's save_model.")],
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    calibrate: Annotated[
        Path | None, Option(metavar="TABLE", help="Add error bars from these rows, which the model was not trained on.")
    ] = None,
    target: Annotated[list[str] | None, _column_option("The target in TABLE. Repeatable for several targets.")] = None,
    groups: Annotated[str | None, _column_option("Group labels in TABLE.")] = None,
    features: options.Features = None,
    encoding: options.Encoding = "utf-8",
    decimal_comma: options.DecimalComma = False,
    date_format: options.DateFormat = None,
    sheet: options.Sheet = None,
) -> None:
    """Convert an XGBoost or LightGBM model file, and optionally calibrate it."""
    with report_errors():
        from gpuforest.cli.import_model import CalibrationFile, run_import

        if calibrate is None and (target or groups or features):
            raise ValueError("--target, --groups and --feature require --calibrate.")
        dialect = Dialect(encoding, decimal_comma, date_format, sheet)
        run_import(
            source,
            output,
            CalibrationFile(calibrate, dialect, features or [], target or [], groups) if calibrate else None,
        )


@app.command()
def predict(
    model: options.ModelFile,
    table: options.InputFile,
    output: options.OutputFile,
    keep: options.Keep = None,
    coverage: options.Coverage = 0.9,
    quantiles: options.Quantiles = None,
    features: options.Features = None,
    encoding: options.Encoding = "utf-8",
    decimal_comma: options.DecimalComma = False,
    date_format: options.DateFormat = None,
    sheet: options.Sheet = None,
    device: options.Device = "auto",
    n_jobs: options.Threads = None,
) -> None:
    """Predict every row of a table, with error bars."""
    with report_errors():
        from gpuforest.cli.predict import run_predict

        dialect = Dialect(encoding, decimal_comma, date_format, sheet)
        job = PredictionJob(model, table, output, keep or [], features or [], coverage, device, n_jobs, dialect)
        run_predict(job, quantiles)


@app.command()
def screen(
    model: options.ModelFile,
    table: options.InputFile,
    top: Annotated[int, Option(metavar="K", min=1, help="Number of candidates to shortlist.")],
    output: options.OutputFile,
    keep: options.Keep = None,
    target: Annotated[
        str | None, Option(help="The target to score, by name or by index from 0. For a classifier, a label.")
    ] = None,
    target_range: Annotated[
        tuple[float, float] | None, Option(metavar="LOW HIGH", help="Score the probability of this range.")
    ] = None,
    objective: Annotated[
        list[str] | None, Option(metavar="TARGET=max|min", help="A target to optimize. Repeatable.")
    ] = None,
    constraint: Annotated[
        list[str] | None, Option(metavar="INEQUALITY", help='Such as "cost<=60" or "gap>=1". Repeatable.')
    ] = None,
    diverse: Annotated[bool, Option("--diverse", help="Prefer candidates that are unlike each other.")] = False,
    exclude: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Skip candidates with the features of its rows. Repeatable.")
    ] = None,
    exclude_sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet of an --exclude workbook.")] = None,
    max_novelty: Annotated[float | None, Option(help="Skip candidates with a higher novelty, from 0 to 1.")] = None,
    acquisition: Annotated[
        str | None, Option(help="expected_improvement (the default), probability_of_improvement, upper_bound or mean.")
    ] = None,
    maximize: Annotated[bool, Option("--maximize/--minimize", help="Whether a high target is better.")] = True,
    best: Annotated[float | None, Option(help="The value to improve on; by default the best training target.")] = None,
    std: Annotated[str, Option(help="The standard deviation to use: std_obs or std_mean.")] = "std_obs",
    beta: Annotated[float, Option(help="Standard deviations that upper_bound adds.")] = 2.0,
    coverage: options.Coverage = 0.9,
    features: options.Features = None,
    encoding: options.Encoding = "utf-8",
    decimal_comma: options.DecimalComma = False,
    date_format: options.DateFormat = None,
    sheet: options.Sheet = None,
    device: options.Device = "auto",
    n_jobs: options.Threads = None,
) -> None:
    """Shortlist the most promising rows of a table, best first."""
    with report_errors():
        from gpuforest.cli.screen import run_screen
        from gpuforest.cli.screen_goals import GoalTexts

        dialect = Dialect(encoding, decimal_comma, date_format, sheet)
        job = PredictionJob(model, table, output, keep or [], features or [], coverage, device, n_jobs, dialect)
        run_screen(
            job,
            top,
            GoalTexts(target, objective or [], constraint or []),
            exclude or [],
            exclude_sheet,
            acquisition=acquisition,
            maximize=maximize,
            best=best,
            std=std,
            beta=beta,
            target_range=target_range,
            diverse=diverse,
            max_novelty=max_novelty,
        )


@app.command()
def info(model: options.ModelFile) -> None:
    """Describe a saved model."""
    with report_errors():
        from gpuforest.cli.info import run_info

        run_info(model)


@app.command()
def demo(
    rows: Annotated[int, Option(min=1, help="Number of generated rows to predict.")] = 1_000_000,
    device: options.Device = "auto",
) -> None:
    """Show error bars on real data, then speed on generated data."""
    with report_errors():
        from gpuforest.cli.diagnostics import run_demo

        run_demo(rows, device)


@app.command()
def check(
    rows: Annotated[int, Option(min=50, help="Number of generated rows to fit and predict.")] = 100_000,
    trees: Annotated[int, Option(min=32, help="Trees in the forest, and rounds of boosting.")] = 256,
    device: options.Device = "auto",
) -> None:
    """Compare the CUDA device with the CPU, and time both."""
    with report_errors():
        from gpuforest.cli.diagnostics import run_check

        run_check(rows, trees, device)
