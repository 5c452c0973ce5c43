"""Makes Whisper's samples from sound files."""

from __future__ import annotations

import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import soundfile
import soxr
import torch

from toolchains import packing
from toolchains.drivers.hub import whisper
from toolchains.errors import Mistake, brief
from toolchains.steps.torch import exporting

_STEPS = 3
"""Of the decoder, for each file. Each is as large as all the encoder's outputs."""


def _features(path: Path, extractor: Any) -> torch.Tensor:
    """Of its first 30 seconds, with the channels mixed."""
    try:
        with soundfile.SoundFile(path) as file:
            rate, sound = file.samplerate, file.read(extractor.chunk_length * file.samplerate, "float32", True)
        if not len(sound):
            raise ValueError("it holds no sound")
    except (soundfile.SoundFileError, ValueError) as error:
        cause = getattr(error, "error_string", None) or brief(error)
        raise Mistake(f"{path} is not a readable sound file: {cause.rstrip('.')}.\nFix: replace or remove it") from None
    sound = soxr.resample(sound.mean(axis=1), rate, extractor.sampling_rate)
    return extractor(sound, sampling_rate=extractor.sampling_rate, return_tensors="pt").input_features


def _of_decoder(model: Any, max_tokens: int | None, features: torch.Tensor) -> Iterator[Mapping[str, torch.Tensor]]:
    """What it is given at a few of the words, as the source transcribes the sound."""
    decoder = whisper.Decoder(model, max_tokens)
    tokens = (
        model.generate(features, max_length=decoder.length, return_dict_in_generate=True).sequences[0, :-1].tolist()
    )
    wanted = {min(len(tokens), decoder.length) * step // _STEPS - 1 for step in range(1, _STEPS + 1)}
    steps = decoder.steps(whisper.Encoder(model)(features), tokens)
    yield from (given for position, (given, _) in enumerate(steps) if position in wanted)


def listen(part: str, max_tokens: int | None) -> None:
    exporting.set_up()
    from transformers import WhisperConfig, WhisperFeatureExtractor

    extractor = WhisperFeatureExtractor(WhisperConfig.from_pretrained("checkpoint").num_mel_bins)
    model = whisper.load("checkpoint") if part == "decoder" else None

    def files() -> Iterator[tuple[str, int, IO[bytes]]]:
        heard = (_features(path, extractor) for path in sorted(Path("sounds").iterdir()))
        samples = (
            sample
            for features in heard
            for sample in (_of_decoder(model, max_tokens, features) if model else [{"input_features": features}])
        )
        for index, sample in enumerate(samples):
            np.savez(content := io.BytesIO(), **{name: values.numpy() for name, values in sample.items()})
            yield f"{index:08}.npz", content.tell(), io.BytesIO(content.getvalue())

    with torch.no_grad():
        packing.pack("samples.tar", files())
