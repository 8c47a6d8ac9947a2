"""Recipes: ready-made loops, and the fixed commands that fetch their work and publish it."""
