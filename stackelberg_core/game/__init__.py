"""Stackelberg solvers: arrays in, equilibrium out."""
