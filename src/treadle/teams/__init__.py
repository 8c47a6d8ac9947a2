"""A planner, workers and reviewers on one task.

A task is a root session that asks no model itself: `task` folds its log, `next_action` decides,
and `feature` carries the decisions out. Every seat is an ordinary child session.
"""
