"""From video to a GEI: its speed and memory at 1080p and, with --model, its accuracy on filmed synthetic walkers.

Speed is that of the whole `ldlage gei` command, on H.264 at a phone's bit rate, against the clip's own length and
against the usual way: OpenCV's MOG2 on every frame, at the size that ldlage works at, with no tracking and no GEI.
A clip has a key frame each second, as from a phone, or every five, as from an editor.
"""

import multiprocessing
import os
import subprocess
from pathlib import Path

import av
import cv2
import filming
import numpy as np
import results

import ldlage
from ldlage.data import walkers

HD = (1080, 1920)
FIRST_SEED = 2000  # the method was worked out on lower ones


def main() -> None:
    parser = results.parser(__doc__)
    parser.add_argument("--model", help="a model of synthetic walkers, such as the demo's; measures accuracy instead")
    parser.add_argument("--walkers", type=int, default=100)
    options = parser.parse_args()
    if options.model:
        accuracy(options.model, options.walkers)
        return
    for seconds, gap in ((10, 1), (60, 1), (10, 5)):
        clip = hd_clip(options.scratch, seconds, gap)
        ours, peak = command(clip)
        usual = results.seconds(lambda: mog2(clip))  # noqa: B023
        detail = f"{ours:.1f} s, and {peak} MB at the peak; MOG2 takes {usual:.1f} s"
        results.report(f"{seconds} s of 1080p, key frames {gap} s apart, against real time", seconds / ours, 2, detail)


def hd_clip(scratch: Path, seconds: int, key_frame_gap: int) -> Path:
    """One walker, who crosses again every five seconds."""
    scratch.mkdir(parents=True, exist_ok=True)
    if not (once := scratch / f"walk-5-{key_frame_gap}.mp4").exists():
        times, actor = np.arange(150) / 30, filming.Actor(walkers.Walker.draw(np.random.default_rng(FIRST_SEED)))
        pictures = filming.frames([actor], times, HD)
        options = {"preset": "veryfast", "bf": "0", "g": str(30 * key_frame_gap)}
        once.write_bytes(filming.encode(pictures, times, options=options))
    with av.open(clip := scratch / f"walk-{seconds}-{key_frame_gap}.mp4", "w") as out:
        for start in range(0, seconds, 5):
            with av.open(once) as part:
                stream = out.streams[0] if start else out.add_stream_from_template(part.streams[0])
                for packet in (packet for packet in part.demux() if packet.size):
                    packet.pts = packet.dts = packet.pts + round(start / packet.time_base)
                    packet.stream = stream
                    out.mux(packet)
    return clip


def command(clip: Path) -> tuple[float, int]:
    words = [*results.LDLAGE, "gei", clip, clip.with_suffix(".png"), "--overwrite"]
    with multiprocessing.get_context("spawn").Pool(1) as pool:  # a child of this process would count its memory too
        return pool.apply(_measure, [words])


def _measure(words: list) -> tuple[float, int]:
    ended = []
    seconds = results.seconds(lambda: ended.extend(os.wait4(subprocess.Popen(words).pid, 0)))
    assert ended[1] == 0
    return seconds, ended[2].ru_maxrss >> 10


def mog2(clip: Path) -> None:
    capture, subtractor = cv2.VideoCapture(str(clip)), cv2.createBackgroundSubtractorMOG2()
    while (frame := capture.read()[1]) is not None:
        subtractor.apply(cv2.resize(frame, (960, 540), interpolation=cv2.INTER_AREA))


def accuracy(path: str, count: int) -> None:
    with multiprocessing.get_context("spawn").Pool(len(os.sched_getaffinity(0))) as pool:
        ages, true, *filmed = zip(*pool.map(geis, range(FIRST_SEED, FIRST_SEED + count)), strict=True)
    model = ldlage.load(path)
    for name, found in zip(("Alone", "With a second walker crossing"), filmed, strict=True):
        kept = [at for at, gei in enumerate(found) if not isinstance(gei, str)]
        likeness = [np.corrcoef(found[at].ravel(), true[at].ravel())[0, 1] for at in kept]
        answers, best = (model.predict([side[at] for at in kept]) for side in (found, true))
        ours, ideal = (
            np.mean([abs(a.age - ages[at]) for a, at in zip(side, kept, strict=True)]) for side in (answers, best)
        )
        print(
            f"{name}: {len(kept)} of {count} give a GEI. Correlation {np.mean(likeness):.3f}, at least "
            f"{min(likeness):.3f}. MAE {ours:.2f} against {ideal:.2f} from true silhouettes ({ours / ideal - 1:+.1%}). "
            f"Flagged: {sum(a.unfamiliar for a in answers)} against {sum(a.unfamiliar for a in best)}."
        )
        for at in sorted({*range(count)} - {*kept}):
            print(f"  Seed {FIRST_SEED + at}: {found[at]}")


def geis(seed: int) -> list:
    """Returns a walker's age, their true GEI, and those from video, alone and crossed; or why there is none."""
    cv2.setNumThreads(1)
    actor = filming.Actor(walker := walkers.Walker.draw(np.random.default_rng(seed)))
    found = [walker.age, ldlage.gei(walkers.film(walker)).image]
    for cast in ([actor], [filming.crossing(actor, seed), actor]):
        try:
            found.append(ldlage.gei(filming.video(cast, seed=seed)).image)
        except ldlage.UserError as error:
            found.append(str(error))
    return found


if __name__ == "__main__":
    main()
