"""The commands besides the stages: `init`, `explain`, `bench`, `doctor` and `package`."""
