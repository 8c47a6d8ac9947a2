"""What the review page shows of a change: hunks, the steps that wrote them, and comments."""
