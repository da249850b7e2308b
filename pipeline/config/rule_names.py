"""The built-in graph rules by name, for the command's own process, which imports none of them."""

_NAMES = """
affine-grid-ranges align-tied-weight asymmetric-quantization batch-loop batch-shifted-slices batch-statistics
bit-shift bitwise classification-loss clip-after-linear clip-before-quantizing col2im compress cosine-window
count-turns counting-by-doubling crop-before-padding crossed-clip deconvolution-padding deform-conv determinant dft
dilated-deconvolution drop-empty-inputs dynamic-kernel equal-branch-shapes expand-definition eye-like fixed-size
flatten-concats float-remainder float64 fold-constants fold-into-convolution fold-pad fold-shapes
gather-constrained-slice global-lp-pool grid-sample-mode grid-sample-taps high-rank hoist-narrow-casts if-to-where
inline-if integer-matmul integer-pow integer-range local-response-norm long-cumsum long-scatter loop-appends lp-pool
mask-after-softmax mask-by-selection max-pool-indices max-unpool-scatter merge-casts merge-duplicates merge-reshapes
merge-slices merge-transposes moving-slice narrow-casts narrow-integers native-deform-conv native-nms native-nonzero
native-roi-align native-scatter needless-mask needless-nan-test negative-indices non-max-suppression nonzero one-hot
open-if operand-types pad-axes pairwise-einsum plain-einsum pool-windows promote-operands read-through-concat
reduce-no-axes reduce-scalar remove-identities resize-by-fraction resize-sizes resize-taps reverse-slice-end roi-align
scan-axes scatter-reduce scatter-to-slices separate-cumsums separate-if-from-loop shapes-from-inputs share-weights
signed-quantization simplify-fills size-from-data slice-axes stable-log-softmax stable-log-sum-exp stable-sort
state-defaults state-squeezed-axes stft tensor-sequences time-first top-k-axis unique vector-as-row vector-matmul
widen-half
"""
GRAPH_RULES = frozenset(_NAMES.split())
