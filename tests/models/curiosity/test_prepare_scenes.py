import importlib.util
import json
import os
import pickle
import tarfile
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

from trainables.curiosity.data.entities import read_entities
from trainables.curiosity.data.objects import assign_splits
from trainables.curiosity.data.scenes_file import read_scenes
from trainables.curiosity.scenes import SPLITS

LABELS = ["image_id", "object_id", "word", "split"]


@pytest.fixture
def table():
    words = ["NA", '"', "007", "null", "café"]
    rows = [
        (f"0{image}", str(position), words[(image + position) % 5], SPLITS[image % 3])
        for image in range(9)
        for position in range(2 + image % 2)
    ]
    features = np.random.default_rng(0).random((len(rows), 7), np.float32)
    return pd.DataFrame(rows, columns=LABELS).assign(features=list(features))


def prepare(replicate, source, *options):
    status, printed = replicate("prepare", "scenes", source, "out.parquet", *options)
    assert status == 0, printed
    return pd.read_parquet("out.parquet")


def refusal(replicate, source, *options):
    status, printed = replicate("prepare", "scenes", source, "out.parquet", *options)
    assert status == 2
    assert not Path("out.parquet").exists()
    return printed


def test_a_table_of_any_width_is_kept_as_it_is_and_can_be_trained_on(replicate, table, computed):
    table.to_parquet("mine.parquet")
    pd.testing.assert_frame_equal(prepare(replicate, "mine.parquet"), table)

    options = [
        "--data",
        "out.parquet",
        "--seeds",
        1,
        "--set",
        "epochs=1",
        "--set",
        "selection=novelty",
    ]
    status, printed = replicate("run", "curiosity_seeds", *options)
    assert status == 0
    assert "3 training, 3 validation and 3 test scenes; 5 words; 7 features" in printed
    assert replicate("run", "theta_lambda", "--data", "out.parquet")[0] == 2


def test_shards_with_other_spellings_and_scattered_rows_equal_the_clean_table(replicate, table):
    untidy = table.sort_values("object_id", kind="stable").assign(
        object_id=lambda rows: rows.object_id.astype(int),
        word=lambda rows: (rows.word.str.normalize("NFD") + " ").astype("category"),
        split=lambda rows: rows.split.replace({"validation": "Val"}),
        features=lambda rows: [values.tolist() for values in rows.features],
    )
    Path("shards").mkdir()
    for number, part in enumerate((untidy[:10], untidy[10:])):
        part.rename(columns=lambda name: f" {name.upper()}").to_parquet(f"shards/{number}.parquet")
    pd.testing.assert_frame_equal(prepare(replicate, "shards"), table)


def test_a_table_without_splits_gets_them(replicate, table):
    table.drop(columns="split").to_parquet("mine.parquet")
    splits = prepare(replicate, "mine.parquet").groupby("split").image_id.nunique()
    assert splits.to_dict() == {"test": 1, "train": 7, "validation": 1}
    many = pd.Series(assign_splits(map(str, range(24_670))))
    assert many.value_counts().to_dict() == {"train": 22_670, "test": 1000, "validation": 1000}


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        ("split", "test", "image '00' is in 2 splits"),
        ("split", "holdout", "not 'holdout'"),
        ("word", None, "image '00' has an object with no word"),
        ("object_id", "1", "image '00' has the object '1' twice"),
        ("image_id", "lonely", "image 'lonely' has 1 object"),
        ("features", np.full(7, np.nan, np.float32), "image '00', object '0'"),
        ("features", np.zeros(3, np.float32), "row 1 has 3 features"),
        ("features", None, "row 1 has 0 features"),
    ],
)
def test_a_bad_table_names_its_fault(replicate, table, column, value, cause):
    table.assign(**{column: [value, *table[column][1:]]}).to_parquet("mine.parquet")
    assert cause in refusal(replicate, "mine.parquet")


