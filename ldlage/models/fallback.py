"""A fast path is used only once it has agreed with the plain one."""

from collections.abc import Callable, Mapping

from ldlage.errors import first_line


def first_verified[FastPath](
    candidates: Mapping[str, Callable[[], FastPath]],
    find_fault: Callable[[FastPath], str | None],
    log: Callable[[str], None],
) -> tuple[str, FastPath] | None:
    """Builds each candidate in turn, and returns the first without a fault. Logs why any other was passed over."""
    for name, build in candidates.items():
        try:
            fault = find_fault(path := build())
        except Exception as error:  # no C compiler, too little shared memory, an old driver
            fault = first_line(error)
        if fault is None:
            return name, path
        log(f"Not using {name}: {fault}")
    return None
