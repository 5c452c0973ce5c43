"""Reads, repairs, rewrites and runs TFLite models."""
