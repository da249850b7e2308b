import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from pth2trt.pipeline.config.files import data_files
from pth2trt.pipeline.data import batches
from support.repos import refusal


def read(repo, data, inputs, **dims):
    return list(batches(repo.config(data=data, inputs=inputs, dims=dims or {"n": [1, 4, 8]})))


def photo(repo, name, height=30, width=45, seed=0):
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    Image.fromarray(pixels).save(repo / name)
    return pixels


@pytest.mark.parametrize("size", [(30, 45), (53, 31)])
def test_preprocessing_is_torchvision_s(repo, size):
    from torchvision import transforms as t

    pixels, mean, std = photo(repo, "photos/a.png", *size), [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
    (feed,) = read(
        repo, {"images": "photos", "resize": 20, "crop": 16, "mean": mean, "std": std}, {"x": [1, 3, 16, 16]}
    )
    expected = t.Compose([t.Resize(20), t.CenterCrop(16), t.ToTensor(), t.Normalize(mean, std)])(
        Image.fromarray(pixels)
    )
    np.testing.assert_allclose(feed["x"][0], expected, atol=1e-6)


def test_bytes_with_the_channels_last(repo):
    pixels = photo(repo, "photos/a.PNG")
    (feed,) = read(repo, {"images": "photos", "channels": "BGR"}, {"x": {"shape": [30, 45, 3], "dtype": "uint8"}})
    assert np.array_equal(feed["x"], pixels[..., ::-1])


def test_letterbox(repo):
    pixels = photo(repo, "photos/a.png", 4, 8)
    (feed,) = read(repo, {"images": "photos", "letterbox": 114, "scale": 1}, {"x": [1, 8, 8, 3]})
    assert np.array_equal(feed["x"][0], np.pad(pixels, [(2, 2), (0, 0), (0, 0)], constant_values=114))


def test_a_bare_folder_of_classes_is_taken_in_turns(repo):
    for name, grey in {"cat/1": 0, "cat/2": 51, "dog/1": 204}.items():
        Image.new("L", (5, 7), grey).save(repo / f"photos/{name}.png")
    Image.fromarray(np.full((3, 3), 102 * 257, np.uint16)).save(repo / "photos/dog/2.png")
    (feed,) = read(repo, "photos", {"x": ["n", 3, 2, 2]})
    np.testing.assert_allclose(feed["x"].mean((1, 2, 3)), [0, 0.8, 0.2, 0.4], atol=1e-6)


def test_images_keep_their_proportions_where_the_profile_allows(repo):
    photo(repo, "photos/a.png", 10, 20), photo(repo, "photos/b.png", 15, 10)
    got = read(repo, {"images": "photos", "resize": 8}, {"x": ["n", 3, "h", "w"]}, n=[1, 2, 2], h=[8, 16], w=[8, 16])
    assert [feed["x"].shape for feed in got] == [(1, 3, 8, 16), (1, 3, 12, 8)]


def test_a_folder_for_each_input(repo):
    inputs = {side: {"shape": [1, 30, 45, 3], "dtype": "uint8"} for side in ("left", "right")}
    left, right = photo(repo, "l/1.png"), photo(repo, "r/1.png", seed=1)
    (feed,) = read(repo, {"images": {"right": "r", "left": "l"}}, inputs)
    assert np.array_equal(feed["left"][0], left) and np.array_equal(feed["right"][0], right)
    assert "images for each of the inputs" in refusal(read, repo, "l", inputs)
    photo(repo, "r/2.png")
    assert "1 for `left`, 2 for `right`" in refusal(read, repo, {"images": {"left": "l", "right": "r"}}, inputs)


@pytest.mark.parametrize(
    ("settings", "shape", "said"),
    [
        ({}, [2, 3, 8, 8], "too few samples: 1"),
        ({}, [2, 80, 8], "no image of 1, 3 or 4 channels"),
        ({"crop": 40}, [1, 3, 40, 40], "too small for a crop of 40x40"),
        ({"crop": 9}, [1, 3, 8, 8], "has shape [1, 3, 9, 9]"),
        ({"mean": [1, 1]}, [1, 3, 8, 8], "has 2 numbers"),
        ({"mean": [124, 116, 104]}, [1, 3, 8, 8], "add `scale: 1`"),
    ],
)
def test_images_that_do_not_fit(repo, settings, shape, said):
    photo(repo, "photos/a.png")
    assert said in refusal(read, repo, {"images": "photos", **settings}, {"x": shape})


def test_an_unreadable_image_is_named(repo):
    photo(repo, "photos/a.jpg")
    (repo / "photos/a.jpg").write_bytes((repo / "photos/a.jpg").read_bytes()[:900])
    assert "photos/a.jpg cannot be read" in refusal(read, repo, "photos", {"x": [1, 3, 8, 8]})


def one(repo, entry, name="x", **settings):
    (feed,) = read(repo, {"images": "photos", **settings}, {name: entry})
    return feed[name][0]


def numbers(dtype, channels=1):
    values = np.random.default_rng(0).uniform(-1, 1, (6, 8, channels))
    if np.dtype(dtype).kind == "f":
        return (values * 300).astype(dtype)
    return ((np.abs(values) if np.dtype(dtype).kind == "u" else values) * np.iinfo(dtype).max).astype(dtype)


def save_png16(path, values):
    path.write_bytes(imagecodecs.png_encode(values.copy()))


@pytest.mark.parametrize(
    ("stored", "taken"), [(1, [0]), (1, [0, 0, 0]), (2, [0, 0, 0, 1]), (3, [0, 1, 2]), (4, [0, 1, 2, 3])]
)
def test_scale_multiplies_all_16_bits_of_a_png(repo, stored, taken):
    save_png16(repo / "photos/a.png", values := numbers("uint16", stored))
    np.testing.assert_allclose(one(repo, [1, 6, 8, len(taken)], scale=0.001), values[..., taken] / 1000, rtol=1e-6)


@pytest.mark.parametrize(
    ("entry", "factor"),
    [({}, 1 / 65535), ({"range": [0, 255]}, 1 / 257), ({"range": [0, 65535]}, 1), ({"dtype": "int32"}, 1)],
)
def test_the_default_scale_of_16_bits(repo, entry, factor):
    save_png16(repo / "photos/a.png", values := numbers("uint16"))
    np.testing.assert_allclose(one(repo, {"shape": [1, 6, 8, 1], **entry}), values * factor, rtol=1e-6)


def test_16_bits_for_an_input_of_bytes(repo):
    save_png16(repo / "photos/a.png", values := numbers("uint16"))
    assert np.array_equal(one(repo, {"shape": [1, 6, 8, 1], "dtype": "uint8"}), (values / 257).round())
    save_png16(repo / "photos/a.png", values % 20)
    assert np.array_equal(one(repo, {"shape": [1, 6, 8, 1], "dtype": "uint8"}), values % 20)


def test_a_16_bit_pgm(repo):
    values = numbers("uint16")
    (repo / "photos/a.pgm").write_bytes(b"P5 8 6 65535\n" + values.astype(">u2").tobytes())
    assert np.array_equal(one(repo, [1, 6, 8, 1], scale=1), values)


def test_deep_images_are_resized_and_padded_at_their_depth(repo):
    save_png16(repo / "photos/a.png", np.tile(np.array([1000, 1002], np.uint16), (4, 4))[..., None])
    got = one(repo, [1, 1, 4, 4], letterbox=114, scale=1)[0]
    assert got[[0, 3]].tolist() == [[114 * 257] * 4] * 2 and got[1:3, 1:3].tolist() == [[1001] * 2] * 2


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "int16", "int32", "uint32", "int64"])
@pytest.mark.parametrize(
    ("channels", "options"),
    [
        (1, {}),
        (1, {"byteorder": ">", "compression": "zlib"}),
        (3, {"compression": "lzw"}),
        (3, {"planarconfig": "separate"}),
    ],
)
def test_tiffs_keep_their_numbers(repo, dtype, channels, options):
    values = numbers(dtype, channels)
    stored = values.transpose(2, 0, 1) if "planarconfig" in options else values.squeeze()
    tifffile.imwrite(repo / "photos/a.tif", stored, photometric="rgb" if channels == 3 else "minisblack", **options)
    assert np.array_equal(one(repo, [1, 6, 8, channels]), values.astype(np.float32))


