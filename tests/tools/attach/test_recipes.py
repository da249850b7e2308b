"""The recipes of the docs, from their configs, through the command line."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import transformers

from pth2trt.pipeline.config.user_code import resolve
from support.recording import on_engines

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]
CONFIGS = Path(__file__).parents[3] / "configs"


def built(name, repo):
    shutil.copytree(CONFIGS / name, repo.folder, ignore=shutil.ignore_patterns("build"), dirs_exist_ok=True)
    configs = sorted(repo.folder.glob("*.yaml"))
    command = [Path(sys.executable).with_name("pth2trt"), "run", *configs, "--precision", "fp32,fp16"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [repo.folder / "build" / config.stem for config in configs]


def test_whisper_gives_the_same_tokens(repo):
    folders = built("whisper", repo)
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    sounds = [np.sin(np.arange(40_000) / 20) / 3, np.random.default_rng(0).normal(0, 0.1, 30_000)]
    extractor = transformers.AutoFeatureExtractor.from_pretrained("openai/whisper-tiny")
    inputs = extractor(sounds, sampling_rate=16000, return_tensors="pt", return_attention_mask=True)

    def transcribed():
        settings = ({}, {"language": "en", "num_beams": 2}, {"return_timestamps": True})
        whole = model.generate(**inputs, max_new_tokens=12, return_dict_in_generate=True)["sequences"]
        return [whole.tolist(), *(model.generate(**inputs, **each, max_new_tokens=12).tolist() for each in settings)]

    want = transcribed()
    on_engines(model, folders)
    assert transcribed() == want


def test_a_pipeline_draws_the_same_image(repo):
    folders = built("diffusion", repo)
    pipe, draw = resolve("pipe.py:make", repo.folder)(), resolve("pipe.py:draw", repo.folder)
    want = draw(pipe, ["a dog", "two ships"])
    on_engines(pipe, folders, [pipe.text_encoder, pipe.unet, pipe.vae])
    assert want.std() > 0.05 and np.abs(draw(pipe, ["a dog", "two ships"]) - want).max() < 1e-4
