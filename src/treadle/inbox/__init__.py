"""What waits for the user: questions, findings, notifications and the morning report."""
