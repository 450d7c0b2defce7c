// The leading fields of the few structs of XLA's C interface that the handler reads. That interface only appends
// fields, so declaring them here spares every build from installing jaxlib. A test holds them to its header.
#pragma once
#include <cstddef>
#include <cstdint>

namespace warpsmith::xla {

struct Extension {
  size_t size;
  int type;
  Extension* next;
};

struct Head {
  size_t size = 0;
  Extension* extension = nullptr;
};

struct Version {
  Head head;
  int major, minor;
};

struct Metadata {
  size_t size;
  Version version;
  std::uint32_t traits;
};

struct MetadataQuery {
  static constexpr int kType = 1;
  Extension base;
  Metadata* metadata;
};

struct Buffer {
  Head head;
  int type;
  void* data;
};

struct Buffers {
  Head head;
  std::int64_t count;
  int* kinds;
  Buffer** items;
};

struct Text {
  const char* start;
  size_t length;
};

struct Attributes {
  Head head;
  std::int64_t count;
  int* kinds;
  Text** names;
  Text** values;
};

struct NewError {
  static constexpr int kInternal = 13;
  Head head;
  const char* message;
  int code;
};

struct StreamQuery {
  Head head;
  void* context;
  void* stream;
};

struct Api {
  Head head;
  Version version;
  void* internal;
  void* (*new_error)(NewError*);
  void* unused[3];
  void* (*get_stream)(StreamQuery*);
};

struct Call {
  Head head;
  const Api* api;
  void* context;
  int stage;
  Buffers arguments, results;
  Attributes attributes;
};

}  // namespace warpsmith::xla