def test_other_files_are_refused_by_name(replicate, table):
    table.to_csv("mine.csv")
    table.drop(columns="word").to_parquet("mine.parquet")
    assert "mine.csv is not a readable Parquet table" in refusal(replicate, "mine.csv")
    assert "It has: image_id, object_id, split, features" in refusal(replicate, "mine.parquet")
    assert "--images does not apply" in refusal(replicate, "mine.parquet", "--images", ".")


def write_splits(folder, table):
    for split, rows in table.groupby("split"):
        (folder / f"{split}_data.txt").write_bytes(pickle.dumps(list(rows.image_id.unique()), 2))


@pytest.fixture
def authors(replicate, table):
    """The table in the authors' formats. Each object has a second box, which training ignores."""
    folder, words, rows = Path("repository/data"), {}, {}
    folder.mkdir(parents=True)
    Path("tensors").mkdir()
    write_splits(folder, table)
    for image, own in table.groupby("image_id"):
        words[image] = {
            row.object_id: {"word": row.word, "bnbox": [[0, 0, 1, 1]]} for row in own.itertuples()
        }
        rows[image] = {name: [2 * n, 2 * n + 2] for n, name in enumerate(own.object_id[::-1])}
        tensor = torch.tensor(
            np.stack([part for own in own.features[::-1] for part in (own, -own)])
        )
        with pytest.MonkeyPatch.context() as patch:  # as an old PyTorch saved it, from a card
            patch.setattr("torch.serialization.location_tag", lambda storage: "cuda:0")
            torch.save(
                tensor.requires_grad_(), f"tensors/{image}.pt", _use_new_zipfile_serialization=False
            )
    (folder / "dict_words_boxes.json").write_text(json.dumps(words))
    (folder / "ha_vgg_indices.json").write_text(json.dumps(rows))
    return folder


def test_the_authors_files_give_their_exact_data(replicate, authors, table):
    assert "Name the folder ha_bbox_vggs with --tensors" in refusal(replicate, "repository")
    expected = table.sort_values("split", key=lambda own: own.map(SPLITS.index), kind="stable")
    found = prepare(replicate, "repository", "--tensors", "tensors")
    pd.testing.assert_frame_equal(found, expected.reset_index(drop=True))
    assert read_scenes(Path("out.parquet")).origin == "authors"


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("code_ran",)


@pytest.mark.parametrize("victim", ["repository/data/test_data.txt", "tensors/00.pt"])
def test_code_in_the_authors_files_is_not_run(replicate, authors, victim):
    Path(victim).write_bytes(pickle.dumps(MakesAFolder(), 2))
    assert victim in refusal(replicate, authors, "--tensors", "tensors")
    assert not Path("code_ran").exists()


@pytest.fixture
def entities(replicate):
    """Four pictures, black but for a white square whose corners are the ball's box."""
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>".format
    for name in ("Sentences", "Annotations", "flickr30k-images"):
        Path("raw", name).mkdir(parents=True)
    for image in range(4):
        Path(f"raw/Sentences/{image}.txt").write_text(
            "[/EN#1/animals A dog] has [/EN#2/other the red ball] near [/EN#3/scene tall trees] .\n"
            "[/EN#1/animals The Dog] and [/EN#4/animals a dog] see [/EN#5/people two men] .\n"
        )
        Path(f"raw/Annotations/{image}.xml").write_text(
            f"<annotation><object><name>1</name>{box(1, 1, 8, 8 + image)}</object>"
            f"<object><name>2</name><name>3</name><name>4</name>{box(17, 17, 32, 32)}</object>"
            f"<object><name>5</name>{box(1, 1, 4, 4)}</object>"
            f"<object><name>5</name>{box(2, 2, 5, 5)}</object></annotation>"
        )
        picture = Image.new("L", (40, 40))
        picture.paste(255, (16, 16, 32, 32))
        picture.save(f"raw/flickr30k-images/{image}.jpg", quality=100)


