# Copy to .github/workflows/engines.yml. It expects pth2trt as a submodule at third_party/pth2trt;
# `uses: OWNER/pth2trt@REF` serves as well. The GPU runners' labels are yours to choose.
name: engines

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  # All that needs PyTorch, the model's code and the data happens once, on a CPU.
  graphs:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          lfs: true
          submodules: true
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # pth2trt goes by content, so the newest cache is always safe to start from.
      - uses: actions/cache@v4
        with:
          path: graphs
          key: pth2trt-${{ github.sha }}
          restore-keys: pth2trt-
      - uses: ./third_party/pth2trt
        with:
          command: fix
          target: model.yaml
          out: graphs
          precision: fp16,int8
      - uses: actions/upload-artifact@v4
        with:
          name: graphs
          path: graphs

  engines:
    needs: graphs
    strategy:
      fail-fast: false
      matrix:
        precision: [fp16, int8]
        gpu: [l4, a100]
    runs-on: [self-hosted, "gpu-${{ matrix.gpu }}"]
    steps:
      - uses: actions/checkout@v5
        with:
          submodules: true
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v5
        with:
          name: graphs
          path: graphs
      # Given a folder, `run` builds the engine and runs it.
      - id: engine
        uses: ./third_party/pth2trt
        with:
          target: graphs
          precision: ${{ matrix.precision }}
          extras: tensorrt
          require-gpu: true
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ steps.engine.outputs.artifact-name }}-${{ matrix.gpu }}
          path: ${{ steps.engine.outputs.folder }}
