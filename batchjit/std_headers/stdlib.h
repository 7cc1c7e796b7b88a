#pragma once
// NVRTC declares these itself, in the global namespace.
#include "stddef.h"
#include "sys/types.h"
namespace std { using ::abs; using ::labs; using ::llabs; using ::malloc; using ::free; }
