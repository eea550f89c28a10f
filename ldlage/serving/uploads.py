"""A request's body as the predictor's items, within stated limits. Nothing in it names a path, and none is stored."""

import itertools
from dataclasses import dataclass

from fastapi import HTTPException, Request
from python_multipart import FormParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, parse_options_header

from ldlage.images import formats, silhouettes
from ldlage.images.inputs import Item, expand_file

MAX_BYTES = 64 << 20
MAX_ITEMS = 1024
MAX_PIXELS = 512_000_000  # over all of a request's images and frames
MAX_NAME = 255
LIMITS = {
    "body_bytes": MAX_BYTES,
    "items": MAX_ITEMS,
    "frames": silhouettes.MAX_FRAMES,
    "image_pixels": formats.MAX_PIXELS,
    "request_pixels": MAX_PIXELS,
}


@dataclass(frozen=True)
class Upload:
    content_type: str
    body: bytes

    @property
    def is_form(self) -> bool:
        return self.content_type.lower().startswith("multipart/")

    def items(self, walks: bool) -> list[Item]:
        files, frames = self._parts() if self.is_form else ([("body", self.body)], {})
        found = itertools.chain.from_iterable(expand_file(name, data, walks) for name, data in files)
        items = [*itertools.islice(found, MAX_ITEMS + 1), *([Item("frames", frames)] if frames else [])]
        if not items or not self.body:
            raise HTTPException(400, "Send an image as the body, or a multipart form with `files` or `frames`.")
        if len(items) > MAX_ITEMS:
            raise _too_many(MAX_ITEMS, "images")
        if any(total > MAX_PIXELS for total in itertools.accumulate(item.stated_pixels() for item in items)):
            raise _too_many(MAX_PIXELS, "pixels")
        return items

    def _parts(self) -> tuple[list[tuple[str, bytes]], dict[str, bytes]]:
        """Returns `files`, and `frames` by name. Starlette's own parser would put large parts on the disk."""
        parts: dict[bytes | None, list[tuple[str, bytes]]] = {b"files": [], b"frames": []}

        def take(field: bytes | None, name: bytes | None, data: bytes) -> None:
            if field not in parts:
                raise HTTPException(400, "The form's fields are `files` and `frames`; options go in the URL's query.")
            if len(parts[field]) == (most := MAX_ITEMS if field == b"files" else silhouettes.MAX_FRAMES):
                raise _too_many(most, (field or b"").decode())
            parts[field].append(((name or b"").decode(errors="replace")[-MAX_NAME:] or str(len(parts[field])), data))

        def on_field(part: Field) -> None:
            take(part.field_name, None, part.value or b"")

        def on_file(part: File) -> None:
            part.file_object.seek(0)
            take(part.field_name, part.file_name, part.file_object.read())

        boundary, ended = parse_options_header(self.content_type)[1].get(b"boundary"), []
        in_memory = {"MAX_MEMORY_FILE_SIZE": MAX_BYTES}
        try:
            parser = FormParser(
                "multipart/form-data", on_field, on_file, lambda: ended.append(True), boundary, config=in_memory
            )
            parser.write(self.body)
        except (FormParserError, ValueError) as error:
            raise HTTPException(400, f"The multipart form is malformed: {error}") from error
        if not ended:
            raise HTTPException(400, "The multipart form is cut short.")
        frames = parts[b"frames"]
        if len(named := dict(frames)) < len(frames):  # a client may give every part one name: then order counts
            named = {str(number): data for number, (_, data) in enumerate(frames)}
        return parts[b"files"], named


class BodyBudget:
    """Bounds the bytes of all the bodies that a replica holds."""

    MAX_TOTAL_BYTES = 8 * MAX_BYTES

    def __init__(self) -> None:
        self.used = 0

    async def read(self, request: Request, chunks: list[bytes]) -> Upload:
        """Reads the body into `chunks`, which the caller gives back with `free`, whatever happens."""
        stated, size = request.headers.get("content-length", ""), 0
        if stated.isdecimal() and int(stated[:20]) > MAX_BYTES:
            raise _too_many(MAX_BYTES, "bytes")
        async for chunk in request.stream():
            chunks.append(chunk)
            self.used += len(chunk)
            if (size := size + len(chunk)) > MAX_BYTES:
                raise _too_many(MAX_BYTES, "bytes")
            if self.used > self.MAX_TOTAL_BYTES:
                raise HTTPException(429, "The server is busy. Try again shortly.", {"Retry-After": "1"})
        chunks[:] = [b"".join(chunks)]
        return Upload(request.headers.get("content-type", ""), chunks[0])

    def free(self, chunks: list[bytes]) -> None:
        self.used -= sum(map(len, chunks))


def _too_many(limit: int, what: str) -> HTTPException:
    return HTTPException(413, f"A request may hold {limit:,} {what}. Send fewer or smaller images.")
