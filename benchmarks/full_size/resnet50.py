"""ResNet-50 at its real size, with the batches of a server."""

import torchvision

INPUTS = {"image": {"shape": ["batch", 3, 224, 224]}}
DIMS = {"batch": (1, 8, 64)}
Model = torchvision.models.resnet50
