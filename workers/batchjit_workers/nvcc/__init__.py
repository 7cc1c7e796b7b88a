"""Compile device code with nvcc's programs."""

# Among the options, this marks where nvcc's own include folders go, if not last. It has the form
# of an option that does nothing, so that all other readers pass over it.
OWN_FOLDERS = "-U__batchjit_own_folders"
