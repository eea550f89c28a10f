"""The actor through which a worker's events reach the driver: `ray.train.report` is a barrier that takes seconds.

It holds bytes, and has a module of its own, so that its process imports neither torch nor Ray Train.
"""


class Mailbox:
    def __init__(self) -> None:
        self._letters: list[bytes] = []

    def put(self, letter: bytes) -> None:
        self._letters.append(letter)

    def take(self) -> list[bytes]:
        letters, self._letters = self._letters, []
        return letters
