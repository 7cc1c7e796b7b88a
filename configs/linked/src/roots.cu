__device__ float newton_step(float guess, float square);

// Replaces each value with its square root. Launch one thread a value.
extern "C" __global__ void roots(float* values) {
  float square = values[threadIdx.x], guess = square;
  for (int step = 0; step < 20; ++step) guess = newton_step(guess, square);
  values[threadIdx.x] = guess;
}
