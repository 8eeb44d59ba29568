"""What labelling tools export, read as labels, kinds and masks."""

import base64
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

from offnorm.base import files
from offnorm.base.errors import UnreadableError
from offnorm.data import listing, records, sources
from offnorm.data.labelling import drawing
from offnorm.runtime.datasets.entries import Mark
from offnorm.runtime.images import masks
from tests import support
from tests.advice import learned, listed, offered, refusal, settings

HEIGHT, WIDTH = 40, 80
GOOD, BAD = [f"part{n}" for n in range(5)], {"part5": "dent", "part6": "Riß"}
LEFT, TOP, RIGHT, BOTTOM = 8, 10, 48, 30
CORNERS = [[LEFT, TOP], [RIGHT, TOP], [RIGHT, BOTTOM], [LEFT, BOTTOM]]
BOX = np.zeros((HEIGHT, WIDTH), bool)
BOX[TOP:BOTTOM, LEFT:RIGHT] = True
YOLO_BOX = "0.35 0.5 0.5 0.5"
YOLO_POLYGON = " ".join(f"{x / WIDTH} {y / HEIGHT}" for x, y in CORNERS)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = json.dumps(content) if isinstance(content, dict) else content
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


def photos(folder, stems=(*GOOD, *BAD)):
    for stem in stems:
        seed = sum(f"{folder.name}{folder.parent.name}".encode()) * 100 + int(stem[4:])
        write(folder / f"{stem}.jpg", support.encoded(support.noise(seed, HEIGHT, WIDTH), "JPEG"))


def coco_file(shape=None, stems=(*GOOD, *BAD), kinds=BAD):
    shape = shape or {"bbox": [LEFT, TOP, RIGHT - LEFT, BOTTOM - TOP], "segmentation": []}
    names = sorted(set(kinds.values()))
    return {
        "images": [{"id": n, "file_name": f"{s}.jpg", "height": HEIGHT, "width": WIDTH} for n, s in enumerate(stems)],
        "categories": [{"id": n + 1, "name": name} for n, name in enumerate(names)],
        "annotations": [
            {"image_id": n, "category_id": names.index(kinds[stem]) + 1, **shape}
            for n, stem in enumerate(stems)
            if stem in kinds
        ],
    }


def coco(shape=None):
    def make(data):
        photos(data / "images/default")
        write(data / "annotations/instances_default.json", coco_file(shape))

    return make


def yolo(row=YOLO_BOX, images="images", labels="labels", names=("data.yaml", "names:\n  0: dent\n  1: Riß"), good=""):
    def make(data):
        photos(data / images)
        write(data / names[0], names[1])
        for number, stem in enumerate(BAD):
            write(data / labels / f"{stem}.txt", f"{number} {row}\r\n")
        for stem in GOOD if good is not None else ():
            write(data / labels / f"{stem}.txt", good)

    return make


def cvat_ultralytics(data):
    names = ("data.yaml", "Train: Train.txt\nnames:\n  0: dent\n  1: Riß\npath: .")
    yolo(images="images/Train", labels="labels/Train", names=names, good=None)(data)
    write(data / "Train.txt", "".join(f"data/images/Train/{stem}.jpg\n" for stem in (*GOOD, *BAD)))


def voc_file(kind):
    box = f"<xmin>{LEFT}</xmin><ymin>{TOP}.0</ymin><xmax>{RIGHT}</xmax><ymax>{BOTTOM}</ymax>"
    found = f"<object><name>{kind}</name><bndbox>{box}</bndbox></object>" if kind else ""
    return f"<annotation><size><width>{WIDTH}</width><height>{HEIGHT}</height></size>{found}</annotation>"


def voc(images="JPEGImages", labels="Annotations", stems=(*GOOD, *BAD)):
    def make(data):
        photos(data / images)
        for stem in stems:
            write(data / labels / f"{stem}.xml", voc_file(BAD.get(stem)))

    return make


def labelme_file(kind, shape=None):
    shapes = [{"label": kind, **(shape or {"points": CORNERS, "shape_type": "polygon"})}] if kind else []
    return {"version": "5.5.0", "flags": {}, "shapes": shapes, "imageHeight": HEIGHT, "imageWidth": WIDTH}


