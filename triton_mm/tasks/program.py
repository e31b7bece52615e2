"""The `triton-mm` command: Invoke's parser, with messages and exit statuses that suit a tool."""

from invoke.exceptions import Exit, ParseError
from invoke.parser import ParserContext
from invoke.program import Program

from triton_mm.errors import suggest

_UNKNOWN_WORD = "No idea what "


class CommandLine(Program):
    def parse_core_args(self) -> None:
        try:
            super().parse_core_args()
        except (ParseError, ValueError) as error:
            raise _usage_error(str(error)) from None

    def parse_tasks(self) -> None:
        try:
            super().parse_tasks()
        except ParseError as error:
            raise _usage_error(self._reword(error)) from None
        # Invoke would take `check --config x` for its own flag of that name.
        for name, argument in (*self.core[0].args.items(), *self.core_via_tasks.args.items()):
            if argument.got_value and name not in ("help", "list", "list-format", "complete"):
                raise _usage_error(f'"--{name}" is not a flag here. "{self.binary} TASK --help" lists the flags.')

    def parse_cleanup(self) -> None:
        try:
            super().parse_cleanup()
        except ParseError:
            raise _usage_error(self._unknown_task(self.args.help.value)) from None

    def print_help(self) -> None:
        print(f"Usage: {self.binary} TASK [--flag VALUE ...]")
        print(f"       {self.binary} TASK --help")
        print(f"       {self.binary} --version\n")
        self.list_tasks()

    def _reword(self, error: ParseError) -> str:
        context: ParserContext | None = error.context
        if context is None:
            return str(error)
        if valueless := [flag for flag, argument in context.flags.items() if repr(argument) in str(error)]:
            return f"{valueless[0]} needs a value."
        if not str(error).startswith(_UNKNOWN_WORD):
            return str(error)
        word = str(error).removeprefix(_UNKNOWN_WORD).removesuffix(" is!")[1:-1]
        if not context.name:
            return self._unknown_task(word)
        if word.startswith("-"):
            return f'{context.name} has no flag "{word}". {suggest(word.partition("=")[0], context.flags)}'
        return f'"{word}" follows no flag. Name each value, and quote one with spaces. See "{context.name} --help".'

    def _unknown_task(self, word: str) -> str:
        return f'unknown task "{word}". {suggest(word, self.collection.task_names)}'


def _usage_error(message: str) -> Exit:
    return Exit(f"error: {message}", code=2)
