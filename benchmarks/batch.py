"""`ldlage.predict` on a folder against Ray Data's `read_images` and `map_batches`, on synthetic GEIs.

Ray is running. Both use the same weights, start their own actors, and end with every answer in the driver.
"""

import numpy as np
import ray.data
import results
import torch
from geis import a_model, write_geis

import ldlage
from ldlage.runtime import cluster


def stock(model: str, folder: str) -> int:
    """It gives no intervals, checks nothing, and stops at a bad file."""
    gpus, cpus = (int(ray.cluster_resources().get(name, 0)) for name in ("GPU", "CPU"))

    class Predictor:
        def __init__(self) -> None:
            self.network = ldlage.load(model).network

        def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
            with torch.inference_mode():
                x = torch.tensor(batch["image"]).to("cuda" if gpus else "cpu")[:, None] / 255
                return {"path": batch["path"], "age": self.network(x).softmax(1).cpu().numpy() @ np.arange(101)}

    pool = ray.data.ActorPoolStrategy(min_size=1, max_size=gpus or max(1, cpus - 1))  # reading needs a CPU too
    images = ray.data.read_images(folder, mode="L", include_paths=True)
    return len(images.map_batches(Predictor, batch_size=64, compute=pool, num_gpus=min(1, gpus)).to_pandas())


def main() -> None:
    parser = results.parser(__doc__)
    parser.add_argument("--images", type=int, default=63_846)
    options = parser.parse_args()
    model, folder = (
        a_model(options.scratch),
        write_geis(options.scratch / f"geis-{options.images}", options.images) / "GEI",
    )
    for file in folder.iterdir():  # or whichever ran first would fill the page cache for the other
        file.read_bytes()
    with cluster.session():
        ours = options.images / results.seconds(lambda: ldlage.predict(model, folder))
        theirs = options.images / results.seconds(lambda: stock(str(model), str(folder)))
    results.report("Batch predict", ours / theirs, 4, f"{ours:,.0f} images/s against {theirs:,.0f}")


if __name__ == "__main__":
    main()
