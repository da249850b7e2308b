# Copy to .gitlab-ci.yml. It expects model.yaml, and pth2trt as a submodule at third_party/pth2trt.
# The GPU runners' tags are yours to choose.
stages: [graphs, engines]

variables:
  GIT_SUBMODULE_STRATEGY: normal
  PRECISION: fp16

# All that needs PyTorch, the model's code and the data happens once, on a CPU.
graphs:
  stage: graphs
  image: python:3.12
  # GitLab caches only what lies in the project's folder.
  variables:
    HF_HUB_CACHE: $CI_PROJECT_DIR/.cache/huggingface
    TORCH_HOME: $CI_PROJECT_DIR/.cache/torch
  cache:
    - key: hub
      paths: [.cache]
      when: always
    # pth2trt goes by content, so the newest cache is always safe to start from.
    - key: pth2trt
      paths: [graphs]
  before_script:
    - if [ -f requirements.txt ]; then python -m pip install -r requirements.txt; fi
    - python -m pip install ./third_party/pth2trt
  script:
    - pth2trt fix model.yaml --out graphs --precision "$PRECISION" --junit junit.xml
  # What the build needs, and the reports.
  artifacts:
    when: always
    expire_in: 3 days
    paths:
      - graphs/*.manifest.json
      - graphs/*.npz
      - graphs/*.$PRECISION.*onnx*
      - graphs/**/*.report.html
    reports:
      junit: junit.xml

engines:
  stage: engines
  needs: [graphs]
  parallel:
    matrix:
      - GPU: [l4, a100]
  tags: [$GPU]
  # Triton loads only engines of its own TensorRT release, so change these two together.
  image: nvcr.io/nvidia/tritonserver:25.12-py3
  variables:
    TENSORRT: tensorrt-cu13==10.14.1.48.post1
  before_script:
    - python3 -m virtualenv .venv-engines
    - . .venv-engines/bin/activate
    - python -m pip install "$TENSORRT" -r third_party/pth2trt/examples/ci/light-requirements.txt
    - python -m pip install --no-deps ./third_party/pth2trt
  script:
    # With a GPU, `build` also runs the engine and checks it.
    - pth2trt build graphs --precision "$PRECISION" --require-gpu --junit junit.xml
    - pth2trt package graphs --precision "$PRECISION" --triton --to triton-models
  artifacts:
    name: $CI_PROJECT_NAME-$PRECISION-$GPU
    when: always
    paths:
      - triton-models
      - graphs/**/*.report.html
    reports:
      junit: junit.xml
