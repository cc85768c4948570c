import io
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
import pydicom
import pytest
from PIL import ExifTags, Image
from pydicom import uid
from pydicom.encaps import encapsulate

from prep.commands import prepare
from prep.drawings import difference, fundus, save
from site_data_prep.exclusions import UnusablePhotograph
from site_data_prep.formats import pictures
from site_data_prep.formats.decoding import decode
from site_data_prep.formats.dicom import BURNED_IN_TEXT, read_tags
from site_data_prep.formats.pixels import SEVERAL_PICTURES
from site_data_prep.listing import sort_files
from site_data_prep.photograph import list_photographs

RGB = fundus()
GREY = cv2.cvtColor(RGB, cv2.COLOR_RGB2GRAY)


def write_dicom(path, pixels, colour="RGB", bits=8, jpeg=False, **tags):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = uid.OphthalmicPhotography8BitImageStorage
    dataset.update({"Modality": "OP", "PatientName": "Doe^Jane", **tags})
    dataset.set_pixel_data(pixels, colour, bits)
    if jpeg:
        stream = io.BytesIO()
        Image.fromarray(pixels).save(stream, "JPEG", quality=95, subsampling="4:2:2")
        dataset.PixelData, dataset.PhotometricInterpretation = (
            encapsulate([stream.getvalue()]),
            "YBR_FULL_422",
        )
        dataset.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    dataset.save_as(path, enforce_file_format=True)


def write_deep(path, samples, white):
    deep = (samples / 255 * white).round().astype(np.uint16)
    cv2.imwrite(str(path), deep[..., ::-1] if deep.ndim == 3 else deep)


def write_transparent(path):
    save(path, np.dstack([fundus(surround=(0, 255, 0)), np.uint8(RGB[..., 0] > 0) * 255]))


FILES = {
    "a.jpg": (lambda path: save(path, RGB), RGB),
    "progressive.JPEG": (lambda path: save(path, RGB, quality=92, progressive=True), RGB),
    "cmyk.jpg": (lambda path: Image.fromarray(RGB).convert("CMYK").save(path, quality=95), RGB),
    "png named.jpg": (lambda path: Image.fromarray(RGB).save(path, "PNG"), RGB),
    "a.png": (lambda path: save(path, RGB), RGB),
    "palette.png": (lambda path: Image.fromarray(RGB).quantize().save(path), RGB),
    "rgba.png": (write_transparent, RGB),
    "grey.png": (lambda path: save(path, GREY), GREY),
    "grey16.png": (lambda path: write_deep(path, GREY, 65535), GREY),
    "colour16.png": (lambda path: write_deep(path, RGB, 65535), RGB),
    "lzw.tif": (lambda path: save(path, RGB, compression="tiff_lzw"), RGB),
    "grey16.tif": (lambda path: write_deep(path, GREY, 65535), GREY),
    "colour12.tiff": (lambda path: write_deep(path, RGB, 4095), RGB),
    "colour16.tif": (lambda path: write_deep(path, RGB, 65535), RGB),
    "a.bmp": (lambda path: save(path, RGB), RGB),
    "a.webp": (lambda path: save(path, RGB, quality=95), RGB),
    "transparent.webp": (write_transparent, RGB),
    "a.jp2": (lambda path: save(path, RGB), RGB),
    "a.j2k": (lambda path: save(path, RGB), RGB),
    "colour16.jp2": (lambda path: write_deep(path, RGB, 65535), RGB),
    "colour12.jp2": (lambda path: write_deep(path, RGB, 4095), RGB),
    "a.avif": (lambda path: save(path, RGB, quality=95), RGB),
    "a.gif": (lambda path: save(path, RGB), RGB),
    "colour16.ppm": (lambda path: write_deep(path, RGB, 65535), RGB),
    "grey16.pgm": (lambda path: write_deep(path, GREY, 65535), GREY),
    "grey16.jp2": (lambda path: write_deep(path, GREY, 65535), GREY),
    "a.ppm": (lambda path: save(path, RGB), RGB),
    "no extension": (lambda path: Image.fromarray(RGB).save(path, "JPEG"), RGB),
    "1.2.840.113619": (lambda path: Image.fromarray(RGB).save(path, "PNG"), RGB),
    "a.jpg_large": (lambda path: Image.fromarray(RGB).save(path, "WEBP", quality=95), RGB),
    "jpeg named.dcm": (lambda path: Image.fromarray(RGB).save(path, "JPEG"), RGB),
    "dicom named.jpg": (lambda path: write_dicom(path, RGB), RGB),
    "a.heic": (lambda path: pillow_heif.from_pillow(Image.fromarray(RGB)).save(path, quality=90), RGB),
    "a.dcm": (lambda path: write_dicom(path, RGB), RGB),
    "IM000001": (lambda path: write_dicom(path, RGB, jpeg=True), RGB),
    "inverted.dcm": (lambda path: write_dicom(path, 255 - GREY, "MONOCHROME1"), GREY),
    "grey12.dcm": (lambda path: write_dicom(path, GREY.astype(np.uint16) * 16, "MONOCHROME2", 12), GREY),
}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats") / "photographs"
    folder.mkdir()
    for name, (write, _) in FILES.items():
        write(folder / name)
    return prepare(folder, "--method", "none", "--size", 320)


