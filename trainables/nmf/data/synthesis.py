"""Builds the built-in corpus: the sentences, spoken by Piper."""

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig
from rich.progress import track

from trainables.nmf.corpus import Corpus, Utterance
from trainables.nmf.data.acoustics import CODEBOOK_SIZES, MAX_SAMPLE_RATE, mfcc_streams, quantise
from trainables.nmf.data.sentences import compose_sentences

VOICE_REPOSITORY = "rhasspy/piper-voices"
VOICE = "en_US-ljspeech-medium"
DURATION_SCALES = (0.85, 1.2)
SEED = 2010


def synthesise_corpus() -> Corpus:
    rng = np.random.default_rng(SEED)
    sentences = compose_sentences(rng)
    voice = _load_voice()
    frames = []
    for sentence in track(sentences, "Speaking"):
        config = SynthesisConfig(length_scale=rng.uniform(*DURATION_SCALES))
        samples = np.concatenate(
            [chunk.audio_float_array for chunk in voice.synthesize(sentence.text, config)]
        )
        frames.append(mfcc_streams(samples, voice.config.sample_rate, MAX_SAMPLE_RATE))
    labels = quantise(frames, [sentence.held_out for sentence in sentences])
    utterances = tuple(
        Utterance(sentence.text, sentence.keyword, sentence.held_out, own_labels, VOICE)
        for sentence, own_labels in zip(sentences, labels, strict=True)
    )
    return Corpus(utterances, CODEBOOK_SIZES, synthetic=True)


def _load_voice() -> PiperVoice:
    model, config = (
        hf_hub_download(VOICE_REPOSITORY, f"en/en_US/ljspeech/medium/{VOICE}{suffix}")
        for suffix in (".onnx", ".onnx.json")
    )
    onnxruntime.disable_telemetry_events()
    # Piper's sampling repeats itself only if the seed is set before the model is loaded.
    onnxruntime.set_seed(SEED)
    return PiperVoice.load(model, config)
