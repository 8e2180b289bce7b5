"""Running the command line in this process."""

import io
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

from winnable.cli.main import main


class Run(NamedTuple):
    status: int
    out: str
    err: str


def run(*arguments):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main([str(argument) for argument in arguments])
    return Run(status, out.getvalue(), err.getvalue())


def succeed(*arguments):
    result = run(*arguments)
    assert result.status == 0, result.err
    return result


def refusal(*arguments):
    """The message of a command that must stop on a user's mistake."""
    result = run(*arguments)
    assert (result.status, result.out) == (2, ""), result
    return result.err
