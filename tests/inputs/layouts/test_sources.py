import polars as pl
import pytest

import worstgroup as wg
from worstgroup.inputs.layouts.benchmarks import IDENTITIES
from worstgroup.inputs.layouts.sources import open_source


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def test_a_table_gives_texts_pairs_paths_or_nothing(tmp_path):
    path = write(tmp_path, {"t.csv": 'a,b,y\n"x, z",007,0\nNA,,1\n'}) / "t.csv"
    assert open_source(path).kind == "table"
    assert open_source(path, text="A", text_pair="b").inputs == [("x, z", "007"), ("NA", "")]
    assert open_source(path, image="a").inputs == [tmp_path / "x, z", tmp_path / "NA"]
    with pytest.raises(wg.InputError, match="no image in row 1"):
        open_source(path, image="b")
    with pytest.raises(wg.InputError, match="not both"):
        open_source(path, text="a", image="a")


def test_class_folders_with_and_without_splits(tmp_path):
    names = ["train/dog/1.JPG", "train/cat/2.png", "valid/cat/3.png", "train/cat/._2.png", "a.txt"]
    write(tmp_path, dict.fromkeys(names, ""))
    rows = open_source(tmp_path).rows
    assert rows.select("label", "split").rows() == [
        ("cat", "train"),
        ("dog", "train"),
        ("cat", "val"),
    ]
    assert open_source(tmp_path / "train").rows.rows() == [
        ("cat/2.png", "cat"),
        ("dog/1.JPG", "dog"),
    ]
    with pytest.raises(wg.InputError, match="neither a known benchmark"):
        open_source(tmp_path / "train/dog")


def test_waterbirds_is_not_taken_for_class_folders(tmp_path):
    metadata = "img_id,img_filename,y,split,place,place_filename\n1,gull/a.jpg,1,2,0,/o/x.jpg\n"
    source = open_source(write(tmp_path, {"metadata.csv": metadata, "gull/a.jpg": ""}))
    assert source.rows.select(source.label, "place", "split").rows() == [(1, 0, "test")]
    assert source.inputs == [tmp_path / "gull/a.jpg"]


@pytest.mark.parametrize(
    "files",
    [
        {
            "list_attr_celeba.txt": "2\nBlond_Hair Male \n1.jpg  1 -1\n2.jpg -1  1\n",
            "list_eval_partition.txt": "2.jpg 1\n1.jpg 0\n",
        },
        {
            "list_attr_celeba.csv": "image_id,Blond_Hair,Male\n1.jpg,1,-1\n2.jpg,-1,1\n",
            "list_eval_partition.csv": "image_id,partition\n1.jpg,0\n2.jpg,1\n",
        },
    ],
)
def test_celeba_joins_on_the_file_name(tmp_path, files):
    source = open_source(write(tmp_path, files))
    assert source.rows.rows() == [("1.jpg", 1, 0, "train"), ("2.jpg", 0, 1, "val")]
    assert source.inputs[0] == tmp_path / "img_align_celeba/1.jpg"


MNLI = {
    f"glue_data/MNLI/{part}.tsv": f"sentence1\tsentence2\tgold_label\n{lines}"
    for part, lines in {
        "train": '"a\tb\tneutral\n',
        "dev_matched": "c\td\t-\ne\tno\tcontradiction\n",
        "dev_mismatched": "g\th\tentailment\n",
    }.items()
}


def test_multinli_aligns_by_position_and_checks_the_labels(tmp_path):
    metadata = ",gold_label,sentence2_has_negation,split\n0,2,0,0\n2,0,1,1\n3,1,0,2\n"
    write(tmp_path, {"data/metadata_random.csv": metadata})
    with pytest.raises(wg.InputError, match="pickles"):
        open_source(tmp_path)
    source = open_source(write(tmp_path, MNLI))
    assert source.inputs == [('"a', "b"), ("e", "no"), ("g", "h")]
    assert source.rows.row(1) == ("contradiction", 1, "val")
    write(tmp_path, {"data/metadata_random.csv": metadata.replace("0,2,0,0", "0,1,0,0")})
    with pytest.raises(wg.InputError, match="do not line up"):
        open_source(tmp_path)


def test_civilcomments_has_sixteen_overlapping_groups(tmp_path):
    shares = {name: [0.5, 1.0, 0.49] for name in (*IDENTITIES, "identity_any")}
    columns = {"comment_text": ["a\nb", "c", None], "toxicity": [0.5, 0.4, 0.0], "split": "test"}
    pl.DataFrame(columns | shares).write_csv(tmp_path / "all_data_with_identities.csv")
    source = open_source(tmp_path)
    assert source.inputs == [("a\nb",), ("c",), ("",)]
    assert source.rows["y"].to_list() == [1, 0, 0]
    attributes = source.rows.select(source.attributes)
    audit = wg.audit(source.rows["y"], [1, 0, 0], attributes=attributes, grouping=source.grouping)
    assert len([group for group in audit.groups if "in no group" not in group.name]) == 16


@pytest.mark.parametrize(
    ("name", "filename", "others", "expected"),
    [
        ("metadata_multinli.csv", 2, MNLI, ("g", "h")),
        (
            "metadata_civilcomments_fine.csv",
            1,
            {"civilcomments_fine.csv": "comment_text\na\nb\n"},
            ("b",),
        ),
        ("metadata_celeba.csv", "1.jpg", {"img_align_celeba/1.jpg": ""}, "img_align_celeba/1.jpg"),
        ("subpop_bench_meta/metadata_no_finding.csv", "/scans/1.jpg", {}, "/scans/1.jpg"),
    ],
)
def test_subpopbench(tmp_path, name, filename, others, expected):
    source = open_source(
        write(tmp_path, {name: f"filename,split,y,a\n{filename},1,1,5\n", **others})
    )
    assert source.inputs == [tmp_path / expected if source.kind == "image" else expected]
    assert source.rows.select("split", "a").rows() == [("val", 5)]


@pytest.mark.parametrize("start", ["", "data/nico/", "./nico/", "/another/disk/nico/"])
def test_subpopbench_paths_start_where_its_generator_ran(tmp_path, start):
    metadata = f"filename,split,y,a\n{start}dog/1.jpg,0,0,0\n{start}cat/1.jpg,2,1,0\n"
    files = {"nico/metadata.csv": metadata, "nico/dog/1.jpg": "", "nico/cat/1.jpg": ""}
    found = open_source(write(tmp_path, files) / "nico").inputs
    assert [path.resolve() for path in found] == [tmp_path / name for name in list(files)[1:]]


@pytest.mark.parametrize("written", [["Good.", "good", "good"], ["1,234.50", "5", "7"]])
def test_a_network_reads_its_texts_as_they_were_written(written, tmp_path):
    pl.DataFrame({"text": written, "y": [0, 1, 0]}).write_csv(tmp_path / "t.csv")
    assert open_source(tmp_path / "t.csv", text="text").inputs == [(each,) for each in written]
