#pragma once
// NVRTC declares printf itself. FILE is here for the headers that mention one.
#include "stddef.h"
typedef struct _IO_FILE FILE;
#ifndef EOF
#define EOF (-1)
#endif
namespace std { using ::FILE; using ::printf; }
