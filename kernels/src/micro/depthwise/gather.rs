//! Copies a line of channels from each of some pixels into a dense f32 patch.

use crate::cpu::tuning::MAX_PATCH_PLANES;
use crate::format::{ColumnBlocks, LINE, Slice};
use crate::ranges::reach;
use crate::runtime::Plain;
use crate::simd::{Access, Backend, Simd, Stored, Vector, entry};

/// Pixels of one row that go to adjacent lines.
#[derive(Clone, Copy)]
pub(crate) struct PixelRun {
    /// Where the first pixel is in the source.
    pub from: usize,
    /// Where its line is in the patch.
    pub to: usize,
    pub count: usize,
}

// SAFETY: three integers.
unsafe impl Plain for PixelRun {}

/// The copies that fill a patch.
#[derive(Clone, Copy)]
pub(crate) struct Gather<'a> {
    pub runs: &'a [PixelRun],
    /// The distance between the pixels of a run.
    pub pitch: usize,
    /// The distance between the patch's planes.
    pub plane_pitch: usize,
    /// Those of the source's channels. What one vector reads must lie in a block.
    pub blocks: ColumnBlocks,
}

pub(crate) struct Kernels {
    /// Copies the first `lanes` channels of each pixel as they are, and zeroes the other lanes.
    pub adjacent: fn(&Gather<'_>, from: Slice<'_>, lanes: usize, to: &mut [f32]),
    /// Gives lane `l` of plane `j` channel `sources[l] + j`. The sources never decrease.
    pub spread: SpreadFn,
}

type SpreadFn =
    fn(&Gather<'_>, from: Slice<'_>, sources: &[usize; LINE], planes: usize, to: &mut [f32]);

impl Kernels {
    pub const fn new<S: Backend, T: Stored<S>>() -> Kernels {
        Kernels {
            adjacent: entry!(S, adjacent::<S, T>, gather, from, lanes, to),
            spread: entry!(S, spread::<S, T>, gather, from, sources, planes, to),
        }
    }
}

#[inline(always)]
fn adjacent<S: Backend, T: Stored<S>>(
    simd: S,
    &Gather { runs, pitch, blocks, .. }: &Gather<'_>,
    from: Slice<'_>,
    lanes: usize,
    to: &mut [f32],
) {
    let line = simd.line();
    let from = T::of(from);
    let half = blocks.offset(S::LANES);
    for run in runs {
        if S::LANES < LINE && half != S::LANES && lanes > S::LANES {
            let from = &from[run.from..];
            for (pixel, to) in to[run.to..].chunks_exact_mut(LINE).take(run.count).enumerate() {
                let from = &from[pixel * pitch..];
                let (low, high) = to.split_at_mut(S::LANES);
                f32::write(simd, low, T::read(simd, from));
                f32::write(simd, high, T::read(simd, &from[half..][..lanes - S::LANES]));
            }
            continue;
        }
        let from = from[run.from..][..reach(run.count, pitch, lanes)].as_ptr();
        let to = to[run.to..][..run.count.saturating_mul(LINE)].as_mut_ptr();
        // SAFETY: `from` was cut to `lanes` of each pixel, and `to` to a line for each.
        unsafe {
            if lanes >= LINE {
                for pixel in 0..run.count {
                    line.store_f32(to.add(pixel * LINE), T::load(line, from.add(pixel * pitch)));
                }
            } else {
                for pixel in 0..run.count {
                    let value = T::load_partial(line, from.add(pixel * pitch), lanes);
                    line.store_f32(to.add(pixel * LINE), value);
                }
            }
        }
    }
}

/// Where each lane of one plane comes from.
#[derive(Clone, Copy)]
struct Shuffle {
    /// Which of the vectors that follow the first source has it.
    vectors: [f32; LINE],
    /// Its lane there.
    lanes: [u32; LINE],
}

