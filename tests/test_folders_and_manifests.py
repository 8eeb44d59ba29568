import json

import numpy as np
import pytest

from offnorm import OffnormError
from offnorm.config.data import DataSettings
from offnorm.data import listing
from offnorm.runtime.datasets import labels, manifest
from offnorm.runtime.images import masks
from tests.support import encoded, messages, write_images


def understood(folder, names=(), **settings):
    write_images(folder, names)
    found = listing.list_data(str(folder), DataSettings(**settings))
    root = str(folder if folder.is_dir() else folder.parent)
    return {e.path.removeprefix(f"{root}/"): (e.role, e.kind, e.mask.removeprefix(f"{root}/")) for e in found.entries}


NORMAL = ("train", "", "")


def test_a_flat_folder_with_litter_and_a_link_loop(tmp_path):
    for name in (".DS_Store", "._a.png", "Thumbs.db", "notes.txt", "camera.json", "camera.xml"):
        (tmp_path / name).write_bytes(b"litter")
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "up").symlink_to(tmp_path.parent)
    names = ["a.PNG", "lot 1/b, [2].jpg", "批次2/瓶子", "face_mask.png"]
    assert understood(tmp_path, names) == dict.fromkeys(names, NORMAL)


@pytest.mark.parametrize(("good", "bad"), [("good", "bad"), ("OK", "NG"), ("Normal", "ABNORMAL"), ("good", "scratch")])
def test_good_and_bad_folders(good, bad, tmp_path):
    assert understood(tmp_path, [f"{good}/1.png", f"{bad}/1.png"]) == {
        f"{good}/1.png": NORMAL,
        f"{bad}/1.png": ("train", bad, ""),
    }


def test_mvtec(tmp_path):
    names = ["train/good/1.png", "test/good/1.png", "test/cut/1.png", "test/hole/1.png"]
    assert understood(tmp_path, [*names, "ground_truth/cut/1_mask.png", "ground_truth/hole/1_mask.png"]) == {
        "train/good/1.png": NORMAL,
        "test/good/1.png": ("test", "", ""),
        "test/cut/1.png": ("test", "cut", "ground_truth/cut/1_mask.png"),
        "test/hole/1.png": ("test", "hole", "ground_truth/hole/1_mask.png"),
    }


def test_visa(tmp_path):
    assert understood(
        tmp_path, ["Data/Images/Normal/0.JPG", "Data/Images/Anomaly/0.JPG", "Data/Masks/Anomaly/0.png"]
    ) == {
        "Data/Images/Normal/0.JPG": NORMAL,
        "Data/Images/Anomaly/0.JPG": ("train", "Anomaly", "Data/Masks/Anomaly/0.png"),
    }


def test_each_image_gets_its_own_mask_and_a_missing_one_is_said(tmp_path):
    found = understood(
        tmp_path, ["good/1.png", *(f"bad/{name}.png" for name in ("1", "10", "11", "1_mask", "10_mask"))]
    )
    assert [found[f"bad/{name}.png"][2] for name in ("1", "10", "11")] == ["bad/1_mask.png", "bad/10_mask.png", ""]
    assert found["good/1.png"] == NORMAL
    assert "No mask for bad/11.png" in listing.list_data(str(tmp_path), DataSettings()).warnings[0]


def listed(path, **settings):
    return listing.list_data(str(path), DataSettings(**settings))


def write_mask(path, *marked_rows):
    mask = np.zeros((24, 24), np.uint8)
    mask[list(marked_rows)] = 255
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encoded(mask))


@pytest.mark.parametrize(
    ("good", "bad", "truth"),
    [
        ("normal_dir", "abnormal_dir", "mask_dir"),
        ("NormalImages", "AbnormalImages", "GroundTruth"),
        ("normaldir", "abnormaldir", "maskdir"),
        ("01 OK parts", "02 not-OK parts", "03 defect masks"),
        ("OKimages", "NGimages", "gt.images"),
        ("defect-free", "with_defects", "labels"),
        ("nondefective", "nogood", "ground_truth_dir"),
        ("goodbottles", "badbottles", "segmentation_masks"),
        ("i.O.", "n.i.O.", "Masks"),
        ("line3", "line3_cracked", "line3_cracked_mask"),
    ],
)
def test_the_words_in_a_folders_name_count_however_they_are_joined(good, bad, truth, tmp_path):
    names = [f"{good}/1.png", f"{good}/2.png", f"{bad}/1.png", f"{truth}/1.png"]
    assert understood(tmp_path, names) == {names[0]: NORMAL, names[1]: NORMAL, names[2]: ("train", bad, names[3])}
    assert listed(tmp_path).describe().startswith(f"2 normal images to learn from (2 in {good}/); 0 normal and 1 anom")
    assert not listed(tmp_path).warnings


