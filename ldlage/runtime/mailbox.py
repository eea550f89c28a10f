"""The actor through which workers reach the driver: `ray.train.report` is a barrier that takes seconds.

It holds bytes, and has a module of its own, so that its process imports neither torch nor Ray Train.
"""


class Mailbox:
    def __init__(self) -> None:
        self._letters: list[bytes] = []
        self._closed = False

    def put(self, letter: bytes) -> bool:
        """Answers whether the run should stop."""
        self._letters.append(letter)
        return self._closed

    def close(self, *last_letters: bytes) -> None:
        self._letters += last_letters
        self._closed = True

    def is_closed(self) -> bool:
        return self._closed

    def take(self) -> list[bytes]:
        letters, self._letters = self._letters, []
        return letters
