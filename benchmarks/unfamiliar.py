"""The share of each kind of image that MODEL flags as unfamiliar: DATASET's test images by age, and those spoiled.

SOURCE is the folder that the data set was prepared from. Its files are spoiled before the model resizes them.
"""

import argparse
import io
import itertools
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter, ImageOps
from sklearn.datasets import load_sample_images

import ldlage
from ldlage.data.dataset import Dataset
from ldlage.inference.calibration import GROUP_NAMES, age_group

RNG = np.random.default_rng(0)
SCENES = [Image.fromarray(scene) for scene in load_sample_images().images]


def scene(image: Image.Image) -> Image.Image:
    """Returns a random part of a photo of a temple or a flower, the size of `image`."""
    left, top, side = RNG.integers(340), RNG.integers(127), RNG.integers(150, 300)
    return SCENES[RNG.integers(2)].resize(image.size, box=(left, top, left + side, top + side))


def loose(image: Image.Image, background: Image.Image | str) -> Image.Image:
    """Shrinks the image to 60%, on a background that is an image, a colour or a mode of `np.pad`."""
    small = ImageOps.scale(image, 0.6)
    left, top = (image.width - small.width) // 2, (image.height - small.height) // 2
    if background in ("reflect", "edge"):
        return Image.fromarray(np.pad(small, ((top, top), (left, left), (0, 0)), background))
    frame = Image.new("RGB", image.size, background) if isinstance(background, str) else background
    frame.paste(small, (left, top))
    return frame


def covered(image: Image.Image) -> Image.Image:
    (copy := image.copy()).paste("grey", (0, image.height // 2, *image.size))
    return copy


def noisy(image: Image.Image, sigma: float) -> Image.Image:
    noise = RNG.normal(0, sigma, (image.height, image.width, 1))
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))


def shuffled(image: Image.Image) -> Image.Image:
    rows = np.split(np.asarray(image)[: image.height // 4 * 4, : image.width // 4 * 4], 4)
    tiles = RNG.permutation([tile for row in rows for tile in np.split(row, 4, axis=1)])
    return Image.fromarray(np.vstack([np.hstack(row) for row in np.split(tiles, 4)]))


def jpeg(image: Image.Image) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=40)
    return Image.open(file)


FITTED = {
    "Negative": ImageOps.invert,
    "Upside down": lambda image: image.rotate(180),
    "60% of the width, on black": lambda image: loose(image, "black"),
    "60% of the width, on grey": lambda image: loose(image, "grey"),
    "60% of the width, on a scene": lambda image: loose(image, scene(image)),
    "60% of the width, reflected": lambda image: loose(image, "reflect"),
    "60% of the width, edges drawn out": lambda image: loose(image, "edge"),
}
NOT_FITTED = {
    "On its side": lambda image: image.rotate(90),
    "Tilted by 45 degrees": lambda image: image.rotate(45, Image.Resampling.BILINEAR),
    "A quarter off centre": lambda image: Image.fromarray(np.roll(image, image.width // 4, axis=1)),
    "Only the middle half": lambda image: ImageOps.crop(image, (image.width // 4, image.height // 4)),
    "Squeezed to 60% of the width": lambda image: ImageOps.pad(
        image.resize((round(0.6 * image.width), image.height)), image.size
    ),
    "Lower half covered": covered,
    "Shuffled tiles": shuffled,
    "Blurred by 4% of the width": lambda image: image.filter(ImageFilter.GaussianBlur(0.04 * image.width)),
    "Noise of 40 grey levels added": lambda image: noisy(image, 40),
    "Only noise": lambda image: noisy(Image.new("RGB", image.size, "grey"), 20),
    "A scene": scene,
}
MILD = {
    "Mirrored": ImageOps.mirror,
    "Tilted by 5 degrees": lambda image: image.rotate(5, Image.Resampling.BILINEAR),
    "Darker by 30%": lambda image: image.point(lambda level: 0.7 * level),
    "JPEG of quality 40": jpeg,
}


def share(answers) -> str:
    flags = [answer.unfamiliar for answer in answers if not answer.error]
    return f"{np.mean(flags):.1%} of {len(flags):,}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "dataset", "source"):
        parser.add_argument(name)
    parser.add_argument("others", nargs="*", help="folders of other images, such as faces for a gait model")
    options = parser.parse_args()
    model, data = ldlage.load(options.model), Dataset.open(options.dataset)
    rows = data.index().query("side == 'test'")
    flags = model.outputs(data.pixels(rows)).unfamiliar
    print(f"Test images: {flags.mean():.1%} of {len(flags):,}")
    for group in np.unique(groups := age_group(rows["age"].to_numpy())):
        print(f"  aged {GROUP_NAMES[group]}: {flags[groups == group].mean():.1%} of {np.sum(groups == group):,}")
    images = [Image.open(Path(options.source, name)).convert("RGB") for name in rows["source"][:500]]
    for title, kinds in {"Fitted to, in photos": FITTED, "Not fitted to": NOT_FITTED, "Mild changes": MILD}.items():
        print(title)
        for name, spoil in kinds.items():
            print(f"  {name}: {share(model.stream(map(spoil, images)))}")
    for folder in options.others:
        print(f"{folder}: {share(itertools.islice(model.stream(folder), 500))}")


if __name__ == "__main__":
    main()
