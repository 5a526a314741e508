//! The forward pass.
//!
//! The windows of a row that meet no padding along the width share one list of taps. With up to a line of channels,
//! they are reduced in two steps whose vectors cross pixels: first down their columns, and then along the row.

use std::ops::Range;

use super::{Pooling, Taps, share};
use crate::cpu::tuning::{POOL_FLAT_ELEMENTS, POOL_FLAT_MAX_TAPS, POOL_LISTED_TAPS};
use crate::format::{Axis, LINE, Slice, SliceMut};
use crate::micro::math::{self, LongSum};
use crate::ranges::{blocks, inside, reach};
use crate::simd::{Access, Backend, Simd, Stored, Vector};

/// The inputs of a row of outputs.
struct Rows<'a, T> {
    problem: &'a Pooling,
    image: &'a [T],
    depths: Taps,
    heights: Taps,
}

impl<T> Rows<'_, T> {
    /// From the start of one of the rows on.
    #[inline(always)]
    fn get(&self, kd: usize, kh: usize) -> &[T] {
        let input = self.problem.src();
        &self.image[input.pixel(0, [self.depths.at(kd), self.heights.at(kh), 0]) * input.channels..]
    }
}

#[inline(always)]
pub(super) fn forward<S: Backend, T: Stored<S>>(
    simd: S,
    problem: &Pooling,
    src: Slice<'_>,
    first_row: usize,
    dst: SliceMut<'_>,
) {
    let Pooling { channels, axes: [depth, height, width], .. } = *problem;
    let input = problem.src();
    let flat = flat_outputs(problem);
    let listed = listed_outputs(problem);
    let alike = if flat.is_empty() { &listed } else { &flat };
    let mut buffers = (!flat.is_empty()).then_some([[0.0; POOL_FLAT_ELEMENTS + LINE]; 2]);
    for (index, dst) in T::of_mut(dst).chunks_exact_mut(problem.dst().row_len()).enumerate() {
        let plane = (first_row + index) / height.axis.output;
        let rows = Rows {
            problem,
            image: &T::of(src)[input.pixel(plane / depth.axis.output, [0; 3]) * channels..],
            depths: depth.taps(plane % depth.axis.output),
            heights: height.taps((first_row + index) % height.axis.output),
        };
        for outputs in [0..alike.start, alike.end..width.axis.output] {
            for w in outputs {
                reduce_window(simd, &rows, width.taps(w), &mut dst[w * channels..][..channels]);
            }
        }
        if let Some(buffers) = &mut buffers {
            reduce_flat(simd, &rows, flat.clone(), buffers, dst);
        } else if !listed.is_empty() {
            reduce_listed(simd, &rows, listed.clone(), dst);
        }
    }
}

#[inline(always)]
fn reduce_window<S: Simd, T: Access<S>>(simd: S, rows: &Rows<'_, T>, columns: Taps, dst: &mut [T]) {
    let scale = share(rows.depths, rows.heights, columns);
    let mut channel = 0;
    while channel + 2 * S::LANES < dst.len() {
        reduce_vectors::<S, T, 4>(simd, rows, columns, scale, channel, dst);
        channel += 4 * S::LANES;
    }
    while channel < dst.len() {
        reduce_vectors::<S, T, 1>(simd, rows, columns, scale, channel, dst);
        channel += S::LANES;
    }
}

/// Reduces `N` vectors of a window, from `channel` on. A lone one may be partial, and others overlap.
#[inline(always)]
fn reduce_vectors<S: Simd, T: Access<S>, const N: usize>(
    simd: S,
    rows: &Rows<'_, T>,
    columns: Taps,
    scale: f32,
    channel: usize,
    dst: &mut [T],
) {
    let Pooling { channels, max, .. } = *rows.problem;
    let channels = if N > 1 { channels.max(S::LANES) } else { channels };
    let last = if N > 1 { channels - S::LANES } else { channel };
    let starts: [usize; N] = std::array::from_fn(|i| last.min(channel + i * S::LANES));
    let mut maxima = [simd.splat(f32::NEG_INFINITY); N];
    let mut sums = [LongSum::new(simd); N];
    for kd in 0..rows.depths.count {
        for kh in 0..rows.heights.count {
            let row = rows.get(kd, kh);
            let pixel = |kw: usize| {
                let pixel = &row[columns.at(kw) * channels..];
                if N > 1 { &pixel[..channels] } else { pixel }
            };
            if max {
                for pixel in (0..columns.count).map(pixel) {
                    for i in 0..N {
                        maxima[i] = math::max(maxima[i], T::read(simd, &pixel[starts[i]..]));
                    }
                }
                continue;
            }
            for part in blocks(0..columns.count, POOL_FLAT_MAX_TAPS) {
                let mut parts = [simd.zero(); N];
                for pixel in part.map(pixel) {
                    for i in 0..N {
                        parts[i] = parts[i] + T::read(simd, &pixel[starts[i]..]);
                    }
                }
                for i in 0..N {
                    sums[i].add(parts[i]);
                }
            }
        }
    }
    for i in 0..N {
        let value = if max { maxima[i] } else { sums[i].total() * simd.splat(scale) };
        T::write(simd, &mut dst[starts[i]..], value);
    }
}

