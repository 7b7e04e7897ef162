"""Computes leaf values from the unquantized targets, in the summation order that every backend uses."""

from gpuforest.backends.constants import SUM_LANES
from gpuforest.backends.cpu.forest.state import Bag, ForestInputs, OutputArrays
from gpuforest.backends.cpu.jit import Pointer, inline_function


@inline_function
def _compute_mean_target(inputs: ForestInputs, weights: Pointer, rows: Pointer, n_rows: int, output: int) -> float:
    targets = inputs.targets + output
    origin = targets[rows[0] * inputs.n_outputs]  # The shift makes the mean of equal targets exact.
    target_sum = weight_sum = 0.0
    for lane in range(min(SUM_LANES, n_rows)):
        lane_target_sum = lane_weight_sum = 0.0
        for i in range(lane, n_rows, SUM_LANES):
            lane_target_sum += weights[rows[i]] * (targets[rows[i] * inputs.n_outputs] - origin)
            lane_weight_sum += weights[rows[i]]
        target_sum += lane_target_sum
        weight_sum += lane_weight_sum
    return origin + target_sum / weight_sum


@inline_function
def _store_class_probabilities(
    inputs: ForestInputs, weights: Pointer, rows: Pointer, n_rows: int, sums: Pointer, labels: Pointer, values: Pointer
) -> int:
    """Return the number of classes in the leaf. `sums` is 0 before and after."""
    low, high, total = inputs.n_outputs, 0, 0.0
    for i in range(n_rows):  # The weights are float32 and at least 1, so their sums are exact in any order.
        label = inputs.labels[rows[i]]
        sums[label] += weights[rows[i]]
        low, high, total = min(low, label), max(high, label), total + weights[rows[i]]
    n_classes = 0
    for label in range(low, high + 1):
        if sums[label]:
            labels[n_classes], values[n_classes], sums[label] = label, sums[label] / total, 0.0
            n_classes += 1
    return n_classes


@inline_function
def compute_leaf_values(inputs: ForestInputs, bag: Bag, tree: OutputArrays, n_leaves: int, scratch: Pointer) -> int:
    """Fill `tree.values`, and return its length. For classes, `scratch` holds a float64 zero for each."""
    weights, start, n_values = bag.weights, 0, 0
    for leaf in range(n_leaves):
        rows, n_rows = tree.rows + start, tree.stops[leaf] - start
        if inputs.has_labels:
            labels, values = tree.value_outputs + n_values, tree.values + n_values
            tree.value_counts[leaf] = _store_class_probabilities(inputs, weights, rows, n_rows, scratch, labels, values)
            n_values += tree.value_counts[leaf]
        else:
            values = tree.values + leaf * inputs.n_outputs
            if n_rows == 1:
                for output in range(inputs.n_outputs):  # The addition turns -0.0 into 0.0, as the mean does.
                    values[output] = inputs.targets[rows[0] * inputs.n_outputs + output] + 0.0
            else:
                for output in range(inputs.n_outputs):
                    values[output] = _compute_mean_target(inputs, weights, rows, n_rows, output)
            if inputs.is_monotonic:
                values[0] = min(max(values[0], bag.bounds[2 * start]), bag.bounds[2 * start + 1])
        start += n_rows
    return n_values if inputs.has_labels else n_leaves
