"""YOLO11 from Ultralytics' own code (`pip install ultralytics`, AGPL-3.0), with a stand-in for trained weights."""

import torch
from ultralytics import YOLO

from .photos import crops
from .untrained import settled

SHARE_FOUND = 0.01
"""Of the anchors, about as many as a trained model scores above 0.25 in a busy photograph."""


def untrained(architecture: str = "yolo11n.yaml") -> torch.nn.Module:
    """Ultralytics starts every score near zero, so that nothing is found. These are spread as trained ones are."""
    torch.manual_seed(0)
    photos = next(crops(1, 8, 320))
    model = YOLO(architecture).model
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            # Nearly linear. With the defaults, a hundred random layers amplify rounding as no trained ones do.
            torch.nn.init.constant_(layer.weight, 0.3)
            torch.nn.init.constant_(layer.bias, 0.5)
    head = settled(model, photos).model[-1]
    with torch.no_grad():
        for branch in head.cv3:
            branch[-1].bias.zero_()
            branch[-1].weight.sub_(branch[-1].weight.mean(1, keepdim=True)).mul_(6)
        anchors = model(photos)[0]
        scores = (anchors[0] if isinstance(anchors, tuple) else anchors)[:, 4 : 4 + head.nc]
        shift = torch.tensor(0.25).logit() - scores.amax(1).quantile(1 - SHARE_FOUND).logit()
        for branch in head.cv3:
            branch[-1].bias.add_(shift)
    return model
