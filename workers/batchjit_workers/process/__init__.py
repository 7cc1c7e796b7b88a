"""The fork server, and the workers that it forks."""
