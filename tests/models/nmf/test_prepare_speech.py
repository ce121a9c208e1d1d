import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

from tests.corpora import make_corpus
from trainables.nmf.data import corpus_file
from trainables.nmf.data.corpus_file import read_corpus, write_corpus

KEYWORDS = {"NA": 300, "café": 900, "007": 1800}
TAKES = 10


def chirp(pitch, take, rate):
    rng = np.random.default_rng([pitch, take])
    time = np.arange(int(rate * rng.uniform(0.3, 0.4))) / rate
    tone = np.sin(2 * np.pi * pitch * rng.uniform(0.97, 1.03) * (time + time**2))
    return 0.4 * tone + 0.01 * rng.normal(size=len(time))


@pytest.fixture
def words(replicate):
    """words/KEYWORD/TAKE.wav in the working folder, and the rows of their manifest."""
    rows = []
    for keyword, pitch in KEYWORDS.items():
        Path("words", keyword).mkdir(parents=True)
        for take in range(TAKES):
            rows.append((f"words/{keyword}/{take}.wav", keyword))
            soundfile.write(rows[-1][0], chirp(pitch, take, 8000), 8000)
    return rows


def write_manifest(header, rows):
    Path("m.csv").write_text("\n".join(map(",".join, [header, *rows])), encoding="utf-8")


def prepared(replicate, source, *options):
    status, printed = replicate("prepare", "speech", source, "out.parquet", *options)
    assert status == 0, printed
    return pd.read_parquet("out.parquet")


def test_any_rate_format_and_channel_count_gives_a_corpus_that_can_be_learned(replicate, computed):
    kinds = [(8000, "wav", 1), (44100, "flac", 2), (22050, "WAV", 2)]
    for keyword, pitch in KEYWORDS.items():
        Path("words", keyword).mkdir(parents=True)
        Path("words", keyword, "._0.wav").write_text("a resource fork")
        for take in range(TAKES):
            rate, suffix, channels = kinds[take % 3]
            samples = np.tile(chirp(pitch, take, rate)[:, None], channels)
            soundfile.write(f"words/{keyword}/{take}.{suffix}", samples, rate)

    table = prepared(replicate, "words")
    options = ["--seeds", 1, "--set", "theta=0", "--set", "lambda=0", "--set", "gamma=1"]
    status, printed = replicate("run", "theta_lambda", "--data", "out.parquet", *options)

    assert table[table.split == "test"].keyword.value_counts().to_dict() == dict.fromkeys(
        KEYWORDS, 2
    )
    assert table.static.map(len).between(30, 41).all()
    assert status == 0
    assert "recorded speech (out.parquet); 3 keywords; 12 clean stimuli, then 12 of" in printed
    assert pd.read_parquet("results/theta_lambda/runs.parquet").accuracy.item() == 1


def test_a_manifest_as_spreadsheets_save_it_equals_the_folder(replicate, words):
    expected = prepared(replicate, "words").drop(columns="utterance")
    expected_hash = read_corpus(Path("out.parquet")).content_hash()
    lines = [f'"{keyword}"; {path.replace("/", chr(92))};' for path, keyword in reversed(words)]
    text = "\r\n".join(["My recordings;;", "", "Keyword; PATH ;Notes", *lines, ";;", ""])
    Path("m.csv").write_text(text, encoding="utf-8-sig")

    pd.testing.assert_frame_equal(prepared(replicate, "m.csv").drop(columns="utterance"), expected)
    assert read_corpus(Path("out.parquet")).content_hash() == expected_hash


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (["train/cat/1.wav", "test/dog/1.wav"], "may be splits or speakers"),
        (["ann/cat/1.wav", "ann/dog/1.wav", "bo/cat/1.wav"], "may be splits or speakers"),
        (["recordings/1_ann_0.wav", "recordings/2_ann_0.wav"], "Is that SOURCE?"),
        (["cat/1.wav", "dog/1.wav", "cow/1.m4a"], "cow/1.m4a"),
        (["cat/1.wav", "dog/1.wav", "stray.wav"], "stray.wav"),
    ],
)
def test_a_folder_that_could_be_misread_is_refused(replicate, files, cause):
    for name in files:
        Path("raw", name).parent.mkdir(parents=True, exist_ok=True)
        Path("raw", name).touch()
    status, printed = replicate("prepare", "speech", "raw", "out.parquet")
    assert status == 2
    assert cause in printed


def test_codebooks_never_see_test_audio(replicate, words):
    rows = [(path, keyword, "Test" if "/0." in path else "train") for path, keyword in words]
    write_manifest(("path", "keyword", "split"), rows)
    before = prepared(replicate, "m.csv").groupby("split")
    soundfile.write("words/NA/0.wav", np.random.default_rng(0).uniform(-1, 1, 40000), 8000)
    after = prepared(replicate, "m.csv").groupby("split")

    training = [split.get_group("train").reset_index(drop=True) for split in (before, after)]
    pd.testing.assert_frame_equal(*training)
    assert after.get_group("test").static.map(len).max() == 501


