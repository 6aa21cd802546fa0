"""The files that imglab, LabelMe and CVAT save for themselves."""

import base64
import json

import pytest
from numpy.testing import assert_allclose

import visionops as vo
from tests.helpers.datasets import B, assert_read, tree, write
from visionops.io.datasets import load_pixels
from visionops.structures.examples import classes_in

pytestmark = pytest.mark.filterwarnings("error")

DLIB_B = "<box top='20' left='80' width='40' height='60'/>"
CVAT_B = '<box label="cat" occluded="0" xtl="80.00" ytl="20.00" xbr="120.00" ybr="80.00"/>'


def imglab(boxes=DLIB_B, name="a.png"):
    head = "<?xml version='1.0' encoding='ISO-8859-1'?>\n<?xml-stylesheet type='text/xsl' href='x.xsl'?>\n"
    return f"{head}<dataset>\n<name>x</name>\n<images>\n<image file='{name}'>\n{boxes}</image>\n</images>\n</dataset>"


def shape(label="cat", kind="rectangle", points=((120, 80), (80, 20)), **more):
    return {"label": label, "points": points, "group_id": None, "shape_type": kind, "flags": {}} | more


def labelme(*shapes, name="a.png", **more):
    data = {"version": "5.4.1", "flags": {}, "shapes": shapes or [shape()], "imagePath": name, "imageData": None}
    return json.dumps(data | {"imageHeight": 100, "imageWidth": 200} | more, indent=2, ensure_ascii=False)


def cvat(body, meta="<task><labels><label><name>dog</name></label><label><name>cat</name></label></labels></task>"):
    head = '<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n<version>1.1</version>\n'
    return f"{head}<meta>{meta}</meta>\n{body}\n</annotations>"


def image(shapes=CVAT_B, name="a.png", more=""):
    return f'<image id="0" name="{name}" {more} width="200" height="100">\n{shapes}</image>'


def only(root, name, text):
    (example,) = vo.read_annotations(tree(root, {"a.png": "", name: text}))
    return example


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_files_as_people_save_them(tmp_path, encoding, ending):
    files = {
        "x.xml": imglab(DLIB_B.replace("/>", "><label> bébé </label></box>"), "pics\\é.png"),
        "é.json": labelme(shape("bébé "), name="pics\\é.png"),
        "annotations.xml": cvat(image(CVAT_B.replace("cat", "bébé"), "pics/é.png")),
    }
    for name, text in files.items():
        root = tree(tmp_path / f"{name} set", {"pics/é.png": ""})
        write(root / name, ("\n" + text).replace("\n", ending), encoding)
        assert_read(root, "é")
        assert classes_in(vo.read_annotations(root)) == ("bébé",)


def test_imglab_boxes_need_no_class(tmp_path):
    ignored = "<box top='1' left='2' width='3' height='4' ignore='1'><part name='eye' x='2' y='2'/></box>"
    example = only(tmp_path, "x.xml", imglab(DLIB_B + ignored))
    assert (example.boxes_xyxy.tolist(), example.ignore_xyxy.tolist(), example.class_names) == (
        [B],
        [[2, 1, 5, 5]],
        None,
    )
    assert_read(tmp_path / "x.xml", "a")


def test_a_box_without_a_class_beside_named_ones_is_ignored(tmp_path):
    named = "<box top='1' left='2' width='3' height='4'><label>cat</label></box>"
    with pytest.warns(UserWarning, match="boxes with no class: 1"):
        example = only(tmp_path, "x.xml", imglab(DLIB_B + named))
    assert (example.class_names, example.of_class("cat").ignore_xyxy.tolist()) == (("cat",), [B])


def test_imglab_files_are_splits(tmp_path):
    files = {"training.xml": imglab(), "training_with_landmarks.xml": imglab(), "testing.xml": imglab(name="b.png")}
    tree(tmp_path, files | {"a.png": "", "b.png": ""})
    assert_read(tmp_path, "a", split="train")
    assert_read(tmp_path, "b", split="test")
    with pytest.raises(ValueError, match="has imglab files; choose a split"):
        vo.read_annotations(tmp_path)


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([shape(kind="polygon", points=[[80, 50], [100, 20], [120, 80]])], [B]),
        ([shape(kind=None, points=[[80, 50], [100, 20], [120, 80]])], [B]),
        ([shape(kind="circle", points=[[100, 50], [103, 54]])], [[95, 45, 105, 55]]),
        ([shape(kind="oriented_rectangle", points=[[80, 50], [100, 20], [120, 50], [100, 80]])], [B]),
        ([shape(kind="polygon", points=[[x, 20], [x + 5, 80], [x, 80]], group_id=0) for x in (80, 115)], [B]),
        ([shape(group_id=1), shape(points=[[0, 0], [5, 5]], group_id=1)], [B, [0, 0, 5, 5]]),
        ([shape(), shape("_background_", points=[[0, 0], [5, 5]])], [B]),
    ],
)
def test_labelme_shapes(tmp_path, shapes, expected):
    assert only(tmp_path, "a.json", labelme(*shapes)).boxes_xyxy.tolist() == expected


def test_labelme_ignore_regions_hold_for_every_class_and_lines_are_counted(tmp_path):
    with pytest.warns(UserWarning, match="points and lines: 1"):
        example = only(tmp_path, "a.json", labelme(shape(), shape("dog"), shape("__ignore__"), shape(kind="line")))
    assert example.class_names == ("cat", "dog")
    assert example.of_class("dog").ignore_xyxy.tolist() == [B]


