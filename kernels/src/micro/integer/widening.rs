//! f32 activations times weights of i8, in panels `[k][PANEL_VECTORS vectors]`.

use crate::cpu::hints::{prefetch_far, prefetch_stream};
use crate::format::LINE;
use crate::simd::{Access, Simd, Vector, entry};

/// The width of a panel.
pub(crate) const PANEL_VECTORS: usize = 4;

/// The most rows of any tile.
pub(crate) const MAX_ROWS: usize = 6;

/// How many groups ahead the scales are prefetched.
const SCALES_AHEAD: usize = 4;

/// For each of the tile's rows `i`, and each column `j` of a panel, adds
/// `Σ_groups scales[group][j] * Σ_k a[i][k] * b[k][j]` to `sums[i][j]`.
pub(crate) struct FewRows {
    pub a: *const f32,
    pub a_pitch: usize,
    pub b: *const i8,
    pub groups: usize,
    /// The steps along K in a group.
    pub group_len: usize,
    pub scales: *const f32,
    pub scales_pitch: usize,
    pub sums: *mut f32,
    pub sums_pitch: usize,
}

/// Turns the rows `from` of a panel into `(value - zero point) * scale`, in f32 panels of 16 columns.
pub(crate) type DequantizeFn =
    fn(from: &[u8], zero_points: &[f32], scales: &[f32], to: &mut [f32], panel_stride: usize);

pub(crate) struct Kernels {
    /// For 1, 2 and more rows. They need memory that is valid for all that the argument describes.
    pub few_rows: &'static [unsafe fn(&FewRows)],
    pub dequantize: DequantizeFn,
}

impl Kernels {
    pub const fn new<S: Simd>() -> Kernels
    where
        i8: Access<S>,
    {
        macro_rules! tiles {
            ($($rows:literal)+) => { &[$(entry!(unsafe S, multiply::<S, $rows>, tile)),+] };
        }
        Kernels {
            few_rows: const { if S::REGISTERS >= 32 { tiles!(1 2 3 4 5 6) } else { tiles!(1 2 3) } },
            dequantize: entry!(S, dequantize::<S>, from, zero_points, scales, to, panel_stride),
        }
    }
}

#[inline(always)]
unsafe fn multiply<S: Simd, const MR: usize>(simd: S, tile: &FewRows)
where
    i8: Access<S>,
{
    let FewRows { mut a, a_pitch, mut b, group_len, .. } = *tile;
    for group in 0..tile.groups {
        let mut sums = [[simd.zero(); PANEL_VECTORS]; MR];
        // SAFETY: the caller grants all that the tile describes.
        unsafe {
            for line in (0..PANEL_VECTORS * S::LANES).step_by(LINE) {
                prefetch_far(
                    tile.scales.wrapping_add((group + SCALES_AHEAD) * tile.scales_pitch + line),
                );
            }
            for _ in 0..group_len {
                prefetch_stream(b, PANEL_VECTORS * S::LANES);
                for v in 0..PANEL_VECTORS {
                    let weights = i8::load(simd, b.add(v * S::LANES));
                    for i in 0..MR {
                        sums[i][v] = simd.splat(*a.add(i * a_pitch)).mul_add(weights, sums[i][v]);
                    }
                }
                a = a.add(1);
                b = b.add(PANEL_VECTORS * S::LANES);
            }
            for v in 0..PANEL_VECTORS {
                let scale =
                    simd.load_f32(tile.scales.add(group * tile.scales_pitch + v * S::LANES));
                for i in 0..MR {
                    let total = tile.sums.add(i * tile.sums_pitch + v * S::LANES);
                    simd.store_f32(total, sums[i][v].mul_add(scale, simd.load_f32(total)));
                }
            }
        }
    }
}

#[inline(always)]
fn dequantize<S: Simd>(
    simd: S,
    from: &[u8],
    zero_points: &[f32],
    scales: &[f32],
    to: &mut [f32],
    panel_stride: usize,
) where
    i8: Access<S>,
{
    let width = PANEL_VECTORS * S::LANES;
    let rows = from.len() / width;
    let to = to[..(width / LINE - 1).saturating_mul(panel_stride).saturating_add(rows * LINE)]
        .as_mut_ptr();
    let mut factors = [simd.zero(); PANEL_VECTORS];
    let mut zeros = [simd.zero(); PANEL_VECTORS];
    for v in 0..PANEL_VECTORS {
        factors[v] = f32::read(simd, &scales[v * S::LANES..]);
        zeros[v] = f32::read(simd, &zero_points[v * S::LANES..]);
    }
    for row in 0..rows {
        // SAFETY: `from` has the row, and `to` was cut to the panels.
        unsafe {
            let from = from.as_ptr().add(row * width);
            prefetch_stream(from, width);
            for v in 0..PANEL_VECTORS {
                let column = v * S::LANES;
                let value = (i8::load(simd, from.add(column).cast()) - zeros[v]) * factors[v];
                simd.store_f32(
                    to.add(column / LINE * panel_stride + row * LINE + column % LINE),
                    value,
                );
            }
        }
    }
}
