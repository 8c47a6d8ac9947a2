"""The kernel itself. It runs on a project's own Python, 3.9 or newer, with the standard library.

It is imported under another name than `treadle`, which the project may have a use for, so its
imports of itself are relative.
"""