@pytest.mark.parametrize("dtype", ["uint16", "int32", "float32"])
def test_tiffs_in_lzw(repo, dtype):
    values = numbers(dtype)
    Image.fromarray(values[..., 0]).save(repo / "photos/a.tif", compression="tiff_lzw")
    assert np.array_equal(one(repo, [1, 6, 8, 1], scale=1), values.astype(np.float32))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_tiff_is_turned_as_any_image_is(repo, orientation):
    values = numbers("float32")[:, :6, 0]
    tifffile.imwrite(repo / "photos/a.tif", values, extratags=[(274, "H", 1, orientation)])
    image = Image.fromarray(values)
    image.getexif()[274] = orientation
    assert np.array_equal(one(repo, [1, 1, 6, 6])[0], ImageOps.exif_transpose(image))


def test_a_tiff_of_many_bands_is_refused(repo):
    tifffile.imwrite(repo / "photos/a.tif", numbers("uint16", 6), photometric="minisblack", planarconfig="contig")
    assert "holds 6 channel(s) of uint16" in refusal(one, repo, [1, 3, 6, 8])


PALETTE = np.array([[0, 0, 0], [128, 0, 0], [0, 128, 0], [224, 224, 192]], np.uint8)
CLASSES = np.array([[0, 3, 0, 3], [3, 1, 1, 0]], np.uint8)