def test_pictures_are_cropped_by_box_and_an_interrupted_job_goes_on(
    replicate, entities, monkeypatch
):
    calls = []

    def extract(crops):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return np.array([[*crop.size, np.min(crop)] for crop in crops], np.float32)

    monkeypatch.setattr("trainables.curiosity.data.commands._load_vgg", lambda: extract)
    assert replicate("prepare", "scenes", "raw", "out.parquet")[0] == 130
    found = prepare(replicate, "raw")

    assert len(calls) == 3 + 2
    assert found.word.tolist() == ["dog", "ball"] * 4
    assert np.stack(found.features[-2:]).tolist() == [[8, 11, 0], [16, 16, 255]]
    assert {path.name for path in Path().iterdir()} == {"raw", "out.parquet"}


def test_missing_and_shrunken_pictures_are_named(replicate, entities, monkeypatch):
    monkeypatch.setattr("trainables.curiosity.data.commands._load_vgg", lambda: None)
    Image.new("L", (20, 20)).save("raw/flickr30k-images/0.jpg")
    assert "0.jpg is 20×20, smaller than its boxes" in refusal(replicate, "raw")
    Path("raw/flickr30k-images/2.jpg").unlink()
    assert "2.jpg" in refusal(replicate, "raw")


@pytest.mark.slow
def test_the_recipe_gives_the_papers_pairs(real_data, tmp_path):
    with tarfile.open(real_data / "flickr30k-entities-annotations.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    expected = pd.read_parquet(real_data / "flickr30k-words.parquet")

    found = read_entities(tmp_path, splits=None)

    assert (found.image_id.nunique(), found.word.nunique(), len(found)) == (24_670, 4237, 86_748)
    by_image = [own.sort_values("image_id", kind="stable")[LABELS[:3]] for own in (found, expected)]
    assert by_image[0].values.tolist() == by_image[1].values.tolist()


@pytest.mark.slow
def test_real_scenes_have_their_documented_baselines(replicate, real_data):
    assert replicate("prepare", "scenes", real_data / "scenes", "out.parquet")[0] == 0
    scenes = read_scenes(Path("out.parquet"))
    assert (scenes.features.shape, scenes.features.dtype) == ((15_758, 4096), np.float16)
    assert list(scenes.baselines().values()) == pytest.approx([0.3165, 0.0728], abs=1e-4)


@pytest.mark.skipif(not importlib.util.find_spec("timm"), reason="needs make .venv-pictures")
def test_raw_pictures_go_all_the_way_to_vgg_features(replicate, real_data):
    words = pd.read_parquet(real_data / "flickr30k-words.parquet")
    write_splits(Path(), words)
    found = prepare(replicate, real_data / "scenes-raw-sample", "--splits", ".")
    assert (
        found[LABELS].values.tolist() == words[words.image_id.isin(found.image_id)].values.tolist()
    )
    assert np.stack(found.features).shape == (37, 4096)

    # The reference features come from shrunken copies of the same pictures.
    reference = pd.concat(map(pd.read_parquet, (real_data / "scenes").glob("*.parquet")))
    both = found.merge(reference, on=LABELS[:2])
    ours, theirs = (
        torch.nn.functional.normalize(torch.tensor(np.stack(both[column])).float())
        for column in ("features_x", "features_y")
    )
    assert len(both) > 10
    assert (ours * theirs).sum(dim=1).mean() > 0.8


def test_a_partitioned_table_with_uuids_equals_the_clean_one(replicate, table):
    ids = [UUID(int=2**127 + int(image)) for image in table.image_id]
    columns = pa.Table.from_pandas(table).drop_columns("image_id")
    uuids = pa.array([value.bytes for value in ids], pa.uuid())
    pq.write_to_dataset(columns.append_column("image_id", uuids), "parts", partition_cols=["split"])
    found = prepare(replicate, "parts").sort_values(LABELS[:2], ignore_index=True)
    pd.testing.assert_frame_equal(found, table.assign(image_id=list(map(str, ids))))
