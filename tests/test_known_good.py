"""Only what is known to be good is learned as good: folders, names, manifests and records that leave doubt."""

import json
import unicodedata

import numpy as np
import pytest

from offnorm import OffnormError
from offnorm.data import listing
from offnorm.reviewing import verdict_lists
from offnorm.runtime.datasets import manifest
from tests import in_process, support
from tests.advice import learned, listed, offered, refusal, settings


def fill(data, sizes):
    """Returns the names in each folder."""
    names = {folder: [f"{folder}/{n}.png".lstrip("/") for n in range(size)] for folder, size in sizes.items()}
    support.write_images(data, [name for found in names.values() for name in found])
    return names


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("OK品", "NG品"),
        ("良品", "不良品"),
        ("gut", "schlecht"),
        ("0", "1"),
        ("1", "0"),
        ("1", "-1"),
        ("01", "02"),
        ("000", "001"),
        ("yes", "no"),
        ("null", "1.10"),
        ("○", "×"),
        ("A", "B"),
        ("class_000", "class_001"),
        ("Klasse1", "Klasse2"),
        ("G001", "B001"),
        ("set_0", "set_1"),
        ("group_A", "group_B"),
        ("grade_10", "grade_20"),
        ("teile_ok", "teile_nicht_ok"),
        ("in_ordnung", "nicht_ok"),
        ("Ann's $(lot), #1: [fine]", "the rest"),
        ("train/gut", "train/schlecht"),
        ("train/0", "train/1"),
        ("train_gut", "train_schlecht"),
        ("gut/train", "schlecht/train"),
        ("images/bottle/gut", "images/bottle/schlecht"),
        ("lot1/gut", "lot2/schlecht"),
        ("gut/lot1", "schlecht/lot1"),
        ("lot1_gut", "lot1_schlecht"),
        ("lot1_0", "lot1_1"),
        ("2024-03-01/0", "2024-03-01/1"),
        ("2024/0", "2024/1"),
        ("0", "1/0"),
        ("", "Ausschuss"),
        ("lot1", "lot1/Ausschuss"),
        ("2024-03-01", "Nacharbeit"),
        ("gut", "bad"),
    ],
)
def test_unknown_siblings_stop_the_run_and_the_first_advice_settles_it(good, bad, data):
    names = fill(data, {good: 3, bad: 2})
    message = refusal(data)
    assert "--set data.good=" in message
    found = listed(data, *offered(message)[0])
    assert [entry.name for entry in found.training()] == names[good]
    assert [entry.name for entry in found.entries if entry.anomalous] == names[bad]
    assert not found.warnings


def test_every_choice_works_and_none_is_guessed(data):
    names = fill(data, {"gut": 2, "schlecht": 3})
    outcomes = [learned(data, *choice) for choice in offered(refusal(data))]
    assert outcomes == [names["schlecht"], names["gut"], names["gut"] + names["schlecht"]]
    assert learned(data, "data.bad=schlecht") == names["gut"]


@pytest.mark.parametrize("shape", ["{side}/{label}", "{label}/{side}"])
def test_either_of_two_levels_may_be_the_label(shape, data):
    sizes = {shape.format(side=side, label=label): 1 for side in ("top", "left") for label in ("gut", "schlecht")}
    fill(data, sizes)
    choices = offered(refusal(data))
    assert ["data.good=gut"] in choices and ["data.good=top"] in choices
    assert learned(data, "data.good=gut") == sorted(f"{folder}/0.png" for folder in sizes if "gut" in folder)
    assert len(learned(data, *choices[-1])) == 4


def test_a_folder_with_images_of_its_own_and_an_unknown_subfolder(data):
    names = fill(data, {"train/bottles": 3, "train/bottles/Ausschuss": 1, "test/good": 1})
    assert ["data.bad=bottles/Ausschuss"] in offered(refusal(data))
    assert learned(data, "data.bad=bottles/Ausschuss") == names["train/bottles"]