def labelme(shape=None, stems=(*GOOD, *BAD)):
    def make(data):
        photos(data)
        for stem in stems:
            write(data / f"{stem}.json", labelme_file(BAD.get(stem), shape))

    return make


def cvat(mode="RGB", background=(0, 0, 0), stems=(*GOOD, *BAD)):
    colours = [background, (250, 50, 83), (1, 0, 2)]

    def make(data):
        photos(data / "JPEGImages")
        rows = [f"{n}:{','.join(map(str, c))}::" for n, c in zip(["background", *BAD.values()], colours, strict=True)]
        write(data / "labelmap.txt", "\n".join(["# label:color_rgb:parts:actions", *rows]))
        write(data / "ImageSets/Segmentation/default.txt", "\n".join([*GOOD, *BAD]))
        for stem in stems:
            image = Image.fromarray(BOX * np.uint8(list(BAD).index(stem) + 1 if stem in BAD else 0))
            if mode != "L":
                image.putpalette([value for colour in colours for value in colour])
            for folder in ("SegmentationClass", "SegmentationObject"):
                write(data / folder / f"{stem}.png", support.encoded(image.convert(mode)))

    return make


def plain_runs():
    changes = np.flatnonzero(np.diff(BOX.ravel(order="F"))) + 1
    return np.diff([0, *changes, BOX.size]).tolist()


COMPRESSED = coco_mask.encode(np.asfortranarray(BOX.astype(np.uint8)))["counts"].decode()
BITMAP = base64.b64encode(support.encoded(np.ones((BOTTOM - TOP, RIGHT - LEFT), np.uint8))).decode()
EXPORTS = {
    "COCO boxes": coco(),
    "COCO polygons": coco({"bbox": [0, 0, 1, 1], "segmentation": [np.ravel(CORNERS).tolist()]}),
    "COCO runs": coco({"segmentation": {"size": [HEIGHT, WIDTH], "counts": plain_runs()}}),
    "COCO compressed runs": coco({"segmentation": {"size": [HEIGHT, WIDTH], "counts": COMPRESSED}}),
    "YOLO boxes": yolo(),
    "CVAT's Ultralytics YOLO, which only lists good images": cvat_ultralytics,
    "YOLO polygons": yolo(YOLO_POLYGON, names=("data.yaml", "nc: 2\nnames: ['dent', 'Riß']")),
    "YOLO with confidences and decimal commas": yolo("0,35 0,5 0,5 0,5 0,9"),
    "YOLO poses": yolo(f"{YOLO_BOX} 0.1 0.1 2", names=("data.yaml", "kpt_shape: [1, 3]\nnames: [dent, Riß]")),
    "Darknet": yolo(images="obj_train_data", labels="obj_train_data", names=("obj.names", "dent\nRiß\n")),
    "labelImg's YOLO": yolo(images="", labels="", names=("classes.txt", "dent\nRiß")),
    "VOC": voc(),
    "labelImg's VOC": voc("", ""),
    "labelme polygons": labelme(),
    "labelme rectangles": labelme({"shape_type": "rectangle", "points": [CORNERS[2], CORNERS[0]]}),
    "labelme masks": labelme({"shape_type": "mask", "points": [CORNERS[0], CORNERS[2]], "mask": BITMAP}),
    "CVAT colours": cvat(),
    "CVAT with a coloured background": cvat(background=(0, 128, 0)),
    "CVAT palette": cvat("P"),
    "CVAT indices": cvat("L"),
    "CVAT's masks, which only list good images": cvat(stems=BAD),
    "CVAT's VOC, with boxes and masks": lambda data: (voc()(data), cvat()(data)),
}


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_gives_labels_kinds_and_masks(name, data):
    EXPORTS[name](data)
    found = listed(data)
    assert found.describe().startswith("5 normal images to learn from") and not found.warnings
    assert [entry.kind for entry in found.testing()] == list(BAD.values())
    (unit,) = sources.units_of("images", found.testing())
    for sample in sources.samples(unit, settings()):
        np.testing.assert_array_equal(sample.mask(), BOX)
    moved = listed(shutil.copytree(data, data.parent / "moved"))
    assert listing.eval_fingerprint(moved) == listing.eval_fingerprint(found)


