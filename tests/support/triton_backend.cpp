// Takes the place of Triton's TensorRT backend, which no package holds, so that a real server loads `config.pbtxt` as
// it is. It prints what each call is given. It computes only the running sum of engines.py, and never reads the plan.
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <map>
#include <string>
#include <vector>

using Handle = void*;
using Error = void*;
using Shape = std::vector<std::int64_t>;
using std::int64_t, std::uint32_t, std::uint64_t;

// The server exports these. Its headers are not in the wheel.
extern "C" {
Error TRITONBACKEND_ModelInstanceName(Handle instance, const char** name);
Error TRITONBACKEND_RequestInputCount(Handle request, uint32_t* count);
Error TRITONBACKEND_RequestInputByIndex(Handle request, uint32_t index, Handle* input);
Error TRITONBACKEND_RequestRelease(Handle request, uint32_t flags);
Error TRITONBACKEND_InputProperties(Handle input, const char** name, int* type, const int64_t** shape, uint32_t* rank,
                                    uint64_t* bytes, uint32_t* buffers);
Error TRITONBACKEND_InputBuffer(Handle input, uint32_t index, const void** data, uint64_t* bytes, int* memory, int64_t*);
Error TRITONBACKEND_ResponseNew(Handle* response, Handle request);
Error TRITONBACKEND_ResponseOutput(Handle response, Handle* output, const char*, int type, const int64_t*, uint32_t);
Error TRITONBACKEND_ResponseSend(Handle response, uint32_t flags, Error error);
Error TRITONBACKEND_OutputBuffer(Handle output, void** data, uint64_t bytes, int* memory, int64_t* device);
Error TRITONBACKEND_StateNew(Handle* state, Handle request, const char*, int type, const int64_t*, uint32_t);
Error TRITONBACKEND_StateBuffer(Handle state, void** data, uint64_t bytes, int* memory, int64_t* device);
Error TRITONBACKEND_StateUpdate(Handle state);
const char* TRITONSERVER_ErrorMessage(Error error);
}

namespace {

struct Input {
  int type;
  Shape shape;
  std::vector<float> values;  // Whatever the type: only `x` and `total` are read.
};

std::map<std::string, Input> inputs_of(Handle request) {
  std::map<std::string, Input> inputs;
  uint32_t count = 0;
  TRITONBACKEND_RequestInputCount(request, &count);
  for (uint32_t index = 0; index < count; ++index) {
    Handle input;
    const char* name;
    const int64_t* shape;
    const void* data;
    int type, memory = 0;
    uint32_t rank, buffers;
    uint64_t bytes;
    int64_t device = 0;
    TRITONBACKEND_RequestInputByIndex(request, index, &input);
    TRITONBACKEND_InputProperties(input, &name, &type, &shape, &rank, &bytes, &buffers);
    inputs[name] = {type, Shape(shape, shape + rank), {}};
    if (buffers && !TRITONBACKEND_InputBuffer(input, 0, &data, &bytes, &memory, &device)) {
      const auto* values = static_cast<const float*>(data);
      inputs[name].values.assign(values, values + bytes / sizeof(float));
    }
  }
  return inputs;
}

Error add_to_total(Handle request, Handle response, const Input& x, const Input& total) {
  const uint64_t bytes = x.values.size() * sizeof(float);
  const auto rank = static_cast<uint32_t>(x.shape.size());
  Handle state, output;
  void *next, *y;
  int memory = 0;
  int64_t device = 0;
  if (Error error = TRITONBACKEND_StateNew(&state, request, "next_total", x.type, x.shape.data(), rank)) return error;
  if (Error error = TRITONBACKEND_StateBuffer(state, &next, bytes, &memory, &device)) return error;
  if (Error error = TRITONBACKEND_ResponseOutput(response, &output, "y", x.type, x.shape.data(), rank)) return error;
  if (Error error = TRITONBACKEND_OutputBuffer(output, &y, bytes, &memory, &device)) return error;
  for (std::size_t i = 0; i < x.values.size(); ++i) {
    static_cast<float*>(y)[i] = -(static_cast<float*>(next)[i] = total.values.at(i) + x.values[i]);
  }
  return TRITONBACKEND_StateUpdate(state);
}

void print(const std::string& line) {
  std::puts(line.c_str());
  std::fflush(stdout);
}

}  // namespace

extern "C" Error TRITONBACKEND_ModelInstanceExecute(Handle instance, Handle* requests, uint32_t count) {
  const char* name;
  TRITONBACKEND_ModelInstanceName(instance, &name);
  std::string line = std::string("call on ") + name + " with " + std::to_string(count) + " of";
  for (const auto& [input_name, input] : inputs_of(requests[0])) {
    line += " " + input_name;
    for (const int64_t size : input.shape) line += ":" + std::to_string(size);
  }
  print(line);

  for (uint32_t index = 0; index < count; ++index) {
    const auto inputs = inputs_of(requests[index]);
    Handle response;
    if (Error error = TRITONBACKEND_ResponseNew(&response, requests[index])) return error;
    Error error = nullptr;
    if (inputs.count("total")) error = add_to_total(requests[index], response, inputs.at("x"), inputs.at("total"));
    // After a failed warm-up Triton may crash while it drops the instance, before it has logged the cause.
    if (error) print(TRITONSERVER_ErrorMessage(error));
    TRITONBACKEND_ResponseSend(response, /*final*/ 1, error);
    TRITONBACKEND_RequestRelease(requests[index], /*all*/ 1);
  }
  return nullptr;
}