@pytest.mark.parametrize("name", FILES)
def test_every_format_and_depth_mixes_in_one_site(mixed, name):
    prepared = Image.open(mixed.image(name))
    assert (prepared.mode, prepared.size) == ("RGB", (320, 320))
    assert difference(np.asarray(prepared)[40:280], np.atleast_3d(FILES[name][1])) < 3


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".avif"])
@pytest.mark.parametrize(("quarters", "tag"), [(0, 1), (1, 6), (2, 3), (3, 8)])
def test_a_tall_image_with_a_corner_mark_stays_upright(images, suffix, quarters, tag):
    pixels = np.full((1100, 700, 3), 60, np.uint8)
    pixels[:200, 500:] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = tag
    name = save(images / f"a{suffix}", np.rot90(pixels, quarters), exif=exif).name
    site = prepare(images, "--method", "none", "--size", 110)
    assert site.box(name) == [0, 0, 700, 1100]
    mark = Image.open(site.image(name)).convert("L").point(lambda level: 255 * (level > 160))
    assert mark.getbbox() == (70, 0, 90, 20)


def test_dicom_gives_patient_and_laterality_unless_the_sheet_does(images):
    write_dicom(images / "a.dcm", fundus(1), PatientID="007", ImageLaterality="L")
    write_dicom(images / "b.dcm", fundus(2), PatientID="007", Laterality="R")
    write_dicom(images / "oct.dcm", fundus(3), Modality="OPT")
    site = prepare(images)
    assert site.column("patient") == {"a.dcm": "007", "b.dcm": "007"}
    assert site.column("eye") == {"a.dcm": "L", "b.dcm": "R"}
    assert "OPT" in site.excluded["oct.dcm"]["reason"]
    (images / "labels.csv").write_text("image,grade,patient\na,0,P1\nb,1,\n")
    assert prepare(images, "--labels", images / "labels.csv").column("patient") == {
        "a.dcm": "P1",
        "b.dcm": "007",
    }


def jpeg_stream(markers=(), **options):
    """A JPEG of the drawing, with only the listed application segments."""
    file = io.BytesIO()
    Image.fromarray(RGB).save(file, "JPEG", quality=95, **options)
    stream = file.getvalue()[2:]
    while stream[1] in range(0xE0, 0xF0):
        stream = stream[2 + int.from_bytes(stream[2:4]) :]
    return b"\xff\xd8" + b"".join(markers) + stream


JFIF = b"\xff\xe0\0\x10JFIF\0\1\1\0\0\1\0\1\0\0"
ADOBE = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0"
STREAMS = {
    "JFIF": jpeg_stream([JFIF]),
    "subsampled": jpeg_stream(subsampling="4:2:0"),
    "not subsampled": jpeg_stream(subsampling="4:4:4"),
    "Adobe's YCbCr": jpeg_stream([ADOBE + b"\1"]),
    "both markers": jpeg_stream([JFIF, ADOBE + b"\1"]),
    "Adobe's RGB": jpeg_stream([ADOBE + b"\0"], keep_rgb=True),
    "components named RGB": jpeg_stream(keep_rgb=True),
}


def write_compressed(path, stream, syntax, colour, pixels=RGB):
    write_dicom(path, pixels, bits=8 * pixels.itemsize)
    dataset = pydicom.dcmread(path)
    dataset.PixelData, dataset.PhotometricInterpretation = encapsulate([stream]), colour
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(path)
    return path


@pytest.mark.parametrize("colour", ["RGB", "YBR_FULL", "YBR_FULL_422"])
def test_dicom_colour_follows_the_compressed_stream(images, colour):
    for name, stream in STREAMS.items():
        path = write_compressed(images / "a.dcm", stream, uid.JPEGBaseline8Bit, colour)
        assert difference(decode(path, 999).pixels, RGB) < 3, name
    file = io.BytesIO()
    Image.fromarray(RGB).save(file, "JPEG2000", mct=1, no_jp2=True)
    path = write_compressed(images / "a.dcm", file.getvalue(), uid.JPEG2000Lossless, colour)
    assert difference(decode(path, 999).pixels, RGB) == 0