@pytest.mark.parametrize(
    "folders",
    [
        ["bottles"],
        ["2024-03-01", "2024-03-02", "20240303", "04.03.2024", "2024-03-05T10-00", "March 2024", "2024年3月6日"],
        ["2024/01/01", "2024/01/02", "2024/2/1"],
        ["lot1", "lot2", "Lot_B07", "batch-a", "Charge 12", "LOT0", ""],
        ["4711", "4712", "A1234", "L-2403-01"],
        ["slide1", "slide2"],
        ["cam0", "cam1"],
        ["part_00/view0", "part_00/view1", "part_01/view0"],
        ["S0001", "S0002"],
        ["L01", "L02"],
        ["lot-AB12", "lot-CD34"],
        ["set1", "set2"],
        [f"p{n}" for n in range(8)],
        [str(n) for n in range(8)],
        ["lot1/gut", "lot2/gut"],
        ["bottles_2024-03-01", "bottles_2024-03-02"],
        ["3f2b8c1e-77aa-4bad-9c01-5d6e7f8a9b0c", "0a1b2c3d-1111-4222-8333-444455556666"],
        ["good/top", "good/side"],
        ["lot1_good", "lot2_good"],
        ["train/lot1", "train/lot2"],
    ],
)
def test_dates_lots_and_other_clear_cases_need_no_setting(folders, data):
    fill(data, dict.fromkeys(folders, 1))
    assert len(learned(data)) == len(folders) and not listed(data).warnings


@pytest.mark.parametrize("rest", ["bottles", "parts", "lot7", ""])
def test_the_rest_beside_a_bad_folder(rest, data):
    names = fill(data, {rest: 2, "cracked_bottles": 1})
    assert learned(data) == names[rest]


@pytest.mark.parametrize("pattern", ["group_pattern=^(.+)/", "product_pattern=^([a-z]+)/"])
def test_folders_that_a_pattern_explains_are_no_labels(pattern, data):
    fill(data, {"can": 1, "jar": 1})
    assert len(learned(data, f"data.{pattern}")) == 2
    fill(data, {"jar/gut": 1, "jar/schlecht": 1})
    assert "Cannot tell" in refusal(data, "data.product_pattern=^([a-z]+)/")


@pytest.mark.parametrize(("good", "bad"), [("良品", "不良品"), ("0", "1"), ("teile_ok", "kratzer"), ("gut/lot1", "x")])
def test_a_name_that_is_good_under_train_is_good_under_test(good, bad, data):
    fill(data, {f"train/{good}": 2, f"test/{good.replace('lot1', 'lot2')}": 1, f"test/{bad}": 1})
    tested = {entry.name.split("/")[1]: entry.anomalous for entry in listed(data).testing()}
    assert tested == {good.split("/")[0]: False, bad: True}


def test_a_new_lot_under_test_is_no_kind_of_defect(data):
    fill(data, {"train/lot1": 1, "train/lot2": 1, "test/lot1": 1, "test/lot3": 1, "test/hole": 1})
    assert {e.name: e.anomalous for e in listed(data).testing()} == {"test/hole/0.png": True, "test/lot1/0.png": False}
    assert "Left out 1 file whose folder gives no label: 1 in test/lot3/" in listed(data).warnings[0]


def test_unknown_test_folders_are_asked_about_too(data):
    fill(data, {"train": 2, "test/gut": 2, "test/schlecht": 1})
    first, *_, last = offered(refusal(data))
    assert [entry.anomalous for entry in listed(data, *first).testing()] == [False, False, True]
    assert all(entry.anomalous for entry in listed(data, *last).testing())
    assert len(learned(data, *first)) == 2


def test_good_inside_bad_is_not_learned(data):
    names = fill(data, {"good": 1, "bad/ok": 1})
    assert learned(data) == names["good"] and "may be normal or not" in listed(data).warnings[0]
    assert len(learned(data, "data.good=bad/ok")) == 2