@pytest.mark.parametrize(
    "expected",
    [
        {"train_good/1.png": NORMAL, "normal_test_dir/1.png": ("test", "", ""), "TestNG/1.png": ("test", "TestNG", "")},
        {"defect_detection/token/lot1/1.png": NORMAL, "defect_detection/token/lot2/1.png": NORMAL},
        {"defect_dataset/train/1.png": NORMAL, "defect_dataset/test/good/1.png": ("test", "", "")},
        {"test_rig_1/good/1.png": NORMAL, "test_rig_2/good/1.png": NORMAL},
        {"my_test/good/1.png": NORMAL, "my_test/cut/1.png": ("train", "cut", "")},
        {"face_masks/badge/normalised/1.png": NORMAL, "face_masks/badge/normalised/2.png": NORMAL},
        {"train/good/1.png": NORMAL, "test/solder_mask/1.png": ("test", "solder_mask", "")},
        {"train/good/1.png": NORMAL, "test/drop_test/1.png": ("test", "drop_test", "")},
        {"good/1.png": NORMAL, "bad/ok_side/1.png": ("train", "ok_side", "")},
    ],
)
def test_words_that_must_not_mislead(expected, tmp_path):
    assert understood(tmp_path, expected) == expected


@pytest.mark.parametrize(
    ("names", "learned", "said"),
    [
        (
            ["good/1.png", "normal_wear/1.png"],
            1,
            "Left out 1 file whose folder may be normal or not: 1 in normal_wear/",
        ),
        (["lot1/1.png", "good_and_bad/1.png"], 1, "may be normal or not: 1 in good_and_bad/"),
        (["good/1.png", "lot7/1.png"], 1, "as anomalous, for lying beside a folder of normal ones: 1 in lot7/"),
        (["train/good/1.png", "test/goood/1.png"], 1, "may be normal or not: 1 in test/goood/"),
        (["good/1.png", "masks/2.png"], 1, "Passed over 1 mask with no image: masks/2.png"),
    ],
)
def test_a_guess_gets_a_line(names, learned, said, tmp_path):
    write_images(tmp_path / "data", names)
    found = listed(tmp_path / "data")
    assert len(found.training()) == learned
    assert [said in warning for warning in found.warnings] == [True]


def test_other_files_get_a_line_and_a_refusal_names_the_folders(tmp_path):
    write_images(tmp_path, ["cracked_bottles/1.png"])
    for name in ("a.heic", "labels.csv", "README.md"):
        (tmp_path / name).write_text("other")
    with pytest.raises(OffnormError, match=r"\(cracked_bottles 1\).*Passed over 2 files.*a.heic, labels.csv\. To use"):
        listing.require_enough(listed(tmp_path), "data")


def test_many_training_folders_are_shown_by_their_parents(tmp_path):
    write_images(tmp_path, [f"line_{line}/lot{lot}/1.png" for line in "ab" for lot in range(15)])
    assert listed(tmp_path).describe() == "30 normal images to learn from (15 in line_a/, 15 in line_b/)"


@pytest.mark.parametrize("mask_name", ["masks/{}.png", "images/{}_mask.png", "images/mask_{}.png"])
def test_an_empty_mask_beside_an_unlabelled_image_means_normal(mask_name, tmp_path):
    write_images(tmp_path, [f"images/{index}.png" for index in range(12)])
    for index in range(12):
        write_mask(tmp_path / mask_name.format(index), *([5] if index < 3 else []))
    from_folder = listed(tmp_path)
    assert any("Took 9 files without a label as normal" in warning for warning in from_folder.warnings)
    rows = "".join(f"images/{index}.png,{mask_name.format(index)}\n" for index in range(12))
    (tmp_path / "list.csv").write_text(f"path,mask\n{rows}")
    for found in (from_folder, listed(tmp_path / "list.csv")):
        assert len(found.training()) == 9
        assert [entry.name for entry in found.entries if entry.anomalous] == [f"images/{n}.png" for n in range(3)]


def test_a_folder_of_masks_for_each_image(tmp_path):
    for name, row in (("000/000", 1), ("000/001", 2), ("001/000", 3)):
        write_mask(tmp_path / f"ground_truth/cut/{name}.png", row)
    found = understood(tmp_path, ["train/good/000.png", "test/cut/000.png", "test/cut/001.png"])
    marked = [masks.read(str(tmp_path / found[f"test/cut/{stem}.png"][2])).any(1) for stem in ("000", "001")]
    assert [np.flatnonzero(rows).tolist() for rows in marked] == [[1, 2], [3]]
    assert not listed(tmp_path).warnings


