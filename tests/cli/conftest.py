import pandas as pd
import pytest
from typer.testing import CliRunner

from gpuforest.cli import app


class Shell:
    """Runs commands in a directory that holds `train.csv`, and `model`, a forest fitted to it."""

    def run(self, command, *more):
        result = CliRunner().invoke(app, [*command.split(), *more], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    def get_error(self, command, *more):
        result = CliRunner().invoke(app, [*command.split(), *more], catch_exceptions=False)
        assert result.exit_code == 1, result.output
        (line,) = [line for line in result.stderr.splitlines() if not line.startswith("Note: ")]
        return line

    def predict(self, name, options="", model="model"):
        self.run(f"predict {model} {name} -o out.parquet --device cpu {options}")
        return pd.read_parquet("out.parquet")


@pytest.fixture
def shell(tmp_path, monkeypatch, measurements, frame_forest):
    monkeypatch.chdir(tmp_path)
    measurements.to_csv("train.csv", index=False)
    frame_forest.save("model")
    return Shell()
