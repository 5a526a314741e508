//! Softmax and its logarithm along adjacent elements.

use crate::data::of_kind;
use crate::simd::math::LongSum;
use crate::simd::{Backend, Element, Vector, dispatch, math};
use crate::{Cpu, LINE, Resources, Slice, SliceMut};

/// Elements in a task, unless a row is longer.
const TASK_ELEMENTS: usize = 4096;

/// `2 e^x`, which is zero only where `e^x` is too small for a normal number.
#[inline(always)]
fn twice_exp<S: Backend>(simd: S, x: S::V) -> S::V {
    math::scaled_exp::<S, 1>(simd, x)
}

/// Softmax over each of `rows` rows of `len` elements. All tensors have one type.
#[derive(Clone, Copy, Debug)]
pub struct Softmax {
    /// The number of rows.
    pub rows: usize,
    /// Their length.
    pub len: usize,
    /// Whether the result is the logarithm.
    pub log: bool,
}

impl Softmax {
    /// Computes `dst`.
    pub fn forward(
        &self,
        cpu: Cpu,
        src: Slice<'_>,
        dst: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        self.for_each_task(dst, resources, &|start, dst| {
            dispatch!(cpu, simd => of_kind!(src.kind(), T => self.forward_rows(
                simd,
                &T::of(src)[start..],
                T::of_mut(dst)
            )))
        });
    }

    /// Computes `diff_src` from `dst` and its gradient.
    pub fn backward(
        &self,
        cpu: Cpu,
        [dst, diff_dst]: [Slice<'_>; 2],
        diff_src: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        self.for_each_task(diff_src, resources, &|start, diff_src| {
            dispatch!(cpu, simd => of_kind!(dst.kind(), T => {
                self.backward_rows(
                    simd,
                    [dst, diff_dst].map(|data| &T::of(data)[start..]),
                    T::of_mut(diff_src),
                )
            }))
        });
    }

    fn for_each_task(
        &self,
        output: SliceMut<'_>,
        resources: &mut Resources<'_>,
        job: &(dyn Fn(usize, SliceMut<'_>) + Sync),
    ) {
        let (all, size) = (self.rows * self.len, TASK_ELEMENTS.next_multiple_of(self.len.max(1)));
        resources
            .for_each_run(output.head(all), size, [all, 0], &|task, run, _| job(task * size, run));
    }

    fn forward_rows<S: Backend, T: Element>(self, simd: S, src: &[T], dst: &mut [T]) {
        simd.enter(
            #[inline(always)]
            move || {
                let lowest = simd.splat(f32::NEG_INFINITY);
                for (src, dst) in src.chunks_exact(self.len).zip(dst.chunks_exact_mut(self.len)) {
                    let (mut largest, mut lanes) = (lowest, [f32::NEG_INFINITY; LINE]);
                    for src in src.chunks(S::LANES) {
                        largest = largest.at_least(simd.read_or(src, lowest));
                    }
                    simd.write(&mut lanes, largest);
                    let (largest, mut sum) = (
                        simd.splat(lanes.into_iter().fold(f32::NEG_INFINITY, f32::max)),
                        LongSum::new(simd),
                    );
                    for src in src.chunks(S::LANES) {
                        sum.add(twice_exp(simd, simd.read_or(src, lowest) - largest));
                    }
                    let factor = simd.splat(if self.log {
                        (0.5 * sum.total().sum()).ln()
                    } else {
                        sum.total().sum().recip()
                    });
                    for (src, dst) in src.chunks(S::LANES).zip(dst.chunks_mut(S::LANES)) {
                        let shifted = simd.read(src) - largest;
                        simd.write(
                            dst,
                            if self.log {
                                shifted - factor
                            } else {
                                twice_exp(simd, shifted) * factor
                            },
                        );
                    }
                }
            },
        );
    }

    fn backward_rows<S: Backend, T: Element>(
        self,
        simd: S,
        [dst, diff_dst]: [&[T]; 2],
        diff_src: &mut [T],
    ) {
        simd.enter(
            #[inline(always)]
            move || {
                let rows = dst.chunks_exact(self.len).zip(diff_dst.chunks_exact(self.len));
                for ((dst, diff_dst), diff_src) in rows.zip(diff_src.chunks_exact_mut(self.len)) {
                    let (vectors, mut sum) =
                        (dst.chunks(S::LANES).zip(diff_dst.chunks(S::LANES)), LongSum::new(simd));
                    for (y, dy) in vectors.clone() {
                        sum.add(if self.log {
                            simd.read(dy)
                        } else {
                            simd.read(dy) * simd.read(y)
                        });
                    }
                    let sum = simd.splat(sum.total().sum() * if self.log { 0.5 } else { 1.0 });
                    for ((y, dy), dx) in vectors.zip(diff_src.chunks_mut(S::LANES)) {
                        let (y, dy) = (simd.read(y), simd.read(dy));
                        simd.write(
                            dx,
                            if self.log { dy - twice_exp(simd, y) * sum } else { y * (dy - sum) },
                        );
                    }
                }
            },
        );
    }
}