def test_every_unusable_file_is_named_and_nothing_is_written(replicate, words):
    soundfile.write("words/NA/silent.wav", np.zeros(4000), 8000)
    soundfile.write("words/NA/short.wav", chirp(300, 0, 8000)[:100], 8000)
    soundfile.write("words/NA/nan.wav", np.full(4000, np.nan), 8000, subtype="FLOAT")
    Path("words/NA/broken.flac").write_text("not audio")
    shutil.copy("words/NA/0.wav", "words/NA/copy.wav")

    status, printed = replicate("prepare", "speech", "words", "out.parquet")

    assert status == 2
    for named in (
        "silent.wav: silent",
        "short.wav: lasts",
        "nan.wav: has samples",
        "broken.flac: unreadable",
        "copy.wav: the same sound",
    ):
        assert named in printed
    assert not Path("out.parquet").exists()


@pytest.mark.parametrize(
    ("header", "extra_row", "cause"),
    [
        (("file", "keyword"), (), "no header with the columns path and keyword"),
        (("path", "keyword"), ("gone.wav", "NA"), "gone.wav: no such file"),
        (("path", "keyword"), ("x.wav", ""), "line 32: the keyword is empty"),
        (("path", "keyword"), ("x.wav", "na"), "differ only in case"),
        (("path", "keyword"), ("x", "y.wav", "NA"), "line 32 has more values"),
        (("path", "keyword", "split"), ("x.wav", "NA", "test"), "line 2: split must be"),
    ],
)
def test_a_bad_manifest_names_its_fault(replicate, words, header, extra_row, cause):
    write_manifest(header, [*words, extra_row])
    status, printed = replicate("prepare", "speech", "m.csv", "out.parquet")
    assert status == 2
    assert cause in printed


def test_speaker_selects_from_a_manifest(replicate, words):
    rows = [(*row, "ann" if number % 2 else "bo") for number, row in enumerate(words)]
    write_manifest(("path", "keyword", "speaker"), rows)
    assert prepared(replicate, "m.csv", "--speaker", "Bo").speaker.tolist() == ["bo"] * 15
    status, printed = replicate("prepare", "speech", "m.csv", "x.parquet", "--speaker", "cy")
    assert status == 2
    assert "Valid: ann, bo" in printed


def test_a_file_of_the_users_is_not_overwritten(replicate, words):
    before = Path(words[0][0]).read_bytes()
    assert replicate("prepare", "speech", "words", words[0][0])[0] == 2
    assert Path(words[0][0]).read_bytes() == before


def test_a_data_set_is_known_by_content_and_a_newer_format_is_refused(replicate, monkeypatch):
    corpus = make_corpus(sizes=(9, 7, 5))
    write_corpus(Path("now.parquet"), corpus)
    with monkeypatch.context() as patch:
        patch.setattr(corpus_file, "FORMAT_VERSION", 2)
        write_corpus(Path("later.parquet"), corpus)

    assert read_corpus(Path("now.parquet")).content_hash() == corpus.content_hash()
    assert make_corpus(sizes=(9, 7, 5), seed=1).content_hash() != corpus.content_hash()
    status, printed = replicate("run", "theta_lambda", "--data", "later.parquet")
    assert status == 2
    assert "format version 2" in printed


def test_spoken_digits_are_learned(replicate, real_data, computed):
    table = prepared(replicate, real_data / "fsdd" / "recordings", "--speaker", "nicolas")
    options = ["--seeds", 3, "--set", "theta=0,0.8", "--set", "lambda=0.4"]
    assert replicate("run", "theta_lambda", "--data", "out.parquet", *options)[0] == 0

    assert table.split.value_counts().to_dict() == {"train": 400, "test": 100}
    assert (table.utterance.str[0] == table.keyword).all()
    accuracy = pd.read_parquet("results/theta_lambda/runs.parquet").groupby("theta").accuracy.mean()
    assert accuracy[0] < 0.88 < 0.92 < accuracy[0.8]


def test_a_format_that_cannot_seek_and_channels_in_opposite_phase_are_read(replicate, words):
    clean = prepared(replicate, "words")
    sound, _ = soundfile.read("words/NA/0.wav", dtype="int16")
    soundfile.write("words/NA/0.wav", np.stack([sound, -sound], axis=1), 8000)
    pd.testing.assert_frame_equal(prepared(replicate, "words"), clean)

    soundfile.write("words/NA/phone.wav", chirp(300, 99, 8000), 8000, "GSM610")
    assert len(prepared(replicate, "words")) == len(clean) + 1


@pytest.mark.parametrize(("name", "length_at"), [("streamed.flac", 22), ("streamed.wav", 40)])
def test_a_file_without_a_length_is_refused_for_that_reason(replicate, words, name, length_at):
    path = Path("words/NA", name)
    soundfile.write(path, chirp(300, 99, 8000), 8000)
    content = bytearray(path.read_bytes())
    content[length_at : length_at + 4] = bytes(4)
    path.write_bytes(content)
    status, printed = replicate("prepare", "speech", "words", "out.parquet")
    assert (status, f"{name}: its header gives no length" in printed) == (2, True)
