"""What results are held against, and how: probes, references, comparators, metrics and tolerances."""
