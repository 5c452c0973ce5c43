"""The example recipes for Whisper, with the real model from the hub."""

import json
import re
import subprocess

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from tests.project import ROOT, system_program
from toolchains.formats.tflite import reader

pytestmark = [pytest.mark.heavy, pytest.mark.gigabytes]

TARGET = "genio-510-online"


def test_the_fixed_shape_pair_gives_transformers_own_tokens(project):
    (project / "data/speech").mkdir(parents=True)
    sentence = "Please turn on the lights in the kitchen."
    subprocess.run(
        [system_program("espeak-ng"), "-s", "140", "-w", project / "data/speech/a b.WAV", sentence], check=True
    )
    for recipe in (ROOT / "recipes").glob("*whisper*"):
        project.write(f"recipes/{recipe.name}", recipe.read_text())
    project.doit(*(f"validate:whisper-{part}:{TARGET}:fp32" for part in ("encoder", "decoder")))
    wanted, text = json.loads(
        project.python(
            "torch",
            """
            import json, numpy, soundfile, soxr, transformers
            processor = transformers.WhisperProcessor.from_pretrained("openai/whisper-tiny")
            model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
            sound, rate = soundfile.read("data/speech/a b.WAV")
            sound = soxr.resample(sound, rate, 16000)
            features = processor(sound, sampling_rate=16000, return_tensors="pt").input_features
            numpy.save("features.npy", features.numpy())
            (tokens,) = model.generate(features, language="en", return_dict_in_generate=True).sequences
            print(json.dumps([tokens.tolist(), processor.decode(tokens, skip_special_tokens=True)]))
            """,
        )
    )
    assert "turn on the light" in text

    files = [project / f"build/whisper-{part}/{TARGET}-fp32/whisper-{part}.tflite" for part in ("encoder", "decoder")]
    assert not any(-1 in tensor.signature for file in files for tensor in reader.view(file).tensors)
    assert "GATHER" not in {node.op for node in reader.view(files[1]).nodes}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/whisper.md").read_text(), re.S)[1], manual := {"np": np})
    runners = [Interpreter(str(file)).get_signature_runner() for file in files]
    tables = np.load(files[1].with_name("embeddings.npz"))
    assert manual["transcribe"](*runners, tables, np.load(project / "features.npy"), wanted[:4], wanted[-1]) == wanted
    assert project.manifest(f"whisper-decoder/{TARGET}-fp32")["metrics"]["samples"] == 3
