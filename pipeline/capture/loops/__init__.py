"""Python's loops over a dynamic size, and those that end on a value, as ONNX Loops.

The model's functions are compiled again with each loop's body as a function of one pass. That pass is traced once,
between markers, for a turn and a state that are symbols. What lies between the markers becomes the body of a Loop.
"""
