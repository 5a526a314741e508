//! The passes that batch and group normalization make over rows of channels.
//!
//! ```text
//! for each band of a few rows, for each line of channels:
//!     load the line's coefficients
//!     for each row of the band: load, prefetch a later band, compute, and store or sum
//! ```
//!
//! In the small planes of a channels-first image a channel has a run of values. A line then has one
//! channel in all its lanes, and a band is the lines of its run.
//!
//! A clip is applied in the registers. For any other activation a line's band is staged in memory,
//! where the one copy of that function finds it.

use crate::cpu::hints::{Fence, prefetch};
use crate::cpu::tuning;
use crate::format::{DataType, LINE, Slice, SliceMut};
use crate::micro::activation::{Activation, Clip};
use crate::micro::map::{self, Function};
use crate::simd::{Access, Backend, Simd, Stored, Vector, entry};

/// One value of each kind for each channel.
#[derive(Clone, Copy, Default)]
pub(crate) struct Coefficients<'a> {
    /// The adjacent values of each channel in a row, if there are several.
    pub run: Option<usize>,
    /// The normalized value is `(x - centre) * scale + shift`.
    pub centre: &'a [f32],
    pub scale: &'a [f32],
    pub shift: &'a [f32],
    /// The gradient of `x` is `dy * scale + (x - centre) * slope + offset`.
    pub slope: &'a [f32],
    pub offset: &'a [f32],
    pub activation: Option<Activation>,
}

/// Two sums for each channel, of some term and of its product with `x - centre`.
pub(crate) struct ChannelSums<'a> {
    pub terms: &'a mut [f32],
    pub products: &'a mut [f32],
}

/// Tensors are whole rows of the kernel's type. If a pass `streams` it may store past the caches.
pub(crate) struct Kernels {
    /// Adds to the sums, with `x - centre` as the term.
    pub moments: fn(&Coefficients<'_>, x: Slice<'_>, ChannelSums<'_>),
    /// Normalizes `x`, adds `residual` if there is one, and applies the activation.
    pub forward: ForwardFn,
    /// Adds to the sums. The term is `dy`, taken back through the activation.
    pub gradient_sums: fn(&Coefficients<'_>, x: Slice<'_>, dy: Slice<'_>, ChannelSums<'_>),
    /// Computes `dx`.
    pub backward: BackwardFn,
}

type ForwardFn = fn(
    &Coefficients<'_>,
    x: Slice<'_>,
    residual: Option<Slice<'_>>,
    y: SliceMut<'_>,
    streams: bool,
);
type BackwardFn =
    fn(&Coefficients<'_>, x: Slice<'_>, dy: Slice<'_>, dx: SliceMut<'_>, streams: bool);

impl Kernels {
    pub const fn new<S: Backend, T: Stored<S>>() -> Kernels {
        Kernels {
            moments: entry!(S, moments::<S, T>, coefficients, x, sums),
            forward: entry!(S, forward::<S, T>, coefficients, x, residual, y, streams),
            gradient_sums: entry!(S, gradient_sums::<S, T>, coefficients, x, dy, sums),
            backward: entry!(S, backward::<S, T>, coefficients, x, dy, dx, streams),
        }
    }
}

/// One line of channels in a band of rows.
#[derive(Clone, Copy)]
struct Column {
    channel: usize,
    /// The channels from that one on, which may be fewer than a line.
    lanes: usize,
    /// Where the line is in the band's first row.
    start: usize,
    rows: usize,
    pitch: usize,
    /// How far ahead to prefetch: whole bands, so that a line is fetched by the one in its place.
    ahead: usize,
    /// Whether all the lanes are of one channel.
    is_run: bool,
}

/// The rows in a band that stays in the registers.
#[inline(always)]
fn band_rows(coefficients: &Coefficients<'_>) -> usize {
    match coefficients.centre.len() <= LINE || coefficients.run.is_some() {
        true => tuning::NORM_LONE_COLUMN_ROWS,
        false => tuning::NORM_BAND_ROWS,
    }
}

/// Every [`Column`] of some rows, band by band.
struct Columns {
    next: Column,
    rows_left: usize,
    band_rows: usize,
    runs: Option<Runs>,
}

/// The way through rows in which each channel has a run of values.
struct Runs {
    channels: usize,
    len: usize,
    /// The values that the present run still has.
    left: usize,
}

impl Columns {
    #[inline(always)]
    fn new(len: usize, coefficients: &Coefficients<'_>, band_rows: usize) -> Columns {
        let channels = coefficients.centre.len();
        let runs = coefficients.run.map(|len| Runs { channels, len, left: len });
        let pitch = if runs.is_some() { LINE } else { channels };
        let next = Column {
            channel: 0,
            lanes: pitch,
            start: 0,
            rows: 0,
            pitch,
            ahead: tuning::NORM_PREFETCH_ELEMENTS.next_multiple_of(band_rows * pitch),
            is_run: runs.is_some(),
        };
        let rows_left = len / (channels * coefficients.run.unwrap_or(1));
        Columns { next, rows_left, band_rows, runs }
    }
}

impl Iterator for Columns {
    type Item = Column;

