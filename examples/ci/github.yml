# Copy to .github/workflows/engines.yml. It expects model.yaml, and pth2trt as a submodule at third_party/pth2trt;
# `uses: OWNER/pth2trt@REF` serves as well. The GPU runners' labels are yours to choose.
name: engines

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  PRECISION: fp16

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
          python-version: "3.12"
      - name: Install what the model imports
        run: if [ -f requirements.txt ]; then python -m pip install -r requirements.txt; fi
      - name: Cache what the model downloads
        uses: actions/cache@v4
        with:
          path: |
            ~/.cache/huggingface/hub
            ~/.cache/torch
          key: hub-${{ hashFiles('model.yaml', 'requirements.txt') }}
          restore-keys: hub-
      # pth2trt goes by content, so the newest cache is always safe to start from.
      - name: Cache the output folder
        uses: actions/cache@v4
        with:
          path: graphs
          key: pth2trt-${{ github.sha }}
          restore-keys: pth2trt-
      - uses: ./third_party/pth2trt
        with:
          command: fix
          target: model.yaml
          out: graphs
          precision: ${{ env.PRECISION }}
      - name: Upload what the build needs
        uses: actions/upload-artifact@v4
        with:
          name: graphs
          path: |
            graphs/*.manifest.json
            graphs/*.npz
            graphs/*.${{ env.PRECISION }}.*onnx*
          retention-days: 3
      - name: Keep the reports
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: reports
          path: |
            pth2trt.junit.xml
            graphs/**/*.report.html

  engines:
    needs: graphs
    strategy:
      fail-fast: false
      matrix:
        gpu: [l4, a100]
    runs-on: [self-hosted, "gpu-${{ matrix.gpu }}"]
    # Triton loads only engines of its own TensorRT release, so change these two together.
    container:
      image: nvcr.io/nvidia/tritonserver:25.12-py3
      options: --gpus all
    env:
      TENSORRT: tensorrt-cu13==10.14.1.48.post1
    steps:
      - uses: actions/checkout@v5
        with:
          submodules: true
      - name: Install TensorRT's Python bindings
        run: |
          python3 -m virtualenv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/python" -m pip install "$TENSORRT"
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
      - uses: actions/download-artifact@v5
        with:
          name: graphs
          path: graphs
      # With a GPU, `build` also runs the engine and checks it.
      - id: engine
        uses: ./third_party/pth2trt
        with:
          install: light
          command: build
          target: graphs
          precision: ${{ env.PRECISION }}
          require-gpu: true
      - uses: ./third_party/pth2trt
        with:
          install: false
          command: package
          target: graphs
          precision: ${{ env.PRECISION }}
          layout: triton
          to: triton-models
      - name: Upload the model repository
        uses: actions/upload-artifact@v4
        with:
          name: ${{ steps.engine.outputs.artifact-name }}-${{ matrix.gpu }}
          path: triton-models
      - name: Keep the reports
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: reports-${{ matrix.gpu }}
          path: |
            pth2trt.junit.xml
            graphs/**/*.report.html
