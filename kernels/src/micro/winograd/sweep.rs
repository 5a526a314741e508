//! Applies a transform along one axis, at many places. Two sweeps transform a row of tiles.
//!
//! ```text
//! for each turn of two loops, for each vector of channels:
//!     load the FROM values of a transform; apply it; store its TO results
//! ```

use std::ops::Range;

use super::points::{Combine, Evaluate, Inputs, Transform};
use super::scheme::{PerScheme, per_scheme};
use crate::cpu::hints::{opaque, prefetch};
use crate::format::{DataType, Element, LINE, Slice};
use crate::micro::activation::Clip;
use crate::micro::copy::Loop;
use crate::ranges::reach;
use crate::simd::{Access, Simd, entry};

/// The distances between the values that one transform reads, and between those that it writes.
#[derive(Clone, Copy)]
pub(crate) struct Pitches {
    pub from: usize,
    pub to: usize,
}

/// What happens to results that leave the points.
#[derive(Clone, Copy)]
pub(crate) enum Finish<'a> {
    Store,
    Add,
    /// The bias has whole lines. Each turn of the outer loop has its next channels.
    AddBias(&'a [f32], Option<Clip>),
}

/// Exactly `channels` are read. Whole vectors are written, with zeros after the last channel.
#[derive(Clone)]
pub(crate) struct Sweep<'a> {
    pub outer: Loop,
    pub inner: Loop,
    pub channels: usize,
    /// The distance from 16 channels to the next 16, in the destination.
    pub line: usize,
    pub pitches: Pitches,
    /// The values that are read. The source starts at the first of them, and the others are zero.
    pub read: Range<usize>,
    /// How many results are written.
    pub written: usize,
    pub finish: Finish<'a>,
    /// How many bytes ahead the source is prefetched, if it is.
    pub prefetch_distance: Option<usize>,
}

/// One transform, from one type.
#[derive(Clone, Copy)]
pub(crate) struct SweepKernel {
    dtype: DataType,
    lanes: usize,
    run: unsafe fn(&Sweep<'_>, from: *const u8, to: *mut f32),
}

impl SweepKernel {
    const fn new<
        S: Simd,
        T: Access<S> + Element,
        X: Transform,
        const FROM: usize,
        const TO: usize,
    >() -> Self {
        SweepKernel {
            dtype: T::DTYPE,
            lanes: S::LANES,
            run: entry!(unsafe S, sweep::<S, T, X, FROM, TO>, job, from, to),
        }
    }

    /// `channels`, rounded up to whole vectors.
    #[inline]
    pub fn padded(&self, channels: usize) -> usize {
        (channels + self.lanes - 1) & !(self.lanes - 1)
    }

    #[inline]
    pub fn run(&self, sweep: &Sweep<'_>, from: Slice<'_>, to: &mut [f32]) {
        // SAFETY: `to` is borrowed exclusively, and cut to the sweep's reach.
        unsafe { self.run_into(sweep, from, |len| to[..len].as_mut_ptr()) }
    }

