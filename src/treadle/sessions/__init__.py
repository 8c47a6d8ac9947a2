"""Starts, resumes, steers and forks sessions. It alone takes their leases."""
