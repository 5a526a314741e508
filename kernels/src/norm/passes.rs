//! The passes that batch and group normalization make over rows of channels.

use crate::epilogue::{Activation, Bounds};
use crate::parallel::blocks;
use crate::simd::{Backend, Element, Simd, Vector, prefetch};
use crate::{Kind, LINE};

/// Rows that share a load of their channels' coefficients.
const BAND: usize = 4;

/// How far ahead rows are prefetched, in elements.
const AHEAD: usize = 2048;

/// One value of each kind for each channel.
#[derive(Clone, Copy, Default)]
pub(super) struct Coefficients<'a> {
    /// The normalized value is `(x - centre) * scale + shift`.
    pub centre: &'a [f32],
    pub scale: &'a [f32],
    pub shift: &'a [f32],
    /// The gradient of `x` is `dy * scale + (x - centre) * slope + offset`.
    pub slope: &'a [f32],
    pub offset: &'a [f32],
    pub activation: Option<Activation>,
}

/// Runs `$body` for each line of channels, which is `$lanes` wide from `$channel` on, and each band
/// of rows, whose `$rows` are the offsets of that line. `$activation` is made constant if it is common.
macro_rules! for_each_line {
    ($self:ident, $len:expr, $($closure:tt)*) => {
        match $self.activation {
            None => for_each_line!(@ $self, $len, None::<Bounds>, $($closure)*),
            Some(Activation::Clip(low, high)) => {
                for_each_line!(@ $self, $len, Some(Bounds(low, high)), $($closure)*)
            }
            other => for_each_line!(@ $self, $len, other, $($closure)*),
        }
    };
    (
        @ $self:ident, $len:expr, $function:expr,
        |$activation:ident, $channel:ident, $lanes:ident, $rows:ident| $body:block
    ) => {{
        let (channels, $activation) = ($self.centre.len(), $function);
        for band in blocks(0..$len / channels, BAND) {
            for $channel in (0..channels).step_by(LINE) {
                let $lanes = channels - $channel;
                let $rows = band.clone().map(|row| row * channels + $channel);
                $body
            }
        }
    }};
}

/// Reads a line, or `lanes` if that is less, and prefetches a later one.
///
/// # Safety
/// `data` must hold those elements from `at` on.
#[inline(always)]
unsafe fn load<S: Simd, T: Element>(
    line: S,
    data: &[T],
    at: usize,
    lanes: usize,
    ahead: usize,
) -> S::V {
    prefetch(data.as_ptr().wrapping_add(at + ahead));
    // SAFETY: the caller's promise.
    unsafe { T::load_up_to(line, data.as_ptr().add(at), lanes) }
}

/// Writes what [`load`] reads, past the caches if `streams`.
///
/// # Safety
/// As for [`load`]. To stream, the line must be whole, aligned f32.
#[inline(always)]
unsafe fn store<S: Simd, T: Element>(
    line: S,
    data: &mut [T],
    at: usize,
    lanes: usize,
    streams: bool,
    value: S::V,
) {
    // SAFETY: the caller's promise.
    unsafe {
        match T::KIND == Kind::F32 && streams {
            true => line.stream_f32(data.as_mut_ptr().add(at).cast(), value),
            false => T::store_up_to(line, data.as_mut_ptr().add(at), lanes, value),
        }
    }
}

