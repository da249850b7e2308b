"""Gives the nodes of a test's graph the source lines that an export would."""

from pth2trt.pipeline.graph.provenance import SOURCE_KEY, encode


def set_source(node, source):
    entry = next((e for e in node.metadata_props if e.key == SOURCE_KEY), None) or node.metadata_props.add()
    entry.key, entry.value = SOURCE_KEY, encode(source)
