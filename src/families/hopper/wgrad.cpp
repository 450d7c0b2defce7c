// Filter gradients of any channel count, and of groups.
#include "families/hopper/hopper.hpp"
#include "rewrites/split.hpp"

namespace ws::hopper {
namespace {

i64 group_channels(const ImplicitGemm& gemm) { return gemm.taps().extents[3]; }

/// The most groups that fit in a panel, or else the fewest, among the counts that start each bundle on 16 bytes.
i64 bundle_for(const ImplicitGemm& whole, i64 panel) {
  const i64 channels = group_channels(whole);
  i64 best = 0;
  for (i64 bundle = 1; bundle <= std::min(whole.batch, panel); ++bundle) {
    const bool is_aligned = bundle == whole.batch || (bundle * channels % 8 == 0 && bundle * whole.n % 8 == 0);
    if (whole.batch % bundle == 0 && is_aligned && (best == 0 || bundle * channels <= panel)) best = bundle;
  }
  return best == 0 ? whole.batch : best;
}

/// The bundles are its batches. They lie side by side along the image's channels.
ImplicitGemm bundled(ImplicitGemm gemm, i64 bundle) {
  gemm.batch /= bundle;
  gemm.groups = gemm.batch;
  gemm.a.outer.extents[3] *= bundle;
  gemm.b.outer.extents[3] *= bundle;
  gemm.b.batch_stride *= bundle;
  gemm.n *= bundle;
  return gemm;
}

}  // namespace

WgradProduct::WgradProduct(const ImplicitGemm& whole, int panel)
    : whole_(whole),
      panel_(panel),
      bundle_(bundle_for(whole, panel)),
      packing_(pack_for(bundled(whole, bundle_), Load::wgrad, false)) {}

std::vector<int> WgradProduct::panels_for(const ImplicitGemm& whole) {
  if (group_channels(whole) % 64 == 0) return {64};
  std::vector<int> panels;
  i64 fewest = INT64_MAX;
  for (const int panel : {64, 32, 16}) {
    const ImplicitGemm packed = WgradProduct(whole, panel).packing().gemm();
    // A narrower panel is slower to load, so it must spare some rows or columns.
    const i64 sums = round_up<i64>(group_channels(packed), panel) * packed.n * packed.batch;
    if (sums < fewest) panels.push_back(panel);
    fewest = std::min(fewest, sums);
  }
  return panels;
}

ImplicitGemm WgradProduct::padded(ImplicitGemm packed) const {
  const auto& taps = packed.taps().extents;
  packed.m = taps[0] * taps[1] * taps[2] * round_up(taps[3], panel_);
  if (refuse_one_pass()) packed.tensors[0].rows.extents = {1, 1, 1, packed.m};
  return packed;
}

Refusal WgradProduct::refuse_one_pass() const {
  if (bundle_ > 1) return fmt::format("it multiplies {} groups as one", bundle_);
  const i64 channels = round_up(group_channels(packing_.gemm()), panel_);
  if (channels == group_channels(whole_)) return std::nullopt;
  return fmt::format("it takes {} rows for {} channels", channels, group_channels(whole_));
}

Pass WgradProduct::second_pass(i64 slices, Ref partials) const {
  const ImplicitGemm computed = padded(packing_.gemm());
  const auto &wanted = whole_.taps().extents, &loaded = computed.taps().extents;
  const i64 pitch = computed.partial_pitch(), tap = round_up(loaded[3], panel_) * pitch;
  const i64 along_w = loaded[2] == wanted[2] ? tap : packing_.folded_channels() * pitch;
  return ws::second_pass(whole_, slices, partials,
                         {.rows = {wanted, {loaded[1] * loaded[2] * tap, loaded[2] * tap, along_w, pitch}},
                          .bundle = bundle_,
                          .diagonal = bundle_ > 1 ? wanted[3] * pitch + whole_.n * bytes_of(Type::f32) : 0,
                          .matrix_stride = computed.m * pitch,
                          .slice_stride = i64(computed.partial_bytes(1))});
}

}  // namespace ws::hopper