    /// # Safety
    /// Given how far the sweep reaches, `to` must return memory of that length, in which the elements
    /// that are written are the caller's.
    #[inline]
    pub unsafe fn run_into(
        &self,
        sweep: &Sweep<'_>,
        from: Slice<'_>,
        to: impl FnOnce(usize) -> *mut f32,
    ) {
        let Sweep { outer, inner, channels, pitches, .. } = *sweep;
        if outer.count == 0 || inner.count == 0 || channels == 0 || sweep.written == 0 {
            return;
        }
        let read = reach(sweep.read.len(), pitches.from, channels);
        let read = reach(outer.count, outer.from, reach(inner.count, inner.from, read));
        assert!(from.dtype() == self.dtype && read <= from.len() && sweep.line >= LINE);
        let padded = self.padded(channels);
        if let Finish::AddBias(bias, _) = sweep.finish {
            assert!(reach(outer.count, channels, padded) <= bias.len());
        }
        let written = reach(padded.div_ceil(LINE), sweep.line, (padded - 1) % LINE + 1);
        let written = reach(sweep.written, pitches.to, written);
        let to = to(reach(outer.count, outer.to, reach(inner.count, inner.to, written)));
        // SAFETY: both sides hold all that the sweep reaches.
        unsafe { (self.run)(sweep, from.address(0), to) }
    }
}

/// The transforms that read one type.
pub(crate) struct ToPoints {
    pub inputs: PerScheme<SweepKernel>,
    pub output_gradients: PerScheme<SweepKernel>,
}

impl ToPoints {
    pub const fn new<S: Simd, T: Access<S> + Element>() -> ToPoints {
        ToPoints {
            inputs: per_scheme!(|_M, _R, N| SweepKernel::new::<S, T, Inputs, N, N>()),
            output_gradients: per_scheme!(
                |M, _R, N| SweepKernel::new::<S, T, Evaluate<false>, M, N>()
            ),
        }
    }
}

/// The transforms of the products. Only these obey [`Sweep::finish`].
pub(crate) struct FromPoints {
    pub outputs: PerScheme<SweepKernel>,
    pub tap_gradients: PerScheme<SweepKernel>,
}

impl FromPoints {
    pub const fn new<S: Simd>() -> FromPoints {
        FromPoints {
            outputs: per_scheme!(|M, _R, N| SweepKernel::new::<S, f32, Combine<false>, N, M>()),
            tap_gradients: per_scheme!(|_M, R, N| SweepKernel::new::<S, f32, Combine<true>, N, R>()),
        }
    }
}

#[inline(always)]
unsafe fn sweep<S: Simd, T: Access<S>, X: Transform, const FROM: usize, const TO: usize>(
    simd: S,
    job: &Sweep<'_>,
    from: *const u8,
    to: *mut f32,
) {
    // A copy, which no store can alias, stays in registers.
    let job = &mut job.clone();
    let Sweep { outer, inner, channels, .. } = *job;
    let is_whole = job.read == (0..FROM) && job.written >= TO;
    let whole_channels = if is_whole { channels / S::LANES * S::LANES } else { 0 };
    let from = from.cast::<T>().wrapping_sub(job.read.start.wrapping_mul(job.pitches.from));
    for outer_turn in 0..outer.count {
        let mut from = from.wrapping_add(outer_turn * outer.from);
        let mut to = to.wrapping_add(outer_turn * outer.to);
        for _ in 0..inner.count {
            let mut channel = 0;
            // SAFETY: the caller grants all that the sweep reaches.
            unsafe {
                while channel < whole_channels {
                    transform::<S, T, X, FROM, TO, true>(simd, job, from, to, channel);
                    channel += S::LANES;
                }
                while channel < channels {
                    transform::<S, T, X, FROM, TO, false>(simd, job, from, to, channel);
                    channel += S::LANES;
                }
            }
            from = from.wrapping_add(inner.from);
            to = to.wrapping_add(inner.to);
        }
        if let (true, Finish::AddBias(bias, _)) = (X::IS_LAST, &mut job.finish) {
            *bias = bias.get(channels..).unwrap_or_default();
        }
    }
}

/// Transforms the vector at `channel`. If it is `WHOLE`, no lane, value or result is left out.
#[inline(always)]
unsafe fn transform<
    S: Simd,
    T: Access<S>,
    X: Transform,
    const FROM: usize,
    const TO: usize,
    const WHOLE: bool,
>(
    simd: S,
    job: &Sweep<'_>,
    from: *const T,
    to: *mut f32,
    channel: usize,
) {
    let Sweep { channels, line, pitches, written, .. } = *job;
    let from = from.wrapping_add(channel);
    let mut at = from;
    let mut values = [simd.zero(); FROM];
    for i in 0..FROM {
        // SAFETY: the caller grants `channels` of the values that are read.
        unsafe {
            if WHOLE {
                values[i] = T::load(simd, at);
            } else if job.read.contains(&i) {
                values[i] = T::load_up_to(simd, at, channels - channel);
            }
        }
        at = opaque(at.wrapping_add(pitches.from));
    }
    if !X::IS_LAST
        && let Some(distance) = job.prefetch_distance
        && channel.is_multiple_of(LINE)
    {
        let mut ahead = from.wrapping_byte_add(distance);
        for _ in 0..FROM {
            prefetch(ahead);
            ahead = opaque(ahead.wrapping_add(pitches.from));
        }
    }
    let mut results = X::apply::<S, FROM, TO>(simd, values);
    let mut at = to.wrapping_add(channel / LINE * line + channel % LINE);
    // SAFETY: the caller grants whole vectors of the bias, and of the results that are written.
    unsafe {
        match job.finish {
            _ if !X::IS_LAST => {}
            Finish::Store => {}
            Finish::Add => {
                for i in 0..TO {
                    if WHOLE || i < written {
                        results[i] = results[i] + simd.load_f32(at.add(i * pitches.to));
                    }
                }
            }
            Finish::AddBias(bias, clip) => {
                let bias = simd.load_f32(bias.as_ptr().add(channel));
                for i in 0..TO {
                    results[i] = results[i] + bias;
                }
                if let Some(clip) = clip {
                    clip.apply_to_all(simd, &mut results);
                }
            }
        }
        // With a `break`, this would stay a loop, and the results would go through the stack.
        for i in 0..TO {
            if WHOLE || i < written {
                simd.store_f32(at, results[i]);
            }
            at = opaque(at.wrapping_add(pitches.to)).cast_mut();
        }
    }
}
