"""Hybrid programs, in which small networks answer most inputs and the language model the rest."""
