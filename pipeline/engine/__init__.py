"""All that is done with TensorRT: choosing it, and parsing, checking, running and timing an engine."""