/// The outputs of a row whose windows meet no padding along it, unless they are very few.
fn unpadded_outputs(
    Axis { input, output, kernel, stride, dilation, padding }: Axis,
) -> Range<usize> {
    let starts = (input + 1).saturating_sub(reach(kernel, dilation, 1));
    let unpadded = inside(-(padding as isize), stride, output, starts);
    if unpadded.len() < 4 { 0..0 } else { unpadded }
}

/// The outputs of a row that are best reduced from one list of taps.
fn listed_outputs(problem: &Pooling) -> Range<usize> {
    let taps = problem.axes.iter().fold(1usize, |taps, axis| taps.saturating_mul(axis.axis.kernel));
    let suits = problem.channels > LINE
        && taps <= POOL_LISTED_TAPS
        && problem.axes.iter().all(|axis| !axis.adaptive);
    if suits { unpadded_outputs(problem.axes[2].axis) } else { 0..0 }
}

#[inline(always)]
fn reduce_listed<S: Simd, T: Access<S>>(
    simd: S,
    rows: &Rows<'_, T>,
    outputs: Range<usize>,
    dst: &mut [T],
) {
    let Pooling { channels, axes: [_, _, width], max, .. } = *rows.problem;
    let columns = width.taps(outputs.start);
    let step = width.axis.stride * channels;
    let len = reach(outputs.len(), step, channels);
    let mut taps = [std::ptr::null(); POOL_LISTED_TAPS];
    let mut count = 0;
    for kd in 0..rows.depths.count {
        for kh in 0..rows.heights.count {
            for kw in 0..columns.count {
                taps[count] = rows.get(kd, kh)[columns.at(kw) * channels..][..len].as_ptr();
                count += 1;
            }
        }
    }
    let identity = simd.splat(if max { f32::NEG_INFINITY } else { 0.0 });
    let scale = simd.splat(if max { 1.0 } else { share(rows.depths, rows.heights, columns) });
    assert!(channels >= S::LANES);
    let pixels = dst[outputs.start * channels..outputs.end * channels].chunks_exact_mut(channels);
    for (index, dst) in pixels.enumerate() {
        let mut channel = 0;
        while channel < channels {
            // The last vectors overlap.
            let starts: [usize; 4] =
                std::array::from_fn(|i| (channel + i * S::LANES).min(channels - S::LANES));
            let mut results = [identity; 4];
            for tap in &taps[..count] {
                for i in 0..4 {
                    // SAFETY: each tap's slice was cut to these channels of every window.
                    let value = unsafe { T::load(simd, tap.add(index * step + starts[i])) };
                    results[i] = combine(max, results[i], value);
                }
            }
            for i in 0..4 {
                // SAFETY: a vector that ends within the pixel's channels.
                unsafe { T::store(simd, dst.as_mut_ptr().add(starts[i]), results[i] * scale) };
            }
            channel += 4 * S::LANES;
        }
    }
}

/// The outputs of a row that are best reduced in two steps.
pub(super) fn flat_outputs(problem: &Pooling) -> Range<usize> {
    let Axis { kernel, dilation, .. } = problem.axes[2].axis;
    let span = reach(kernel, dilation, 1);
    let is_small =
        problem.axes.iter().all(|axis| !axis.adaptive && axis.axis.kernel <= POOL_FLAT_MAX_TAPS);
    if problem.channels > LINE
        || !is_small
        || span.saturating_mul(2 * problem.channels) > POOL_FLAT_ELEMENTS
    {
        return 0..0;
    }
    unpadded_outputs(problem.axes[2].axis)
}

#[inline(always)]
fn combine<V: Vector>(max: bool, a: V, b: V) -> V {
    if max { math::max(a, b) } else { a + b }
}

