"""Inputs, the error bound, fault diagnosis and shrinking."""
