"""The actor that carries progress from Train's workers to the driver, and a request to stop back.

`ray.train.report` cannot: it is a barrier, its metrics reach only Train's controller, and that polls every 2 s. This
holds bytes, in a module of its own, so that its process imports neither torch nor Ray Train.
"""


class EventQueue:
    def __init__(self) -> None:
        self._events: list[bytes] = []
        self._closed = False

    def put(self, event: bytes) -> bool:
        """Adds an event, and returns whether the run should stop."""
        self._events.append(event)
        return self._closed

    def close(self, *last_events: bytes) -> None:
        self._events += last_events
        self._closed = True

    def is_closed(self) -> bool:
        return self._closed

    def drain(self) -> list[bytes]:
        events, self._events = self._events, []
        return events
