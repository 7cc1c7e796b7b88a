#include <cmath>
#include <cstdio>
#include <exception>

#include "waves.h"

int main() try {
  // With this amplitude the wave is 1 or -1.
  for (float value : square_wave({1.0f, 2.0f, 4.0f}, 4 / M_PI)) std::printf("%.1f\n", value);
} catch (const std::exception& error) {
  std::fprintf(stderr, "waves: %s\n", error.what());
  return 1;
}
