"""A CRNN text recogniser (convolutions, bidirectional LSTM, GRU), dynamic batch and width."""

from torch import nn

INPUTS = {"image": {"shape": ["batch", 1, 16, "width"]}}
DIMS = {"batch": (1, 2, 3), "width": (8, 32, 101)}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.cnn = nn.Sequential(
            nn.Conv2d(1, 8, 3, 1, 1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 16, 3, 1, 1), nn.ReLU(), nn.MaxPool2d(2)
        )
        self.lstm = nn.LSTM(64, 16, bidirectional=True, batch_first=True)
        self.gru, self.head = nn.GRU(32, 16, batch_first=True), nn.Linear(16, 10)

    def forward(self, image):
        x = self.cnn(image).flatten(1, 2).transpose(1, 2)
        return self.head(self.gru(self.lstm(x)[0])[0])