def test_a_list_of_classes_in_another_encoding(data):
    yolo(names=("classes.txt", "傷\nバリ".encode("shift_jis")))(data)
    assert "classes.txt" in refusal(data) and "data.encoding" in refusal(data)
    assert [entry.kind for entry in listed(data, "data.encoding=shift_jis").testing()] == ["傷", "バリ"]


def test_the_masks_reach_the_test_records(data, tmp_path):
    EXPORTS["YOLO polygons"](data)
    _, test = support.prepare(data, tmp_path)
    drawn = [masks.decode(values[records.MASK]) for values in test.examples.values("eval") if values["label"]]
    np.testing.assert_array_equal(drawn, [BOX, BOX])


def test_shapes_cover_the_pixels_whose_centres_they_hold(data):
    photos(data, ["part0"])
    y, x = np.mgrid[:HEIGHT, :WIDTH] + 0.5

    def drawn(shape):
        write(data / "part0.json", labelme_file("dent", shape))
        (entry,) = listed(data).entries
        return drawing.mask_of(entry.marks, entry.path)

    for shape, inside in (
        ({"shape_type": "circle", "points": [[30, 20], [30, 35]]}, np.hypot(x - 30, y - 20) < 15),
        ({"points": [[-1e9, 0], [80, 0], [80, 20], [-1e9, 20]]}, y < 20),
        ({"points": [[0, 0], [80, 0], [0, 40]]}, x / 80 + y / 40 < 1),
        ({"shape_type": "line", "points": [[-9, 20], [99, 20]]}, abs(y - 20) < 5),
    ):
        assert (drawn(shape) ^ inside).sum() <= 0.03 * inside.sum()
    assert drawn({"shape_type": "rectangle", "points": [[7.1, 3.1], [7.2, 3.2]]}).nonzero() == ([3], [7])


@pytest.mark.parametrize(
    "mark",
    [
        Mark("a", "runs", (5, 5), (HEIGHT, WIDTH)),
        Mark("a", "runs", canvas=(HEIGHT, WIDTH), source="zzzzzz0"),
        Mark("a", "box", (0, 0, 9, 9), (WIDTH, HEIGHT)),
        Mark("a", "box", (100, 0, 109, 9)),
        Mark("a", "bitmap", (0, 0, 9, 9), source="x"),
    ],
)
def test_a_shape_that_does_not_fit_gives_no_mask(mark, data):
    photos(data, ["part0"])
    with pytest.raises(UnreadableError):
        drawing.mask_of([mark], str(data / "part0.jpg"))


SPLITS = {"train": "train", "valid": "validation", "test": "test"}


def roboflow_coco(data, split, kinds):
    photos(data / split)
    write(data / split / "_annotations.coco.json", coco_file(kinds=kinds))
    write(data / "README.roboflow.txt", "Exported")


def official_coco(data, split, kinds):
    photos(data / f"{split.replace('valid', 'val')}2017")
    write(data / f"annotations/instances_{split.replace('valid', 'val')}2017.json", coco_file(kinds=kinds))


def yolo_in(shape):
    def make(data, split, kinds):
        photos(data / shape.format(split=split, part="images"))
        write(data / "data.yaml", "names: [dent]")
        for stem in (*GOOD, *BAD):
            write(data / shape.format(split=split, part="labels") / f"{stem}.txt", f"0 {YOLO_BOX}" * (stem in kinds))

    return make


@pytest.mark.parametrize("make", [roboflow_coco, official_coco, yolo_in("{split}/{part}"), yolo_in("{part}/{split}")])
def test_splits_keep_their_own_annotations_although_names_repeat(make, data):
    for number, split in enumerate(SPLITS):
        make(data, split, {f"part{number}": "dent"})
    found = listed(data)
    assert len(found.entries) == 21 and len(found.training()) == 6 and not found.warnings
    bad = {(entry.role, entry.name[-9:]) for entry in found.entries if entry.anomalous}
    assert bad == {(role, f"part{number}.jpg") for number, role in enumerate(SPLITS.values())}


