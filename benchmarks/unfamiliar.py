"""The share of each kind of image that MODEL flags as unfamiliar: DATASET's test images, those altered, and others."""

import argparse
import itertools

import numpy as np

import ldlage
from ldlage.data.dataset import Dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("dataset")
parser.add_argument("others", nargs="*", help="folders of other images, such as faces for a gait model")
options = parser.parse_args()
model, data = ldlage.load(options.model), Dataset.open(options.dataset)
usual, rng = data.stack(data.index().query("side == 'test'")), np.random.default_rng(0)
kinds = {
    "Test images": usual,
    "Inverted": 255 - usual,
    "Upside down": usual[:, ::-1].copy(),
    "Uniform noise": rng.integers(256, size=usual.shape, dtype=np.uint8),
    "Gaussian noise": rng.normal(128, 20, usual.shape).clip(0, 255).astype(np.uint8),
}
for name, images in kinds.items():
    print(f"{name}: {model.outputs([images]).unfamiliar.mean():.1%} of {len(images):,}")
for folder in options.others:
    flags = [answer.unfamiliar for answer in itertools.islice(model.stream(folder), 2000) if not answer.error]
    print(f"{folder}: {np.mean(flags):.1%} of {len(flags):,}")