def test_lossless_jpeg_needs_no_plug_in_and_jpeg_ls_names_one():
    samples = Path(pydicom.__file__).parent / "data" / "test_files"
    same_picture = pydicom.dcmread(samples / "SC_rgb_rle.dcm").pixel_array
    assert difference(decode(samples / "SC_rgb_jpeg_gdcm.dcm", 999).pixels, same_picture) == 0
    with pytest.raises(UnusablePhotograph, match="pip install python-gdcm"):
        decode(samples / "SC_rgb_jls_lossy_line.dcm", 999)


# OpenJPH's lossless streams of RAMP, at 8 bits and, times 257, at 16.
RAMP = np.fromfunction(
    lambda y, x, colour: np.choose(colour, [2 * x, 2 * y, x + y]) * 16, (8, 8, 3), dtype=int
)
HTJ2K_STREAMS = {
    np.uint8: bytes.fromhex(
        "ff4fff51002f4000000000080000000800000000000000000000000800000008000000000000000000030701010701010701"
        "01ff500008000200000002ff52000c00020001010104044001ff5c00072050505050ff64001700014f70656e4a5048205665"
        "7220302e32362e332eff90000a00000000008f0001ff93c016a8ff2fcfff67339df9165e282c8de30bed0000073700c01698"
        "bfeff7190dff63dfe168fc00476380203d7800c016a07fbfbf9fa3c3ff63bf8747c700476386203d7800c013c015206666a0"
        "a7c27500a631e6c00001ecb600c013c01380eeeea0a7c27500ff7fc1c9ecb500c013c01500de7baa70027500ff7fc00001ec"
        "b600ffd9"
    ),
    np.uint16: bytes.fromhex(
        "ff4fff51002f4000000000080000000800000000000000000000000800000008000000000000000000030f01010f01010f01"
        "01ff50000800020000000aff52000c00020001010104044001ff5c00072090909090ff64001700014f70656e4a5048205665"
        "7220302e32362e332eff90000a0000000000e00001ff93c000174cff7f5f5fcfcfbfff67cfd3332d9d91f9fa16145e5e282b"
        "7f00d696e6e618f9052d2100073700c00016f83f401fa01fc007688c6c88f8031c23ff003a441c218d900274ba0e063d7800"
        "c00017427f807e80fe007e808e911d22fe011e23ff01f410f108e908f90274ba50063d7800c0001570000568166881166881"
        "aa7382750026a809324126e8c08401ecb600c00015900005681ec00378000ff0aa740275001fe007f8001fe0c08401ecb600"
        "c00015900005703e800fe003f800aa748275003fc01fe007f801fec09481ecb600ffd9"
    ),
}


@pytest.mark.parametrize("syntax", [uid.HTJ2K, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL])
@pytest.mark.parametrize("depth", HTJ2K_STREAMS)
def test_high_throughput_jpeg_2000_is_read(images, syntax, depth, capfd):
    path = write_compressed(images / "a.dcm", HTJ2K_STREAMS[depth], syntax, "YBR_RCT", RAMP.astype(depth))
    np.testing.assert_array_equal(decode(path, 999).pixels, RAMP)
    assert not capfd.readouterr().err


@pytest.mark.parametrize("syntax", [uid.MPEG4HP41, uid.JPEG2000MC, uid.JPEGExtended12Bit])
def test_a_compression_that_no_decoder_reads_is_named_and_none_is_advised(images, syntax):
    path = write_compressed(images / "a.dcm", b"\0\0", syntax, "RGB", RAMP.astype(np.uint16))
    with pytest.raises(UnusablePhotograph, match="Export the file uncompressed") as refusal:
        decode(path, 999)
    assert syntax.name in refusal.value.reason and "pip install" not in refusal.value.reason


@pytest.mark.parametrize("name", ["a.dcm", "a.png", "a.tif", "a.jp2"])
@pytest.mark.parametrize("hot", [np.s_[99, 99], np.s_[:, 99], np.s_[90:95, 90:95], np.s_[::9, ::9]])
@pytest.mark.parametrize(("white", "level"), [(4095, 4200), (4095, 65535), (1023, 65535), (65535, 65535)])
def test_hot_pixels_do_not_darken_a_deep_picture(images, name, hot, white, level):
    deep, expected = (RGB / 255 * white).round().astype(np.uint16), RGB.copy()
    deep[hot], expected[hot] = level, 255
    if name == "a.dcm":
        write_dicom(images / name, deep, bits=16)
    else:
        cv2.imwrite(str(images / name), deep[..., ::-1])
    assert difference(decode(images / name, 999).pixels, expected) < 1


