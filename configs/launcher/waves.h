#pragma once

#include <vector>

constexpr int HARMONICS = 200;

// A square wave at each phase, as the sum of its first harmonics. Throws if the GPU fails.
std::vector<float> square_wave(const std::vector<float>& phases, float amplitude);
