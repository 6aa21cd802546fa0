import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import visionops as vo
from tests.helpers.datasets import ROW, B, assert_read, picture, tree, write
from visionops.io.images import read_image, upright_shape
from visionops.structures.examples import classes_in

pytestmark = pytest.mark.filterwarnings("error")

# Two images of 200x100. The first has a cat, a hard-to-see cat and a dog; the second has nothing.
CAT, HIDDEN, DOG = [20, 10, 60, 90], [100, 0, 150, 50], [150, 50, 200, 100]


def coco_data():
    def annotation(box, category, crowd=0):
        size = [box[2] - box[0], box[3] - box[1]]
        return {"image_id": 7, "category_id": category, "bbox": box[:2] + size, "iscrowd": crowd}

    return {
        "images": [
            {"id": i, "file_name": name, "width": 200, "height": 100} for i, name in ((7, "a.jpg"), (9, "b.jpg"))
        ],
        "annotations": [annotation(CAT, 1), annotation(HIDDEN, 1, 1), annotation(DOG, 2)],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
    }


def voc_text(objects, name="a.jpg"):
    def node(label, box, difficult):
        edges = zip(("xmin", "ymin", "xmax", "ymax"), (box[0] + 1, box[1] + 1, *box[2:]), strict=True)
        part = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>"
        corners = "".join(f"<{tag}>{value}</{tag}>" for tag, value in edges)
        return (
            f"<object>{part}<name>{label}</name><difficult>{difficult}</difficult><bndbox>{corners}</bndbox></object>\n"
        )

    size = "<size><width>200</width><height>100</height></size>"
    return f"<annotation>\n<filename>{name}</filename>{size}\n{''.join(node(*item) for item in objects)}</annotation>\n"


VOC = voc_text([("cat", CAT, 0), ("cat", HIDDEN, 1), ("dog", DOG, 0)])
YOLO = "0 0.2 0.5 0.2 0.8\n1 0.875 0.75 0.25 0.5\n"


def make(kind, root, change=lambda text: text, encoding="utf-8"):
    folder = {"coco": "images", "voc": "JPEGImages", "yolo": "images/train"}[kind]
    for name in ("a.jpg", "b.jpg"):
        picture(root / folder / name)
    if kind == "coco":
        return write(root / "labels.json", change(json.dumps(coco_data(), indent=1)), encoding)
    if kind == "voc":
        write(root / "Annotations/a.xml", change(VOC), encoding)
        write(root / "Annotations/b.xml", change(voc_text([], "b.jpg")), encoding)
    else:
        write(root / "labels/train/a.txt", change(YOLO), encoding)
        write(root / "data.yaml", change("train: images/train\nnames:\n  0: cat\n  1: dog\n"), encoding)
    return root


def assert_cats(examples, ignored=True):
    first, second = examples
    assert [(example.image.stem, example.image.is_file()) for example in examples] == [("a", True), ("b", True)]
    assert_allclose(first.boxes_xyxy, [CAT])
    assert first.ignore_xyxy.tolist() == [HIDDEN] * ignored
    assert second.boxes_xyxy.shape == second.ignore_xyxy.shape == (0, 4)


