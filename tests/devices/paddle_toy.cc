// A custom device for Paddle, named "toy", in the CPU's memory. Its relu is right, and its exp is 0.1% too large.
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "paddle/phi/backends/device_ext.h"
#include "paddle/phi/capi/all.h"

template <typename... Arguments>
static C_Status done(Arguments...) {
  return C_SUCCESS;
}

extern "C" void InitPlugin(CustomRuntimeParams* params) {
  PADDLE_CUSTOM_RUNTIME_CHECK_VERSION(params);
  params->device_type = const_cast<char*>("toy");
  params->sub_device_type = const_cast<char*>("v1");
  C_DeviceInterface& api = *params->interface;
  std::memset(&api, 0, sizeof api);
  api.size = sizeof api;
  api.set_device = api.synchronize_device = done;
  api.get_device = [](C_Device device) { return device->id = 0, C_SUCCESS; };
  api.create_stream = done;
  api.destroy_stream = api.synchronize_stream = done;
  api.create_event = done;
  api.record_event = api.stream_wait_event = done;
  api.destroy_event = api.synchronize_event = done;
  api.device_memory_allocate = api.host_memory_allocate = [](C_Device, void** memory, size_t size) {
    return (*memory = std::malloc(size)) ? C_SUCCESS : C_FAILED;
  };
  api.device_memory_deallocate = api.host_memory_deallocate = [](C_Device, void* memory, size_t) {
    return std::free(memory), C_SUCCESS;
  };
  api.memory_copy_h2d = api.memory_copy_d2h = api.memory_copy_d2d =
      [](C_Device, void* to, const void* from, size_t size) { return std::memcpy(to, from, size), C_SUCCESS; };
  api.get_device_count = [](size_t* count) { return *count = 1, C_SUCCESS; };
  api.get_device_list = [](size_t* devices) { return *devices = 0, C_SUCCESS; };
  api.device_memory_stats = [](C_Device, size_t* total, size_t* free) {
    return *total = *free = size_t{1} << 30, C_SUCCESS;
  };
  api.device_min_chunk_size = [](C_Device, size_t* size) { return *size = 64, C_SUCCESS; };
}

template <typename T>
void Relu(const phi::Context& context, const phi::DenseTensor& x, phi::DenseTensor* out) {
  T* y = context.Alloc<T>(out);
  for (int64_t i = 0; i < x.numel(); ++i) y[i] = x.data<T>()[i] <= 0 ? 0 : x.data<T>()[i];
}

template <typename T>
void Exp(const phi::Context& context, const phi::DenseTensor& x, phi::DenseTensor* out) {
  T* y = context.Alloc<T>(out);
  for (int64_t i = 0; i < x.numel(); ++i) y[i] = std::exp(x.data<T>()[i]) * 1.001f;
}

PD_BUILD_PHI_KERNEL(relu, toy, ALL_LAYOUT, Relu, float) {}
PD_BUILD_PHI_KERNEL(exp, toy, ALL_LAYOUT, Exp, float) {}
