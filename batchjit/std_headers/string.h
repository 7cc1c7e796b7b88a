#pragma once
// NVRTC declares these itself, in the global namespace.
#include "stddef.h"
namespace std { using ::memcpy; using ::memset; }