@pytest.mark.parametrize("kind", ["coco", "voc", "yolo"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", " \n\n"])
def test_files_as_people_save_them(tmp_path, kind, encoding, ending):
    source = make(kind, tmp_path / "mes données", lambda text: ("\n" + text).replace("\n", ending), encoding)
    assert_cats(vo.read_annotations(source, category="cat"), kind != "yolo")


@pytest.mark.parametrize(("kind", "dog"), [("coco", 2), ("coco", "2"), ("voc", " Dog"), ("yolo", 1), ("yolo", "dog")])
def test_the_class_is_chosen_never_guessed(tmp_path, kind, dog):
    source = make(kind, tmp_path)
    assert_allclose(vo.read_annotations(source, category=dog)[0].boxes_xyxy, [DOG])
    assert vo.read_annotations(source, category=dog)[0].class_names == ("dog",)
    with pytest.raises(ValueError, match=r"no class 'cow'.*cat \(\d\), dog \(1\)"):
        vo.read_annotations(source, category=["cat", "cow"])


@pytest.mark.parametrize("kind", ["coco", "voc", "yolo"])
def test_all_classes_are_read_with_their_names(tmp_path, kind):
    first, second = examples = vo.read_annotations(source := make(kind, tmp_path))
    assert_allclose(first.boxes_xyxy, [CAT, DOG])
    assert (first.class_names, second.class_names) == (("cat", "dog"), ())
    assert first.ignore_class_names == ("cat",) * (kind != "yolo")
    assert classes_in(examples) == ("cat", "dog")
    assert classes_in(vo.read_annotations(source, category=["dog", "Cat"])) == ("dog", "cat")


@pytest.mark.parametrize(
    ("ids", "names", "expected"),
    [
        ([1, 0], "zebra\nant\nunused", ("zebra", "ant")),
        ([10, 9, 2], None, ("2", "9", "10")),
        ([0, 1, 2], "Cat\ndog\ncat", ("Cat", "dog")),
        ([0], None, ()),
    ],
)
def test_classes_keep_their_data_sets_order(tmp_path, ids, names, expected):
    rows = "".join(f"{own} .{index + 2} .5 .2 .6\n" for index, own in enumerate(ids))
    tree(tmp_path, {"a.png": "", "a.txt": rows} | ({"classes.txt": names} if names else {}))
    assert classes_in(vo.read_annotations(tmp_path)) == expected


def test_coco_with_numbers_as_text_and_windows_paths(tmp_path):
    data = coco_data()
    for entry in data["annotations"]:
        entry |= {"image_id": "7", "category_id": float(entry["category_id"]), "iscrowd": str(entry["iscrowd"])}
        entry["bbox"] = [f"{value}.0" for value in entry["bbox"]]
    for entry in data["images"]:
        entry["file_name"] = "images\\" + entry["file_name"]
    assert_cats(vo.read_annotations(write(make("coco", tmp_path), json.dumps(data)), category="cat"))


def test_cocos_own_layout_and_another_folder(tmp_path):
    for folder in ("train2017", "elsewhere"):
        for name in ("a.jpg", "b.jpg"):
            picture(tmp_path / folder / name)
    file = write(tmp_path / "annotations/instances_train2017.json", json.dumps(coco_data()))
    assert vo.read_annotations(file, category=1)[0].image == tmp_path / "train2017/a.jpg"
    assert vo.read_annotations(file, category=1, images=tmp_path / "elsewhere")[0].image.parent.name == "elsewhere"
    with pytest.raises(ValueError, match=r"name the file itself: instances_train2017\.json"):
        vo.read_annotations(tmp_path)


def test_voc_beside_renamed_images(tmp_path):
    picture(tmp_path / "a.JPG")
    picture(tmp_path / "b.png")
    write(
        tmp_path / "a.XML", VOC.replace("a.jpg", r"C:\old\b.png").replace(">60<", ">60.0<").replace(">1</d", ">True</d")
    )
    write(tmp_path / "b.xml", voc_text([], "b").replace(">200<", ">0<"))
    write(tmp_path / "._a.xml", "\0")
    assert_cats(vo.read_annotations(tmp_path, category="cat"))


def test_voc_splits_are_never_merged(tmp_path):
    make("voc", tmp_path)
    for name, text in (("train", "a\r\n"), ("val", "b\n"), ("cat_train", "a  1\n")):
        write(tmp_path / f"ImageSets/Main/{name}.txt", text)
    assert [example.image.stem for example in vo.read_annotations(tmp_path, category="cat", split="train")] == ["a"]
    with pytest.raises(ValueError, match=r"several splits.*train, val$"):
        vo.read_annotations(tmp_path, category="cat")


@pytest.mark.parametrize(("images", "labels"), [("images/{}", "labels/{}"), ("{}/images", "{}/labels"), ("{}", "{}")])
def test_yolo_layouts(tmp_path, images, labels):
    for name in ("a.jpg", "b.jpg"):
        picture(tmp_path / images.format("train") / name)
    picture(tmp_path / images.format("val") / "c.jpg")
    write(tmp_path / labels.format("train") / "a.txt", YOLO)
    settings = write(tmp_path / "data.yaml", f"train: ../{images.format('train')}\nval: x\nnames: [cat, no]")
    for source, split in ((tmp_path, "train"), (settings, "train"), (images, None), (labels, None)):
        source = tmp_path / source.format("train") if isinstance(source, str) else source
        assert_cats(vo.read_annotations(source, category="cat", split=split), ignored=False)
    assert_allclose(vo.read_annotations(settings, category="no", split="train")[0].boxes_xyxy, [DOG])
    with pytest.raises(ValueError, match="several splits"):
        vo.read_annotations(tmp_path, category="cat")


@pytest.mark.parametrize("line", ["0.0\t2e-1 .5 .2 .8 0.93", "0 .1 .1 .3 .1 .3 .9 .1 .9  # an outline"])
def test_yolo_confidences_and_outlines(tmp_path, line):
    write(make("yolo", tmp_path) / "labels/train/a.txt", line)
    assert_cats(vo.read_annotations(tmp_path), ignored=False)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
def test_yolo_shares_are_of_the_upright_picture(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture(file := tmp_path / f"a.{suffix}", (200, 100) if orientation < 5 else (100, 200), exif=exif)
    write(tmp_path / "a.txt", YOLO)
    assert upright_shape(file) == read_image(file).shape[:2] == (100, 200)
    assert_allclose(vo.read_annotations(tmp_path, category=0)[0].boxes_xyxy, [CAT])


@pytest.mark.parametrize(
    ("kind", "old", "new", "message"),
    [
        ("coco", '"images": [', '"images": [,', "not valid JSON.*line 2"),
        ("coco", '"file_name"', '"name"', r"images\[0\] lacks 'file_name'"),
        ("coco", '"image_id": 7', '"image_id": 8', r"annotations\[0\], no image has the id 8"),
        ("coco", '"id": 9', '"id": 7', "used twice"),
        ("coco", "    20,", '"x",', "bbox must be a number, got 'x'"),
        ("coco", "    20,", "", r"\[x, y, width, height\]"),
        ("voc", "</annotation>", "", r"a\.xml as Pascal VOC"),
        ("voc", ">60<", ">6,0<", "<xmax> must be a number"),
        ("voc", "annotation>", "html>", "root is <html>"),
        ("yolo", "0.875 0.75", "175 75", "line 2.*are they pixels"),
        ("yolo", "0.875", "0,875", "line 2.*'0,875'"),
        ("yolo", " 0.8\n", "\n", "line 1.*got 4 values"),
        ("yolo", "1 0.875", "1.5 0.875", "whole number"),
    ],
)
def test_a_broken_file_is_named_with_the_place(tmp_path, kind, old, new, message):
    with pytest.raises(ValueError, match=message):
        vo.read_annotations(make(kind, tmp_path, lambda text: text.replace(old, new)), category="cat")


def test_a_blank_box_is_kept_for_training_to_count(tmp_path):
    source = make("voc", tmp_path, lambda text: text.replace(">60<", "><"))
    assert np.isnan(vo.read_annotations(source, category="cat")[0].boxes_xyxy).all()


def test_xml_cannot_pull_in_other_files(tmp_path):
    secret = write(tmp_path / "secret", "cat")
    entity = f'<!DOCTYPE a [<!ENTITY x SYSTEM "{secret.as_uri()}">]>'
    source = make("voc", tmp_path, lambda text: entity + text.replace(">cat<", ">&x;<"))
    with pytest.raises(ValueError, match="entity"):
        vo.read_annotations(source, category="cat")


VOC_B = voc_text([("cat", B, 0)], "a.png")


def coco_b(*names, **more):
    images = [{"id": index, "file_name": name} for index, name in enumerate(names)]
    boxes = [{"image_id": image["id"], "category_id": 1, "bbox": [80, 20, 40, 60], **more} for image in images]
    return json.dumps({"images": images, "annotations": boxes})


@pytest.mark.parametrize("pictures", ["JPEGImages/day2", "JPEGImages"])
def test_voc_files_in_folders(tmp_path, pictures):
    files = {"Annotations/a.xml": VOC_B, "Annotations/day2/b.xml": VOC_B, "JPEGImages/a.png": ""}
    assert_read(tree(tmp_path, files | {f"{pictures}/b.png": ""}), "a b")


def test_voc_files_of_one_name_keep_their_own_pictures(tmp_path):
    for day in ("day1", "day2"):
        tree(tmp_path, {f"Annotations/{day}/a.xml": VOC_B, f"JPEGImages/{day}/a.png": ""})
    assert [example.image.parent.name for example in vo.read_annotations(tmp_path)] == ["day1", "day2"]
    (tmp_path / "JPEGImages/day1/a.png").unlink()
    with pytest.warns(UserWarning, match="no image: 1 .*day1"):
        assert [example.image.parent.name for example in vo.read_annotations(tmp_path)] == ["day2"]


def test_cvats_voc_subsets(tmp_path):
    files = {f"Annotations/{stem}.xml": VOC_B for stem in ("x/a 1", "b")}
    files |= {"JPEGImages/x/a 1.png": "", "JPEGImages/b.png": ""}
    lists = {"Train": "x/a 1", "cat_Train": "x/a 1  1", "night_shots": "b.png"}
    tree(tmp_path, files | {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()})
    assert [example.image.stem for example in vo.read_annotations(tmp_path, split="train")] == ["a 1"]
    assert_read(tmp_path, "b", split="night_shots")
    with pytest.raises(ValueError, match=r"it has Train, night_shots$"):
        vo.read_annotations(tmp_path)


@pytest.mark.parametrize(
    "mark", ["<source><image>Unknown</image></source>", "<owner><name>Label Studio</name></owner>"]
)
def test_tools_that_count_voc_pixels_from_0(tmp_path, mark):
    text = voc_text([("cat", [79, 19, 120, 80], 0)]).replace("<size>", mark + "<size>")
    assert_read(tree(tmp_path, {"Annotations/a.xml": text, "images/a.png": ""}), "a")


@pytest.mark.parametrize("degrees", [90, -90, "270.0"])
def test_cvats_rotation(tmp_path, degrees):
    turn = f"<attributes><attribute><name>rotation</name><value>{degrees}</value></attribute></attributes></object>"
    voc = voc_text([("cat", [70, 30, 130, 70], 0)]).replace("</object>", turn)
    coco = coco_b("a.png", bbox=[70, 30, 60, 40], attributes={"occluded": False, "rotation": degrees})
    tree(tmp_path, {"a.png": "", "a.xml": voc, "a.json": coco})
    assert_read(tmp_path, "a")
    assert_read(tmp_path / "a.json", "a")


def test_a_slanted_box_gives_the_box_around_it(tmp_path):
    tree(tmp_path, {"a.png": "", "a.json": coco_b("a.png", bbox=[90, 40, 20, 20], attributes={"rotation": 45})})
    assert_allclose(vo.read_annotations(tmp_path)[0].boxes_xyxy, [[100, 50] * 2 + np.array([-1, -1, 1, 1]) * 200**0.5])


@pytest.mark.parametrize("stated", [r"..\..\media\upload\4\a.png", "/data/upload/4/A.PNG", "s3://bucket/a.png"])
@pytest.mark.parametrize("folder", ["images", "images/day1"])
def test_label_studios_paths_are_found_by_name(tmp_path, stated, folder):
    tree(tmp_path, {"result.json": coco_b(stated), f"{folder}/a.png": ""})
    assert_read(tmp_path / "result.json", "a", images=tmp_path / "images")
    if folder == "images":
        assert_read(tmp_path, "a")


def test_a_name_that_fits_twice_is_not_guessed(tmp_path):
    tree(
        tmp_path,
        {"a.json": coco_b("up/4/a.png", "up/5/a.png"), "b.json": coco_b("a.png"), "x/a.png": "", "y/a.png": ""},
    )
    with pytest.raises(ValueError, match="could both be of"):
        vo.read_annotations(tmp_path / "a.json", images=tmp_path / "x")
    with pytest.raises(ValueError, match="could be of"):
        vo.read_annotations(tmp_path / "b.json", images=tmp_path)


def test_another_splits_picture_is_not_taken_by_name(tmp_path):
    tree(tmp_path, {"val.json": coco_b("val/a.png"), "photos/train/a.png": ""})
    with pytest.warns(UserWarning, match="no image was found"):
        assert not vo.read_annotations(tmp_path / "val.json", images=tmp_path / "photos")[0].image.exists()


ROOTS = {
    "roboflow coco": {"{0}/_annotations.coco.json": "coco", "{0}/{1}.png": ""},
    "roboflow voc": {"{0}/{1}.xml": VOC_B, "{0}/{1}.png": ""},
    "cvat coco": {"annotations/instances_{0}.json": "coco", "images/{0}/{1}.png": ""},
    "voc in folders": {"Annotations/{0}/{1}.xml": VOC_B, "JPEGImages/{0}/{1}.png": ""},
    "voc with lists": {"Annotations/{1}.xml": VOC_B, "images/{1}.png": "", "{0}.txt": "{1}"},
    "voc for each": {"{0}/Annotations/{1}.xml": VOC_B, "{0}/JPEGImages/{1}.png": ""},
}


@pytest.mark.parametrize("layout", ROOTS)
def test_the_root_of_an_export_with_a_split(tmp_path, layout):
    for split, stem in (("train", "a"), ("valid", "b")):
        for name, text in ROOTS[layout].items():
            tree(
                tmp_path,
                {name.format(split, stem): coco_b(f"{stem}.png") if text == "coco" else text.format(split, stem)},
            )
    tree(tmp_path, {"README.roboflow.txt": "Pets - v1"})
    for split, stem in (("train", "a"), ("valid", "b"), ("val", "b")):
        assert_read(tmp_path, stem, split=split)
    with pytest.raises(ValueError, match=r"split.*train.*valid"):
        vo.read_annotations(tmp_path)
    with pytest.raises(ValueError, match="no split 'test': it has train, valid"):
        vo.read_annotations(tmp_path, split="test")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.json": coco_b("a.png", "gone.png")}, r"no image: 1 .*gone\.png"),
        ({"a.xml": VOC_B, "gone.xml": VOC_B}, r"no image: 1 .*gone\.xml"),
        ({"a.xml": VOC_B, "b.png": ""}, r"no XML file: 1 .*b\.png"),
        ({"a.xml": voc_text([("cat", B, 0)] * 2)}, "repeats of a box: 1 "),
    ],
)
def test_what_is_left_out_is_reported(tmp_path, files, message):
    with pytest.warns(UserWarning, match=message):
        assert_read(tree(tmp_path, files | {"a.png": ""}), "a")


@pytest.mark.parametrize("files", [{"w/a.txt": ROW}, {"w/a.xml": VOC_B}, {"w/a.json": coco_b("a.png")}])
def test_a_circle_of_links_gives_each_file_once(tmp_path, files):
    tree(tmp_path, files | {"w/a.png": ""})
    for name in ("all", "again"):
        (tmp_path / "w" / name).symlink_to(tmp_path / "w")
    assert_read(tmp_path / "w", "a")


STUDIO = json.dumps([{"id": 1, "annotations": [{"result": [{"from_name": "label"}]}], "data": {}}])


@pytest.mark.parametrize(
    ("name", "text", "kind"),
    [
        ("project.json", STUDIO, "Label Studio's own JSON"),
        ("a.json", '[{"image": "a.png", "annotations": [{"label": "cat", "coordinates": {}}]}]', "Create ML's JSON"),
        ("found.json", '[{"image_id": 1, "bbox": [], "score": 1}]', "a detector's results"),
        ("a.xml", "<annotation><object><polygon><pt/></polygon></object></annotation>", "LabelMe's XML"),
        ("export.zip", "PK\3\4", "an archive"),
    ],
)
def test_another_format_is_named(tmp_path, name, text, kind):
    tree(tmp_path, {"a.png": "", name: text})
    for source in (tmp_path, tmp_path / name):
        with pytest.raises(ValueError, match=f" is {kind}"):
            vo.read_annotations(source)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "no images, and no Pascal VOC.*it is empty"),
        ({"a.png": "", "boxes.csv": "a.png,1,2,3,4"}, r"images but no Pascal VOC.*1 \.csv \(first: boxes\.csv\)"),
        ({"labels/a.txt": ROW}, r"label files, such as .*a\.txt, but no images"),
        ({"images/a.png": "", "labels/b.txt": ROW}, r"name and folder of an image.*b\.txt.*a\.png"),
        ({"images/a.png": "", "lables/a.txt": ROW}, r"lables.a\.txt"),
        ({"labels/a.txt": ROW, "train.txt": "data/a.png"}, r"none of the images that .*train\.txt names.*data.a\.png"),
        ({"a.png": "", "a.json": coco_b()}, r"1 \.json"),
    ],
)
def test_finding_nothing_says_why(tmp_path, files, message):
    with pytest.raises(ValueError, match=message):
        vo.read_annotations(tree(tmp_path, files))
