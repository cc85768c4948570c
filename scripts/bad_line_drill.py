"""A bad line: the last site has 10 Mbit/s and 100 ms each way, and is cut off in its first upload.

Weights and metrics must equal an undisturbed simulation's, and no update may travel twice but the cut one.
Linux only; needs iproute2 and /dev/net/tun.

    scripts/offline.sh python scripts/bad_line_drill.py STUDY --site NAME=SITE ... --out DIR
"""

import json
import re
import sys
import time
from pathlib import Path

import click

from deployment_drill import PATIENCE, compare_with_simulation, submit
from hospitals import SUBNET, Hospitals, run, wait_for
from ocufed.cli import options
from ocufed.study.loading import load_study
from thin_line import ThinLine

MEGABITS, DELAY = 10, 0.1
FLARES_TIMEOUT = 300


def updates(kit):
    """The bytes of each kind of tensor that the site's gate has let out."""
    log = kit / "results" / "gate.jsonl"
    entries = map(json.loads, log.read_text().split("\n")[:-1] if log.exists() else [])
    return [entry["bytes"] for entry in entries if entry.get("kind") in ("weights", "variates")]


def cut_an_upload(line, on_host, kit, seconds):
    """Returns the bytes of that update."""
    size = sum(updates(kit))
    half = line.carried["up"] + size / 2
    wait_for(lambda: line.carried["up"] > half, "half of the update", PATIENCE)
    line.cut = True
    print(f"Cut the line for {seconds} s, halfway through an upload of {size / 1e6:.0f} MB")
    # TCP alone would ride it out. A router that restarts ends the connection too.
    run(*on_host, "ss", "--kill", "--tcp", "dst", f"{SUBNET}.0/24")
    time.sleep(seconds)
    line.cut = False
    return size


@click.command(help=__doc__)
@click.argument("study")
@options.sites
@options.changes
@click.option("--out", required=True, type=click.Path(path_type=Path, resolve_path=True))
@click.option("--cut", "seconds", default=120, show_default=True, help="Seconds.")
def main(study, sites, changes, out, seconds):
    line, far = ThinLine(MEGABITS, DELAY), load_study(study, changes).sites[-1]
    with Hospitals(out / "project", sites, {far: line}) as hospitals:
        kit, started = hospitals.kits / far, time.monotonic()
        job_id = submit(hospitals, study, changes, out / "job")
        wait_for(
            lambda: updates(kit) or hospitals.record(job_id).get("failure"), "the first update", PATIENCE
        )
        if not updates(kit):
            sys.exit(hospitals.record(job_id)["failure"])
        cut = cut_an_upload(line, hospitals.on(far), kit, seconds)
        wait_for(
            lambda: any(map(hospitals.record(job_id).get, ("finished", "failure"))), "the end", 86_400, 1
        )
        print(f"{hospitals.console.wait_for_end(job_id, PATIENCE)} after {time.monotonic() - started:.0f} s")
        download = hospitals.console.download(job_id)
        run("ocufed", "report", download)

    uploads = re.findall(r"SubmitUpdate to: .* time: ([\d.]+) seconds", (kit / "console.log").read_text())
    sizes, longest = updates(kit), max(map(float, uploads))
    beyond = line.carried["up"] - sum(sizes)
    print(f"{far} had {len(sizes)} updates to send, {sum(sizes) / 1e6:.1f} MB in all.")
    print("The line carried", " and ".join(f"{n / 1e6:.1f} MB {way}" for way, n in line.carried.items()))
    print(f"The longest upload took {longest:.0f} s.")
    compare_with_simulation(download, hospitals, study, changes, out)
    # Half of the cut update had arrived, and may have been in vain.
    if beyond >= cut:
        sys.exit(f"{beyond / 1e6:.1f} MB more went up than the updates hold: more than the cut one.")
    if longest <= FLARES_TIMEOUT:
        sys.exit(f"No upload took over {FLARES_TIMEOUT} s. Give the study a larger model.")


if __name__ == "__main__":
    main()
