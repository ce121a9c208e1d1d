"""The agent's entry in the model contract."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from trainables.contract import (
    Context,
    DataInfo,
    Evidence,
    Footprint,
    Model,
    Result,
    Run,
    list_changes,
)
from trainables.curiosity.history import METRICS, SCORES
from trainables.curiosity.parameters import CuriosityParameters
from trainables.curiosity.protocol import OBJECTS_PER_TEST_PASS, weight_shapes
from trainables.curiosity.scenes import TEST, TRAIN, VALIDATION, Scenes
from trainables.released import current_version

KINDS = {
    "generated": "generated scenes",
    "authors": "the authors' scenes",
    "flickr30k": "Flickr30k Entities scenes",
    "table": "scenes from a table",
}
SECONDS_PER_STEP = 1.5e-3
SECONDS_PER_WEIGHT_AND_SCENE = 1.5e-10


class CuriosityModel(Model[CuriosityParameters, Scenes]):
    """The curiosity agent of Gelderloos et al. (2020)."""

    name = "curiosity"
    version = current_version("curiosity")
    libraries = ("numpy", "numba", "torch")
    prefers_gpu = True
    has_weights = True
    parameters = CuriosityParameters
    metrics = (*METRICS, "unique_curiosity")
    departures = (
        "Unless batch_order is authors, all seeds share one sequence of batch shapes, and a seed "
        "shuffles the batches of each shape.",
        "production is scored as in the authors' code, where the target word feeds its own "
        "prediction. production_isolated, from the object alone, is ours.",
        "The data is the paper's only when prepared from the authors' files.",
    )

    def load_data(self, path: Path | None) -> tuple[Scenes, DataInfo]:
        from trainables.curiosity.data.generated import generate_scenes
        from trainables.curiosity.data.scenes_file import read_scenes

        scenes = read_scenes(path) if path else generate_scenes()
        location = str(path.absolute()) if path else None
        return scenes, DataInfo(scenes.content_hash(), KINDS[scenes.origin], location)

    def describe(self, parameters: CuriosityParameters, data: Scenes) -> str:
        return (
            f"{data.count(TRAIN)} training, {data.count(VALIDATION)} validation and "
            f"{data.count(TEST)} test scenes; {len(data.vocabulary)} words; "
            f"{data.features.shape[1]} features"
        )

    def caveat(self, parameters: CuriosityParameters, data: DataInfo) -> str:
        changed = list_changes(parameters, but=("selection", "lr", "epochs"))
        sentences = [f"Changed from the defaults: {changed}."] if changed else []
        if data.kind == KINDS["generated"]:
            sentences.append(
                "These scenes are generated, so the numbers say nothing about the paper. For the "
                "real ones: replicate prepare scenes SOURCE OUT (see its --help), then --data OUT."
            )
        elif data.kind != KINDS["authors"]:
            sentences.append(
                "These are not the authors' features, so values can differ from theirs."
            )
        return " ".join(sentences)

    def evidence(self, data: DataInfo) -> Evidence:
        if data.kind == KINDS["generated"]:
            return "generated"
        return "original" if data.kind == KINDS["authors"] else "stand-in"

    def derive(self, curves: Mapping[str, Any]) -> dict[str, Any]:
        if "overlap_all" not in curves:
            return {}
        plasticity, novelty, both = (
            np.asarray(curves[f"overlap_{name}"])
            for name in ("curiosity_plasticity", "curiosity_novelty", "all")
        )
        return {"unique_curiosity": 1 - (plasticity + novelty - both)}

    def may_guide_search(self, metric: str) -> bool:
        return metric in [f"validation_{score}" for score in SCORES]

    def estimate_seconds(self, run: Run[CuriosityParameters], data: Scenes) -> float:
        parameters = run.parameters
        per_scene = SECONDS_PER_WEIGHT_AND_SCENE * _count_weights(parameters, data)
        per_scene += SECONDS_PER_STEP / parameters.batch_size
        return parameters.epochs * len(data.splits) * per_scene

    def footprint(self, run: Run[CuriosityParameters], data: Scenes) -> Footprint:
        parameters, largest = run.parameters, int(data.sizes.max())
        objects = max(parameters.batch_size * largest, OBJECTS_PER_TEST_PASS)
        # Features, two sets of logits, and hidden units against every object of the scene.
        per_object = 2 * (data.features.shape[1] + len(data.vocabulary))
        per_object += 2 * (largest + 4) * parameters.hidden
        shares_batches = run.seed if parameters.batch_order == "authors" else None
        return Footprint(
            stack_key=(replace(parameters, selection="random", lr=1, ties="first"), shares_batches),
            run_bytes=4 * (4 * _count_weights(parameters, data) + objects * per_object),
            shared_bytes=data.features.nbytes,
        )

    def train(
        self, runs: Sequence[Run[CuriosityParameters]], data: Scenes, context: Context
    ) -> Iterator[Result]:
        from trainables.curiosity.training import train

        # On a CPU a stack gains little, and its rounding would make a run depend on its pack.
        return train(runs, data, context, stacked=context.stack_device == "cuda")


def _count_weights(parameters: CuriosityParameters, scenes: Scenes) -> int:
    return sum(rows * columns for rows, columns in weight_shapes(parameters, scenes).values())
