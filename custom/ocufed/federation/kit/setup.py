"""The task of `ocufed site setup`: pointing a site's kit at its site folder."""

from dataclasses import dataclass, replace
from pathlib import Path

from ocufed.data.usage import record_kit
from ocufed.errors import OcufedError
from ocufed.federation.kit.folder import GUARD, RESOURCES, Kit
from ocufed.federation.kit.safeguards import safeguard_problems
from ocufed.federation.kit.settings_file import write_site_folder
from ocufed.release.ledger_file import ledger_path
from ocufed.release.ledger_setup import set_up_ledger
from ocufed.study.policy import read_site_settings
from ocufed.study.problems import Problem
from site_data_prep.errors import PrepError
from site_data_prep.site import read_site


@dataclass(frozen=True)
class KitSetup:
    settings_file: Path | None
    """The file that holds the site's folder and policy. It is None if a problem stopped the setup."""
    problems: list[Problem]
    """What stopped the setup, and any warnings."""
    ledger: Path | None = None
    """The privacy ledger, if it is ready."""


def set_up_kit(kit_folder: Path, site: Path, rebuild_ledger: bool = False) -> KitSetup:
    """Point a site's kit at a site folder, make its privacy ledger, and return what came of it.

    A kit of Ocufed's builder that lacks a protection is refused, and left as it is.
    """
    try:
        return _set_up(Kit.at(kit_folder), site, rebuild_ledger)
    except (OcufedError, PrepError, OSError) as error:
        return KitSetup(None, [Problem("setup", str(error))])


def _set_up(kit: Kit, site: Path, rebuild_ledger: bool) -> KitSetup:
    if kit.role != "client":
        raise OcufedError(f"{kit.folder} is the server's kit, which holds no data. Give a site's kit.")
    read_site(site)
    problems = safeguard_problems(kit)
    if kit.is_stock:
        # FLARE's stock kits have none of our protections, and serve only to try jobs that carry code.
        problems = [replace(problem, warning=True) for problem in problems]
    if not all(problem.warning for problem in problems):
        return KitSetup(None, problems)

    write_site_folder(kit.settings_file, site.resolve())
    if warning := record_kit(kit.folder, site):
        problems.append(Problem("withdrawal", warning, warning=True))
    if not kit.is_stock and kit.accepts_code:
        _switch_guard_on(kit)
    settings = read_site_settings(kit.settings_file)
    ledger = ledger_path(settings)
    if ledger.is_relative_to(kit.folder.resolve()):
        raise OcufedError(
            f"`ledger` in {kit.settings_file} lies inside the kit, where a new kit would lose it. Name a "
            "folder outside."
        )
    try:
        set_up_ledger(settings, rebuild_ledger)
    except OSError as error:
        text = (
            f"{ledger} cannot be written ({error.strerror}), so this site will refuse every study. Name "
            f"a folder that this user may write under `ledger` in {kit.settings_file}, and run this again."
        )
        return KitSetup(kit.settings_file, [*problems, Problem("ledger", text, warning=True)])
    return KitSetup(kit.settings_file, problems, ledger)


def _switch_guard_on(kit: Kit) -> None:
    """List the guard in a kit that accepts code. It is built without, since its machine may lack Ocufed."""
    if not kit.has_guard:
        resources = kit.read(RESOURCES)
        kit.write(RESOURCES, resources | {"components": [*resources.get("components", []), GUARD]})
