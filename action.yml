name: pth2trt
description: Turn a PyTorch checkpoint into TensorRT engines that are checked at every declared size.

inputs:
  command:
    description: export, fix, build, verify, run or package.
    default: run
  target:
    description: The config or, for build, verify, run and package, an output folder.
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
  layout:
    description: What package writes, triton or cpp.
    default: triton
  to:
    description: Where package writes it. The default is triton/ or cpp/ in the output folder.
    default: ""
  install:
    description: >-
      Install pth2trt from this action's own revision into the job's Python: true, false, or light, which brings
      neither PyTorch nor TensorRT and serves for an output folder.
    default: "true"
  extras:
    description: The extras of a full install, such as tensorrt.
    default: ""

outputs:
  folder:
    description: The output folder or, after a failure, the folder that holds what failed. For package, the one that it wrote.
    value: ${{ steps.pth2trt.outputs.folder }}
  artifact-name:
    description: The model's name with each engine's precision, backend and GPU, such as net-fp16-tensorrt-10.16-sm89.
    value: ${{ steps.pth2trt.outputs.artifact-name }}

runs:
  using: composite
  steps:
    - shell: bash
      env:
        INSTALL: ${{ inputs.install }}
        EXTRAS: ${{ inputs.extras }}
      run: |
        case "$(echo "$INSTALL" | tr '[:upper:]' '[:lower:]')" in
          true) python -m pip install "$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}" ;;
          light)
            [ -z "$EXTRAS" ] || { echo "::error::a light install has no extras: install TensorRT in a step of its own"; exit 2; }
            python -m pip install -r "$GITHUB_ACTION_PATH/examples/ci/light-requirements.txt"
            python -m pip install --no-deps "$GITHUB_ACTION_PATH" ;;
          false | "") ;;
          *) echo "::error::install must be true, false or light"; exit 2 ;;
        esac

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
        LAYOUT: ${{ inputs.layout }}
        TO: ${{ inputs.to }}
      run: |
        if [ "$COMMAND" = package ]; then
          case "$LAYOUT" in
            triton | cpp) options=(--json "--$LAYOUT") ;;
            *) echo "::error::layout must be triton or cpp"; exit 2 ;;
          esac
          [ -z "$TO" ] || options+=(--to "$TO")
        else
          options=(--json --junit "$JUNIT")
          [ "$REQUIRE_GPU" != true ] || options+=(--require-gpu)
        fi
        [ -z "$OUT" ] || options+=(--out "$OUT")
        [ -z "$PRECISION" ] || options+=(--precision "$PRECISION")
        code=0
        pth2trt "$COMMAND" "${options[@]}" -- "$TARGET" > "$RUNNER_TEMP/pth2trt.json" || code=$?
        [ -s "$RUNNER_TEMP/pth2trt.json" ] || exit "$code"
        python - "$RUNNER_TEMP/pth2trt.json" >> "$GITHUB_OUTPUT" <<'PYTHON'
        import json, re, sys
        report = json.load(open(sys.argv[1]))
        if "models" not in report:  # package's own
            print("folder=" + report["folder"])
            sys.exit()
        model = report["models"][0]
        tags = dict.fromkeys(engine["runtime"]["tag"] for engine in model["engines"].values())
        print("folder=" + (model["folder"] or ""))
        print("artifact-name=" + re.sub(r"[^\w.-]", "_", "-".join([model["name"], *model["engines"], *tags])))
        PYTHON
        exit "$code"
