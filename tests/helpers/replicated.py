"""TensorFlow's real `TPUStrategy` with no TPU: traces a step under it, and runs that graph here."""

from types import SimpleNamespace

import numpy as np
import tensorflow as tf

HOST = "/job:localhost/replica:0/task:0"
MARK = "_tpu_replicate"


def tpu_strategy(replicas):
    """Each replica's copy of a variable lies on the one CPU."""
    cores = [SimpleNamespace(name=f"{HOST}/device:TPU:{i}") for i in range(replicas)]
    system = SimpleNamespace(
        num_cores=replicas, num_hosts=1, num_of_cores_per_host=replicas, devices=cores
    )
    strategy = tf.distribute.TPUStrategy(
        SimpleNamespace(
            get_tpu_system_metadata=lambda: system, cluster_spec=lambda: None, environment=""
        )
    )
    strategy.extended._tpu_devices = np.array([[f"{HOST}/device:CPU:0"]] * replicas, object)
    strategy._enable_packed_variable_in_eager_mode = False
    return strategy


def trace(strategy, step, arguments):
    """`arguments` has those of `step` for each replica."""

    def run(arguments):
        own = strategy.experimental_distribute_values_from_function(
            lambda context: arguments[context.replica_id_in_sync_group]
        )
        strategy.run(step, own)

    return tf.function(run, autograph=False).get_concrete_function(arguments)


def on_the_cpu(traced, replicas):
    """A compiled function with a copy of each replicated op for each replica.

    The ops that connect the replicas are replaced by what they are defined to compute.
    """
    definition = traced.graph.as_graph_def()
    nodes = {node.name: node for node in definition.node}
    unrolled = tf.compat.v1.GraphDef(library=definition.library, versions=definition.versions)

    def add(name, op, inputs, **attributes):
        unrolled.node.add(name=name, op=op, input=inputs, attr=attributes)
        return name

    def seen_by(replica, edge):
        name, colon, output = edge.removeprefix("^").partition(":")
        if nodes[name].op == "TPUReplicatedInput":
            return nodes[name].input[replica]
        if MARK not in nodes[name].attr:
            return edge
        return f"{'^' if edge.startswith('^') else ''}{name}_on_{replica}{colon}{output}"

    def join(node, replica, name):
        sent = [seen_by(sender, node.input[0]) for sender in range(replicas)]
        dtype, count = node.attr["T"], tf.compat.v1.AttrValue(i=replicas)
        if node.op == "CrossReplicaSum":
            return add(name, "AddN", sent, T=dtype, N=count)
        axes = [node.attr[key].i for key in ("split_dimension", "concat_dimension")]
        assert axes == [0, 0] and node.attr["split_count"] == count
        parts = [
            add(f"{name}_from_{sender}", "Unpack", [value], T=dtype, num=count) + f":{replica}"
            for sender, value in enumerate(sent)
        ]
        return add(name, "Pack", parts, T=dtype, N=count)

    # XLA in TensorFlow 2.20 refuses a placeholder even if nothing reads it, so none is imported.
    placeholders = {x.op.name for x in traced.inputs}
    for node in definition.node:
        if node.name in placeholders:
            continue
        if MARK not in node.attr:
            if not any(x.startswith("^") for x in node.input) and not node.op.startswith("TPU"):
                unrolled.node.append(node)
            continue
        for replica in range(replicas):
            name = seen_by(replica, node.name)
            if node.op in ("CrossReplicaSum", "AllToAll"):
                join(node, replica, name)
            elif node.op.startswith("TPU"):
                add(name, "NoOp", [])
            else:
                public = {key: value for key, value in node.attr.items() if key[0] != "_"}
                add(name, node.op, [seen_by(replica, edge) for edge in node.input], **public)
    used = {edge for node in unrolled.node for edge in node.input}

    @tf.function(jit_compile=True, autograph=False)
    def run(arguments):
        given = [*tf.nest.flatten(arguments), *traced.captured_inputs]
        pairs = zip(traced.inputs, given, strict=True)
        inputs = {x.name: tf.identity(y) for x, y in pairs if x.op.name in used}
        tf.graph_util.import_graph_def(unrolled, inputs)

    return run
