"""Collecting episodes and ranking them."""
