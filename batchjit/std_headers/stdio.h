#pragma once
// NVRTC declares printf itself.
#include "stddef.h"
namespace std { using ::printf; }
