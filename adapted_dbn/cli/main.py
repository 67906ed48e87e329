"""Command-line parsing, and conversion of errors to a one-line message and an exit status."""

import importlib
import io
import os
import signal
import sys
import textwrap
from collections.abc import Callable, Sequence
from types import FrameType, ModuleType
from typing import NoReturn

from absl import flags

from adapted_dbn import __version__
from adapted_dbn.cli.compilation_cache import enable_compilation_cache
from adapted_dbn.errors import InputError
from adapted_dbn.results.text import escape_control_characters
from adapted_dbn.settings import format_suggestion

COMMANDS = {
    "grid": "Search a grid of hyperparameters, and test each method's winner.",
    "report": "Make an HTML page, figures and tables from a store.",
    "predict": "Classify the rows of a file with a saved model.",
    "sample": "Draw new rows or sequences from a saved model.",
    "impute": "Impute a file's missing values with a saved model.",
    "score": "Write the log-likelihood of each row or sequence under a saved model.",
}
_HELP_FLAGS = {"--help", "-h", "--helpfull", "--helpshort"}
_HELP_WIDTH = 100
_HELP_INDENT = 26


class _SignalInterrupt(KeyboardInterrupt):
    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


def main(command: str | None = None) -> None:
    """Run `adapted-dbn`, or only its subcommand `command`, with the arguments in `sys.argv`."""
    arguments = [command, *sys.argv[1:]] if command else sys.argv[1:]
    run_program_and_exit(
        lambda: _dispatch_command(arguments, enable_compilation_cache),
        resumable=arguments[:1] == ["grid"],
    )


def run_program_and_exit(program: Callable[[], None], resumable: bool = False) -> NoReturn:
    """Call `program`, then exit the process with its status, or with 128 + signal number.

    With `resumable`, the message after SIGINT or SIGTERM says how to resume.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, _raise_interrupt)
    try:
        sys.exit(_run_with_exit_status(program))
    except _SignalInterrupt as interruption:
        resume_hint = " Run the same command again to resume." if resumable else ""
        print(f"\nStopped.{resume_hint}", file=sys.stderr, flush=True)
        # `sys.exit` would wait for any thread that is still compiling.
        os._exit(128 + interruption.signal_number)


def _raise_interrupt(signal_number: int, frame: FrameType | None) -> None:
    raise _SignalInterrupt(signal_number)


def run_command_line(arguments: Sequence[str]) -> int:
    """Run a command in this process, without signal handlers, and return its exit status."""
    return _run_with_exit_status(lambda: _dispatch_command(arguments))


def _run_with_exit_status(program: Callable[[], None]) -> int:
    """Call `program`. Return 0, 2 after `InputError`, or 1 after `OSError` or `MemoryError`."""
    try:
        program()
    except (InputError, OSError, MemoryError) as error:
        print(f"error: {escape_control_characters(str(error) or 'out of memory')}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return 0


def _dispatch_command(arguments: Sequence[str], set_up: Callable[[], None] = lambda: None) -> None:
    name, *flag_arguments = arguments or ["--help"]
    if name in _HELP_FLAGS:
        listing = "\n".join(f"  {name:<10} {summary}" for name, summary in COMMANDS.items())
        print(f"usage: adapted-dbn COMMAND [--flag=value ...]\n\n{listing}")
    elif name == "--version":
        print(__version__)
    elif name not in COMMANDS:
        raise InputError(f"the command must be one of {', '.join(COMMANDS)}, not {name!r}")
    else:
        command = importlib.import_module(f"adapted_dbn.cli.{name}")
        values = flags.FlagValues()
        command.define_flags(values)
        if _HELP_FLAGS & set(flag_arguments):
            # Without a MODULE:NAME there are no such flags, and the help needs no import of JAX.
            has_reference = any(":" in argument for argument in flag_arguments)
            dynamic = (
                _add_dynamic_flags(name, command, values, flag_arguments) if has_reference else []
            )
            print(_format_help(name, command, dynamic))
        else:
            set_up()
            _add_dynamic_flags(name, command, values, flag_arguments)
            try:
                command.run_command(_parse_flags(name, values, flag_arguments))
            except InputError as error:
                if error.parameter and error.parameter in values:
                    raise error.rename_parameter(f"--{error.parameter}") from None
                raise


def _add_dynamic_flags(
    name: str, command: ModuleType, values: flags.FlagValues, arguments: Sequence[str]
) -> list[flags.Flag]:
    """Define in `values` the flags of `command` that depend on `arguments`, and return them."""
    static_names = set(values)
    if hasattr(command, "define_dynamic_flags"):
        command.define_dynamic_flags(_parse_flags(name, values, arguments, known_only=True))
    return [values[flag] for flag in values if flag not in static_names]


def _parse_flags(
    name: str, values: flags.FlagValues, arguments: Sequence[str], known_only: bool = False
) -> flags.FlagValues:
    """Parse `arguments` into `values`. With `known_only`, ignore unrecognized arguments."""
    try:
        _, *positional_arguments = values([name, *arguments], known_only)
    except flags.UnrecognizedFlagError as error:
        valid_flags = [f"--{flag}" for flag in values]
        suggestion = format_suggestion(f"--{error.flagname}", valid_flags)
        raise InputError(
            f"--{error.flagname} is not a flag of {name}{suggestion}. "
            f"Valid: {', '.join(valid_flags)}"
        ) from None
    except flags.Error as error:
        raise InputError(str(error)) from None
    if positional_arguments and not known_only:
        raise InputError(
            f"{positional_arguments[0]!r} is not a flag: write --name=value, and lists as 1,2,3"
        )
    return values


def _format_help(name: str, command: ModuleType, dynamic_flags: Sequence[flags.Flag]) -> str:
    """Format the help of `command`, whose optional `FLAG_GROUPS` define flags under headings."""
    blocks = [f"usage: adapted-dbn {name} [--flag=value ...]", COMMANDS[name]]
    for title, define_flags in getattr(
        command, "FLAG_GROUPS", {"Flags": command.define_flags}
    ).items():
        values = flags.FlagValues()
        define_flags(values)
        blocks.append("\n".join([f"{title}:", *(_format_flag(values[flag]) for flag in values)]))
    if dynamic_flags:
        blocks.append("\n".join(["Custom hyperparameters:", *map(_format_flag, dynamic_flags)]))
    blocks.append(textwrap.fill(getattr(command, "HELP_EPILOGUE", ""), _HELP_WIDTH))
    return "\n\n".join(filter(None, blocks))


def _format_flag(flag: flags.Flag) -> str:
    default = str(flag.default_as_str).strip("'")
    text = flag.help.partition(";\n")[0]  # absl appends a sentence to a repeatable flag's help.
    text += "" if flag.default in (None, []) else f" Default: {default}."
    prefix = f"  --{flag.name} ".ljust(_HELP_INDENT)
    return textwrap.fill(
        text, _HELP_WIDTH, initial_indent=prefix, subsequent_indent=" " * _HELP_INDENT
    )
