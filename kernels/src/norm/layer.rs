//! Layer normalization of adjacent elements. A row is in cache after its first reading, so the
//! backward pass finds its statistics again instead of keeping them.

use super::{Affine, Gradients};
use crate::data::{Shared, of_kind};
use crate::parallel::part;
use crate::partials::add_rows;
use crate::simd::math::LongSum;
use crate::simd::{Backend, Element, Vector, dispatch};
use crate::{Cpu, Resources, ScratchSize, Slice, SliceMut};

/// Elements in a task, unless a row is longer.
const TASK_ELEMENTS: usize = 16 * 1024;

/// Normalizes each of `rows` rows of `len` elements.
#[derive(Clone, Copy, Debug)]
pub struct LayerNorm {
    /// The number of rows.
    pub rows: usize,
    /// Their length.
    pub len: usize,
    /// Added to the variance.
    pub epsilon: f32,
}

/// `values` from `at` on, or `absent` if there are none.
#[inline(always)]
fn read_or<S: Backend>(simd: S, values: &[f32], at: usize, absent: f32) -> S::V {
    if values.is_empty() { simd.splat(absent) } else { simd.read(&values[at..]) }
}

impl LayerNorm {
    fn splits(&self) -> usize {
        (self.rows * self.len / TASK_ELEMENTS).min(self.rows / 8).clamp(1, 64)
    }

    /// The scratch that `backward` needs.
    pub fn scratch(&self) -> ScratchSize {
        ScratchSize::default().and_shared::<f32>(2 * self.splits() * self.len)
    }

    /// Computes `dst`.
    pub fn forward(
        &self,
        cpu: Cpu,
        src: Slice<'_>,
        affine: Affine<'_>,
        dst: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        let (all, size) = (self.rows * self.len, TASK_ELEMENTS.next_multiple_of(self.len.max(1)));
        resources.for_each_run(dst.head(all), size, [all / 2, 0], &|task, dst, _| {
            dispatch!(cpu, simd => of_kind!(src.kind(), T => self.forward_rows(
                simd,
                &T::of(src)[task * size..],
                affine,
                T::of_mut(dst)
            )))
        });
    }

    /// Computes `gradients` from the source and the gradient of the destination.
    pub fn backward(
        &self,
        cpu: Cpu,
        inputs: [Slice<'_>; 2],
        scale: &[f32],
        gradients: Gradients<'_>,
        resources: &mut Resources<'_>,
    ) {
        let (resources, splits, len) = (&mut resources.reborrow(), self.splits(), self.len);
        let all = self.rows.checked_mul(len).expect("the elements can be counted");
        let sums = resources.scratch.take::<f32>(2 * splits * len);
        let (wanted, diff_src) = (!gradients.src.as_slice().is_empty(), Shared::new(gradients.src));
        resources.for_each_run(SliceMut::F32(sums), 2 * len, [all, 0], &|split, sums, _| {
            let rows = part(self.rows, splits, split);
            let range = rows.start * len..rows.end * len;
            // SAFETY: each split has rows of its own, whose offsets do not wrap.
            let diff_src = wanted.then(|| unsafe { diff_src.part(range.clone()) });
            dispatch!(cpu, simd => of_kind!(inputs[0].kind(), T => {
                let inputs = inputs.map(|data| &T::of(data)[range.clone()]);
                self.backward_rows(
                    simd,
                    inputs,
                    scale,
                    diff_src.map(T::of_mut).unwrap_or_default(),
                    f32::of_mut(sums),
                )
            }))
        });
        for (start, total) in [(0, gradients.scale), (len, gradients.shift)] {
            total.fill(0.0);
            add_rows(cpu, Slice::F32(&sums[start..]), splits, 2 * len, total);
        }
    }

    /// The mean of `row`, and the reciprocal of its deviation.
    #[inline(always)]
    fn statistics<S: Backend, T: Element>(self, simd: S, row: &[T]) -> (S::V, S::V) {
        let (share, [mut sum, mut rest, mut squares]) =
            (1.0 / self.len as f32, [LongSum::new(simd); 3]);
        for x in row.chunks(S::LANES) {
            sum.add(simd.read(x));
        }
        let mean = simd.splat(sum.total().sum() * share);
        for x in row.chunks(S::LANES) {
            let centred = simd.read_or(x, mean) - mean;
            rest.add(centred);
            squares.add(centred * centred);
        }
        // What rounding took from the mean is put back, or it would be all that a constant row shows.
        let error = rest.total().sum() * share;
        // The cap keeps an infinite sum of squares from becoming NaN.
        let variance = squares.total().sum() * share - (error * error).min(f32::MAX);
        let variance = if variance < 0.0 { 0.0 } else { variance };
        (mean + simd.splat(error), simd.splat((variance + self.epsilon).sqrt().recip()))
    }

    fn forward_rows<S: Backend, T: Element>(
        self,
        simd: S,
        src: &[T],
        affine: Affine<'_>,
        dst: &mut [T],
    ) {
        simd.enter(
            #[inline(always)]
            move || {
                for (src, dst) in src.chunks_exact(self.len).zip(dst.chunks_exact_mut(self.len)) {
                    let (mean, inverse) = self.statistics(simd, src);
                    for at in (0..self.len).step_by(S::LANES) {
                        let normal = (simd.read(&src[at..]) - mean) * inverse;
                        simd.write(
                            &mut dst[at..],
                            normal.mul_add(
                                read_or(simd, affine.scale, at, 1.0),
                                read_or(simd, affine.shift, at, 0.0),
                            ),
                        );
                    }
                }
            },
        );
    }

    /// `sums` gets the gradient of the scale, and then that of the shift.
    fn backward_rows<S: Backend, T: Element>(
        self,
        simd: S,
        [src, diff_dst]: [&[T]; 2],
        scale: &[f32],
        diff_src: &mut [T],
        sums: &mut [f32],
    ) {
        sums.fill(0.0);
        let ((diff_scale, diff_shift), mut outputs) =
            (sums.split_at_mut(self.len), diff_src.chunks_exact_mut(self.len));
        simd.enter(
            #[inline(always)]
            move || {
                for (src, diff_dst) in
                    src.chunks_exact(self.len).zip(diff_dst.chunks_exact(self.len))
                {
                    let ((mean, inverse), mut sum, mut products) =
                        (self.statistics(simd, src), LongSum::new(simd), LongSum::new(simd));
                    for at in (0..self.len).step_by(S::LANES) {
                        let (normal, dy) = (
                            (simd.read_or(&src[at..], mean) - mean) * inverse,
                            simd.read(&diff_dst[at..]),
                        );
                        let (g, diff_scale, diff_shift) = (
                            dy * read_or(simd, scale, at, 1.0),
                            &mut diff_scale[at..],
                            &mut diff_shift[at..],
                        );
                        sum.add(g);
                        products.add(g * normal);
                        simd.write(diff_scale, dy.mul_add(normal, simd.read(diff_scale)));
                        simd.write(diff_shift, dy + simd.read(diff_shift));
                    }
                    let Some(diff_src) = outputs.next() else { continue };
                    let (offset, slope) = (
                        simd.splat(-sum.total().sum() / self.len as f32),
                        simd.splat(-products.total().sum() / self.len as f32),
                    );
                    for at in (0..self.len).step_by(S::LANES) {
                        let normal = (simd.read(&src[at..]) - mean) * inverse;
                        let g = simd
                            .read(&diff_dst[at..])
                            .mul_add(read_or(simd, scale, at, 1.0), normal.mul_add(slope, offset));
                        simd.write(&mut diff_src[at..], g * inverse);
                    }
                }
            },
        );
    }
}
