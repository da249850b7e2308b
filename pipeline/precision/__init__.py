"""The fixed graph in each precision, with casts and Q/DQ written in, and the check that it stays accurate."""
