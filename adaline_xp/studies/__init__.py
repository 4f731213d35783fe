"""Sweeps: many fits that share their data, with tidy results."""
