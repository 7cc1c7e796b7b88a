__device__ float newton_step(float guess, float square) { return 0.5f * (guess + square / guess); }