#[inline(always)]
fn reduce_flat<S: Backend, T: Access<S>>(
    simd: S,
    rows: &Rows<'_, T>,
    outputs: Range<usize>,
    [columns, reduced]: &mut [[f32; POOL_FLAT_ELEMENTS + LINE]; 2],
    dst: &mut [T],
) {
    let Pooling { channels, axes: [_, _, width], max, .. } = *rows.problem;
    let Axis { kernel, stride, dilation, .. } = width.axis;
    let span = reach(kernel, dilation, 1);
    let identity = if max { f32::NEG_INFINITY } else { 0.0 };
    let scale = if max { 1.0 } else { share(rows.depths, rows.heights, width.taps(outputs.start)) };
    let windows = Windows::new(S::LANES, rows.problem, scale);
    for outputs in blocks(outputs, (POOL_FLAT_ELEMENTS / channels - span) / stride + 1) {
        let first = width.taps(outputs.start).first * channels;
        let len = reach(outputs.len(), stride, span) * channels;
        let sums = &mut columns[..len.next_multiple_of(S::LANES)];
        sums.fill(identity);
        for kd in 0..rows.depths.count {
            for kh in 0..rows.heights.count {
                let from = &rows.get(kd, kh)[first..][..len];
                let vectors = from.chunks_exact(S::LANES);
                let last = (!vectors.remainder().is_empty()).then(|| vectors.remainder());
                for (to, from) in sums.chunks_exact_mut(S::LANES).zip(vectors) {
                    f32::write(simd, to, combine(max, f32::read(simd, to), T::read(simd, from)));
                }
                if let Some(from) = last {
                    let to = &mut sums[len - from.len()..];
                    f32::write(simd, to, combine(max, f32::read(simd, to), T::read(simd, from)));
                }
            }
        }
        windows.reduce(simd, columns, outputs.len(), reduced);
        let dst = &mut dst[outputs.start * channels..outputs.end * channels];
        for (dst, results) in dst.chunks_mut(S::LANES).zip(reduced.chunks_exact(S::LANES)) {
            T::write(simd, dst, f32::read(simd, results));
        }
    }
}

/// Windows along a row of columns that are reduced already.
struct Windows {
    max: bool,
    taps: usize,
    tap_step: usize,
    scale: f32,
    /// How many a step reduces: those that start in its first vector and fit there, or else one.
    per_step: usize,
    from_step: usize,
    to_step: usize,
    /// The lanes that have their results. Those between the strides are dropped.
    kept: [u32; LINE],
}

impl Windows {
    #[inline(always)]
    fn new(lanes: usize, problem: &Pooling, scale: f32) -> Windows {
        let Pooling { channels, axes: [_, _, width], max, .. } = *problem;
        let Axis { kernel: taps, stride, dilation, .. } = width.axis;
        let per_step = lanes.saturating_sub(channels) / (stride * channels) + 1;
        let mut kept = [0; LINE];
        for (window, kept) in kept[..per_step * channels].chunks_exact_mut(channels).enumerate() {
            kept.iter_mut()
                .zip((window * stride * channels) as u32..)
                .for_each(|(to, lane)| *to = lane);
        }
        let to_step = per_step * channels;
        Windows {
            max,
            taps,
            tap_step: dilation * channels,
            scale,
            per_step,
            from_step: stride * to_step,
            to_step,
            kept,
        }
    }

    /// Reduces `count` windows. Each step overwrites the excess of the one before.
    #[inline(always)]
    fn reduce<S: Backend>(&self, simd: S, from: &[f32], count: usize, to: &mut [f32]) {
        let steps = count.div_ceil(self.per_step);
        let vectors = self.to_step.div_ceil(S::LANES);
        let last_tap = reach(self.taps, self.tap_step, vectors * S::LANES);
        let from = from[..reach(steps, self.from_step, last_tap)].as_ptr();
        let to = to[..reach(steps, self.to_step, vectors * S::LANES)].as_mut_ptr();
        // The later vectors of a window go first, as the excess of the last would overwrite the next one.
        for vector in (0..vectors).rev() {
            for step in 0..steps {
                // SAFETY: both slices were cut to these vectors.
                unsafe {
                    let from = from.add(step * self.from_step + vector * S::LANES);
                    let mut value = simd.load_f32(from);
                    for tap in 1..self.taps {
                        value =
                            combine(self.max, value, simd.load_f32(from.add(tap * self.tap_step)));
                    }
                    let value = simd.permute(value * simd.splat(self.scale), &self.kept);
                    simd.store_f32(to.add(step * self.to_step + vector * S::LANES), value);
                }
            }
        }
    }
}