def test_point_clouds_are_not_mixed_with_photographs(tmp_path):
    names = [f"{folder}/{part}/0.png" for folder in ("train/good", "test/cut") for part in ("rgb", "xyz")]
    assert understood(tmp_path, [*names, "test/cut/gt/0.png"]) == {
        "train/good/rgb/0.png": NORMAL,
        "test/cut/rgb/0.png": ("test", "cut", "test/cut/gt/0.png"),
    }
    assert "point clouds: 1 in test/cut/xyz/, 1 in train/good/xyz/" in listed(tmp_path).warnings[0]


@pytest.mark.parametrize(
    ("encoding", "name"), [("cp1251", "деталь.png"), ("shift_jis", "良品.png"), ("cp1252", "Maß°C.png")]
)
def test_a_manifest_in_another_encoding_needs_the_setting(encoding, name, tmp_path):
    write_images(tmp_path, [name])
    path = tmp_path / "list.csv"
    path.write_text(f"path,label\n{name},good\n", encoding)
    assert understood(path, encoding=encoding) == {name: NORMAL}
    with pytest.raises(OffnormError, match=r"list\.csv.*UTF-8.*data\.encoding"):
        listing.require_enough(listed(path), str(path))
    with messages() as said:  # as `predict` reads it
        manifest.read_manifest(str(path), labelled=False)
    assert "save the manifest as UTF-8" in said[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["0°C", "°C0.png", "Teil_0_±2°C.png", "€5.png", "½.png", "äöü.png"])
def test_signs_and_accents_need_no_setting(encoding, name, tmp_path):
    write_images(tmp_path, [name])
    (tmp_path / "list.csv").write_text(f"path\n{name}", encoding)
    assert listed(tmp_path / "list.csv").entries[0].name == name


@pytest.mark.parametrize(
    ("encoding", "row"),
    [
        ("cp1251", "деталь.png,bad,"),
        ("cp1251", "b.png,брак,"),
        ("cp1251", "b.png,bad,деталь.png"),
        ("shift_jis", "b.png,ＯＫ,"),
        ("shift_jis", "b.png,傷,"),
        ("shift_jis", "part_表1.png,good,"),
        ("gbk", "b.png,划痕,"),
        ("gbk", "良品.png,good,"),
    ],
)
def test_one_row_in_another_encoding_is_neither_lost_nor_mislabelled(encoding, row, tmp_path):
    names = [f"{number}.png" for number in range(12)]
    write_images(tmp_path, names + [cell for cell in row.split(",") if cell.endswith(".png")])
    path, content = tmp_path / "list.csv", "\r\n".join(["path,label,mask", *(f"{name},good," for name in names), row])
    path.write_bytes(content.encode())
    clean = understood(path)
    for unicode in ("utf-8-sig", "utf-16"):
        path.write_bytes(content.encode(unicode))
        assert understood(path) == clean
    path.write_bytes(content.encode(encoding))
    with pytest.raises(OffnormError, match=r"list\.csv: it is not.* UTF-8.*data\.encoding"):
        listed(path)
    assert understood(path, encoding=encoding) == clean


def test_western_labels_need_no_setting_and_a_garbled_question_names_the_cause(tmp_path):
    write_images(tmp_path, ["a.png", "b.png", "c.png"])
    path = tmp_path / "list.csv"
    path.write_text("path,label,note\na.png,good,été\nb.png,Größe,\nc.png,Öl,", "cp1252")
    assert [kind for _, kind, _ in understood(path).values()] == ["", "größe", "öl"]
    path.write_text("path,ОТК\na.png,годен\nb.png,годен\nc.png,брак", "cp1251")
    for settings in ({}, {"good": ["годен"]}):
        with pytest.raises(OffnormError, match=r"data\.encoding"):
            listed(path, **settings)
    assert len(listed(path, good=["годен"], encoding="cp1251").training()) == 2


@pytest.mark.parametrize(
    ("encoding", "name", "label"),
    [("shift_jis", "b.png", "傷"), ("cp1251", "деталь.png", "bad"), ("gbk", "零件.png", "坏")],
)
def test_labels_beside_the_images_are_noticed_in_any_encoding(encoding, name, label, tmp_path):
    write_images(tmp_path, ["a.png", name])
    (tmp_path / "labels.csv").write_text(f"path,label\n{name},{label}", encoding)
    with pytest.raises(OffnormError, match=r"labels\.csv"):
        listed(tmp_path)


