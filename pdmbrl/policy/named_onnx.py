"""An ONNX graph over a table of codes, made to take and give each column by itself, in its own values."""

import math
from functools import reduce
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from pdmbrl.policy.own_values import no_action
from pdmbrl.policy.patterns import any_of, pattern_of, patterns_by_code
from pdmbrl.tasks.codec import Codec, exact_type
from pdmbrl.tasks.schema import Schema

_ML_DOMAIN, _ML_OPSET = "ai.onnx.ml", 2
# Keeps the inner graph's own names apart from the columns'.
_INNER = "policy/"


class _Nodes:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []

    def add(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        """Gives the name of the node's output."""
        output = output or f"{_INNER}codec_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def constant(self, value: object, dtype: str = "float32") -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def places(self, codes: str, codec: Codec) -> str:
        """Among the listed values, or -1."""
        table = {"keys_floats": codec.codes, "values_int64s": range(len(codec.codes)), "default_int64": -1}
        return self.add("LabelEncoder", codes, domain=_ML_DOMAIN, **table)  # type: ignore[arg-type]


def with_named_columns(model: onnx.ModelProto, schema: Schema) -> onnx.ModelProto:
    """An input for each of `schema.state_names`, an output for each action, and `unknown`: all [batch]."""
    model = onnx.compose.add_prefix(model, _INNER)
    graph, nodes = model.graph, _Nodes()
    columns = (*schema.observations, *(*schema.observations, *schema.actions) * (schema.history - 1))
    inputs, outputs, coded, unknowns = [], [], [], []
    for name, codec in zip(schema.state_names, (column.codec for column in columns), strict=True):
        inputs.append(_declared(name, "object" if codec.is_placed else "float32"))
        codes = _codes_of_text(nodes, name, codec) if codec.is_placed else name
        coded.append(nodes.add("Unsqueeze", codes, nodes.constant([1], "int64")))
        unknowns.append(_is_unknown(nodes, codes, codec))
    nodes.add("Concat", *coded, output=graph.input[0].name, axis=1)
    nodes.nodes += graph.node
    for index, codec in enumerate(column.codec for column in schema.actions):
        outputs.append(_declared(codec.name, dtype := exact_type([codec])))
        given = nodes.add("Gather", graph.output[0].name, nodes.constant(index, "int64"), axis=1)
        if codec.values:
            values = list(map(str, codec.own_values)) if dtype == "object" else codec.own_values
            table = nodes.constant([*values, no_action(dtype)], dtype)
            given = nodes.add("Gather", table, nodes.places(given, codec))
        nodes.add("Identity", given, output=codec.name)
    flag = "unknown"
    while flag in {port.name for port in (*inputs, *outputs)}:
        flag += "_"
    nodes.add("Identity", reduce(lambda one, other: nodes.add("Or", one, other), unknowns), output=flag)
    outputs.append(_declared(flag, "bool"))
    model.graph.CopyFrom(helper.make_graph(nodes.nodes, "policy", inputs, outputs, graph.initializer))
    model.opset_import.append(helper.make_opsetid(_ML_DOMAIN, _ML_OPSET))
    return model


def _codes_of_text(nodes: _Nodes, text: str, codec: Codec) -> str:
    """The values are laid out in a square. One pattern for each row and each column then finds the place."""
    by_code = patterns_by_code(codec)
    patterns = ["|".join(by_code[code]) for code in codec.codes]
    side = math.isqrt(len(patterns) - 1) + 1
    rows = [(first + 1, patterns[first : first + side]) for first in range(0, len(patterns), side)]
    columns = [(column, patterns[column::side]) for column in range(1, side)]
    missing = (math.nan, list(map(pattern_of, sorted(codec.missing))))
    codes = nodes.constant(codec.other)
    for weight, group in (*rows, *columns, missing):
        for pattern in any_of(group):
            matches = nodes.add("RegexFullMatch", text, pattern=pattern)
            codes = nodes.add("Add", codes, nodes.add("Where", matches, *map(nodes.constant, (weight, 0))))
    return codes


def _is_unknown(nodes: _Nodes, codes: str, codec: Codec) -> str:
    """Neither listed nor missing. No number is."""
    is_present = nodes.add("Equal", codes, codes)
    if codec.values is None:
        return nodes.add("And", is_present, nodes.constant(False, "bool"))
    if not codec.values:
        return is_present
    return nodes.add(
        "And", is_present, nodes.add("Less", nodes.places(codes, codec), nodes.constant(0, "int64"))
    )


def _declared(name: str, dtype: str) -> onnx.ValueInfoProto:
    kind = TensorProto.STRING if dtype == "object" else helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, ["batch"])
