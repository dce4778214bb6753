"""Nsight Compute's reports."""