@pytest.mark.parametrize("suffix", [".tif", ".png", ".webp", ".gif", ".mpo"])
def test_a_second_picture_is_a_doubt_unless_it_is_a_cameras_preview(images, suffix):
    path = save(images / f"a{suffix}", RGB, save_all=True, append_images=[Image.fromarray(255 - RGB)])
    photograph = decode(path, 999)
    assert difference(photograph.pixels, RGB) < 3
    assert photograph.doubts == (() if suffix == ".mpo" else (SEVERAL_PICTURES,))


def test_burned_in_text_is_a_doubt(images):
    for number, answer in enumerate(["YES", "NO", ""]):
        write_dicom(images / f"{answer}a.dcm", fundus(number), BurnedInAnnotation=answer)
    doubts = prepare(images, "--size", 64).column("review")
    assert [name for name in doubts if BURNED_IN_TEXT in doubts[name]] == ["YESa.dcm"]


def test_tags_are_read_of_dicom_files_only(images):
    write_dicom(images / "named.jpg", RGB, PatientID="7", IssuerOfPatientID="North")
    tags = read_tags(images / "named.jpg")
    assert (tags.PatientID, tags.IssuerOfPatientID) == ("7", "North") and "PixelData" not in tags
    assert read_tags(save(images / "a.jpg", RGB)) is None and read_tags(images / "absent.dcm") is None


def test_every_file_of_a_folder_is_sorted_by_whether_it_could_be_a_photograph(images):
    jpeg, tiff = (save(images / name, RGB).read_bytes() for name in ("a.jpg", "a.tif"))
    expected = {
        "photographs": {"a.jpg": jpeg, "a.tif": tiff, "empty.webp": b"", "bare": jpeg, "renamed.txt": jpeg},
        "unrecognised": {"raw.NEF": tiff, "empty": b"", "headless": jpeg[9:], "a.zip": b"PK", "a.jxl": b"?"},
        "no_photographs": {"BMI.csv": b"BMI,id", "a.pdf": b"%PDF", "Thumbs.db": b"", "DICOMDIR": b""},
        "hidden": {"._a.jpg": b"", ".DS_Store": b""},
    }
    for files in expected.values():
        for name, content in files.items():
            (images / name).write_bytes(content)
    found = {group: {path.name for path in paths} for group, paths in vars(sort_files(images)).items()}
    assert found == {group: set(files) for group, files in expected.items()}


@pytest.mark.parametrize("cut", [128, 132, None])
@pytest.mark.parametrize("jpeg", [False, True])
def test_dicom_without_preamble_or_extension_is_read(images, cut, jpeg):
    write_dicom(images / "IM1", RGB, jpeg=jpeg, PatientID="P1")
    data = (images / "IM1").read_bytes()
    (images / "IM1").write_bytes(data[cut or 144 + int.from_bytes(data[140:144], "little") :])
    site = prepare(images, "--method", "none", "--size", 320)
    assert site.column("patient") == {"IM1": "P1"}
    assert difference(np.asarray(Image.open(site.image("IM1")))[40:280], RGB) < 3


def test_colour_samples_under_grey_tags_are_excluded(images):
    write_dicom(images / "a.dcm", RGB)
    dataset = pydicom.dcmread(images / "a.dcm")
    dataset.SamplesPerPixel, dataset.PhotometricInterpretation = 1, "MONOCHROME2"
    dataset.save_as(images / "a.dcm")
    assert "three times as many samples" in prepare(images, exit_code=1).output


@pytest.mark.parametrize(
    "ids", [["0"] * 3, ["Study 12"] * 3, ["ANON", "ANON", "P1"], ["x", "Unknown", "unknown"]]
)
def test_an_anonymizers_id_is_no_id(images, ids):
    for number, patient in enumerate(ids):
        write_dicom(images / f"{number}.dcm", fundus(number), PatientID=patient)
    site = prepare(images, "--size", 64)
    assert len(set(site.column("patient").values())) == 3 and "taken for no id" in site.output