def test_an_unknown_or_wrong_encoding_is_named(tmp_path):
    with pytest.raises(ValueError, match="not a known encoding"):
        DataSettings(encoding="cp12510")
    (tmp_path / "list.csv").write_text("path\né.png", "cp1252")
    with pytest.raises(OffnormError, match=r"not in the encoding utf-8.*data\.encoding"):
        listed(tmp_path / "list.csv", encoding="utf-8")


def test_labels_near_a_word_for_normal_that_are_no_slip():
    cells = ["nok", "ko", "nio", "abnormal", "not_ok", "ic", "good_part", "no_defects"]
    assert [labels.is_anomalous(cell) for cell in cells] == [True] * 6 + [False] * 2
    assert not any(map(labels.doubt_about, cells))


def test_several_categories_are_refused(tmp_path):
    with pytest.raises(OffnormError, match=r"several data sets \(cable, nut\)"):
        understood(tmp_path, ["nut/train/good/1.png", "cable/train/good/1.png"])


def test_groups_come_from_a_pattern(tmp_path):
    write_images(tmp_path, ["lot7_a.png", "lot8_b.png"])
    found = listing.list_data(str(tmp_path), DataSettings(group_pattern=r"^(lot\d+)_"))
    assert [entry.group for entry in found.entries] == ["lot7", "lot8"]
    with pytest.raises(OffnormError, match=r"finds nothing in 'lot7_a\.png'"):
        listing.list_data(str(tmp_path), DataSettings(group_pattern="slide"))


@pytest.mark.parametrize(
    "content",
    [
        'path,label,mask,split\nim/é.png,good,,train\n"im/b, 2.png",crack,m.png,test\n'.encode(),
        "\ufeffPath;LABEL;Mask;Split\r\nim\\é.png;Good;;Train\r\n;;;\r\n\r\nIM\\B, 2.PNG;Crack;m.png;TEST\r\n".encode(),
        "sep=;\nLine 4, März;;\n\nfile;label;mask;split\n"
        "D:\\scans\\im\\é.png;0;N/A;train\nim/b, 2.png;crack;m.png;test".encode("cp1252"),
        'path,label,mask,split\nim/e\u0301.png,good,,\n"im/b, 2.png",crack,m.png,test'.encode(),
        '# March\n{"path": "im/é.png"}\n'
        '{"path": "im/b, 2.png", "label": "crack", "mask": "m.png", "split": "test"}'.encode(),
        "path\tlabel\tmask\tsplit\nim/é.png\tFALSE\t\t\nim/b, 2.png\tcrack\tm.png\ttest\n".encode("utf-16"),
        "\n".join(
            map(
                json.dumps,
                [
                    {"path": "im/é.png", "label": 0},
                    {"Path": "im/b, 2.png", "label": "crack", "mask": "m.png", "split": "test"},
                ],
            )
        ).encode(),
    ],
)
def test_manifests_as_people_save_them(content, tmp_path):
    write_images(tmp_path, ["im/é.png", "im/b, 2.png", "m.png"])
    (tmp_path / "list.csv").write_bytes(content)
    assert understood(tmp_path / "list.csv") == {"im/é.png": NORMAL, "im/b, 2.png": ("test", "crack", "m.png")}


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("a.png,good", "no header names a `path`"),
        ("path,label\na.png,-1", "line 2 has the label '-1'"),
        ("path,label\na.png,good\nb.png,", "line 3 has no label"),
        ("path,label,split\na.png,goood,train", "line 2 has the label 'goood', which is one typing error from 'good'"),
        ("path,label\na.png,Nromal", "one typing error from 'normal'"),
        ("path,label,split\na.png,god,test", "one typing error from 'good'"),
        ("path,label\na.png,0K", "one typing error from 'ok'"),
        ("path,label\na.png,mostly good", "'mostly good', which may be normal or not"),
        ("path,label,split\na.png,gut,train", "line 2 is for training but has the label 'gut'"),
        ('{"path": "a.png", "label": ["good"]}', "line 1 has a list"),
        ("path,split\na.png,tset", "line 2 has the split 'tset'"),
        ("path,label\na,b.png,good", "line 2 has more cells"),
        ("path,file\na.png,b.png", "'path' and 'file'"),
        ('{"path": "a.png"}\n{"path": ', "line 2"),
        ('```json\n{"path": "a.png"}\n```', "line 1: it is not valid JSON"),
        ('path,label\na.png,"good\nmore"', "line 2 has the label 'good.nmore'"),
        ("path\n", "lists no images"),
    ],
)
def test_an_ambiguous_manifest_names_the_cause(content, said, tmp_path):
    (tmp_path / "list.csv").write_text(content)
    with pytest.raises(OffnormError, match=f"list.csv.*{said}"):
        understood(tmp_path / "list.csv")
