import json

import pytest

from offnorm import OffnormError
from offnorm.config.data import DataSettings
from offnorm.data import listing
from tests.support import write_images


def understood(folder, names=(), **settings):
    write_images(folder, names)
    found = listing.list_data(str(folder), DataSettings(**settings))
    root = str(folder if folder.is_dir() else folder.parent)
    return {e.path.removeprefix(f"{root}/"): (e.role, e.kind, e.mask.removeprefix(f"{root}/")) for e in found.entries}


NORMAL = ("train", "", "")


def test_a_flat_folder_with_litter_and_a_link_loop(tmp_path):
    for name in (".DS_Store", "._a.png", "Thumbs.db", "notes.txt"):
        (tmp_path / name).write_bytes(b"litter")
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "up").symlink_to(tmp_path.parent)
    names = ["a.PNG", "lot 1/b, [2].jpg", "瓶子/no_extension", "face_mask.png"]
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
        ("path,label,split\na.png,goood,train", "line 2 is for training but has the label 'goood'"),
        ("path,split\na.png,tset", "line 2 has the split 'tset'"),
        ("path,label\na,b.png,good", "line 2 has more cells"),
        ("path,file\na.png,b.png", "'path' and 'file'"),
        ('{"path": "a.png"}\n{"path": ', "line 2"),
        ("path\n", "lists no images"),
    ],
)
def test_an_ambiguous_manifest_names_the_cause(content, said, tmp_path):
    (tmp_path / "list.csv").write_text(content)
    with pytest.raises(OffnormError, match=f"list.csv.*{said}"):
        understood(tmp_path / "list.csv")
