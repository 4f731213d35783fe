"""Decides once what will run, and builds it."""
