import onnx

from ugvseg.networks.camera.rewriting.builder import remove_unused_nodes


def test_dead_node_removal_retains_a_node_that_only_a_subgraph_reads():
    graph = onnx.parser.parse_graph("""
        main (float[1] x, bool condition) => (float[1] y) {
            captured = Relu(x)
            unused = Exp(x)
            y = If(condition) <
                then_branch = first () => (float[1] negated) { negated = Neg(captured) },
                else_branch = second () => (float[1] absolute) { absolute = Abs(x) }
            >
        }
    """)
    remove_unused_nodes(graph)
    assert [node.output[0] for node in graph.node] == ["captured", "y"]
