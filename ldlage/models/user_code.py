"""The user's own file, `--code mine.py`, whose functions settings name as `mine:tiny`.

To take it, a command adds one decorator and one parameter, and its CLI function passes on `code: Code = None`:

    @user_code.applied
    def evaluate(model, ..., *, code: storage.PathLike | None = None): ...

While the command runs, `train_spec`, `load` and `Run.of` find the code by themselves. It travels as text, so no other
node needs the file: within a `TrainSpec`, with whatever `Capacity.run` or `map_actors` runs, and with any function
that `carrying` wraps. In a trial, `with using(spec.code):` provides it to the rest. It is only ever run from here, when
a network or a loss is built, and never because a stored file names it.
"""

import functools
import hashlib
import linecache
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from importlib.util import decode_source
from types import ModuleType
from typing import Any, Self

from pydantic import BaseModel

from ldlage.errors import UserError, first_line
from ldlage.io import storage

MAX_BYTES = 2**20


class CodeRecord(BaseModel):
    """What a model or a run stores of its code. A copy of the file lies in the same folder."""

    file: str
    sha256: str


@dataclass(frozen=True)
class UserCode:
    file: str  # its name, such as mine.py
    source: str  # with \n for line ends, so that a checkout on Windows has the same hash

    @classmethod
    def read(cls, path: storage.PathLike) -> Self:
        if not (url := storage.to_url(path)).endswith(".py") or not storage.exists(url):
            raise UserError(f"--code takes a Python file, and {url} is none.")
        try:
            return cls(url.rpartition("/")[2], decode_source(storage.read(url, limit=MAX_BYTES)))
        except (SyntaxError, UnicodeDecodeError) as error:
            raise UserError(f"{url} is not Python text: {first_line(error)}. Save it as UTF-8.") from error

    @property
    def record(self) -> CodeRecord:
        return CodeRecord(file=self.file, sha256=hashlib.sha256(self.source.encode()).hexdigest())

    def copy_to(self, folder: str) -> None:
        storage.write(storage.join(folder, self.file), self.source.encode())

    @contextmanager
    def explaining(self, what: str) -> Iterator[None]:
        """Turns an exception into a message with the line of this file that it came through."""
        try:
            yield
        except UserError:
            raise
        except (Exception, SystemExit) as error:
            frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename == _origin(self)]
            where = f" at line {frames[-1].lineno} of {self.file}" if frames else ""
            raise UserError(f"{what} failed{where}: {type(error).__name__}: {error}") from error


Source = storage.PathLike | UserCode | None
_current: ContextVar[UserCode | None] = ContextVar("user_code", default=None)


def current() -> UserCode | None:
    return _current.get()


@contextmanager
def using(code: Source) -> Iterator[None]:
    """Makes this the current code. None leaves that of an enclosing command in place."""
    token = _current.set(current() if code is None else code if isinstance(code, UserCode) else UserCode.read(code))
    try:
        yield
    finally:
        _current.reset(token)


def applied[**Arguments, Returned](command: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Runs a command `using` its keyword argument `code`."""

    @functools.wraps(command)
    def with_code(*args: Arguments.args, **options: Arguments.kwargs) -> Returned:
        code: Any = options.get("code")
        with using(code):
            return command(*args, **options)

    return with_code


def carrying[**Arguments, Returned](function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Binds the current code to a function that another process will call."""
    code = current()

    def with_code(*args: Any, **options: Any) -> Any:  # Ray cannot pickle the type parameters
        with using(code):
            return function(*args, **options)

    return with_code


def is_own(name: str) -> bool:
    return ":" in name


def needed_by(*names: str) -> UserCode | None:
    """Returns the current code if any of these networks and losses is the user's, once it is the file they name."""
    code = None
    for name in filter(is_own, names):
        file, code = f"{name.partition(':')[0]}.py", current()
        if code is None or code.file != file:
            raise UserError(
                f"{name} is in a file of your own. Pass --code {file}{f', not {code.file}' if code else ''}."
            )
    return code


def matching(record: CodeRecord | None, folder: str) -> UserCode | None:
    """Returns the current code if it is what the model or run in `folder` was made with, and runs nothing."""
    if record is None:
        return None
    copy = storage.join(folder, record.file)
    if (code := current()) is None:
        raise UserError(
            f"{folder} was made with the code in {record.file}, which runs only if you name it. Pass --code "
            f"{record.file}, or read the copy {copy} and pass that."
        )
    if (now := code.record.sha256) != record.sha256:
        raise UserError(
            f"{code.file} has changed since {folder} was made with it: its SHA-256 was {record.sha256[:12]}, and is "
            f"now {now[:12]}. For the code as it was, pass --code {copy}"
        )
    return replace(code, file=record.file)


def function(name: str) -> Callable[..., Any]:
    """Returns what `mine:tiny` names."""
    code, own = needed_by(name), name.partition(":")[2]
    assert code
    if not callable(found := getattr(module := _imported(code), own, None)):
        defined = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise UserError(f"{code.file} has no function {own}. It defines {', '.join(defined) or 'none'}.")
    return found


def _origin(code: UserCode) -> str:
    return f"{code.record.sha256[:12]}/{code.file}"


@functools.cache
def _imported(code: UserCode) -> ModuleType:
    """Runs the file under a name of its own, so that it neither hides a package nor meets an earlier version."""
    module, origin = ModuleType(f"user_code_{code.record.sha256[:12]}"), _origin(code)
    module.__file__, sys.modules[module.__name__] = origin, module
    linecache.cache[origin] = len(code.source), None, code.source.splitlines(keepends=True), origin  # for tracebacks
    with code.explaining(f"Importing {code.file}"):
        exec(compile(code.source, origin, "exec"), vars(module))
    return module
