// Older releases of clang include this, which CUDA 13 lacks.