    #[inline(always)]
    fn next(&mut self) -> Option<Column> {
        if self.rows_left == 0 {
            return None;
        }
        if let Some(runs) = &mut self.runs {
            let rows = (runs.left / LINE).clamp(1, self.band_rows);
            let column = Column { rows, lanes: runs.left.min(LINE), ..self.next };
            self.next.start += rows * column.lanes;
            runs.left -= rows * column.lanes;
            if runs.left == 0 {
                runs.left = runs.len;
                self.next.channel += 1;
                if self.next.channel == runs.channels {
                    self.next.channel = 0;
                    self.rows_left -= 1;
                }
            }
            return Some(column);
        }
        let column = Column { rows: self.rows_left.min(self.band_rows), ..self.next };
        if column.lanes > LINE {
            self.next.channel += LINE;
            self.next.lanes -= LINE;
            self.next.start += LINE;
        } else {
            self.next.channel = 0;
            self.next.lanes = column.pitch;
            self.next.start += column.rows * column.pitch - column.channel;
            self.rows_left -= column.rows;
        }
        Some(column)
    }
}

impl Column {
    /// Lanes past the data get zero, so that they add nothing to a sum.
    #[inline(always)]
    fn coefficient<L: Simd>(self, line: L, values: &[f32]) -> L::V {
        match self.is_run {
            true => line.first_lanes(self.lanes, line.splat(values[self.channel]), line.zero()),
            false => f32::read(line, &values[self.channel..]),
        }
    }

    /// Reads the line in one of the band's rows, and prefetches a later one.
    ///
    /// # Safety
    /// `data` must be at least as long as what the column was cut from.
    #[inline(always)]
    unsafe fn load<L: Simd, T: Access<L>>(self, line: L, data: &[T], row: usize) -> L::V {
        let from = data.as_ptr().wrapping_add(self.start + row * self.pitch);
        prefetch(from.wrapping_add(self.ahead));
        // SAFETY: the caller's promise.
        unsafe { T::load_up_to(line, from, self.lanes) }
    }

    /// Writes what [`load`](Self::load) reads, past the caches if `streams`.
    ///
    /// # Safety
    /// As for `load`. To stream, the line must be whole, aligned f32.
    #[inline(always)]
    unsafe fn store<L: Simd, T: Access<L>>(
        self,
        line: L,
        data: &mut [T],
        row: usize,
        streams: bool,
        value: L::V,
    ) {
        let to = data.as_mut_ptr().wrapping_add(self.start + row * self.pitch);
        // SAFETY: the caller's promise.
        unsafe {
            match streams {
                true => line.stream_f32(to.cast(), value),
                false => T::store_up_to(line, to, self.lanes, value),
            }
        }
    }

    #[inline(always)]
    fn add_to<L: Simd>(self, line: L, sums: &mut ChannelSums<'_>, terms: L::V, products: L::V) {
        if self.is_run {
            sums.terms[self.channel] += terms.sum();
            sums.products[self.channel] += products.sum();
            return;
        }
        let to = &mut sums.terms[self.channel..];
        f32::write(line, to, f32::read(line, to) + terms);
        let to = &mut sums.products[self.channel..];
        f32::write(line, to, f32::read(line, to) + products);
    }
}

/// The lines of a [`Column`], on their way through an activation.
#[repr(align(64))]
struct Staged([[f32; LINE]; tuning::NORM_STAGED_BAND_ROWS]);

impl Staged {
    const ZEROS: Staged = Staged([[0.0; LINE]; tuning::NORM_STAGED_BAND_ROWS]);

