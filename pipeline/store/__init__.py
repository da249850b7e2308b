"""The output folder: its files, its manifest, and what each file was made from."""
