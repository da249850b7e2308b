"""`postprocess`: detections in place of a detector's anchors, added to a graph that has passed its own check."""
