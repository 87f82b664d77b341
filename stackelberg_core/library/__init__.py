"""Drafts prompts from an idea, and ranks them by running them."""