def save_classes(path, palette=True):
    image = Image.fromarray(CLASSES)
    if palette:
        image.putpalette(PALETTE.tobytes())
    image.save(path)


@pytest.mark.parametrize(
    ("name", "entry", "palette"),
    [
        ("x", {"dtype": "int64"}, True),
        ("x", {"dtype": "int64"}, False),
        ("x", {"dtype": "int32", "shape": ["n", 4, 8]}, True),
        ("x", {"dtype": "uint8"}, True),
        ("x", {"dtype": "uint8", "range": [0, 20]}, False),
        ("labels", {"dtype": "uint8", "range": [0, 255]}, True),
        ("label_map", {}, True),
    ],
)
def test_labels_keep_their_classes_when_resized(repo, name, entry, palette):
    save_classes(repo / "photos/a.png", palette)
    got = one(repo, {"shape": [1, 1, 4, 8], **entry}, name)
    assert np.array_equal(got.squeeze(), CLASSES.repeat(2, 0).repeat(2, 1))


def test_a_palette_is_of_labels_though_one_file_uses_only_its_greys(repo):
    image = Image.fromarray(CLASSES % 2)
    image.putpalette([0, 0, 0, 128, 128, 128, 255, 0, 0])
    image.save(repo / "photos/a.png")
    assert np.array_equal(one(repo, [1, 1, 2, 4], "labels")[0], CLASSES % 2)


def test_labels_saved_as_rgb(repo):
    entry = {"shape": [1, 1, 4, 8], "dtype": "int64"}
    Image.fromarray(CLASSES).convert("RGB").save(repo / "photos/a.png")
    assert np.array_equal(one(repo, entry, "labels")[0], CLASSES.repeat(2, 0).repeat(2, 1))
    Image.fromarray(PALETTE[CLASSES]).save(repo / "photos/a.png")
    assert "`labels` takes labels, but a.png holds colours" in refusal(one, repo, entry, "labels")


def test_an_image_input_gets_the_colours_of_a_palette(repo):
    save_classes(repo / "photos/a.png")
    np.testing.assert_allclose(one(repo, [1, 2, 4, 3]), PALETTE[CLASSES] / 255, rtol=1e-6)
    grey = np.asarray(Image.fromarray(PALETTE[CLASSES]).convert("L"))
    np.testing.assert_allclose(one(repo, [1, 1, 2, 4])[0], grey / 255, rtol=1e-6)


@pytest.mark.parametrize("mode", ["L", "1"])
@pytest.mark.parametrize("entry", [{"dtype": "bool"}, {"dtype": "int64", "range": [0, 1]}, {}])
def test_a_black_and_white_mask(repo, entry, mode):
    Image.fromarray(CLASSES > 0).convert(mode).save(repo / "photos/a.png")
    assert np.array_equal(one(repo, {"shape": [1, 1, 2, 4], **entry}, "mask")[0], CLASSES > 0)
    assert one(repo, {"shape": [1, 1, 2, 4], "dtype": "uint8", "range": [0, 255]}, "mask").max() == 255


