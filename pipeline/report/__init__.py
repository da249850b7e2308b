"""A command's result as text, JSON, JUnit, GitHub's formats and HTML."""
