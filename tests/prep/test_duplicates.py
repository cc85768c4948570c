import shutil

import cv2
import numpy as np
from PIL import Image

from prep.commands import prepare, rows
from prep.drawings import fundus, photographs, save
from site_data_prep.duplicates import find_matches, fingerprint, sketch


def groups(site):
    found = {}
    for row in rows(site.folder / "duplicates.csv"):
        found.setdefault(row["group"], set()).add(row["source"])
    return sorted(found.values(), key=min)


def test_copies_join_their_patients_and_conflicts_are_reported(images):
    photographs(images, ["a.jpg", "a other eye.jpg", "b.jpg", "c.jpg"])
    shutil.copy(images / "a.jpg", images / "copy.jpg")
    save(images / "again.jpg", fundus(2), quality=60)
    save(images / "larger.png", cv2.resize(fundus(2), (800, 600), interpolation=cv2.INTER_CUBIC))
    (images / "labels.csv").write_text(
        "image,grade,patient\na,1,P2\na other eye,0,P2\ncopy,3,P1\nb,2,P3\nagain,2,P4\nlarger,2,\nc,0,P5\n"
    )
    site = prepare(images, "--labels", images / "labels.csv")
    assert groups(site) == [{"a.jpg", "copy.jpg"}, {"again.jpg", "b.jpg", "larger.png"}]
    assert site.column("patient") == {
        **dict.fromkeys(["a.jpg", "a other eye.jpg", "copy.jpg"], "P1"),
        **dict.fromkeys(["b.jpg", "again.jpg", "larger.png"], "P3"),
        "c.jpg": "P5",
    }
    assert "Identical to copy.jpg, which has the label 3" in site.kept["a.jpg"]["review"]
    assert site.kept["b.jpg"]["review"] == ""
    assert "2, of which 1 with conflicting labels" in site.output


def test_a_mirror_image_or_a_later_photograph_with_a_lesion_is_no_copy(images):
    save(images / "right.png", fundus())
    save(images / "left.png", fundus()[:, ::-1])
    save(images / "later.png", cv2.circle(fundus(), (140, 150), 7, (255, 240, 150), -1))
    site = prepare(images)
    assert groups(site) == []
    assert "Very like right.png" in site.kept["later.png"]["review"]


def test_copies_are_found_across_the_blocks_of_the_search():
    random = np.random.default_rng(0)
    prints = [fingerprint(random.integers(0, 255, (32, 32, 3), np.uint8)) for _ in range(1100)]
    prints[1090], prints[1099], prints[1023] = prints[3], prints[1030], prints[0]
    matches = find_matches(np.stack([sketch(each) for each in prints]), prints.__getitem__, fundus=True)
    assert sorted(matches) == [(0, 1023, True), (3, 1090, True), (1030, 1099, True)]


def test_real_copies_are_found_when_resized_and_two_eyes_are_not_copies(real_data, images):
    eyes = sorted((real_data / "fundus/rahim").glob("*/Patient0[0-9]1_*.jpg"))
    eyes += sorted((real_data / "fundus/odir/images").iterdir())[:20]
    assert len(eyes) == 40
    for path in eyes:
        shutil.copy(path, images)
        photograph = Image.open(path)
        photograph.reduce(2).save(images / f"{path.stem} half.jpg", quality=70)
    assert groups(prepare(images)) == sorted(({path.name, f"{path.stem} half.jpg"} for path in eyes), key=min)
