# Copy to .gitlab-ci.yml. It expects pth2trt as a submodule at third_party/pth2trt.
# The GPU runners' tags are yours to choose.
stages: [graphs, engines]

variables:
  GIT_SUBMODULE_STRATEGY: normal

default:
  image: python:3.11

# All that needs PyTorch, the model's code and the data happens once, on a CPU.
graphs:
  stage: graphs
  # pth2trt goes by content, so the newest cache is always safe to start from.
  cache:
    key: pth2trt
    paths: [graphs]
  before_script:
    - pip install ./third_party/pth2trt
  script:
    - pth2trt fix model.yaml --out graphs --fp16 --int8 --junit junit.xml
  artifacts:
    when: always
    paths: [graphs]
    reports:
      junit: junit.xml

engines:
  stage: engines
  needs: [graphs]
  parallel:
    matrix:
      - PRECISION: [fp16, int8]
        GPU: [l4, a100]
  tags: [$GPU]
  before_script:
    - pip install './third_party/pth2trt[tensorrt]'
  script:
    - pth2trt build graphs --precision "$PRECISION"
    - pth2trt verify graphs --precision "$PRECISION" --require-gpu --junit junit.xml
  artifacts:
    name: $CI_PROJECT_NAME-$PRECISION-tensorrt-$GPU
    when: always
    paths: [graphs]
    reports:
      junit: junit.xml
