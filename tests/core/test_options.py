import pytest
from typer.testing import CliRunner

from epic_kit.cli import app


@pytest.mark.parametrize(
    "arguments", ["submit --run-dir a --run-dir=b", "score x --labels a --labels a", "simulate o --seed 1 --seed 2"]
)
def test_a_repeated_option_that_takes_one_value_is_refused(arguments):
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 2 and "given 2 times" in result.output


def test_an_option_that_takes_many_values_may_be_repeated():
    result = CliRunner().invoke(app, "fetch --scenario 1 --scenario 7")
    assert "Unknown scenario '7'" in str(result.exception)
