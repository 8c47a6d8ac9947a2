"""What must outlive a process: logs, mailboxes, leases, open questions and spend.

Each module is a set of plain functions over a transaction, so a caller can join any of them into
one commit.
"""
