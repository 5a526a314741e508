//! Copies a few adjacent values from the window of each of some output pixels into dense f32 rows.

use std::ops::Range;

use crate::cpu::hints::prefetch;
use crate::cpu::tuning::WINDOW_CHUNK;
use crate::format::{Axis, Image, LINE, Scalar, Slice};
use crate::ranges::{inside, reach};
use crate::simd::{Access, Backend, Simd, Stored, entry};

/// Values that are adjacent in every window of a convolution.
pub(crate) struct WindowValues<'a> {
    pub input: Slice<'a>,
    pub shape: Image,
    pub axes: &'a [Axis; 3],
    pub depth_tap: usize,
    pub height_tap: usize,
    /// From the window's first element in that row of the input.
    pub offset: usize,
    /// At most [`WINDOW_CHUNK`].
    pub len: usize,
    /// How many elements further each window is prefetched.
    pub prefetch_distance: usize,
}

/// Gives each of the output `pixels` a row of `to` that starts with its values. The rows are
/// [`WINDOW_CHUNK`] apart, and padding becomes zero.
pub(crate) type CopyWindowsFn = fn(&WindowValues<'_>, pixels: Range<usize>, to: &mut [f32]);

pub(super) const fn kernel<S: Backend, T: Stored<S>>() -> CopyWindowsFn {
    entry!(S, copy_windows::<S, T>, values, pixels, to)
}

#[inline(always)]
fn copy_windows<S: Backend, T: Stored<S>>(
    simd: S,
    values: &WindowValues<'_>,
    pixels: Range<usize>,
    mut to: &mut [f32],
) {
    let WindowValues { shape, axes: &[depth, height, width], len, .. } = *values;
    let line = simd.line();
    let input = T::of(values.input);
    let step = width.stride * shape.pitch;
    let first = values.offset as isize - (width.padding * shape.pitch) as isize;
    let unpadded = inside(first, step, width.output, (shape.row_len() + 1).saturating_sub(len));

    let mut w = pixels.start % width.output;
    let mut h = pixels.start / width.output % height.output;
    let mut d = pixels.start / width.output / height.output % depth.output;
    let mut image = pixels.start / width.output / height.output / depth.output;
    let mut pixels_left = pixels.len();
    while pixels_left > 0 {
        let columns = w..width.output.min(w + pixels_left);
        let input_d = depth.position(d, values.depth_tap);
        let input_h = height.position(h, values.height_tap);
        // The windows from `start` to `end` meet no padding.
        let mut row = &input[..0];
        let mut start = w;
        let mut end = w;
        if input_d < depth.input && input_h < height.input {
            let pixel = shape.pixel(image, [input_d, input_h, 0]);
            row = &input[pixel * shape.pitch..][..shape.row_len()];
            start = unpadded.start.max(w).min(columns.end);
            end = unpadded.end.max(start).min(columns.end);
        }
        for column in (w..start).chain(end..columns.end) {
            let to = &mut to[(column - w) * WINDOW_CHUNK..][..len];
            for to in to.chunks_mut(LINE) {
                f32::write(line, to, line.zero());
            }
            let from = first + (column * step) as isize;
            for index in inside(from, 1, len, row.len()) {
                to[index] = Scalar::to_f32(row[index.wrapping_add_signed(from)]);
            }
        }
        if start < end {
            let from = &row[(start * step).wrapping_add_signed(first)..];
            copy_unpadded(
                line,
                from,
                step,
                end - start,
                values,
                &mut to[(start - w) * WINDOW_CHUNK..],
            );
        }
        to = to.get_mut(columns.len() * WINDOW_CHUNK..).unwrap_or_default();
        pixels_left -= columns.len();
        w = 0;
        h += 1;
        if h == height.output {
            h = 0;
            d += 1;
        }
        if d == depth.output {
            d = 0;
            image += 1;
        }
    }
}

/// Copies the `values` of each of `pixels` windows, which are `step` apart.
#[inline(always)]
fn copy_unpadded<L: Simd, T: Access<L>>(
    line: L,
    from: &[T],
    step: usize,
    pixels: usize,
    values: &WindowValues<'_>,
    to: &mut [f32],
) {
    let WindowValues { len, prefetch_distance, .. } = *values;
    let from = from[..reach(pixels, step, len)].as_ptr();
    let to = to[..reach(pixels, WINDOW_CHUNK, len)].as_mut_ptr();
    for pixel in 0..pixels {
        // SAFETY: both slices were cut to `len` values of each of these pixels.
        unsafe {
            let from = from.add(pixel * step);
            let to = to.add(pixel * WINDOW_CHUNK);
            for index in 0..WINDOW_CHUNK / LINE {
                let at = index * LINE;
                if at + LINE <= len {
                    prefetch(from.wrapping_add(at + prefetch_distance));
                    line.store_f32(to.add(at), T::load(line, from.add(at)));
                } else if at < len {
                    let rest = T::load_partial(line, from.add(at), len - at);
                    line.store_f32_partial(to.add(at), len - at, rest);
                }
            }
        }
    }
}