def test_a_green_blue_or_purple_fundus_is_doubted_whatever_the_cause(images):
    as_ycbcr = np.asarray(Image.fromarray(fundus(1)).convert("YCbCr"))
    twice = np.asarray(Image.frombytes("YCbCr", (320, 240), fundus(2).tobytes()).convert("RGB"))
    pictures = {"purple": as_ycbcr, "green": twice, "blue": fundus(3)[..., ::-1], "red": RGB, "grey": GREY}
    for name, pixels in pictures.items():
        save(images / f"{name}.png", pixels)
    doubts = prepare(images, "--size", 64).column("review")
    assert {name for name in doubts if "purple" in doubts[name]} == {"purple.png", "green.png", "blue.png"}


def test_hidden_files_and_folders_are_listed_and_not_taken_in(images):
    hidden = ["._a.jpg", ".thumbnails/b.jpg", "__MACOSX/c.jpg", "x/@eaDir/d.jpg", "$RECYCLE.BIN/e.jpg"]
    folder = images / ".itself hidden"
    for name in ["a.jpg", *hidden]:
        save(folder / name, RGB)
    site = prepare(folder, out=images.with_name("site"))
    assert {name: row["category"] for name, row in site.excluded.items()} == dict.fromkeys(
        hidden, "hidden file"
    )
    assert list_photographs(folder) == [folder / "a.jpg"]


def test_prepared_images_carry_no_metadata_and_no_name(images):
    exif = Image.Exif()
    exif[ExifTags.Base.ImageDescription] = "Doe Jane"
    save(images / "Doe Jane.jpg", RGB, exif=exif, comment="Doe Jane", xmp=b"<x>Doe Jane</x>")
    write_dicom(images / "Doe.dcm", fundus(1))
    written = list(prepare(images).folder.glob("*/*"))
    assert len(written) == 4
    for path in written:
        assert "Doe" not in path.name
        assert b"Jane" not in path.read_bytes()
        assert [segment for segment, _ in Image.open(path).applist] == ["APP0"]


@pytest.mark.filterwarnings("ignore:Corrupt EXIF data")
def test_damaged_files_are_excluded_with_a_reason_and_the_rest_go_on(images):
    save(images / "good.jpg", RGB)
    damaged = ["a.jpg", "a.png", "lzw.tif", "a.bmp", "a.heic", "a.dcm", "colour16.png", "no extension"]
    damaged += ["a.webp", "a.jp2", "a.j2k", "colour16.jp2", "a.avif", "a.gif", "a.ppm"]
    for name in damaged:
        FILES[name][0](images / name)
        data = (images / name).read_bytes()
        (images / name).write_bytes(data[: len(data) * 2 // 3])
    (images / "empty.jpg").touch()
    (images / "text.png").write_text("not a picture")
    (images / "Thumbs.db").write_bytes(b"\0")
    (images / "gone.jpg").symlink_to("nowhere.jpg")
    save(images / "black.png", RGB * 0)
    site = prepare(images)
    assert list(site.kept) == ["good.jpg"]
    expected = dict.fromkeys([*damaged, "text.png"], "damaged") | {
        "empty.jpg": "empty",
        "Thumbs.db": "not a photograph",
        "gone.jpg": "cannot be opened",
        "black.png": "blank",
    }
    assert site.excluded.keys() == expected.keys()
    for name, words in expected.items():
        assert words in site.excluded[name]["reason"], name


def test_heic_without_the_extra_says_how_to_get_it(images, monkeypatch):
    save(images / "good.jpg", RGB)
    FILES["a.heic"][0](images / "a.heic")
    with monkeypatch.context() as patch:
        patch.setattr(pictures, "_reads_heic", lambda: False)
        assert "ocufed[heic]" in prepare(images).excluded["a.heic"]["reason"]
    assert "a.heic" in prepare(images).kept


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_000, 60_000])
def test_an_image_past_the_limit_is_refused_by_its_header(images, side):
    # Both hold far too few pixels for their headers, so decoding either would report damage instead.
    data = bytearray(save(images / "good.png", RGB).read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (images / "huge.png").write_bytes(data)
    write_dicom(images / "huge.dcm", RGB)
    dataset = pydicom.dcmread(images / "huge.dcm")
    dataset.Rows = dataset.Columns = side
    dataset.save_as(images / "huge.dcm")
    site = prepare(images)
    assert list(site.kept) == ["good.png"]
    assert all("250 megapixels" in site.excluded[name]["reason"] for name in ("huge.png", "huge.dcm"))


def test_an_image_of_120_megapixels_is_read(images):
    Image.new("L", (12_000, 10_000), 90).save(images / "large.jpg")
    photograph = decode(images / "large.jpg", 512)
    assert (photograph.width, photograph.height) == (12_000, 10_000)
    assert 512 <= len(photograph.pixels) < 1024
