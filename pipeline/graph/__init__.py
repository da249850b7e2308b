"""The one editable graph: its IR, builder, files, weights, shapes, source lines and CPU runner."""