impl Coefficients<'_> {
    /// Whole bands, so that a line is fetched by the one in its place.
    fn ahead(&self) -> usize {
        AHEAD.next_multiple_of(BAND * self.centre.len())
    }

    fn can_stream<T>(&self, to: &[T]) -> bool {
        to.as_ptr().addr().is_multiple_of(64) && self.centre.len().is_multiple_of(LINE)
    }

    /// Adds each channel's `Σ (x - centre)` and `Σ (x - centre)²` to `sums`.
    pub fn moments<S: Backend, T: Element>(
        self,
        simd: S,
        x: &[T],
        [first, second]: [&mut [f32]; 2],
    ) {
        let (line, ahead) = (simd.line(), self.ahead());
        simd.enter(
            #[inline(always)]
            move || {
                for_each_line!(@ self, x.len(), (), |_none, channel, lanes, rows| {
                    let (centre, mut sum, mut squares) =
                        (line.read(&self.centre[channel..]), line.zero(), line.zero());
                    for at in rows {
                        // SAFETY: the rows are those of `x`.
                        let centred = unsafe { load(line, x, at, lanes, ahead) } - centre;
                        (sum, squares) = (sum + centred, centred.mul_add(centred, squares));
                    }
                    for (sums, value) in
                        [(&mut first[channel..], sum), (&mut second[channel..], squares)]
                    {
                        line.write(sums, line.read(sums) + value);
                    }
                })
            },
        );
    }

    /// Normalizes `x`, adds `residual` unless it is empty, and applies the activation. If `streams`,
    /// a fence must follow.
    pub fn forward<S: Backend, T: Element>(
        self,
        simd: S,
        [x, residual]: [&[T]; 2],
        y: &mut [T],
        streams: bool,
    ) {
        assert!(x.len() >= y.len() && (residual.is_empty() || residual.len() >= y.len()));
        let (line, ahead, streams) = (simd.line(), self.ahead(), streams && self.can_stream(y));
        simd.enter(
            #[inline(always)]
            move || {
                for_each_line!(self, y.len(), |activation, channel, lanes, rows| {
                    let (centre, scale, shift) = (
                        line.read(&self.centre[channel..]),
                        line.read(&self.scale[channel..]),
                        line.read(&self.shift[channel..]),
                    );
                    for at in rows {
                        // SAFETY: the rows are those of `y`, and the inputs are as long.
                        unsafe {
                            let mut value =
                                (load(line, x, at, lanes, ahead) - centre).mul_add(scale, shift);
                            if !residual.is_empty() {
                                value = value + load(line, residual, at, lanes, ahead);
                            }
                            if let Some(activation) = activation {
                                value = activation.apply(line, value);
                            }
                            store(line, y, at, lanes, streams, value);
                        }
                    }
                })
            },
        );
    }

    /// Adds each channel's `Σ g` and `Σ g (x - centre)` to the sums, where `g` is `dy` taken back
    /// through the activation.
    pub fn gradient_sums<S: Backend, T: Element>(
        self,
        simd: S,
        [x, dy]: [&[T]; 2],
        [first, second]: [&mut [f32]; 2],
    ) {
        assert!(dy.len() >= x.len());
        let (line, ahead) = (simd.line(), self.ahead());
        simd.enter(
            #[inline(always)]
            move || {
                for_each_line!(self, x.len(), |activation, channel, lanes, rows| {
                    let (centre, scale, shift) = (
                        line.read(&self.centre[channel..]),
                        line.read(&self.scale[channel..]),
                        line.read(&self.shift[channel..]),
                    );
                    let (mut sum, mut products) = (line.zero(), line.zero());
                    for at in rows {
                        // SAFETY: the rows are those of `x`, and `dy` is as long.
                        let (centred, mut g) = unsafe {
                            (
                                load(line, x, at, lanes, ahead) - centre,
                                load(line, dy, at, lanes, ahead),
                            )
                        };
                        if let Some(activation) = activation {
                            g = activation.gradient(line, centred.mul_add(scale, shift), g);
                        }
                        (sum, products) = (sum + g, g.mul_add(centred, products));
                    }
                    for (sums, value) in
                        [(&mut first[channel..], sum), (&mut second[channel..], products)]
                    {
                        line.write(sums, line.read(sums) + value);
                    }
                })
            },
        );
    }

    /// Computes `dx`. If `streams`, a fence must follow.
    pub fn backward<S: Backend, T: Element>(
        self,
        simd: S,
        [x, dy]: [&[T]; 2],
        dx: &mut [T],
        streams: bool,
    ) {
        assert!(x.len() >= dx.len() && dy.len() >= dx.len());
        let (line, ahead, streams) = (simd.line(), self.ahead(), streams && self.can_stream(dx));
        simd.enter(
            #[inline(always)]
            move || {
                for_each_line!(self, dx.len(), |activation, channel, lanes, rows| {
                    let (centre, scale, shift) = (
                        line.read(&self.centre[channel..]),
                        line.read(&self.scale[channel..]),
                        line.read(&self.shift[channel..]),
                    );
                    let (slope, offset) =
                        (line.read(&self.slope[channel..]), line.read(&self.offset[channel..]));
                    for at in rows {
                        // SAFETY: the rows are those of `dx`, and the inputs are as long.
                        unsafe {
                            let (centred, mut g) = (
                                load(line, x, at, lanes, ahead) - centre,
                                load(line, dy, at, lanes, ahead),
                            );
                            if let Some(activation) = activation {
                                g = activation.gradient(line, centred.mul_add(scale, shift), g);
                            }
                            store(
                                line,
                                dx,
                                at,
                                lanes,
                                streams,
                                g.mul_add(scale, centred.mul_add(slope, offset)),
                            );
                        }
                    }
                })
            },
        );
    }
}