    /// Replaces its first `rows` lines by `function` of them and of `y`'s.
    #[inline(always)]
    fn apply<S: Simd>(&mut self, simd: S, function: Function, y: &Staged, rows: usize) {
        let x = self.0[..rows].as_mut_ptr().cast();
        // SAFETY: both have that many lines.
        unsafe { map::apply(simd, &function, x, y.0.as_ptr().cast(), x, rows * LINE) }
    }
}

/// How a pass applies its activation.
#[derive(Clone, Copy)]
enum Fused {
    InRegisters(Option<Clip>),
    Staged(Activation),
}

impl Coefficients<'_> {
    #[inline(always)]
    fn fused(&self) -> Fused {
        match self.activation {
            None => Fused::InRegisters(None),
            Some(Activation::Clip(low, high)) => Fused::InRegisters(Some(Clip { low, high })),
            Some(other) => Fused::Staged(other),
        }
    }

    #[inline(always)]
    fn columns(&self, len: usize) -> Columns {
        let band_rows = match self.fused() {
            Fused::InRegisters(_) => band_rows(self),
            Fused::Staged(_) => tuning::NORM_STAGED_BAND_ROWS,
        };
        Columns::new(len, self, band_rows)
    }

    #[inline(always)]
    fn can_stream<T>(&self, dtype: DataType, to: &[T]) -> bool {
        dtype == DataType::F32
            && to.as_ptr().addr().is_multiple_of(64)
            && self.run.unwrap_or(self.centre.len()).is_multiple_of(LINE)
    }

    /// Leaves in `staged` the column of `dy`, taken back through `activation`.
    ///
    /// # Safety
    /// As for [`Column::load`], with both inputs.
    #[inline(always)]
    unsafe fn stage_gradient<S: Backend, T: Stored<S>>(
        &self,
        simd: S,
        column: Column,
        activation: Activation,
        x: &[T],
        dy: &[T],
        staged: &mut [Staged; 2],
    ) {
        simd.enter(
            #[inline(always)]
            move || {
                let line = simd.line();
                let [normalized, gradients] = staged;
                let centre = column.coefficient(line, self.centre);
                let scale = column.coefficient(line, self.scale);
                let shift = column.coefficient(line, self.shift);
                for row in 0..column.rows {
                    // SAFETY: the caller's promise.
                    unsafe {
                        let value = (column.load(line, x, row) - centre).mul_add(scale, shift);
                        f32::write(line, &mut normalized.0[row], value);
                        f32::write(line, &mut gradients.0[row], column.load(line, dy, row));
                    }
                }
                let function = Function::ActivationGradient(activation);
                normalized.apply(simd, function, gradients, column.rows);
            },
        )
    }
}

#[inline(always)]
fn moments<S: Backend, T: Stored<S>>(
    simd: S,
    coefficients: &Coefficients<'_>,
    x: Slice<'_>,
    mut sums: ChannelSums<'_>,
) {
    let line = simd.line();
    let x = T::of(x);
    for column in coefficients.columns(x.len()) {
        let centre = column.coefficient(line, coefficients.centre);
        let mut sum = line.zero();
        let mut squares = line.zero();
        for row in 0..column.rows {
            // SAFETY: the column is one of `x`.
            let centred = unsafe { column.load(line, x, row) } - centre;
            sum = sum + centred;
            squares = centred.mul_add(centred, squares);
        }
        column.add_to(line, &mut sums, sum, squares);
    }
}

