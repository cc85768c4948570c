"""How often `ocufed predict` gives a caution: for real photographs, and for what it should not trust.

DATA holds fundus/SITE and faces/images. Scans and noise are synthetic, and so are the darkening and the blur.
The first table is from the pixels alone, which is all that a model without training features has.
With --features, the second is from dr-fast's cached features, each site left out of training in turn.
With --model, the first table has that model's cautions instead, and the distances from its training features.
"""

import tempfile
from collections import Counter
from functools import partial
from itertools import chain
from pathlib import Path

import click
import cv2
import numpy as np

from ocufed.cli import options
from ocufed.inference.cautions import FARTHEST, distances
from ocufed.inference.scoring import examine, score_files
from ocufed.methods.head import moments
from ocufed.models.ensemble import load_ensemble
from ocufed.models.model_file import FeatureSpread
from recipes import Recipe
from site_data_prep.exclusions import UnusablePhotograph
from site_data_prep.photograph import list_photographs
from site_data_prep.site import DEFAULT_METHOD, Preprocessing

HOSPITALS = {"idrid": "idrid/train", "rahim": "rahim", "odir": "odir", "aptos": "aptos"}
EXTERNAL = "aptos"
SIDE = 512


def scan(random, number):
    """In turn a page of text, a round CT slice, and the bands of an OCT."""
    picture = np.zeros((SIDE, SIDE), np.uint8)
    if number % 3 == 0:
        picture += int(random.integers(200, 256))
        for y in range(40, SIDE - 20, 24):
            cv2.putText(picture, "".join(random.choice(list("abcde fghi 0123"), 40)), (30, y), 0, 0.55, 20)
    elif number % 3 == 1:
        cv2.circle(picture, (256, 256), int(random.integers(190, 250)), int(random.integers(70, 160)), -1)
        for x, y, radius, level in random.integers((150, 150, 5, 20), (360, 360, 50, 250), (12, 4)).tolist():
            cv2.circle(picture, (x, y), radius, level, -1)
    else:
        x = np.arange(SIDE)
        for y in range(180, 320, 16):
            line = np.column_stack([x, y + 25 * np.sin(x / 90 + number)]).astype(np.int32)
            cv2.polylines(picture, [line], False, int(random.integers(60, 240)), 12)
    return (picture * random.normal(1, 0.04, picture.shape))[..., None].repeat(3, axis=2)


def noise(random, number):
    """In turn white noise, coloured blotches, and orange noise in a disc."""
    if number % 3 == 0:
        return random.uniform(0, 255, (SIDE, SIDE, 3))
    if number % 3 == 1:
        return cv2.resize(random.uniform(0, 255, (16, 16, 3)), (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)
    disc = cv2.circle(np.zeros((SIDE, SIDE, 3)), (256, 256), 240, (1, 1, 1), -1)
    return disc * random.normal((35, 85, 190), 40, disc.shape)


def written(folder, pictures):
    for picture in pictures:
        cv2.imwrite(str(folder / "picture.jpg"), picture.clip(0, 255).astype(np.uint8))
        yield folder / "picture.jpg"


def spread_out(paths, most):
    return [paths[i] for i in np.linspace(0, len(paths) - 1, min(most, len(paths))).astype(int)]


def cases(data, images, most, spoilt, folder):
    fundi = {name: list_photographs(data / "fundus" / place) for name, place in HOSPITALS.items()}
    real = {"fundus": fundi, "face": {"faces": list_photographs(data / "faces/images")}}
    for name, paths in real[images].items():
        yield f"ordinary: {name}", spread_out(paths, most)
    kinds = {kind: [path for paths in sets.values() for path in paths] for kind, sets in real.items()}
    other = "face" if images == "fundus" else "fundus"
    yield other, spread_out(kinds[other], most if other == "face" else spoilt)
    for name, draw in (("scans", scan), ("noise", noise)):
        yield name, written(folder, (draw(np.random.default_rng(i), i) for i in range(spoilt)))
    for name, spoil in (
        ("darkened to 0.15", lambda picture: 0.15 * picture),
        ("blurred", lambda picture: cv2.blur(picture, (len(picture[0]) // 15,) * 2)),
    ):
        yield name, written(folder, (spoil(cv2.imread(str(p))) for p in spread_out(kinds[images], spoilt)))


def by_pixels(preprocessing, path):
    """Return a picture's cautions, and no distance."""
    try:
        return examine(path, preprocessing)[1], np.nan
    except UnusablePhotograph as error:
        return [error.category.value], np.nan


def by_model(ensemble, info, path):
    """Return a picture's cautions, and its distance from the training features."""
    scored = score_files(ensemble, info, path.parent, [path.name])
    return [each for each in scored.table["caution"][0].split("; ") if each], scored.distances[0]


def line(name, cautions, away):
    reasons, away = Counter(chain(*cautions)).most_common(3), np.array(away)[np.isfinite(away)]
    text = f"{name:28}{np.mean([bool(each) for each in cautions]):7.1%} of {len(cautions):3}  {dict(reasons)}"
    if not len(away):
        return text
    least, median, most = np.quantile(away, [0, 0.5, 1])
    return f"{text}  far {np.mean(away > FARTHEST):.1%}, distance {median:.2f} ({least:.2f} to {most:.2f})"


@click.command(help=__doc__)
@click.argument("data", type=click.Path(path_type=Path))
@options.sites
@click.option("--features", type=click.Path(path_type=Path))
@click.option("--model", type=click.Path(path_type=Path), help="A model file, such as a fine-tuned one.")
@click.option("--images", type=click.Choice(list(DEFAULT_METHOD)), default="fundus")
@click.option("--method", help="The model's crop, if not the usual one.")
@click.option("--most", default=300, show_default=True, help="Photographs of each real set.")
@click.option("--spoilt", default=60, show_default=True, help="Pictures of each other kind.")
def main(data, sites, features, model, images, method, most, spoilt):
    preprocessing, doubted = Preprocessing(images=images, method=method or DEFAULT_METHOD[images]), {}
    judge = partial(by_model, *load_ensemble(model, "auto")) if model else partial(by_pixels, preprocessing)
    with tempfile.TemporaryDirectory() as folder:
        for name, paths in cases(data, images, most, spoilt, Path(folder)):
            names, cautions, away = zip(*((path.name, *judge(path)) for path in paths), strict=True)
            doubted[name] = dict(zip(names, map(bool, cautions), strict=True))
            click.echo(line(name, cautions, away))
    if features:
        recipe = Recipe([f"sites=[{', '.join(HOSPITALS)}]", "external=[]"], sites, features)
        known = {name: recipe.cache.of(each.rows.assign(site=name)) for name, each in recipe.data.items()}
        for name, found in known.items():
            training = np.concatenate([known[other] for other in HOSPITALS if other not in (name, EXTERNAL)])
            far = distances(found, FeatureSpread.of_moments(moments(training)))
            pixels, sources = doubted[f"ordinary: {name}"], recipe.data[name].manifest["source"]
            files = [source.rpartition("/")[2] for source in sources]
            either = [pixels[f] or d > FARTHEST for f, d in zip(files, far, strict=True) if f in pixels]
            click.echo(
                f"{name}: median distance {np.median(far):.2f}, far {np.mean(far > FARTHEST):.1%}, "
                f"any caution {np.mean(either):.1%} of {len(either)}"
            )


if __name__ == "__main__":
    main()
