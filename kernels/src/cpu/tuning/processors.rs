//! What differs between processors and instruction sets.

use crate::cpu::processor::Processor;

/// The tuning of one instruction set on one processor.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    /// The size of one core's second-level cache.
    pub l2_bytes: usize,
    /// Whether kernels with a K group beat widening. Intel's `vdpbf16ps` does half the work of its f32
    /// FMA.
    pub groups_k: bool,
    /// The most rows of an f32 product whose speed is that of reading B.
    pub memory_bound_rows: usize,
    /// How such a product reads an unpacked B.
    pub memory_bound_streams: Streams,
    /// How one with up to a strip of rows does.
    pub few_rows_streams: Streams,
    /// The most columns in a task of either: 256 vectors.
    pub few_rows_nc: usize,
    /// The most panels of a packed B that one row reads side by side. On a Zen 5, four gain 4% over eight.
    pub lone_row_panels: usize,
    /// Recurrent weights of up to this many bytes reach one row sooner if they are not prefetched. On a Zen 5 that gains
    /// 10 to 30%, also from the last cache.
    pub lone_row_cached_bytes: usize,
    /// The most windows for which each tap of a convolution is a product of its own. On a Zen 3 that is 3
    /// times as fast on a 3x3 image, 1.7 times on 7x7 if the weights come from memory, and about as fast on
    /// 14x14. On a Zen 4 it gains about 5% up to 10x10, and on a Skylake it loses up to 25% from 8x8 on.
    pub few_pixels_max: usize,
    /// What taking one value of a Winograd tile to a point, or back, costs in multiply-adds. It was
    /// fitted with [`winograd_costs`](super::winograd_costs).
    pub winograd_tile_cost: f64,
    /// Whether the sliding depthwise kernels take all of a pixel's channels before the next pixel's,
    /// and prefetch both sides. That gains up to 70% on Zen 3 and 130% on Zen 4. On Zen 5, taking a
    /// few lines at a time gains 50%, but for low windows on large images that are prefetched, where it loses 15%.
    pub slides_whole_pixels: bool,
    /// A tensor of up to this many bytes arrives soon enough from the caches that prefetching it only costs instructions: a third
    /// of the time of a transposition. On a Zen 5 that holds for the last cache too, until both sides leave a core's share of it.
    pub near_bytes: usize,
}

/// Rows of a matrix that are read side by side.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Streams {
    pub rows: usize,
    /// How many bytes ahead each is prefetched.
    pub prefetch_distance: usize,
}

impl Tuning {
    /// The size of a block that is to stay in the second-level cache while other data streams past it.
    #[inline]
    pub fn block_bytes(&self) -> usize {
        self.l2_bytes / 2
    }
}

/// Vectors of 8 lanes, and no prefetching to count on.
pub(crate) fn portable(processor: &Processor) -> Tuning {
    let l2_bytes = processor.l2_kib.unwrap_or(512).clamp(256, 2048) * 1024;
    Tuning {
        l2_bytes,
        groups_k: false,
        memory_bound_rows: 4,
        memory_bound_streams: Streams { rows: 8, prefetch_distance: 0 },
        few_rows_streams: Streams { rows: 16, prefetch_distance: 192 },
        few_rows_nc: 2048,
        lone_row_panels: 8,
        lone_row_cached_bytes: l2_bytes,
        few_pixels_max: 14 * 14,
        winograd_tile_cost: 18.0,
        slides_whole_pixels: false,
        near_bytes: l2_bytes / 2,
    }
}

/// AVX2's, which NEON takes too until it has been timed.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(crate) fn eight_lanes(processor: &Processor) -> Tuning {
    Tuning { slides_whole_pixels: true, ..portable(processor) }
}

#[cfg(target_arch = "x86_64")]
pub(crate) fn avx512(processor: &Processor) -> Tuning {
    use crate::cpu::processor::Microarchitecture::{Other, Zen5};
    let is_amd = processor.microarchitecture != Other;
    let is_zen5 = processor.microarchitecture == Zen5;
    let base = portable(processor);
    Tuning {
        groups_k: is_amd || cfg!(feature = "always-pairs"),
        memory_bound_rows: 1,
        memory_bound_streams: Streams { rows: 32, prefetch_distance: 512 },
        few_rows_streams: Streams { rows: 16, prefetch_distance: 1024 },
        few_rows_nc: 4096,
        lone_row_panels: if is_zen5 { 4 } else { base.lone_row_panels },
        lone_row_cached_bytes: if is_zen5 { 32 << 20 } else { base.lone_row_cached_bytes },
        few_pixels_max: if is_amd { 10 * 10 } else { 7 * 7 },
        // Intel's is an estimate: its additions compete with the multiplications, and AMD's do not.
        winograd_tile_cost: if is_amd { 15.0 } else { 20.0 },
        slides_whole_pixels: !is_zen5,
        near_bytes: if is_zen5 { 7 << 20 } else { base.near_bytes },
        ..base
    }
}
