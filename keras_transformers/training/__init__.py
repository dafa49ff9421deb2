"""Recipes, the one trainer, and the run folder that it writes."""