@pytest.mark.parametrize("name", ["COCO runs", "YOLO boxes", "CVAT palette"])
def test_an_export_in_a_bucket(name, data):
    EXPORTS[name](data)
    remote = f"ram://{data.parent.name}/train/data"
    files.copy(str(data), remote)
    assert learned(remote) == learned(data)
    files.remove(remote)


def test_vocs_lists_give_the_splits(data):
    voc()(data)
    write(data / "ImageSets/Main/train.txt", "\n".join(GOOD[:4]))
    write(data / "ImageSets/Main/test.txt", "\r\n".join([GOOD[4], *BAD]))
    assert len(learned(data)) == 4 and len(listed(data).testing()) == 3


@pytest.mark.parametrize(
    ("name", "file"), [("COCO boxes", "annotations/instances_default.json"), ("YOLO boxes", "data.yaml")]
)
def test_an_exports_own_file_stands_for_it(name, file, data):
    EXPORTS[name](data)
    assert learned(data / file) == learned(data)


@pytest.mark.parametrize(
    ("name", "folder"), [("COCO boxes", "images"), ("YOLO boxes", "images"), ("CVAT colours", "JPEGImages")]
)
def test_the_images_alone_are_not_learned_past_their_labels(name, folder, data):
    EXPORTS[name](data)
    assert f"name {data} as the data" in refusal(data / folder)


@pytest.mark.parametrize(
    ("name", "change", "said"),
    [
        ("COCO boxes", lambda data: photos(data / "images/default", ["part7"]), "the COCO file does not list them"),
        ("YOLO boxes", lambda data: photos(data / "images", ["part7"]), "have a file that marks nothing"),
        ("VOC", lambda data: photos(data / "JPEGImages", ["part7"]), "have a file that marks nothing"),
        ("CVAT colours", lambda data: photos(data / "JPEGImages", ["part7"]), "have a file that marks nothing"),
        ("labelme polygons", lambda data: (data / "part5.json").rename(data / "prat5.json"), "prat5.json"),
        ("YOLO boxes", lambda data: (data / "labels/part5.txt").rename(data / "labels/5.txt"), "labels/5.txt"),
    ],
)
def test_an_image_without_an_annotation_is_in_doubt_where_it_should_have_one(name, change, said, data):
    EXPORTS[name](data)
    change(data)
    message = refusal(data)
    good, bad = offered(message)
    assert said in message and len(learned(data, *good)) == 6 and len(learned(data, *bad)) <= 5


@pytest.mark.parametrize(
    "make",
    [
        yolo(good=None),
        yolo(images="images/train", labels="labels/train", names=("data.yaml", "train: images/train"), good=None),
        yolo(images="", labels="", names=("classes.txt", "dent\nRiß"), good=None),
        voc("", "", BAD),
        lambda data: (voc(stems=BAD)(data), write(data / "ImageSets/Main/train.txt", "\n".join([*GOOD, *BAD]))),
        labelme(stems=BAD),
        lambda data: (cvat(stems=BAD)(data), shutil.rmtree(data / "ImageSets")),
    ],
)
def test_an_image_that_the_tool_says_nothing_of_may_not_be_labelled_yet(make, data):
    make(data)
    message = refusal(data)
    assert "5 images with nothing marked" in message and "may not have been labelled yet" in message
    assert [len(learned(data, *choice)) for choice in offered(message)] == [5, 0]


@pytest.mark.parametrize(("make", "folder"), [(cvat_ultralytics, "images/Train"), (cvat(stems=BAD), "JPEGImages")])
def test_a_list_speaks_only_for_the_images_in_it(make, folder, data):
    make(data)
    photos(data / folder, ["part7"])
    assert f"1 image with nothing marked ({folder}/part7.jpg)" in refusal(data)


