"""What the library stores in both a recording and a report of Nsight (docs/recording.md)."""