@pytest.mark.parametrize(("stored", "typed"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_names_match_in_any_case_and_with_accents_stored_either_way(stored, typed, data):
    fill(data, {unicodedata.normalize(stored, "geprüft"): 1, "Müll": 1, "neu": 1})
    name = unicodedata.normalize(typed, "GEPRÜFT")
    for value, count in ((name, 1), (f"{name}/", 1), (f"[{name}, neu]", 2), (f"{name},neu", 2)):
        assert len(learned(data, f"data.good={value}")) == count


def test_a_name_that_matches_nothing_or_is_both_is_an_error(data):
    fill(data, {"gut": 1, "schlecht": 1})
    assert "data.good: no folder or label in the data is called gutt. It has gut, schlecht" in refusal(
        data, "data.good=gutt"
    )
    assert "data.bad: no folder" in refusal(data, "data.good=gut", "data.bad=mies")
    assert "under both data.good and data.bad" in refusal(data, "data.good=gut", "data.bad=GUT")


@pytest.mark.parametrize(
    "odd",
    [
        "defect_1.png",
        "good/defect_1.png",
        "train/good/img_004_NG.png",
        "good/NotOK7.png",
        "good/部品NG.png",
        "good/minor_scratches/1.png",
        "good/minor_scratches/ok_1.png",
    ],
)
def test_a_name_like_a_defect_among_good_images_stops_the_run(odd, data):
    usual = "/".join([*odd.replace("minor_scratches/", "").split("/")[:-1], "part_1.png"])
    support.write_images(data, [usual, odd])
    bad, good = offered(refusal(data))
    assert learned(data, *bad) == [usual] and len(listed(data, *bad).entries) == 2
    assert learned(data, *good) == sorted([usual, odd])


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        ({"good": 6}, {"good/schlecht": 2}),
        ({"good": 2}, {"good/不良品": 2}),
        ({"train/good/gut": 6}, {"train/good/schlecht": 2}),
        ({"good/0": 6}, {"good/1": 2}),
        ({"OK/lot1": 2, "OK/lot2": 2}, {"OK/lot1/Ausschuss": 1, "OK/lot2/Ausschuss": 1}),
        ({"good/top": 4, "good/side": 4}, {"good/nicht_ok": 1}),
        ({"good/top": 2, "good/side": 2}, {"good/top/mauvais": 2}),
    ],
)
def test_an_odd_subfolder_of_a_good_folder_stops_the_run(usual, odd, data):
    good, doubted = (sorted(name for names in fill(data, sizes).values() for name in names) for sizes in (usual, odd))
    message = refusal(data)
    assert all(f"in {folder}/" in message for folder in odd)
    assert [learned(data, *choice) for choice in offered(message)] == [good, sorted(good + doubted)]


def test_advice_about_a_subfolder_leaves_its_namesake_bad(data):
    names = fill(data, {"good": 3, "good/schlecht": 1, "schlecht": 1})
    assert learned(data, *offered(refusal(data))[1]) == names["good"] + names["good/schlecht"]


@pytest.mark.parametrize(
    "sizes",
    [
        {"good": 6, "good/2024-03-01": 1, "good/lot7": 1, "good/cam2": 1, "good/samples": 1},
        {"good/cam_top": 6, "good/cam_side": 1},
        {"good/top": 5, "good/side": 3},
        {"good/can": 5, "good/jar": 4, "good/tube": 3, "good/box": 1},
        {"good/bottles": 2, "bad": 1},
    ],
)
def test_subfolders_of_a_good_folder_that_need_no_setting(sizes, data):
    fill(data, sizes)
    assert len(learned(data)) == sum(size for folder, size in sizes.items() if folder != "bad")


def numbered(*series):
    return sorted(f"{shape.format(n)}.png" for shape, size in series for n in range(size))


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        ([("{:03}", 6)], "schlecht_{}"),
        ([("good/img_{:03}", 6)], "good/img_{:03}_mauvais"),
        ([("gut{}", 6)], "Ausschuss{}"),
        ([("teil_ok_{}", 6)], "teil_nicht_ok_{}"),
        ([("IMG_{:04}", 3), ("DSC_{:04}", 3)], "IMG_{:04} брак"),
        ([("2024-03-01_10-00-0{}", 6)], "不良{}"),
        ([("top_{}", 8), ("side_{}", 8)], "kaputt_{}"),
        ([("lot{}/view0", 6)], "lot{}/view1_schlecht"),
        ([("lot1/alfa_{}", 6), ("lot2/beta_{}", 6)], "lot2/schlecht_{}"),
    ],
)
def test_a_few_files_that_are_named_unlike_their_series_stop_the_run(usual, odd, data):
    good, doubted = numbered(*usual), numbered((odd, 2))
    support.write_images(data, good + doubted)
    message = refusal(data)
    assert f"named unlike the rest: {', '.join(doubted)}." in message
    assert [learned(data, *choice) for choice in offered(message)] == [good, sorted(good + doubted)]


