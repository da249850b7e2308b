"""Plants small faults in the corpus's graphs, and reports the share that the checks catch, beside the release's.

usage: mutations.py [--seed N] [--keep DIR] [CASE.py...]

Each case is exported once by each version, which stores PyTorch's answers to that version's own probes. Up to three
seeded faults of each kind go into today's graph, one at a time, and each mutant is replayed on those answers: with the
faultless graph at hand to show where rounding decides, as in `fix`; alone, as when `verify` repeats the `export` check;
and by the release's own code.
A mutant that does not load, or does not give the right shapes at `opt`, is no small fault, and another is drawn.

A fault can change a result if it does so on one of 500 random inputs within the declared sizes and ranges: it moves a
value by over 0.1% of that output's largest, changes an integer or a shape, or stops the graph. That search shares no
code with the probes or the comparator. DIR keeps the mutants, and the release's references for the next run.
Exits 1 if under 98% of those faults are caught.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import onnx
from mutations_faults import KINDS, faults_of
from mutations_search import Search

from pth2trt.pipeline.checks.references import load_references
from pth2trt.pipeline.checks.replay import ExportedGraph, replay
from support import release
from support.convert import exported, load_case

CASES = {
    "seeds": "box_decode constant_operands cost_volume_narrow two_inputs_dict_output",
    "patterns": """affine_grid batched_nms cdist complex_rope cumsum_bool data_dependent_if embedding_bag
        fake_quant_uint8 instance_group_norm lstm_packed mask_and_index_assign mask_assign masked_select
        mha_dynamic_length nms_plain pad_reflect_to_multiple roll_shifted_window scatter_reduce_mean searchsorted""",
    "branches": "size_skips_layer value_inside_size",
    "models": "bert gpt2 t5_encoder",
}
FAULTS_OF_A_KIND = 3
SEARCHED_INPUTS = 500
GOAL = 0.98
COLUMNS = {"caught": "caught", "caught_alone": "caught alone", "caught_by_release": f"caught by {release.COMMIT[:7]}"}


@dataclass
class Mutant:
    case: Path
    kind: str
    text: str
    graph: Path
    changes: bool
    """Whether the search found a result that it changes."""
    caught: bool
    caught_alone: bool
    evidence: str = ""
    """For a survivor, how often and where the search saw it."""
    caught_by_release: bool = False


def fails(graph, references, faultless=None):
    return bool(replay(graph, references, stop_early=True, exported=faultless).mismatches)


def mutate(case, result, folder, seed=0, inputs=SEARCHED_INPUTS):
    """The judged mutants of one exported case, and how many others did not run."""
    model, references = result.exported, load_references(result.references)
    faultless = ExportedGraph(result.exported_path, result.config.profile)
    search, mutants, broken, planted = Search(model, result.config.profile, inputs, seed), [], 0, Counter()
    for fault in faults_of(model, f"{seed} {case.stem}"):
        if planted[fault.kind] == FAULTS_OF_A_KIND:
            continue
        if not search.runs(faulty := fault.planted_in(model)):
            broken += 1
            continue
        planted[fault.kind] += 1
        onnx.save(faulty, graph := folder / f"{len(mutants)}.onnx")
        witnesses = search.witnesses(faulty)
        first, caught = next(witnesses, None), fails(graph, references, faultless)
        mutants.append(Mutant(case, fault.kind, fault.text, graph, first is not None, caught, fails(graph, references)))
        if first and not (caught and mutants[-1].caught_alone):
            mutants[-1].evidence = f"{1 + sum(1 for _ in witnesses)} of {len(search.calls)} inputs, first {first.label}"
    return mutants, broken


def ask_release(graphs, folder):
    """Whether the release's check fails each graph, given by case."""
    folder.mkdir(exist_ok=True)
    source = release.unpack(folder, "tests/support")["PYTHONPATH"]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([source, str(folder / "tests")])}
    command = [sys.executable, Path(__file__).with_name("mutations_release.py"), folder]
    subprocess.run(command, input=json.dumps(graphs, default=str), text=True, env=env, check=True)
    return {Path(graph): caught for graph, caught in json.loads((folder / "verdicts.json").read_text()).items()}


def measure(cases, folder, seed):
    mutants, broken, controls, graphs = [], 0, [], {}
    for case in cases:
        (own := folder / f"{case.parent.name}.{case.stem}").mkdir(parents=True, exist_ok=True)
        result = exported(*load_case(case))
        onnx.save(result.exported, control := own / "faultless.onnx")
        if fails(control, load_references(result.references)):
            sys.exit(f"the check fails {control}, so its failures would mean nothing")
        found, more = mutate(case, result, own, seed)
        print(
            f"{case.stem}: {len(found)} faults, {sum(bool(m.evidence) for m in found)} survive",
            file=sys.stderr,
            flush=True,
        )
        mutants, broken, controls = mutants + found, broken + more, [*controls, control]
        graphs[str(case)] = [control, *(mutant.graph for mutant in found)]
    verdicts = ask_release(graphs, folder / "release")
    if failed := [str(control) for control in controls if verdicts[control]]:
        sys.exit(f"the release's check fails {', '.join(failed)}, so its failures would mean nothing")
    for mutant in mutants:
        mutant.caught_by_release = verdicts[mutant.graph]
    return mutants, broken


def counts_caught(mutants):
    return [sum(getattr(mutant, column) for mutant in mutants) for column in COLUMNS]


def report(mutants, broken):
    print(f"| fault | planted | can change a result | {' | '.join(COLUMNS.values())} |\n{'|---' * 6}|")
    for kind in (*KINDS, "all"):
        planted = [mutant for mutant in mutants if kind in (mutant.kind, "all")]
        real = [mutant for mutant in planted if mutant.changes]
        shares = " | ".join(f"{count} ({count / len(real):.1%})" if real else "" for count in counts_caught(real))
        print(f"| {kind} | {len(planted)} | {len(real)} | {shares} |")
    slight = [mutant for mutant in mutants if not mutant.changes]
    print(f"\nOf the other {len(slight)}, the three still fail {', '.join(map(str, counts_caught(slight)))}.")
    print(f"{broken} further mutants did not run, or gave wrong shapes at opt.\n\nSurvivors:")
    for mutant in mutants:
        if mutant.evidence:
            missed = ", ".join(title for column, title in COLUMNS.items() if not getattr(mutant, column))
            name = f"{mutant.case.stem}/{mutant.graph.stem}"
            print(f"- {name} ({mutant.kind}) {mutant.text}; changes {mutant.evidence}; not {missed}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__.replace("%", "%%"))
    parser.add_argument("cases", nargs="*", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    if not release.is_in_history():
        sys.exit(f"needs git, and a clone whose history holds the release, {release.COMMIT[:7]}")
    corpus = release.PROJECT / "tests/corpus"
    listed = [corpus / group / f"{name}.py" for group, names in CASES.items() for name in names.split()]
    with tempfile.TemporaryDirectory() as scratch:
        cases = [case.resolve() for case in options.cases] or listed
        mutants, broken = measure(cases, (options.keep or Path(scratch)).resolve(), options.seed)
    report(mutants, broken)
    real = [mutant for mutant in mutants if mutant.changes]
    sys.exit(sum(mutant.caught for mutant in real) < GOAL * len(real))
