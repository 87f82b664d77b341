"""Sweeps of activation steering over a benchmark."""
