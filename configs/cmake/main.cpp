// Cubes some numbers on the GPU. The driver is opened at run time, so this builds without it or a
// toolkit. With a toolkit, include <cuda.h>, link CUDA::cuda_driver and call the same functions.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

#include "powers.h"

// Calls a function of the driver API. Each argument must have exactly its parameter's type.
template <typename... Arguments>
void call(const char* name, Arguments... arguments) {
  static void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* function = driver ? dlsym(driver, name) : nullptr;
  if (!function) {
    std::fprintf(stderr, "no NVIDIA driver was found\n");
    std::exit(1);
  }
  if (int status = reinterpret_cast<int (*)(Arguments...)>(function)(arguments...)) {
    std::fprintf(stderr, "%s failed with CUresult %d\n", name, status);
    std::exit(1);
  }
}

int main() {
  const powers_module* power = powers_find("power", "EXPONENT=3");
  const char* symbol = powers_symbol(power, "power<int>");
  if (!symbol) {
    std::fprintf(stderr, "power<int> was not built for EXPONENT=3\n");
    return 1;
  }
  std::printf("%s, in a fatbin of %zu bytes\n", symbol, power->size);

  int device;
  void *context, *module, *kernel, *none = nullptr;
  call("cuInit", 0u);
  call("cuDeviceGet", &device, 0);
  call("cuDevicePrimaryCtxRetain", &context, device);
  call("cuCtxSetCurrent", context);
  call("cuModuleLoadData", &module, power->data);
  call("cuModuleGetFunction", &kernel, module, symbol);

  int values[] = {1, 2, 3, 4}, count = 4;
  unsigned long long address;
  void* arguments[] = {&address, &count};
  call("cuMemAlloc_v2", &address, sizeof values);
  call("cuMemcpyHtoD_v2", address, values, sizeof values);
  // One block of 32 threads, with no dynamic shared memory, on the default stream.
  call("cuLaunchKernel", kernel, 1u, 1u, 1u, 32u, 1u, 1u, 0u, none, arguments, none);
  call("cuMemcpyDtoH_v2", values, address, sizeof values);
  std::printf("%d %d %d %d\n", values[0], values[1], values[2], values[3]);
}