@pytest.mark.parametrize(
    "series",
    [
        [("img_{}", 6), ("frame_{}", 1), ("2024-03-01T10-00-0{}Z", 1), ("img_{} - Copy", 1)],
        [("IMG_{:04}", 6), ("DSC_{:04}", 1), ("_DSC{:04}", 1), ("PXL_20240301_{:06}", 1)],
        [("cam_top_{}", 6), ("cam_side_{}", 1), ("lot_AB_{}", 1), ("KW12_{}", 1)],
        [("bottle_{}", 6), ("{}", 1), ("bottle_{}b", 1), ("good_{}", 1)],
        [("{}", 6), ("overview", 1)],
        [("can_{}", 6), ("jar_{}", 5), ("tube_{}", 3), ("box_{}", 1)],
        [("lot1/basler_{}", 6), ("lot2/hikrobot_{}", 2)],
        [("3f2b8c1{}", 6), ("deadbeef", 1), ("1234abcd", 1)],
    ],
)
def test_dates_lots_cameras_and_mixed_names_of_files_need_no_setting(series, data):
    support.write_images(data, numbered(*series))
    assert learned(data) == numbered(*series)


def test_a_pattern_explains_odd_names_and_a_manifest_does_not(data):
    names = numbered(("can_{}", 6), ("jar_{}", 2))
    assert "jar_0.png" in refusal(write_manifest(data, "", [""] * 8, names))
    assert learned(data / "list.csv", "data.product_pattern=^[a-z]+") == names


def test_advice_about_a_file_never_makes_a_bad_folder_good(data):
    support.write_images(data, ["good/defect_1.png", "defect/1.png"])
    assert learned(data, *offered(refusal(data))[1]) == ["good/defect_1.png"]


def test_names_that_only_seem_alarming_and_a_word_in_another_language(data):
    names = ["no_defect_1.png", "a_jpg.rf.93bad41c07e5f6a8.jpg", "badge.png", "crack_detection_1.png", "schlecht_1.png"]
    support.write_images(data, names)
    assert learned(data) == sorted(names)
    assert learned(data, "data.bad=schlecht") == sorted(names[:-1])


@pytest.mark.parametrize(
    "name", ["bad", "NG", "cracked_bottles", "defect_dataset", "test_defects", "test_of_defect_rig"]
)
def test_a_folder_that_is_called_bad_is_not_learned_unasked(name, tmp_path):
    fill(tmp_path / name, {"": 5})
    (choice,) = offered(refusal(tmp_path / name))
    with pytest.raises(OffnormError, match="own folder"):
        listing.list_normals(str(tmp_path / name), settings())
    assert len(listing.list_normals(str(tmp_path / name), settings(*choice))) == 5


def test_nor_is_it_through_a_manifest_without_labels(data):
    path = write_manifest(data, "", [""] * 2, ["crack_test/1.png", "crack_test/2.png"])
    (choice,) = offered(refusal(path))
    assert not listed(path, *choice).objection


def write_mask(path, marked=True):
    mask = np.zeros((24, 24), np.uint8)
    mask[3:6, 3:9] = 255 * marked
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(support.encoded(mask))


def test_a_copy_of_a_bad_image_is_not_learned(data):
    fill(data, {"images": 6, "bad": 1})
    listing.require_enough(listed(data), "data")
    (data / "bad/copy.png").write_bytes((data / "images/3.png").read_bytes())
    with pytest.raises(OffnormError, match=r"good and the bad images: images/3\.png and bad/copy\.png\. Remove"):
        listing.require_enough(listed(data), "data")


def test_an_image_without_a_mask_is_in_doubt_where_good_ones_have_an_empty_one(data):
    fill(data, {"images": 3})
    write_mask(data / "masks/0.png")
    write_mask(data / "masks/1.png", marked=False)
    message = refusal(data)
    assert "(images/2.png)" in message and [len(learned(data, *choice)) for choice in offered(message)] == [2, 1]


def test_a_misnamed_mask_stops_the_run(data):
    fill(data, {"images": 3})
    write_mask(data / "masks/0.png")
    assert learned(data) == ["images/1.png", "images/2.png"]
    write_mask(data / "masks/1_final.png")
    message = refusal(data)
    assert "masks/1_final.png" in message and len(learned(data, *offered(message)[0])) == 2


def test_a_mask_that_marks_a_good_image_stops_the_run(data):
    fill(data, {"good": 3})
    write_mask(data / "good/0_mask.png", marked=False)
    assert len(learned(data)) == 3
    write_mask(data / "good/1_mask.png")
    assert [len(learned(data, *choice)) for choice in offered(refusal(data))] == [2, 3]


