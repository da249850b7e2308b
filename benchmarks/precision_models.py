"""The pretrained models of `precision.py`, and real inputs for them that need no download."""

import re
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

import numpy as np

PHOTOS = "astronaut.png chelsea.png coffee.png rocket.jpg motorcycle_left.png hubble_deep_field.jpg ihc.png retina.jpg"
LICENCES = Path("/usr/share/common-licenses")
TOKENS = 48


def image_model(repo):
    if repo.startswith("timm/"):
        import timm

        return timm.create_model(repo.removeprefix("timm/"), pretrained=True)
    import transformers

    return transformers.AutoModelForImageClassification.from_pretrained(repo)


def text_model(repo):
    import transformers

    return (transformers.T5EncoderModel if "t5" in repo else transformers.AutoModel).from_pretrained(repo)


def crops(count):
    """Seeded crops of the photographs that scikit-image ships, normalised as for ImageNet."""
    from PIL import Image

    photos = [Image.open(files("skimage") / "data" / name).convert("RGB") for name in PHOTOS.split()]
    generator, images = np.random.default_rng(0), []
    for index in generator.integers(len(photos), size=count):
        photo = photos[index]
        side = int(min(photo.size) * generator.uniform(0.4, 1))
        left, top = (int(generator.integers(size - side + 1)) for size in photo.size)
        images.append(np.asarray(photo.resize((224, 224), Image.BICUBIC, (left, top, left + side, top + side))))
    normalised = (np.stack(images) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return normalised.transpose(0, 3, 1, 2).astype(np.float32)


def sentences(repo, count):
    """Distinct sentences of the licence texts that Debian and Ubuntu ship, padded to one length."""
    import transformers

    text = " ".join(" ".join(path.read_text().split()) for path in sorted(LICENCES.iterdir()))
    distinct = sorted({sentence for sentence in re.split(r"(?<=\.) ", text) if 40 < len(sentence) < 300})
    chosen = np.random.default_rng(0).permutation(distinct)[:count].tolist()
    tokenizer = transformers.AutoTokenizer.from_pretrained(repo)
    batch = tokenizer(chosen, padding="max_length", truncation=True, max_length=TOKENS, return_tensors="np")
    return {name: batch[name].astype(np.int64) for name in ("input_ids", "attention_mask")}


@dataclass(frozen=True)
class Case:
    repo: str
    precision: str
    held_out: int
    needed: dict = field(default_factory=dict)
    image_input: str = ""

    def samples(self, count):
        return {self.image_input: crops(count)} if self.image_input else sentences(self.repo, count)

    def config(self):
        """Default settings, all of them."""
        factory = f"{Path(__file__).name}:{'image' if self.image_input else 'text'}_model"
        config = {"model": {"factory": factory, "args": [self.repo]}, "data": "calibration.npz"}
        config |= {"precision": self.precision, "dims": {"batch": {"min": 1, "opt": 8, "max": 8}}}
        if self.image_input:
            return config | {"inputs": {self.image_input: {"shape": ["batch", 3, 224, 224]}}}
        tokens = {"shape": ["batch", "length"], "dtype": "int64"}
        config["dims"]["length"] = {"min": 8, "opt": TOKENS, "max": 128}
        inputs = {"input_ids": tokens | {"range": [0, 30000]}, "attention_mask": tokens}
        return config | {"inputs": inputs, "outputs": ["last_hidden_state"]}


CASES = {
    "t5": Case("google/flan-t5-small", "fp16", 64, {"error": 0.003, "share": 0.75, "engine_mb": 85}),
    "minilm": Case("sentence-transformers/all-MiniLM-L6-v2", "int8", 64, {"cosine": 0.99, "share": 0.6}),
    "resnet18": Case("timm/resnet18.a1_in1k", "int8", 96, {"top1": 0.875, "share": 0.8}, "x"),
}
MORE_CASES = {
    "minilm-fp8": Case("sentence-transformers/all-MiniLM-L6-v2", "fp8", 64),
    "t5-bf16": Case("google/flan-t5-small", "bf16", 64),
    "distilbert": Case("distilbert/distilbert-base-uncased", "int8", 64),
    "resnet50": Case("timm/resnet50.a1_in1k", "int8", 96, image_input="x"),
}
