// Lets XLA on the CPU run the GPU's custom-call handler, by lending it the
// stream and the allocator that a GPU has.
#include <cstdlib>
#include <cstring>

#include "xla/ffi/api/c_api.h"

namespace {

XLA_FFI_Handler* gpu_handler;
char stream;

XLA_FFI_Error* GetStream(XLA_FFI_Stream_Get_Args* args) {
  args->stream = &stream;
  return nullptr;
}

XLA_FFI_Error* Allocate(XLA_FFI_DeviceMemory_Allocate_Args* args) {
  if (args->alignment > 16) std::abort();  // XLA would refuse it.
  args->data = std::memset(std::malloc(args->size), 0xff, args->size);
  return nullptr;
}

XLA_FFI_Error* Free(XLA_FFI_DeviceMemory_Free_Args* args) {
  std::free(args->data);
  return nullptr;
}

XLA_FFI_Error* Handle(XLA_FFI_CallFrame* frame) {
  // TensorFlow 2.20 asks for the metadata with a frame that has no API.
  if (!frame->api) return gpu_handler(frame);
  XLA_FFI_Api api = *frame->api;
  api.XLA_FFI_Stream_Get = GetStream;
  api.XLA_FFI_DeviceMemory_Allocate = Allocate;
  api.XLA_FFI_DeviceMemory_Free = Free;
  XLA_FFI_CallFrame copy = *frame;
  copy.api = &api;
  return gpu_handler(&copy);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" void* XlaStream() { return &stream; }

extern "C" XLA_FFI_Handler* Adapt(XLA_FFI_Handler* handler) {
  gpu_handler = handler;
  return Handle;
}
#pragma GCC visibility pop
