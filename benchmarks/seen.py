"""How well a site knows a photograph again by its likeness alone, and how often it mistakes another for it.

    python benchmarks/seen.py PHOTOGRAPHS SITE OTHER_SITE...

PHOTOGRAPHS is the folder from which SITE was prepared. Some are shrunk, saved again and prepared in a new
folder. The other sites must have none of SITE's photographs.
"""

import sys
import tempfile
from pathlib import Path

from PIL import Image

from ocufed.seen.photographs import Trace, same_photographs, traces_of
from site_data_prep.options import Options
from site_data_prep.prepare import prepare_site
from site_data_prep.site import read_site

COPIES, SCALE, QUALITY = 200, 0.6, 75


def traces(site: Path) -> list[Trace]:
    return traces_of(site, read_site(site)[1])


def main(photographs: Path, site: Path, *others: Path) -> None:
    (info, manifest), earlier = read_site(site), traces(site)
    kind = info.preprocessing.images
    with tempfile.TemporaryDirectory() as folder:
        copies, again = Path(folder, "copies"), Path(folder, "site")
        copies.mkdir()
        for row, source in manifest["source"].sample(min(COPIES, len(manifest)), random_state=0).items():
            image = Image.open(photographs / source).convert("RGB")
            smaller = image.resize((round(SCALE * image.width), round(SCALE * image.height)))
            smaller.save(copies / f"{row}.jpg", quality=QUALITY)
        prepare_site(kind, copies, again, Options(size=224))
        origin = [int(Path(source).stem) for source in read_site(again)[1]["source"]]
        pairs = same_photographs(traces(again), earlier, kind)
    right = {row for row, position in pairs if earlier[position].patient == earlier[origin[row]].patient}
    print(f"Copies known again: {len(right)} of {len(origin)}")
    strangers = [trace for other in others for trace in traces(other)]
    mistaken = {row for row, _ in same_photographs(strangers, earlier, kind)}
    print(f"Others taken for one of the site's {len(earlier)}: {len(mistaken)} of {len(strangers)}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
