"""From Python to an exported program, with everything that was assumed on the way."""
