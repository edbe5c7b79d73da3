"""An ONNX graph over a table of numbers, made to take and give each column by itself, with names as text."""

import onnx
from onnx import TensorProto, helper

from pdmbrl.tasks.schema import Column, Schema

_ML_DOMAIN, _ML_OPSET = "ai.onnx.ml", 2
# Keeps the inner graph's own names apart from the columns'.
_INNER = "policy/"


def with_named_columns(model: onnx.ModelProto, schema: Schema) -> onnx.ModelProto:
    """One input [batch] for each of `schema.state_names`, and one output [batch] for each action."""
    model = onnx.compose.add_prefix(model, _INNER)
    graph, earlier = model.graph, (*schema.observations, *schema.actions) * (schema.history - 1)
    table, result, axis = graph.input[0].name, graph.output[0].name, f"{_INNER}column_axis"
    graph.initializer.append(helper.make_tensor(axis, TensorProto.INT64, [1], [1]))
    before, after, inputs, outputs = [], [], [], []
    for index, (name, column) in enumerate(
        zip(schema.state_names, (*schema.observations, *earlier), strict=True)
    ):
        inputs.append(_declared(name, column))
        coded = f"{_INNER}code_{index}" if column.has_names else name
        if column.has_names:
            before.append(
                _lookup(
                    name,
                    coded,
                    keys_strings=column.values,
                    values_floats=column.codes,
                    default_float=column.other,
                )
            )
        before.append(helper.make_node("Unsqueeze", [coded, axis], [f"{_INNER}column_{index}"]))
    before.append(
        helper.make_node(
            "Concat", [f"{_INNER}column_{index}" for index in range(len(inputs))], [table], axis=1
        )
    )
    for index, column in enumerate(schema.actions):
        outputs.append(_declared(column.name, column))
        place, coded = (
            f"{_INNER}place_{index}",
            f"{_INNER}action_{index}" if column.has_names else column.name,
        )
        graph.initializer.append(helper.make_tensor(place, TensorProto.INT64, [], [index]))
        after.append(helper.make_node("Gather", [result, place], [coded], axis=1))
        if column.has_names:
            after.append(_lookup(coded, column.name, keys_floats=column.codes, values_strings=column.values))
    model.graph.CopyFrom(
        helper.make_graph([*before, *graph.node, *after], "policy", inputs, outputs, graph.initializer)
    )
    model.opset_import.append(helper.make_opsetid(_ML_DOMAIN, _ML_OPSET))
    return model


def _declared(name: str, column: Column) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(
        name, TensorProto.STRING if column.has_names else TensorProto.FLOAT, ["batch"]
    )


def _lookup(given: str, found: str, **table: object) -> onnx.NodeProto:
    return helper.make_node("LabelEncoder", [given], [found], domain=_ML_DOMAIN, **table)  # type: ignore[arg-type]
