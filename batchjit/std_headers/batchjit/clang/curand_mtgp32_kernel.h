// clang's CUDA support includes this. It is cuRAND's, which need not be installed.