def test_a_listed_name_with_a_dot_is_not_taken_for_another(data):
    cvat(stems=BAD)(data)
    shutil.copy(data / "JPEGImages/part0.jpg", data / "JPEGImages/part0.1.jpg")
    write(data / "ImageSets/Segmentation/default.txt", "\n".join(["part0.1", *GOOD[1:], *BAD]))
    assert "1 image with nothing marked (JPEGImages/part0.jpg)" in refusal(data)


def test_lists_keep_to_their_splits_although_names_repeat(data):
    cvat_ultralytics(data)
    photos(data / "images/Validation", ["part0", "part1"])
    write(data / "data.yaml", "Train: Train.txt\nValidation: Validation.txt\nnames: [dent, Riß]")
    write(data / "Validation.txt", "data/images/Validation/part1.jpg")
    assert "1 image with nothing marked (images/Validation/part0.jpg)" in refusal(data)


@pytest.mark.parametrize(("good", "bad"), [("good", "bad"), ("parts", "bad"), ("train", "test/dent")])
def test_annotations_of_sorted_images_only_give_their_masks(good, bad, data):
    photos(data / good, GOOD)
    photos(data / bad, ["part5"])
    write(data / bad / "part5.json", labelme_file("dent"))
    assert len(learned(data)) == 5 and listed(data).testing()[0].marks


def test_a_class_may_mean_good_or_outline_the_part(data):
    photos(data)
    write(data / "a.json", coco_file(kinds=dict.fromkeys(GOOD, "OK") | BAD))
    assert len(learned(data)) == 5
    write(data / "a.json", coco_file(kinds=dict.fromkeys(GOOD[1:], "OK") | BAD))
    assert "part0.jpg" in refusal(data)
    write(data / "a.json", coco_file(kinds=dict.fromkeys(GOOD, "bottle") | BAD))
    with pytest.raises(listing.OffnormError) as stopped:
        listing.require_enough(listed(data), "data")
    assert len(learned(data, *offered(str(stopped.value))[0])) == 5


def test_a_mark_outweighs_a_good_folder_and_a_flag_is_a_label(data):
    photos(data / "good")
    write(data / "good/part5.json", labelme_file("dent"))
    write(data / "good/part6.json", labelme_file(None) | {"flags": {"ok": False, "bent": True}})
    assert [(entry.kind, bool(entry.mask)) for entry in listed(data).testing()] == [("dent", True), ("bent", False)]


@pytest.mark.parametrize(
    ("name", "file", "content", "said"),
    [
        ("COCO boxes", "annotations/instances_default.json", '{"images": [], "annotations": [{', "not valid JSON"),
        ("COCO boxes", "annotations/instances_default.json", "", "empty"),
        ("COCO boxes", "annotations/instances_default.json", '{"info": {', "not valid JSON"),
        ("COCO boxes", "annotations/more.json", {"images": [], "annotations": [{"image_id": 9}]}, "does not list"),
        ("COCO boxes", "annotations/more.json", {"images": [{"id": 1}], "annotations": []}, "'file_name' is missing"),
        ("YOLO boxes", "labels/part5.txt", "0 0.5 0.5", "line 1 needs"),
        ("YOLO boxes", "labels/part5.txt", "0 28 20 40 20", "from 0 to 1"),
        ("YOLO boxes", "labels/part5.txt", "dent 0.5 0.5 0.1 0.1", "line 1 is not"),
        ("YOLO boxes", "data.yaml", "names: [a", "not valid YAML"),
        ("VOC", "Annotations/part5.xml", "<annotation><object>", "not valid XML"),
        ("VOC", "Annotations/part5.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>', "never read"),
        ("labelme polygons", "part5.json", {"shapes": [{"label": "a", "points": [["x", 1]]}]}, "malformed"),
        ("labelme polygons", "part5.json", "", "empty"),
        ("labelme polygons", "part5.json", '{"version": "5.5', "not valid JSON"),
        ("CVAT colours", "SegmentationClass/part5.png", b"\x89PNG", "part5.png"),
    ],
)
def test_damaged_annotations_stop_the_run(name, file, content, said, data):
    EXPORTS[name](data)
    write(data / file, content)
    message = refusal(data)
    assert said in message and file in message
