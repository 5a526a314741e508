//! Takes filters to the points, and their gradients back.

use std::ops::Range;

use super::points::{self, FILTER, along_both_axes};
use super::tiles::Spacing;
use crate::conv::dense::Matrix;
use crate::simd::{Backend, Element, Simd, Vector, dispatch};
use crate::{Cpu, LINE, Slice, reach};

/// Panels of 3x3 filters.
#[derive(Clone, Copy)]
pub(super) struct Filters<'a> {
    /// From the first of the panels on.
    pub data: Slice<'a>,
    pub matrix: Matrix,
    pub panels: usize,
    /// Whether taps run backwards, as they do for the gradient of the input.
    pub flipped: bool,
}

impl Filters<'_> {
    /// Evaluates the filters of the read channels `depth` at the six points of one `row`. Each point
    /// gets panels of `depth` in `to`, and the points are `pitch` apart.
    pub fn evaluate(
        &self,
        cpu: Cpu,
        row: usize,
        depth: Range<usize>,
        to: &mut [f32],
        pitch: usize,
    ) {
        match (self.data, self.matrix.has_pairs()) {
            (Slice::F32(data), _) => {
                dispatch!(cpu, simd => self
                    .evaluate_typed::<_, _, false>(simd, data, row, depth, to, pitch))
            }
            (Slice::Bf16(data), false) => {
                dispatch!(cpu, simd => self
                    .evaluate_typed::<_, _, false>(simd, data, row, depth, to, pitch))
            }
            (Slice::Bf16(data), true) => {
                dispatch!(cpu, simd => self
                    .evaluate_typed::<_, _, true>(simd, data, row, depth, to, pitch))
            }
        }
    }

    #[allow(clippy::needless_range_loop)]
    fn evaluate_typed<S: Backend, T: Element, const PAIRS: bool>(
        &self,
        simd: S,
        data: &[T],
        row: usize,
        depth: Range<usize>,
        to: &mut [f32],
        pitch: usize,
    ) {
        let (tap_pitch, flipped, factors) = (self.matrix.reads * LINE, self.flipped, FILTER[row]);
        assert!(depth.end <= self.matrix.reads && (!PAIRS || self.matrix.reads.is_multiple_of(2)));
        for (panel, data) in
            data[..self.panels * 9 * tap_pitch].chunks_exact(9 * tap_pitch).enumerate()
        {
            let taps: [*const T; 9] = std::array::from_fn(|tap| {
                data[if flipped { 8 - tap } else { tap } * tap_pitch..].as_ptr()
            });
            let to = to[panel * depth.len() * LINE..][..reach(6, pitch, depth.len() * LINE)]
                .as_mut_ptr();
            let Range { start, end } = depth;
            simd.enter(
                #[inline(always)]
                move || {
                    for at in (start * LINE..end * LINE).step_by(S::LANES) {
                        macro_rules! load {
                            ($tap:expr) => {
                                match PAIRS {
                                    true => simd.half_of_pairs(
                                        simd.load_f32(
                                            taps[$tap].add(at / 32 * 32 + at % LINE * 2).cast(),
                                        ),
                                        at & LINE > 0,
                                    ),
                                    false => T::load(simd, taps[$tap].add(at)),
                                }
                            };
                        }
                        // SAFETY: each tap has a line for every read channel, and `to` was cut to `depth`.
                        unsafe {
                            let mut line = [simd.zero(); 3];
                            for j in 0..3 {
                                line[j] = match row {
                                    0 => load!(j) * simd.splat(factors[0]),
                                    5 => load!(6 + j),
                                    _ => {
                                        let outer = load!(j).mul_add(
                                            simd.splat(factors[0]),
                                            load!(6 + j) * simd.splat(factors[2]),
                                        );
                                        load!(3 + j).mul_add(simd.splat(factors[1]), outer)
                                    }
                                };
                            }
                            let values = points::taps(simd, line);
                            for j in 0..6 {
                                simd.store_f32(to.add(j * pitch + at - start * LINE), values[j]);
                            }
                        }
                    }
                },
            );
        }
    }
}

/// Makes the gradients of the filters of one panel and `rows` read channels from their `products`,
/// and stores them at `taps`, or adds them there.
pub(super) fn add_gradients(
    cpu: Cpu,
    (products, spacing): (&[f32], Spacing),
    rows: usize,
    taps: [&mut [f32]; 9],
    accumulate: bool,
) {
    let from = products[..reach(36, spacing.point, rows * LINE)].as_ptr();
    let taps = taps.map(|tap| tap[..rows * LINE].as_mut_ptr());
    dispatch!(cpu, simd => simd.enter(
        #[inline(always)]
        move || {
            for at in (0..rows * LINE).step_by(simd.lanes()) {
                // SAFETY: all the slices were cut to these rows.
                unsafe {
                    along_both_axes!(
                        simd,
                        points::tap_gradients,
                        6 => 3,
                        |i, j| simd.load_f32(from.add((i * 6 + j) * spacing.point + at)),
                        |value| {
                            let to = taps[(i * 3 + j) % 9].add(at);
                            simd.store_f32(
                                to,
                                if accumulate { value + simd.load_f32(to) } else { value },
                            )
                        }
                    );
                }
            }
        }
    ));
}
