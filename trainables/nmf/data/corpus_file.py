"""The prepared speech data set: one Parquet row an utterance."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from trainables.errors import InputError
from trainables.nmf.corpus import Corpus, Utterance
from trainables.parquet import open_prepared, write_table

FORMAT_VERSION = 1
BUILT_IN = Path(__file__).with_name("synthetic_sentences.parquet")
STREAMS = ("static", "delta", "delta_delta")
SCHEMA = pa.schema(
    [(name, pa.string()) for name in ("utterance", "keyword", "speaker", "split")]
    + [(stream, pa.list_(pa.uint8())) for stream in STREAMS]
)


def write_corpus(path: Path, corpus: Corpus) -> None:
    rows = [
        {
            "utterance": utterance.name,
            "keyword": utterance.keyword,
            "speaker": utterance.speaker,
            "split": "test" if utterance.held_out else "train",
            **dict(zip(STREAMS, utterance.labels, strict=True)),
        }
        for utterance in corpus.utterances
    ]
    header = {
        "kind": "speech",
        "format_version": FORMAT_VERSION,
        "codebook_sizes": corpus.codebook_sizes,
        "synthetic": corpus.synthetic,
    }
    write_table(path, pa.Table.from_pylist(rows, SCHEMA), header)


def read_corpus(path: Path) -> Corpus:
    with open_prepared(path, "speech", FORMAT_VERSION) as (file, header):
        table = file.read()
    if missing := [name for name in SCHEMA.names if name not in table.column_names]:
        raise InputError(f"{path} lacks the column {missing[0]!r}. Prepare it again.")
    sizes = tuple(header["codebook_sizes"])
    utterances = []
    for row in table.to_pylist():
        labels = np.array([row[stream] for stream in STREAMS], dtype=np.uint8)
        # The kernel does not check bounds, so labels are checked here.
        if (labels.max(axis=1, initial=0) >= sizes).any():
            raise InputError(f"{path}: {row['utterance']} has a label outside its codebook.")
        held_out = row["split"] == "test"
        utterances.append(
            Utterance(row["utterance"], row["keyword"], held_out, labels, row["speaker"])
        )
    trained_on = {utterance.labels.tobytes() for utterance in utterances if not utterance.held_out}
    for utterance in utterances:
        if utterance.held_out and utterance.labels.tobytes() in trained_on:
            raise InputError(f"{path}: the test utterance {utterance.name} is also in train.")
    corpus = Corpus(tuple(utterances), sizes, header["synthetic"])
    if len(corpus.keywords) < 2 or not len(corpus.test) or not len(corpus.train):
        raise InputError(f"{path} needs two keywords, and both train and test utterances.")
    return corpus
