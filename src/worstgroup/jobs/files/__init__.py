"""From a file, and the names of its columns, to the arguments of a job."""
