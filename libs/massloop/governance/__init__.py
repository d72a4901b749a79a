"""Mandates, classes of change, standing grants and the Merkle tree."""