#[inline(always)]
fn forward<S: Backend, T: Stored<S>>(
    simd: S,
    coefficients: &Coefficients<'_>,
    x: Slice<'_>,
    residual: Option<Slice<'_>>,
    y: SliceMut<'_>,
    streams: bool,
) {
    let coefficients = *coefficients;
    let line = simd.line();
    let y = T::of_mut(y);
    let x = &T::of(x)[..y.len()];
    let residual = residual.map(|residual| &T::of(residual)[..y.len()]);
    let streams = streams && coefficients.can_stream(T::DTYPE, y);
    let _fence = if streams { Some(Fence) } else { None };
    let fused = coefficients.fused();
    let mut staged = Staged::ZEROS;
    for column in coefficients.columns(y.len()) {
        let centre = column.coefficient(line, coefficients.centre);
        let scale = column.coefficient(line, coefficients.scale);
        let shift = column.coefficient(line, coefficients.shift);
        // SAFETY: the column is one of `y`, and the inputs are as long.
        unsafe {
            for row in 0..column.rows {
                let mut value = (column.load(line, x, row) - centre).mul_add(scale, shift);
                if let Some(residual) = residual {
                    value = value + column.load(line, residual, row);
                }
                let Fused::InRegisters(clip) = fused else {
                    f32::write(line, &mut staged.0[row], value);
                    continue;
                };
                if let Some(clip) = clip {
                    value = clip.apply(line, value);
                }
                column.store(line, y, row, streams, value);
            }
            if let Fused::Staged(activation) = fused {
                staged.apply(simd, Function::Activation(activation), &Staged::ZEROS, column.rows);
                for row in 0..column.rows {
                    column.store(line, y, row, streams, f32::read(line, &staged.0[row]));
                }
            }
        }
    }
}

#[inline(always)]
fn gradient_sums<S: Backend, T: Stored<S>>(
    simd: S,
    all: &Coefficients<'_>,
    x: Slice<'_>,
    dy: Slice<'_>,
    mut sums: ChannelSums<'_>,
) {
    let coefficients = *all;
    let line = simd.line();
    let x = T::of(x);
    let dy = &T::of(dy)[..x.len()];
    let fused = coefficients.fused();
    let mut staged = [Staged::ZEROS; 2];
    for column in coefficients.columns(x.len()) {
        // SAFETY: the column is one of `x`, and `dy` is as long.
        unsafe {
            if let Fused::Staged(activation) = fused {
                all.stage_gradient(simd, column, activation, x, dy, &mut staged);
            }
            let centre = column.coefficient(line, coefficients.centre);
            let scale = column.coefficient(line, coefficients.scale);
            let shift = column.coefficient(line, coefficients.shift);
            let mut sum = line.zero();
            let mut products = line.zero();
            for row in 0..column.rows {
                let centred = column.load(line, x, row) - centre;
                let mut term = column.load(line, dy, row);
                match fused {
                    Fused::InRegisters(None) => {}
                    Fused::InRegisters(Some(clip)) => {
                        term = clip.gradient(line, centred.mul_add(scale, shift), term)
                    }
                    Fused::Staged(_) => term = f32::read(line, &staged[0].0[row]),
                }
                sum = sum + term;
                products = term.mul_add(centred, products);
            }
            column.add_to(line, &mut sums, sum, products);
        }
    }
}

#[inline(always)]
fn backward<S: Backend, T: Stored<S>>(
    simd: S,
    all: &Coefficients<'_>,
    x: Slice<'_>,
    dy: Slice<'_>,
    dx: SliceMut<'_>,
    streams: bool,
) {
    let coefficients = *all;
    let line = simd.line();
    let dx = T::of_mut(dx);
    let x = &T::of(x)[..dx.len()];
    let dy = &T::of(dy)[..dx.len()];
    let streams = streams && coefficients.can_stream(T::DTYPE, dx);
    let _fence = if streams { Some(Fence) } else { None };
    let fused = coefficients.fused();
    let mut staged = [Staged::ZEROS; 2];
    for column in coefficients.columns(dx.len()) {
        // SAFETY: the column is one of `dx`, and the inputs are as long.
        unsafe {
            if let Fused::Staged(activation) = fused {
                all.stage_gradient(simd, column, activation, x, dy, &mut staged);
            }
            let centre = column.coefficient(line, coefficients.centre);
            let scale = column.coefficient(line, coefficients.scale);
            let shift = column.coefficient(line, coefficients.shift);
            let slope = column.coefficient(line, coefficients.slope);
            let offset = column.coefficient(line, coefficients.offset);
            for row in 0..column.rows {
                let centred = column.load(line, x, row) - centre;
                let mut term = column.load(line, dy, row);
                match fused {
                    Fused::InRegisters(None) => {}
                    Fused::InRegisters(Some(clip)) => {
                        term = clip.gradient(line, centred.mul_add(scale, shift), term)
                    }
                    Fused::Staged(_) => term = f32::read(line, &staged[0].0[row]),
                }
                let value = term.mul_add(scale, centred.mul_add(slope, offset));
                column.store(line, dx, row, streams, value);
            }
        }
    }
}
