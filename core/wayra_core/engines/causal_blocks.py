"""Rewrites a language model's ONNX graph so that attention skips most of its masked scores.

ONNX Runtime's Attention node computes every score, even those that a causal mask then hides. So
`export.py` has each such node replaced by several. Each takes one block of the queries, and only
the keys up to the end of that block, which halves the time. The change is made on the finished
graph because tracing slices of a dynamic width triples the time of an export.

Queries, keys and values are `[rows, heads, width, head_size]`, and the mask is
`[rows, 1, queries, keys]`.
"""

from itertools import pairwise

import onnx_ir as ir

from wayra_core.engines.shapes import CAUSAL_BLOCKS

_TOKEN_AXIS = 2
"""The axis of the tokens in queries, keys and values, which is also the mask's axis of queries."""
_MASK_KEY_AXIS = 3


def split_attention(graph: ir.Graph) -> None:
    """Replace each Attention node of `graph` with `CAUSAL_BLOCKS` smaller ones, in place."""
    attention_nodes = [node for node in graph if node.op_type == "Attention"]
    for node in attention_nodes:
        tape = ir.tape.Tape()
        output = _record_blocks(tape, node)
        ir.convenience.replace_nodes_and_values(
            graph, node, [node], tape.nodes, node.outputs[:1], [output]
        )


def _record_blocks(tape: ir.tape.Tape, node: ir.Node) -> ir.Value:
    """Record on `tape` the nodes that compute `node` block by block, and return their output."""
    queries, keys, values, mask = node.inputs[:4]
    edges = _block_edges(tape, mask)
    zero = edges[0]
    outputs = []
    for start, end in pairwise(edges):
        block_keys = _slice(tape, keys, zero, end, _TOKEN_AXIS)
        block_values = _slice(tape, values, zero, end, _TOKEN_AXIS)
        mask_rows = _slice(tape, mask, start, end, _TOKEN_AXIS)
        block_mask = _slice(tape, mask_rows, zero, end, _MASK_KEY_AXIS)
        block_queries = _slice(tape, queries, start, end, _TOKEN_AXIS)
        inputs = [block_queries, block_keys, block_values, block_mask]
        outputs.append(tape.op("Attention", inputs, node.attributes))
    return tape.op("Concat", outputs, {"axis": _TOKEN_AXIS})


def _block_edges(tape: ir.tape.Tape, mask: ir.Value | None) -> list[ir.Value]:
    """Record `width * i // CAUSAL_BLOCKS` for each edge `i`, for a dynamic width."""
    width = tape.op("Shape", [mask], {"start": _MASK_KEY_AXIS})
    num_blocks = _constant(tape, CAUSAL_BLOCKS)
    edges = []
    for index in range(CAUSAL_BLOCKS + 1):
        multiple = tape.op("Mul", [width, _constant(tape, index)])
        edges.append(tape.op("Div", [multiple, num_blocks]))
    return edges


def _slice(
    tape: ir.tape.Tape, tensor: ir.Value | None, start: ir.Value, end: ir.Value, axis: int
) -> ir.Value:
    return tape.op("Slice", [tensor, start, end, _constant(tape, axis)])


def _constant(tape: ir.tape.Tape, number: int) -> ir.Value:
    return tape.op("Constant", [], {"value_ints": [number]})
