// A stand-in for NVRTC, whose "cubin" is source that the stand-in driver gives to the emulator.
#include <nvrtc.h>

#include <cstring>
#include <sstream>
#include <string>

namespace {

std::string& text_of(nvrtcProgram program) { return *reinterpret_cast<std::string*>(program); }

/// Turns the files of ptx/ back into includes, so that the emulator's take their place; and abi/, which those need.
std::string with_includes(const char* expanded) {
  std::istringstream lines(expanded);
  std::string result;
  bool included = false;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("#line ")) {
      const std::string file = line.substr(line.find('"'));
      included = file.starts_with("\"ptx/") || file.starts_with("\"abi/");
      if (included) result += "#include " + file + "\n";
    }
    if (!included) result += line + "\n";
  }
  return result;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name): NVIDIA's names
nvrtcResult nvrtcVersion(int* major, int* minor) { return *major = 13, *minor = 999, NVRTC_SUCCESS; }
const char* nvrtcGetErrorString(nvrtcResult /*result*/) { return "the stand-in has no such output"; }

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* /*name*/, int /*count*/,
                               const char* const* /*headers*/, const char* const* /*names*/) {
  *program = reinterpret_cast<nvrtcProgram>(new std::string(with_includes(source)));
  return NVRTC_SUCCESS;
}
nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) { return delete &text_of(*program), NVRTC_SUCCESS; }

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int /*count*/, const char* const* options) {
  text_of(program).insert(0, std::string("// ") + options[0] + "\n");
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram /*program*/, size_t* size) { return *size = 1, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram /*program*/, char* log) { return *log = 0, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  return *size = text_of(program).size() + 1, NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  std::memcpy(cubin, text_of(program).c_str(), text_of(program).size() + 1);
  return NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetPTXSize(nvrtcProgram /*program*/, size_t* /*size*/) { return NVRTC_ERROR_INVALID_PROGRAM; }
nvrtcResult nvrtcGetPTX(nvrtcProgram /*program*/, char* /*ptx*/) { return NVRTC_ERROR_INVALID_PROGRAM; }
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
