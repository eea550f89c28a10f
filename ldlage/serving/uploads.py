"""A request's body as the predictor's items, within stated limits. Nothing in it names a path, and none is stored."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from fastapi import HTTPException
from python_multipart import FormParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, parse_options_header

from ldlage.images import formats, frames, silhouettes, video
from ldlage.images.inputs import Item, by_folder, expand_file, named_walks

MAX_BYTES = 64 << 20
MAX_ITEMS, MAX_VIDEOS = 1024, 16
HEAVY_PIXELS = 16_000_000
MAX_PIXELS = 512_000_000  # over all of a request's images and frames
MAX_NAME = 255
LIMITS = {
    "body_bytes": MAX_BYTES,
    "items": MAX_ITEMS,
    "videos": MAX_VIDEOS,
    "video_seconds": video.MAX_SECONDS,
    "frames": silhouettes.MAX_FRAMES,
    "image_pixels": formats.MAX_PIXELS,
    "request_pixels": MAX_PIXELS,
}


Files = list[tuple[str, bytes]]  # by name, which need not be unique


@dataclass(frozen=True)
class Upload:
    content_type: str
    body: bytes

    @property
    def is_form(self) -> bool:
        return self.content_type.lower().startswith("multipart/")

    def items(self, walks: bool) -> tuple[list[Item], bool]:
        """Returns the items, and whether they are heavy: whether decoding them takes much time or memory."""
        files, loose = self._parts() if self.is_form else ([("body", self.body)], [])
        items = [*itertools.islice(itertools.chain(_of_files(files, walks), _of_frames(loose)), MAX_ITEMS + 1)]
        if not items or not self.body:
            raise HTTPException(400, "Send an image as the body, or a multipart form with `files` or `frames`.")
        if len(items) > MAX_ITEMS:
            raise too_many(MAX_ITEMS, "images")
        if (videos := sum(item.is_video for item in items)) > MAX_VIDEOS:
            raise too_many(MAX_VIDEOS, "videos")
        total = 0
        for total in itertools.accumulate(item.stated_pixels() for item in items):
            if total > MAX_PIXELS:
                raise too_many(MAX_PIXELS, "pixels")
        return items, videos > 0 or total > HEAVY_PIXELS

    def _parts(self) -> tuple[Files, Files]:
        """Returns `files` and `frames`. Starlette's own parser would put large parts on the disk."""
        parts: dict[bytes | None, Files] = {b"files": [], b"frames": []}

        def take(field: bytes | None, name: bytes | None, data: bytes) -> None:
            if field not in parts:
                raise HTTPException(400, "The form's fields are `files` and `frames`; options go in the URL's query.")
            if len(parts[field]) == silhouettes.MAX_FRAMES:
                raise too_many(silhouettes.MAX_FRAMES, (field or b"").decode())
            parts[field].append(((name or b"").decode(errors="replace")[-MAX_NAME:] or str(len(parts[field])), data))

        def on_field(part: Field) -> None:
            if part.field_name not in parts or part.value not in (None, b"", b"string"):  # as /docs sends an unused one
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
        return parts[b"files"], parts[b"frames"]


def _of_files(files: Files, walks: bool) -> Iterator[Item]:
    """Yields an item for each file, in order, but one for a walk whose frames' names say that they share a folder."""
    data, starts, framed = dict(files), dict[str, Item](), set[str]()
    for folder, names in by_folder(data).items() if walks else ():
        found, _ = frames.walks_among(names, data.__getitem__) if folder else ({}, [])
        starts |= {run[0]: Item(name, {each: data[each] for each in run}) for name, run in named_walks(found, folder)}
        framed.update(*found.values())
    if len(data) < len(files) and len(framed) < sum(name in framed for name, _ in files):
        raise HTTPException(400, "Two frames have the same folder and name. Give each walk a folder of its own.")
    for name, content in files:
        if name in starts:
            yield starts[name]
        elif name not in framed:
            yield from expand_file(name, content, walks)


def _of_frames(files: Files) -> Iterator[Item]:
    """Yields the walks that the caller says these are: one, unless their names or their contents show more."""
    if len({name for name, _ in files}) == 1:  # a client may give every part one name: then order counts
        files = [(str(number), content) for number, (_, content) in enumerate(files)]
    if len(data := dict(files)) < len(files):
        raise HTTPException(400, "Two frames have the same name. Send one walk, or name each frame as WALK/1.png.")
    whole = [name for name in data if frames.is_whole(name, data.__getitem__)]
    yield from (Item(name, data.pop(name)) for name in whole)
    for folder, names in by_folder(data).items():
        for name, run in named_walks(frames.sequences(names), folder or "frames"):
            yield Item(name, {each: data[each] for each in run})


def too_many(limit: int, what: str) -> HTTPException:
    return HTTPException(413, f"A request may hold {limit:,} {what}. Send fewer or smaller files.")