def test_labels_beside_a_picture_are_not_normalised(repo):
    pixels = photo(repo, "photos/a.png", 2, 4)
    save_classes(repo / "classes/a.png", palette=False)
    data = {"images": {"x": "photos", "y": "classes"}, "mean": [0.5] * 3, "letterbox": 114}
    (feed,) = read(repo, data, {"y": {"shape": ["n", 4, 4], "dtype": "int64"}, "x": ["n", 3, 4, 4]})
    np.testing.assert_allclose(feed["x"][0, :, 1:3], pixels.transpose(2, 0, 1) / 255 - 0.5, atol=1e-6)
    assert np.array_equal(feed["y"][0], np.pad(CLASSES, [(1, 1), (0, 0)]))


def stereo(repo, left, right):
    for folder, names in (("l", left), ("r", right)):
        for grey, name in enumerate(names):
            Image.new("L", (2, 2), grey).save(repo / f"{folder}/{name}")
    inputs = {side: {"shape": ["n", 1, 2, 2], "dtype": "uint8"} for side in ("left", "right")}
    (feed,) = read(repo, {"images": {"left": "l", "right": "r"}}, inputs)
    return sorted(zip(feed["left"][:, 0, 0, 0].tolist(), feed["right"][:, 0, 0, 0].tolist(), strict=True))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("left_001.png left_002.png", "right_1.bmp right_2.bmp"),
        ("000010_10.png 000011_10.png", "000010_11.png 000011_11.png"),
        ("cat_a.png cat_big_a.png", "cat_z.png cat_big_z.png"),
        ("catL.png dogL.png", "catR.png dogR.png"),
        ("Piano/im0.png Old_Pipes/im0.png", "Piano/im1.png Old_Pipes/im1.png"),
        ("ulm/ulm_1_leftImg8bit.png bonn/bonn_1_leftImg8bit.png", "ulm/ulm_1_gtFine.png bonn/bonn_1_gtFine.png"),
        ("a/left/1.png b_c/left/1_2.png", "a/right/1.png b_c/right/1_2.png"),
        ("left_1.png left_2_left_turn.png", "right_1.png right_2_left_turn.png"),
        ("01.png 1.png", "01.png 1.png"),
    ],
)
def test_images_are_paired_by_name(repo, left, right):
    assert stereo(repo, left.split(), right.split()) == [(0, 0), (1, 1)]


@pytest.mark.parametrize(
    ("left", "right", "said"),
    [
        ("1.png 2.png", "2.png 3.png", "l/1.png of `left` has no partner in `right`"),
        ("a_left.png b_left.png", "a_right.png c_right.png", "l/b_left.png of `left` has no partner"),
        ("1.png 3.png", "1.png 2.png 3.png", "2 for `left`, 3 for `right`: r/2.png of `right` has no partner"),
    ],
)
def test_images_with_no_partner(repo, left, right, said):
    assert said in refusal(stereo, repo, left.split(), right.split())


@pytest.mark.parametrize("data", ["photos", "photos/**/*.png"])
def test_linked_folders_are_read_once(repo, data):
    for name in ("photos/own/a.png", "store/cats/b.png", "beside.png"):
        photo(repo, name)
    links = {"cats": "../store/cats", "latest": "own", "own/again": "..", "up": "..", "cats/back": "../../photos"}
    for name, target in links.items():
        (repo.folder / "photos" / name).symlink_to(target)
    files = data_files(repo.config(data={"images": data}))
    assert [path.relative_to(repo / "photos").as_posix() for path in files] == ["cats/b.png", "own/a.png"]


def test_what_macos_leaves(repo):
    photo(repo, "photos/a.png")
    for name in ("._a.png", "__MACOSX/._a.png"):
        (repo / f"photos/{name}").write_bytes(b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X")
    assert len(read(repo, "photos", {"x": [1, 3, 8, 8]})) == 1
    assert "metadata that macOS leaves" in refusal(read, repo, {"images": "photos/._a.png"}, {"x": [1, 3, 8, 8]})