@pytest.mark.parametrize(
    "files",
    [
        {"set/a.json": labelme(name="old name.png"), "set/a.png": ""},
        {"set/a.json": labelme(name="..\\raw\\a.png"), "raw/a.png": ""},
        {"set/labels/a.json": labelme(name="C:\\gone\\a.png"), "set/images/a.png": ""},
    ],
)
def test_labelme_images_are_found(tmp_path, files):
    assert_read(tree(tmp_path, files) / "set", "a")


def test_labelme_splits_and_unlabelled_images(tmp_path):
    tree(tmp_path, {f"{own}.png": "" for own in ("train/a", "val/b", "val/c")})
    tree(tmp_path, {"train/a.json": labelme(), "val/b.json": labelme(name="b.png")})
    assert_read(tmp_path, "a", split="train")
    with pytest.warns(UserWarning, match=r"no JSON file: 1 .*c\.png"):
        assert_read(tmp_path, "b", split="valid")


def test_labelmes_copy_of_an_image_stands_in_for_a_lost_one(tmp_path):
    copy = base64.b64encode((tree(tmp_path, {"a.png": ""}) / "a.png").read_bytes()).decode()
    assert_read(tree(tmp_path, {"a.json": labelme(imageData=copy)}), "a")
    (tmp_path / "a.png").unlink()
    (example,) = vo.read_annotations(tmp_path)
    assert (load_pixels(example).shape[:2], example.boxes_xyxy.tolist()) == ((100, 200), [B])


CUBOID = " ".join(
    f'x{side}{face}="{x + 10 * face}" y{side}{face}="{y + 10 * face}"'
    for side, x, y in (("tl", 70, 10), ("bl", 70, 60), ("tr", 100, 10), ("br", 100, 60))
    for face in (1, 2)
)


@pytest.mark.parametrize(
    "shapes",
    [
        '<box label="cat" xtl="70" ytl="30" xbr="130" ybr="70" rotation="90.00"/><tag label="night"/>',
        '<polygon label="cat" points="80.00,50.00;100.00,20.00;120.00,80.00"/>',
        '<ellipse label="cat" cx="100" cy="50" rx="30" ry="20" rotation="270"/>',
        '<mask label="cat" rle="0, 2400" left="80" top="20" width="40" height="60"/>',
        f'<cuboid label="cat" {CUBOID}/>',
        "".join(f'<polygon label="cat" group_id="1" points="{x},20;{x + 5},80;{x},80"/>' for x in (80, 115)),
    ],
)
def test_cvat_shapes(tmp_path, shapes):
    assert_allclose(only(tmp_path, "annotations.xml", cvat(image(shapes))).boxes_xyxy, [B])


def test_cvat_classes_keep_their_order_and_attributes_can_ignore(tmp_path):
    hard = '<box label="dog" xtl="0" ytl="0" xbr="5" ybr="5"><attribute name="difficult">true</attribute></box>'
    shapes = CVAT_B + CVAT_B.replace("cat", "dog") + hard + '<points label="cat" points="1,2"/>'
    with pytest.warns(UserWarning, match="points, lines and skeletons: 1"):
        example = only(tmp_path, "annotations.xml", cvat(image(shapes)))
    assert (classes_in([example]), example.ignore_class_names) == (("dog", "cat"), ("dog",))


def test_a_cvat_projects_subsets_are_splits(tmp_path):
    body = image(more='subset="Train"') + image(more='subset="Validation"')
    tree(tmp_path, {"annotations.xml": cvat(body), "images/Train/a.png": "", "images/Validation/a.png": ""})
    for source in (tmp_path, tmp_path / "annotations.xml"):
        assert [own.image.parent.name for own in vo.read_annotations(source, split="val")] == ["Validation"]
        with pytest.raises(ValueError, match=r"several splits.*Train, Validation"):
            vo.read_annotations(source)


def test_cvat_video(tmp_path):
    states = enumerate(("0", "0", "1"))
    boxes = "".join(CVAT_B.replace('label="cat"', f'frame="{frame}" outside="{outside}"') for frame, outside in states)
    tracks = write(tmp_path / "annotations.xml", cvat(f'<track id="0" label="cat">{boxes}</track>'))
    with pytest.raises(ValueError, match="CVAT for images"):
        vo.read_annotations(tracks)
    tree(tmp_path, {f"images/frame_00000{frame}.PNG": "" for frame in range(4)})
    assert [own.boxes_xyxy.tolist() for own in vo.read_annotations(tmp_path)] == [[B], [B], [], []]
    write(tracks, cvat(image(name="frame_000002")))
    assert_read(tmp_path, "frame_000002")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("x.xml", imglab(DLIB_B.replace("top=", "up=")), r"x\.xml .*image 1 \(a\.png\).*lacks 'top'"),
        ("x.xml", imglab(DLIB_B.replace("'20'", "'2,5'")), "top must be a number, got '2,5'"),
        ("x.xml", imglab()[:-20], r"cannot read .*x\.xml"),
        ("a.json", labelme(shape(points=[1, 2])), r"a\.json .*shapes\[0\], points must be"),
        ("a.json", labelme(shape(kind="star")), "'star' is unknown"),
        ("a.json", labelme({"points": []}), "lacks 'label'"),
        ("a.json", labelme()[:-20], r"cannot read .*a\.json"),
        ("annotations.xml", cvat(image(CVAT_B.replace("xtl", "x"))), r"shape of a\.png lacks 'xtl'"),
        ("annotations.xml", cvat(image('<polygon label="cat" points="1,2,3"/>')), "points must be x,y"),
        ("annotations.xml", cvat(""), "lists no image"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, text, message):
    with pytest.raises(ValueError, match=message):
        only(tmp_path, name, text)
