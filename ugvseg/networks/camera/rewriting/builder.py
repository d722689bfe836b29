"""Building a new ONNX graph from the nodes of another.

onnx-ir can do this too, but importing it takes 0.5 s and its dead-node pass on the starter 135 ms, against 2 ms here.
`onnx.utils.Extractor` (onnx 1.24) removes nodes that only a subgraph reads, which makes a graph with an If invalid.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper

from ugvseg.networks.onnx_files import get_initializers

Operand = str | NDArray[Any] | np.generic
"""A tensor name, or the value of a constant."""


class GraphBuilder:
    """Collects nodes in topological order. They may read the source's initializers."""

    def __init__(self, source: ModelProto, name_prefix: str = "ugvseg") -> None:
        self._source = source
        self._name_prefix = name_prefix
        self.constants = get_initializers(source.graph)
        self.nodes: list[NodeProto] = []

    def add_node(self, operator: str, *operands: Operand, output_name: str = "", **attributes: Any) -> str:
        """Append a node and return the name of its output. `operator` is `OpType` or `domain.OpType`."""
        domain, _, op_type = operator.rpartition(".")
        output_name = output_name or f"{self._name_prefix}/{op_type}_{len(self.nodes)}"
        input_names = []
        for index, operand in enumerate(operands):
            if isinstance(operand, str):
                input_names.append(operand)
            else:
                constant_name = f"{output_name}/input{index}"
                self.constants[constant_name] = np.asarray(operand)
                input_names.append(constant_name)
        node = helper.make_node(op_type, input_names, [output_name], output_name, domain=domain, **attributes)
        self.nodes.append(node)
        return output_name

    def build_model(self, graph_input: ValueInfoProto, graph_outputs: Sequence[ValueInfoProto]) -> ModelProto:
        """Return the model, without the nodes and constants on which no output depends."""
        opset_versions = {node.domain: 1 for node in self.nodes}
        opset_versions |= {opset.domain: opset.version for opset in self._source.opset_import}
        proto = helper.make_model(
            helper.make_graph(self.nodes, self._source.graph.name, [graph_input], graph_outputs),
            ir_version=self._source.ir_version,
            opset_imports=[helper.make_opsetid(domain, version) for domain, version in opset_versions.items()],
        )
        proto.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in self.constants.items())
        remove_unused_nodes(proto.graph)
        return proto


def get_attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def iterate_input_names(node: NodeProto) -> Iterator[str]:
    """Yield the inputs of a node, and of the nodes in its subgraphs. Omitted optional inputs are skipped."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for subgraph_node in attribute.g.node:
            yield from iterate_input_names(subgraph_node)


def assign_repeated_field(field: Any, items: Sequence[object]) -> None:
    """Replace the content of a repeated field, to which protobuf does not allow direct assignment."""
    del field[:]
    field.extend(items)


def remove_unused_nodes(graph: GraphProto) -> None:
    """Remove the nodes and initializers on which no output depends."""
    required_names = {value.name for value in graph.output}
    required_nodes = []
    for node in reversed(graph.node):
        if required_names.intersection(node.output):
            required_names.update(iterate_input_names(node))
            required_nodes.append(node)
    assign_repeated_field(graph.node, required_nodes[::-1])
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in required_names:
            del graph.initializer[index]