def test_real_iad_has_its_masks_beside_its_images(data):
    photos = ["OK/S0001/usb_0001_OK_C1.jpg", "OK/S0002/usb_0002_OK_C1.jpg", "NG/AK/S0003/usb_0003_NG_AK_C1.jpg"]
    support.write_images(data, [*photos, "NG/HS/S0004/a.jpg", "OK/S0002/usb_0002_OK_C1.png"])
    write_mask(data / photos[2].replace(".jpg", ".png"))
    found = listed(data)
    assert len(found.training()) == 3  # the PNG under OK is a photograph
    assert [(e.kind, e.mask.removeprefix(f"{data}/")) for e in found.testing()] == [
        ("AK", "NG/AK/S0003/usb_0003_NG_AK_C1.png"),
        ("HS", ""),
    ]


def write_manifest(data, header, rows, names=None):
    names = names or [f"{n}.png" for n in range(len(rows))]
    support.write_images(data, names)
    lines = [f"path,{header}", *(f"{name},{row}" for name, row in zip(names, rows, strict=True))]
    (data / "list.csv").write_text("\n".join(line.rstrip(",") if not header else line for line in lines), "utf-8")
    return data / "list.csv"


@pytest.mark.parametrize(
    ("header", "good", "bad"),
    [
        ("qc", "OK", "NG"),
        ("判定", "良", "否"),
        ("Ergebnis", "in Ordnung", "Ausschuss"),
        ("passed", "1", "0"),
        ("passed", "1.0", "0.0"),
        ("y", "yes", "no"),
        ("x", "1", "-1"),
        ("code", "100", "200"),
        ("remark", "", "dent on the left"),
        ("defect", "none", "hole"),
        ("class", "good", "bad"),
        ("class", "0", "1"),
        ("kind", "", "hole"),
        ("", "OK", "NG"),
        ("label", "gut", "schlecht"),
        ("label", "In Ordnung", "Kratzer"),
        ("label,split", "gut,train", "schlecht,train"),
        ("label", "2", "0"),
        ("colour,shade,qc", "red,dark,OK", "red,light,NG"),
        ("split,qc", "train,OK", "train,NG"),
        ("qc,rework", "1,0", "0,1"),
    ],
)
def test_a_column_that_may_be_a_label_stops_the_run_and_the_first_advice_settles_it(header, good, bad, data):
    path = write_manifest(data, header or " ", [good] * 4 + [bad] * 2)
    found = listed(path, *offered(refusal(path))[0])
    assert [entry.anomalous for entry in found.entries] == [False] * 4 + [True] * 2
    assert not any(entry.image_class for entry in found.entries)
    assert len(manifest.read_manifest(str(path), labelled=False)) == 6  # as `predict` reads it


def test_one_column_for_each_defect_and_a_column_that_is_no_label(data):
    path = write_manifest(data, "crack,hole", ["0,0", "0,0", "0,0", "1,0", "0,1"])
    assert len(learned(path, *offered(refusal(path))[0])) == 3
    path = write_manifest(data, "class", ["can", "can", "jar", "jar"])
    assert [e.image_class for e in listed(path, *offered(refusal(path))[-1]).training()] == ["can", "can", "jar", "jar"]
    path = write_manifest(data, "qc", ["gut", "gut", "schlecht"])
    assert learned(path, "data.bad=schlecht") == ["0.png", "1.png"]


def test_json_lines_with_a_label_under_another_key(data):
    support.write_images(data, ["0.png", "1.png", "2.png"])
    (data / "a.jsonl").write_text("\n".join(json.dumps({"path": f"{n}.png", "fine": n < 2}) for n in range(3)))
    assert learned(data / "a.jsonl", *offered(refusal(data / "a.jsonl"))[0]) == ["0.png", "1.png"]


def test_columns_that_are_plainly_no_labels(data):
    header = "camera,operator,Auftrag,taken,gewicht,Zeile,project,qc,width"
    rows = [f"{n % 2},{'AB'[n % 2]},471{n % 3},2024-03-0{n % 2 + 1},{n}.5,{n},crack survey,OK,640" for n in range(8)]
    found = listed(write_manifest(data, header, rows))
    assert len(found.training()) == 8 and not found.warnings
    assert len(learned(write_manifest(data, "label,model_said", ["good,NG", "good,OK", "bad,OK"]))) == 2


