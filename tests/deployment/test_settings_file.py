"""Setting the site folder changes nothing else in a hospital's settings file."""

from pathlib import Path

import pytest

from ocufed import OcufedError
from ocufed.federation.kit.settings_file import write_site_folder
from ocufed.study.documents import read_mapping

POLICY = "policy:\n    studies: [007, True, 2024-13-45]   # agreed\n    epsilon: 1e0\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("# ours\nfolder:    # why\n" + POLICY, '# ours\nfolder: "/new"    # why\n' + POLICY),
        (POLICY + "'folder':\n  /old\n\n# end", POLICY + 'folder: "/new"\n\n# end'),
        ("\ufeff# é\r\nfolder : /a # b\r\noutput: o\r\n", '\ufeff# é\r\nfolder: "/new" # b\r\noutput: o\r\n'),
        ("{output: o, folder: /old}", '{output: o, folder: "/new"}'),
        ("---\n# ours\n" + POLICY, '---\n# ours\nfolder: "/new"\n' + POLICY),
        ("  public:\n    folder: /set\n", '  folder: "/new"\n  public:\n    folder: /set\n'),
        ("# folder: /old", '# folder: /old\nfolder: "/new"\n'),
    ],
)
def test_every_other_character_stays(tmp_path, before, after):
    path = tmp_path / "settings.yaml"
    path.write_bytes(before.encode())
    write_site_folder(path, Path("/new"))
    assert path.read_bytes() == after.encode()


@pytest.mark.parametrize("folder", ["/a: b #c", '/"q" \\1', "/眼科/😀"])
def test_any_folder_reads_back(tmp_path, folder):
    write_site_folder(tmp_path / "settings.yaml", Path(folder))
    assert read_mapping(tmp_path / "settings.yaml")["folder"] == folder


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"folder: &here /old\nfolders: {trial: *here}\n", "would change other settings"),
        (b"folder: /old\npolicy: [\n", "line 3"),
        (b"- a list\n", "holds no settings"),
        ("folder: /old\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_file_that_cannot_be_edited_safely_is_left_as_it_is(tmp_path, content, cause):
    path = tmp_path / "settings.yaml"
    path.write_bytes(content)
    with pytest.raises(OcufedError, match=cause):
        write_site_folder(path, Path("/new"))
    assert path.read_bytes() == content
