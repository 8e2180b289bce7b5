"""The `winnable` command. Each command has a file, and imports the numerical stack only when it runs."""

import gc
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Annotated, Any

import typer

from winnable._version import __version__
from winnable.cli import terminal
from winnable.cli.demo import demo
from winnable.cli.evaluate import evaluate
from winnable.cli.export import export
from winnable.cli.fit import fit
from winnable.cli.options import with_option_groups
from winnable.cli.plan import plan
from winnable.cli.rollup import rollup
from winnable.cli.score import score
from winnable.cli.target import target
from winnable.cli.wallet import wallet
from winnable.errors import InputError

MISTAKE = 2
# Ctrl-C, a request to terminate, a closed terminal and, on Windows, Ctrl-Break.
_STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]
COMMANDS: tuple[Callable[..., None], ...] = (demo, plan, fit, score, evaluate, rollup, wallet, target, export)

# Typer exports no name for the parent of all usage errors, whose module differs between its releases.
_UsageError: Any = typer.BadParameter.__base__


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    ends_process = arguments is None
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    with _stop_signals() as received:
        try:
            status = _run(arguments)
        except BaseException:
            # Libraries dress an interruption up as errors of their own.
            if not received:
                raise
    # On its way out, Python would spend a fifth of a second looking for garbage among the libraries' objects.
    (gc.freeze if ends_process else gc.unfreeze)()
    if received:
        with suppress(OSError):  # After a hang-up there is no terminal to tell.
            terminal.note("Stopped. No file was left half written.")
        return 128 + received[0]
    return status


@contextmanager
def _stop_signals() -> Iterator[list[int]]:
    """Make a signal to stop unwind the stack, so that unfinished files are removed. The list gains its number."""
    received: list[int] = []

    def stop(number: int, _frame: object) -> None:
        received.append(number)
        # A closing terminal and its shell each send a hang-up, and the second must not cut the cleaning short.
        if len(received) == 1 or number in (signal.SIGINT, signal.SIGTERM):
            raise KeyboardInterrupt

    numbers = _STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []
    # nohup keeps a job running by having it ignore the hang-up.
    heeded = [number for number in numbers if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, stop) for number in heeded}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _run(arguments: list[str]) -> int:
    try:
        command_line = _command_line()
        arguments = _repeat_options(arguments, command_line.commands.get(arguments[0]))
        _refuse_repeats(arguments, command_line.commands.get(arguments[0]))
        return int(command_line.main(arguments, prog_name="winnable", standalone_mode=False) or 0)
    except _UsageError as error:
        message = f"{error.format_message()}\nSee: {error.ctx.command_path if error.ctx else 'winnable'} --help"
    except InputError as error:
        message = error.for_command_line
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        message = f"{place}{error.strerror or error}. Check the path, its permissions and the free space."
    except MemoryError:
        message = "There is not enough memory. Use fewer columns or rows, or a larger machine."
    terminal.error(message)
    return MISTAKE


def _repeat_options(arguments: list[str], command: Any) -> list[str]:
    """`--score a b` as `--score a --score b`, once the command has its files and so no word can be one of them."""
    parameters = [] if command is None else command.params
    n_files = sum(parameter.param_type_name == "argument" for parameter in parameters)
    if any(word.startswith("-") for word in arguments[: 1 + n_files]):
        return arguments
    repeatable = {name for parameter in parameters if parameter.multiple for name in parameter.opts}
    words, latest = arguments[:1], None
    for word in arguments[1:]:
        if word.startswith("-"):
            latest = word
        elif latest in repeatable and words[-1] != latest:
            words.append(str(latest))
        words.append(word)
    return words


def _refuse_repeats(arguments: list[str], command: Any) -> None:
    """Of an option that takes one value and is given two, the parser would keep the last in silence."""
    given = [word.partition("=")[0] for word in arguments]
    for parameter in [] if command is None else command.params:
        is_single = parameter.param_type_name == "option" and not (parameter.multiple or parameter.is_flag)
        if is_single and sum(word in parameter.opts for word in given) > 1:
            remedy = "With fit, name the others in --guardrails." if "--outcome" in parameter.opts else "Leave one out."
            raise InputError(f"{parameter.opts[0]} is given more than once, and it takes one value. {remedy}")


def _command_line() -> Any:
    app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["--help", "-h"]})
    app.callback()(_winnable)
    for command in COMMANDS:
        app.command()(terminal.attended()(with_option_groups(command)))
    return typer.main.get_command(app)


def _show_version(wanted: bool) -> None:
    if wanted:
        terminal.say(f"winnable {__version__}")
        raise typer.Exit


def _winnable(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Whom does our action change (uplift), and how much is there to win (wallet).

    To see it work, run: winnable demo --out demo
    """