def test_visas_object_names_the_product(data):
    support.write_images(data, ["candle/0.JPG", "pcb1/0.JPG"])
    rows = "candle,train,normal,candle/0.JPG,\npcb1,test,anomaly,pcb1/0.JPG,"
    (data / "1cls.csv").write_text(f"object,split,label,image,mask\n{rows}")
    assert [entry.image_class for entry in listed(data / "1cls.csv").entries] == ["candle", "pcb1"]


def test_a_manifest_without_labels_is_judged_by_its_paths(data):
    names = ["gut/1.png", "gut/2.png", "schlecht/1.png"]
    path = write_manifest(data, "", [""] * 3, names)
    assert learned(path, *offered(refusal(path))[0]) == names[:2]
    assert learned(write_manifest(data, "", [""] * 2, ["good/1.png", "bad/1.png"])) == ["good/1.png"]
    assert "defect_1.png" in refusal(write_manifest(data, "", [""] * 2, ["a.png", "defect_1.png"]))
    assert len(learned(write_manifest(data, "group", ["gut", "gut", "schlecht"], names))) == 3
    assert len(learned(write_manifest(data, "label", ["good"], ["bad/defect_1.png"]))) == 1


def test_rows_that_contradict_each_other_or_lack_a_label(data):
    assert "0.png as both good and bad" in refusal(write_manifest(data, "label", ["good", "bad"], ["0.png"] * 2))
    write_mask(data / "m.png")
    for header, rows, said in (
        ("label,mask", ["good,", "good,m.png"], "line 3 has the label 'good', but its mask marks something"),
        ("label,qc", ["good,OK", "good,NG"], "line 3 has the label 'good', but 'NG' under `qc`"),
        ("label,split", ["good,train", ",train"], "line 3 has no label"),
    ):
        message = refusal(path := write_manifest(data, header, rows))
        assert said in message and len(learned(path, *offered(message)[0])) == 2


@pytest.mark.parametrize(
    "files",
    [
        {"labels.csv": "path,qc\npart1.png,OK\npart2.png,NG"},
        {"Liste.csv": "Bild;Ergebnis\npart1;gut\npart2;schlecht"},
        {"rejects.txt": "part2.png"},
        {"annotations.xml": '<annotations><image name="part2.png"><box label="dent"/></image></annotations>'},
        {"studio.json": '[{"data": {"image": "/upload/part2.png"}, "choices": ["Beule"]}]'},
        {f"part{n}.json": json.dumps({"result": "NG" if n else "OK"}) for n in range(3)},
        {"part2.txt": "Beule"},
    ],
)
def test_labels_in_a_file_that_is_not_read_stop_the_run(files, data):
    support.write_images(data, [f"part{n}.png" for n in range(3)])
    for name, content in files.items():
        (data / name).write_text(content)
    assert len(learned(data, *offered(refusal(data))[0])) == 3


def test_a_manifest_in_the_folder_stops_the_run_only_if_it_disagrees(data):
    support.write_images(data, ["good/a.png", "good/b.png"])
    (data / "log.csv").write_text("file,exposure\ngood/a.png,3\ngood/b.png,4")
    (data / "md5.txt").write_text(f"{'a' * 32}  good/a.png\n{'b' * 32}  good/b.png")
    assert len(learned(data)) == 2
    (data / "labels.csv").write_text("path,label\ngood/a.png,good\ngood/b.png,bad")
    assert "labels.csv calls good/b.png bad" in refusal(data)


def test_verdicts_and_new_normals_take_the_same_advice(data):
    fill(data, {"gut": 2, "schlecht": 1})
    path = write_manifest(data.parent / "other", "qc", ["OK", "OK", "NG"])
    for location in (data, path):
        with pytest.raises(OffnormError) as stopped:
            verdict_lists.list_verdicts(str(location), settings())
        advised = settings(*offered(str(stopped.value))[0])
        assert [e.anomalous for e in verdict_lists.list_verdicts(str(location), advised)] == [False, False, True]
        assert len(listing.list_normals(str(location), advised)) == 2


def test_predict_reads_paths_whatever_the_labels_are(data):
    path = write_manifest(data, "label,is_anomaly,split", ["goood,-1,tset"])
    assert [entry.name for entry in manifest.read_manifest(str(path), labelled=False)] == ["0.png"]


def test_train_stops_before_any_work(data, tmp_path):
    fill(data, {"OK品": 6, "NG品": 2})
    support.one_message(in_process.outcome("train", data, "--out", tmp_path / "run"), "--set data.good=OK品 ")
    assert not (tmp_path / "run").exists()
