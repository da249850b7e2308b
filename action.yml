name: pth2trt
description: Turn a PyTorch checkpoint into TensorRT engines that are checked at every declared size.

inputs:
  command:
    description: export, fix, build, verify or run.
    default: run
  target:
    description: The config or, for build, verify and run, an output folder.
    default: model.yaml
  out:
    description: The output folder of a config. The default is build/<name>/ beside it.
    default: ""
  precision:
    description: Precisions in place of the config's, with commas between them.
    default: ""
  require-gpu:
    description: Fail if the engine check cannot run on this runner.
    default: "false"
  junit:
    description: Where to write the checks as JUnit XML.
    default: pth2trt.junit.xml
  install:
    description: Install pth2trt from this action's own revision into the job's Python.
    default: "true"
  extras:
    description: The extras to install with it, such as tensorrt.
    default: ""

outputs:
  folder:
    description: The output folder or, after a failure, the folder that holds what failed.
    value: ${{ steps.pth2trt.outputs.folder }}
  artifact-name:
    description: The model's name with each engine's precision, backend and GPU, such as net-fp16-tensorrt-10.16-sm89.
    value: ${{ steps.pth2trt.outputs.artifact-name }}

runs:
  using: composite
  steps:
    - if: inputs.install == 'true'
      shell: bash
      env:
        EXTRAS: ${{ inputs.extras }}
      run: python -m pip install "$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}"

    # Inputs reach the shell as variables, so that a name in one is never run as code.
    - id: pth2trt
      shell: bash
      env:
        COMMAND: ${{ inputs.command }}
        TARGET: ${{ inputs.target }}
        OUT: ${{ inputs.out }}
        PRECISION: ${{ inputs.precision }}
        REQUIRE_GPU: ${{ inputs.require-gpu }}
        JUNIT: ${{ inputs.junit }}
      run: |
        options=(--json --junit "$JUNIT")
        [ -z "$OUT" ] || options+=(--out "$OUT")
        [ -z "$PRECISION" ] || options+=(--precision "$PRECISION")
        [ "$REQUIRE_GPU" != true ] || options+=(--require-gpu)
        code=0
        pth2trt "$COMMAND" "${options[@]}" -- "$TARGET" > "$RUNNER_TEMP/pth2trt.json" || code=$?
        [ -s "$RUNNER_TEMP/pth2trt.json" ] || exit "$code"
        python - "$RUNNER_TEMP/pth2trt.json" >> "$GITHUB_OUTPUT" <<'PYTHON'
        import json, re, sys
        model = json.load(open(sys.argv[1]))["models"][0]
        tags = dict.fromkeys(engine["runtime"]["tag"] for engine in model["engines"].values())
        print("folder=" + (model["folder"] or ""))
        print("artifact-name=" + re.sub(r"[^\w.-]", "_", "-".join([model["name"], *model["engines"], *tags])))
        PYTHON
        exit "$code"
