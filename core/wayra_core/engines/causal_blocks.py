"""Causal attention in blocks of queries, each of which leaves out the keys after it.

ONNX Runtime computes masked scores too, so this halves the time. It is done on the graph because
tracing slices of a dynamic width triples the time of an export.
"""

from itertools import pairwise

import onnx_ir as ir

from wayra_core.engines.shapes import CAUSAL_BLOCKS

_QUERIES, _KEYS = 2, 3  # the mask's axes; the first is also that of the tokens in q, k and v


def split(graph: ir.Graph) -> None:
    for node in [each for each in graph if each.op_type == "Attention"]:
        tape = ir.tape.Tape()
        whole = _in_blocks(node, tape)
        ir.convenience.replace_nodes_and_values(
            graph, node, [node], tape.nodes, node.outputs[:1], [whole]
        )


def _in_blocks(node: ir.Node, tape: ir.tape.Tape) -> ir.Value:
    def constant(number: int) -> ir.Value:
        return tape.op("Constant", [], {"value_ints": [number]})

    def cut(x: ir.Value | None, start: ir.Value, end: ir.Value, axis: int = _QUERIES) -> ir.Value:
        return tape.op("Slice", [x, start, end, constant(axis)])

    q, k, v, mask = node.inputs[:4]
    width, count = tape.op("Shape", [mask], {"start": _KEYS}), constant(CAUSAL_BLOCKS)
    multiples = (tape.op("Mul", [width, constant(n)]) for n in range(CAUSAL_BLOCKS + 1))
    edges = [tape.op("Div", [each, count]) for each in multiples]
    blocks = []
    for start, end in pairwise(edges):
        keys, values = (cut(x, edges[0], end) for x in (k, v))
        seen = cut(cut(mask, start, end), edges[0], end, _KEYS)
        blocks.append(
            tape.op("Attention", [cut(q, start, end), keys, values, seen], node.attributes)
        )
    return tape.op("Concat", blocks, {"axis": _QUERIES})