#[inline(never)]
fn shuffles(sources: &[usize], planes: usize) -> [Shuffle; MAX_PATCH_PLANES] {
    let shift = sources.len().ilog2();
    let mut shuffles = [Shuffle { vectors: [0.0; LINE], lanes: [0; LINE] }; MAX_PATCH_PLANES];
    for (plane, shuffle) in shuffles[..planes].iter_mut().enumerate() {
        for (lane, source) in sources.iter().enumerate() {
            let distance = (source - sources[0] + plane) as u32;
            shuffle.vectors[lane] = (distance >> shift) as f32;
            shuffle.lanes[lane] = distance & ((1 << shift) - 1);
        }
    }
    shuffles
}

#[inline(always)]
fn spread<S: Backend, T: Stored<S>>(
    simd: S,
    gather: &Gather<'_>,
    from: Slice<'_>,
    sources: &[usize; LINE],
    planes: usize,
    to: &mut [f32],
) {
    let Gather { runs, pitch, plane_pitch, blocks } = *gather;
    for (vector, sources) in sources.chunks_exact(S::LANES).enumerate() {
        let from = &T::of(from)[blocks.offset(sources[0])..];
        let source_vectors = (sources[S::LANES - 1] + planes - sources[0]).div_ceil(S::LANES);
        let is_common = source_vectors == 1 && matches!(planes, 1 | 2 | 4 | 8);
        let shuffles = shuffles(sources, planes);
        for run in runs {
            let from = &from[run.from..];
            let len = reach(planes, plane_pitch, reach(run.count, LINE, S::LANES));
            let to = to[run.to + vector * S::LANES..][..len].as_mut_ptr();
            if is_common && reach(run.count, pitch, S::LANES) <= from.len() {
                // SAFETY: there is a vector at each pixel, and `to` is as below.
                unsafe {
                    let from = from.as_ptr();
                    match planes {
                        1 => {
                            from_one_vector::<S, T, 1>(simd, gather, from, run.count, &shuffles, to)
                        }
                        2 => {
                            from_one_vector::<S, T, 2>(simd, gather, from, run.count, &shuffles, to)
                        }
                        4 => {
                            from_one_vector::<S, T, 4>(simd, gather, from, run.count, &shuffles, to)
                        }
                        _ => {
                            from_one_vector::<S, T, 8>(simd, gather, from, run.count, &shuffles, to)
                        }
                    }
                }
                continue;
            }
            for pixel in 0..run.count {
                let from = &from[pixel * pitch..];
                let first = T::read(simd, from);
                for (plane, shuffle) in shuffles[..planes].iter().enumerate() {
                    let mut value = simd.permute(first, &shuffle.lanes);
                    for index in 1..source_vectors {
                        let later =
                            simd.permute(T::read(simd, &from[index * S::LANES..]), &shuffle.lanes);
                        let owners = f32::read(simd, &shuffle.vectors);
                        value = owners.if_less(simd.splat(index as f32), value, later);
                    }
                    // SAFETY: `to` was cut to a vector for each pixel of each plane.
                    unsafe { simd.store_f32(to.add(plane * plane_pitch + pixel * LINE), value) };
                }
            }
        }
    }
}

/// The common case of [`spread`]. Its shuffles stay in registers.
#[inline(always)]
unsafe fn from_one_vector<S: Backend, T: Access<S>, const PLANES: usize>(
    simd: S,
    &Gather { pitch, plane_pitch, .. }: &Gather<'_>,
    from: *const T,
    pixels: usize,
    shuffles: &[Shuffle],
    to: *mut f32,
) {
    let mut lanes = [[0; LINE]; PLANES];
    for plane in 0..PLANES {
        lanes[plane] = shuffles[plane].lanes;
    }
    for pixel in 0..pixels {
        // SAFETY: the caller grants a vector at each pixel, on both sides and in every plane.
        unsafe {
            let source = T::load(simd, from.add(pixel * pitch));
            for plane in 0..PLANES {
                let value = simd.permute(source, &lanes[plane]);
                simd.store_f32(to.add(plane * plane_pitch + pixel * LINE), value);
            }
        }
    }
}
