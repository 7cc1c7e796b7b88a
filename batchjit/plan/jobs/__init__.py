"""The kinds of job, one a file. `base.Job` lists all that the rest of a build asks of them."""
