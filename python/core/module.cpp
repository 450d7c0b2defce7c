// warpsmith._core. It deals in addresses, shapes and strides, and the package turns arrays into those.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "call_key.hpp"
#include "lowering.hpp"
#include "problem/steps.hpp"
#include "problem/types.hpp"
#include "support/shared_library.hpp"
#include "support/text.hpp"
#include "warm_calls.hpp"
#include "xla.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace warpsmith::python {
namespace {

using Released = nb::call_guard<nb::gil_scoped_release>;

/// From a dictionary, by role, of an alignment, a type, a shape and strides.
Arrays arrays_of(const nb::dict& given) {
  Arrays arrays;
  for (const auto [role, value] : given) {
    const auto [alignment, type, shape, strides] = nb::cast<std::tuple<std::int64_t, std::string, List, List>>(value);
    arrays.push_back({nb::cast<std::string>(role), alignment, ws::parse_type("type", type), shape, strides});
  }
  return arrays;
}

/// Lets Ctrl-C through between compiles and between trials.
struct Interruptible final : ws::Observer {
  void progress(std::string_view /*activity*/, size_t /*done*/, size_t /*total*/) override {
    const nb::gil_scoped_acquire held;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
};

void bind_problems(nb::module_& m) {
  nb::class_<Problem>(m, "Problem", "What is to be computed, from a line such as 'gemm f16 m=64 n=64 k=64'.")
      .def(nb::init<const std::string&>(), "text"_a)
      .def_prop_ro("flops", &Problem::flops)
      .def_prop_ro("bytes", &Problem::bytes, "The least that a run must move to and from memory.")
      .def_prop_ro("operands", &Problem::operands)
      .def("__str__", &Problem::text)
      .def("__repr__", [](const Problem& p) { return "Problem('" + p.text() + "')"; })
      .def(
          "__eq__", [](const Problem& a, const Problem& b) { return a.text() == b.text(); }, nb::is_operator())
      .def("__hash__", [](const Problem& p) { return nb::hash(nb::cast(p.text())); })
      .def("__reduce__",
           [](const Problem& p) { return nb::make_tuple(nb::type<Problem>(), nb::make_tuple(p.text())); });
  nb::class_<OperandInfo>(m, "Operand", "A tensor that a problem reads or writes, as it is stored.")
      .def_ro("name", &OperandInfo::name)
      .def_prop_ro("dtype", [](const OperandInfo& o) { return std::string(ws::name_of(ws::Type(o.type))); })
      .def_prop_ro("shape", [](const OperandInfo& o) { return nb::tuple(nb::cast(o.shape)); })
      .def_prop_ro("strides", [](const OperandInfo& o) { return nb::tuple(nb::cast(o.strides)); })
      .def_ro("bytes", &OperandInfo::bytes)
      .def_ro("is_output", &OperandInfo::is_output);
  m.def("read_problems", &read_problems);
}

void bind_types(nb::module_& m) {
  nb::dict types;
  for (const char* name :
       {"float16", "bfloat16", "float32", "float64", "int8", "uint8", "int32", "float8_e4m3fn", "float8_e5m2"}) {
    const ws::Type type = ws::parse_type("type", name);
    types[name] = std::tuple(std::string(ws::name_of(type)), ws::bytes_of(type));
  }
  m.attr("types") = types;
  m.def("default_out", [](const std::string& type, bool multiplies) {
    const ws::Problem problem{multiplies ? ws::AnyOp(ws::Gemm()) : ws::Pool(true), ws::parse_type("type", type)};
    return std::string(ws::name_of(problem.default_out()));
  });
}

void bind_steps(nb::module_& m) {
  constexpr std::array kExtents{"full", "channels", "rows", "scalar"};  // by ws::Per
  nb::dict operands;
  nb::list examples;
  for (const ws::StepInfo& step : ws::all_steps()) {
    // Only a Plan has more outputs, or the steps of a backward pass.
    if (step.code == ws::OpCode::store || step.code == ws::OpCode::moments || step.code == ws::OpCode::derivative)
      continue;
    const std::string name(step.name);
    examples.append(step.example.empty() ? name : name + ":" + std::string(step.example));
    if (ws::has_tensor(step.code))
      operands[name.c_str()] = std::tuple(kExtents.at(size_t(step.per)), step.code == ws::OpCode::multiply);
  }
  m.attr("step_operands") = operands;
  m.attr("step_examples") = examples;
  m.def("parse_steps", [](const std::string& text) {
    nb::list steps;
    for (const auto& [info, numbers] : ws::parse_epilogue(ws::lower(text)))
      steps.append(
          std::tuple(std::string(info->name), std::vector(numbers.begin(), numbers.begin() + info->numbers())));
    return steps;
  });
}

void bind_lowering(nb::module_& m) {
  m.def("matmul_problem", [](const nb::dict& arrays, double alpha, const std::string& steps, bool linear) {
    const Lowered lowered = lower_matmul(arrays_of(arrays), {.alpha = alpha, .steps = steps}, linear);
    return std::tuple(lowered.problem, lowered.offsets);
  });
  m.def("product_problem", [](const nb::dict& arrays, double alpha, const std::string& steps, bool linear,
                              const List& a_block, const List& b_block) {
    const auto block = [](const List& sides) {
      return sides.empty() ? ws::ScaleBlock() : ws::ScaleBlock{sides[0], sides.at(1)};
    };
    const Lowered lowered =
        lower_product(arrays_of(arrays), {.alpha = alpha, .steps = steps}, linear, block(a_block), block(b_block));
    return std::tuple(lowered.problem, lowered.offsets);
  });
  m.def("conv_problem", [](const nb::dict& arrays, double alpha, const std::string& steps, int kind, const List& stride,
                           const List& pad, const List& pad_after, const List& dilation, const List& upsample,
                           std::int64_t groups, bool fast_math) {
    return lower_conv(
        arrays_of(arrays), {.alpha = alpha, .steps = steps},
        {stride, pad, pad_after, dilation, upsample, groups, ConvKind(kind), false, Layout::nchw, fast_math});
  });
  m.def("norm_problem", [](const nb::dict& arrays, double alpha, const std::string& steps, int kind,
                           std::int64_t groups, double eps, bool channels_last) {
    return lower_norm(arrays_of(arrays), {.alpha = alpha, .steps = steps},
                      {NormKind(kind), groups, eps, channels_last ? Layout::nhwc : Layout::nchw});
  });
  m.def("pool_problem",
        [](const nb::dict& arrays, double alpha, bool maximum, const List& window, const List& stride, const List& pad,
           const List& pad_after, const List& dilation, bool ceil, bool zero_border, bool is_gradient) {
          return lower_pool(arrays_of(arrays),
                            {maximum ? PoolKind::max : PoolKind::average, window, stride, pad, pad_after, dilation,
                             ceil, zero_border ? Border::zero : Border::skip, alpha, Layout::nchw},
                            is_gradient);
        });
}

template <class T>
nb::bytearray bytes_in(const std::vector<T>& values) {
  return nb::bytearray(values.data(), values.size() * sizeof(T));
}

/// The arrays are on the host, and have their addresses in place of their alignments.
auto pack_arrays(const nb::dict& given, const std::string& format, int bits, std::int64_t group_size,
                 const std::string& activations) {
  constexpr std::array<std::string_view, 4> kFormats{"gptq", "gptq_v2", "awq", "compressed-tensors"};
  Checkpoint checkpoint{WeightFormat(ws::parse_word("format", format, kFormats)), bits, group_size};
  for (const Array& array : arrays_of(given)) {
    const ConstTensor tensor{reinterpret_cast<void*>(array.alignment), DType(array.type), array.shape, array.strides};
    if (array.role == "weights") checkpoint.weights = tensor;
    else if (array.role == "scales") checkpoint.scales = tensor;
    else (array.role == "zeros" ? checkpoint.zeros : checkpoint.group_index) = tensor;
  }
  const PackedWeights packed = [&] {
    const nb::gil_scoped_release released;
    return pack_weights(checkpoint, DType(ws::parse_type("dtype", activations)));
  }();
  return nb::make_tuple(packed.n, packed.group_size, bytes_in(packed.weights), bytes_in(packed.scales),
                        bytes_in(packed.order));
}

void bind_plans(nb::module_& m) {
  nb::class_<Options>(m, "Options").def(nb::init<int, std::string, std::string, size_t, int>());
  nb::class_<Plan>(m, "Plan")
      .def(nb::init<const Problem&, const Options&>(), Released())
      .def_prop_ro("kernel", &Plan::kernel)
      .def_prop_ro("cutlass_name", &Plan::cutlass_name)
      .def_prop_ro("device", &Plan::device)
      .def_prop_ro("workspace_bytes", &Plan::workspace_bytes)
      .def_prop_ro("prepared_bytes", &Plan::prepared_bytes)
      .def_prop_ro("prepared_key", [](const Plan& self) { return Internals::of(self).prepared_key(); })
      .def(
          "prepare",
          [](const Plan& self, ws::Address w, ws::Address memory, ws::Address stream) {
            Internals::of(self).prepare(w, memory, self.prepared_bytes(), reinterpret_cast<Stream>(stream));
          },
          Released());
  m.def(
      "choose",
      [](const Problem& problem, const Options& options) {
        const ws::Candidate candidate =
            ws::preferred_candidate(request_for(Internals::of(problem), *open_device(options), options));
        const ws::Recipe recipe = candidate.recipe();
        return std::tuple(candidate.name(), recipe.prepared_bytes, ws::prepared_key(recipe));
      },
      Released());
  nb::class_<Launcher>(m, "Launcher")
      .def(
          "__init__",
          [](Launcher* self, const Plan& plan, const std::vector<std::string>& roles,
             const std::vector<Pointers>& offsets,
             const nb::dict& whole) { new (self) Launcher(plan, roles, offsets, arrays_of(whole)); },
          "plan"_a, "roles"_a, "offsets"_a, "whole"_a = nb::dict())
      .def(
          "launch",
          [](const Launcher& self, const Pointers& pointers, ws::Address stream, ws::Address workspace) {
            self.launch(pointers, reinterpret_cast<Stream>(stream), workspace);
          },
          Released())
      .def("launch_from_host", &Launcher::launch_from_host, Released())
      .def(
          "wait", [](const Launcher& self, ws::Address stream) { self.wait(reinterpret_cast<Stream>(stream)); },
          Released());
  nb::class_<TensorReader>(m, "TensorReader")
      .def(nb::init<nb::type_object, nb::type_object>())
      .def("read", &TensorReader::read);
  nb::class_<WarmCalls>(m, "WarmCalls")
      .def("__init__",
           [](WarmCalls* self, const TensorReader& reader, const nb::dict& calls, const nb::tuple& torch) {
             new (self) WarmCalls(reader, calls, {torch[0], torch[1], torch[2], torch[3], torch[4]});
           })
      .def("run", &WarmCalls::run);
  m.def("call_key", &call_key);
  m.def("register_for_xla", &register_for_xla);
  m.def("xla_handler", [] { return nb::capsule(xla_handler()); });
  m.def("planning_epoch", &ws::planning_epoch);
  m.def("withheld_multiprocessors", [](int ordinal, ws::Address stream) {
    const ws::Device& device = ws::gpu(ordinal);
    return device.target().multiprocessors - device.multiprocessors(reinterpret_cast<Stream>(stream));
  });
}

void bind_tuning(nb::module_& m) {
  m.def(
      "tune",
      [](const Problem& problem, const std::string& effort, const Options& options) {
        Interruptible observer;
        const TuneResult result =
            tune(problem, Effort(ws::parse_word("effort", effort, ws::kEffortNames)), options, observer);
        return std::tuple(result.kernel, result.us, result.candidates, result.failures);
      },
      Released());
  m.def(
      "profile",
      [](const Plan& plan, int warmup, int iterations, const std::map<std::string, ws::Address>& operands) {
        ProfileOptions options{warmup, iterations};
        for (const auto& [name, address] : operands)
          options.operands.push_back({name, reinterpret_cast<void*>(address)});
        return profile(plan, options).us;
      },
      Released());
  m.def(
      "preload",
      [](const std::vector<Problem>& problems, const Options& options) {
        Interruptible observer;
        preload(problems, options, observer);
      },
      Released());
  m.def("load_bundle", &load_bundle, "folder"_a, Released(),
        "Makes later calls draw on a folder that `warpsmith export` wrote.");
  m.def("allow_compiling", &allow_compiling, "allowed"_a,
        "While it is off, a call takes the best kernel that is loaded, bundled or cached.");
  m.def("misses", &misses, "How often a plan would have compiled, had that been allowed.");
  m.def(
      "limit_memory",
      [](size_t initial, size_t cap, const Options& options) {
        limit_memory({initial, cap}, options);
      },
      Released());
  m.def("memory_use", [](const Options& options) {
    const MemoryUse use = memory_use(options);
    return std::tuple(use.bytes, use.peak);
  });
}

/// An array that exports DLPack: its address, type code and bits, shape, strides, and device type and number.
auto describe(const nb::ndarray<nb::ro>& array) {
  return std::tuple(reinterpret_cast<ws::Address>(array.data()), int(array.dtype().code), int(array.dtype().bits),
                    List(array.shape_ptr(), array.shape_ptr() + array.ndim()),
                    List(array.stride_ptr(), array.stride_ptr() + array.ndim()), array.device_type(),
                    array.device_id());
}

bool is_writable(nb::handle array) {
  nb::ndarray<> writable;
  return nb::try_cast(array, writable, false);
}

}  // namespace
}  // namespace warpsmith::python

NB_MODULE(_core, m) {  // NOLINT(performance-unnecessary-value-param): nanobind's macro
  using namespace warpsmith;
  nb::set_leak_warnings(false);  // cached plans live for as long as any framework holds the package
  // PyTorch's users catch RuntimeError for a wrong shape, type or device, and NumPy's ValueError.
  const nb::exception<Error> error(m, "Error", PyExc_RuntimeError);
  const nb::exception<DeviceFault> fault(m, "DeviceFault", error);
  const nb::exception<InputError> input(m, "InputError", nb::make_tuple(error, nb::handle(PyExc_ValueError)));
  m.attr("version") = version();
  m.def("add_library_folder", &ws::add_library_folder);
  m.def("describe", &python::describe);
  m.def("pack_weights", &python::pack_arrays);
  m.def("is_writable", &python::is_writable);
  python::bind_problems(m);
  python::bind_types(m);
  python::bind_steps(m);
  python::bind_lowering(m);
  python::bind_plans(m);
  python::bind_tuning(m);
}
