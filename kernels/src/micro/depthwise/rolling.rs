//! A 3x3 window with a padding of 1 and a stride of 1 or 2, over one vector of channels. All nine taps, or
//! their gradients, stay in registers while the window rolls along a row. Each input is loaded once for that row.

use std::ops::Range;

use crate::cpu::hints::{keep_order, prefetch};
use crate::format::LINE;
use crate::micro::activation::Clip;
use crate::simd::{Simd, Vector, entry};

/// One image at one vector of its channels.
#[derive(Clone, Copy)]
pub(crate) struct Plane {
    /// Its first pixel.
    pub start: *mut f32,
    /// The elements from one pixel to the next.
    pub pitch: usize,
    /// From one row to the next.
    pub row_pitch: usize,
    pub height: usize,
    /// At least 1.
    pub width: usize,
}

/// Some rows of an output.
pub(crate) struct RollingRows<'a> {
    pub input: Plane,
    /// A gradient only reads it.
    pub output: Plane,
    /// The channels that each pixel has here: at least one, and at most a vector.
    pub lanes: usize,
    /// Those of `double` start at an even one.
    pub rows: Range<usize>,
    /// A vector of the bias, and then one for each tap, each a line after the one before. A gradient adds to them.
    pub weights: &'a mut [f32],
    /// The place among those taps of each row and column of the window.
    pub taps: [[usize; 3]; 3],
    pub clip: Option<Clip>,
    /// How many elements ahead to prefetch both sides, or 0.
    pub prefetch_distance: usize,
}

/// Needs its lanes at each pixel of both planes, whose sizes must be as its kernel says. The rows that it
/// writes must be the caller's.
pub(crate) type RollingFn = unsafe fn(&mut RollingRows<'_>);

/// Half a size is rounded up.
pub(crate) struct RollingKernels {
    /// The planes have the same size.
    pub same: RollingFn,
    /// The output has half the input's size.
    pub halve: RollingFn,
    /// The transpose of that: the input has half the output's size.
    pub double: RollingFn,
    /// The weight gradient of `same`.
    pub same_gradient: RollingFn,
    /// The weight gradient of `halve`.
    pub halve_gradient: RollingFn,
}

impl RollingKernels {
    /// Unless they may be `PARTIAL`, the lanes must be a whole vector.
    pub const fn new<S: Simd, const PARTIAL: bool>() -> RollingKernels {
        RollingKernels {
            same: entry!(unsafe S, same::<S, PARTIAL>, job),
            halve: entry!(unsafe S, halve::<S, PARTIAL>, job),
            double: entry!(unsafe S, double::<S, PARTIAL>, job),
            same_gradient: entry!(unsafe S, gradient::<S, PARTIAL, 1>, job),
            halve_gradient: entry!(unsafe S, gradient::<S, PARTIAL, 2>, job),
        }
    }
}

/// Moves a pixel's channels between a cursor and a register. Both ways need those lanes at the cursor.
#[derive(Clone, Copy)]
struct Pixels<S: Simd, const PARTIAL: bool> {
    simd: S,
    lanes: usize,
}

impl<S: Simd, const PARTIAL: bool> Pixels<S, PARTIAL> {
    #[inline(always)]
    unsafe fn load(self, cursor: &mut Cursor) -> S::V {
        // SAFETY: the caller's promise.
        unsafe {
            match PARTIAL {
                true => self.simd.load_f32_partial(cursor.next(), self.lanes),
                false => self.simd.load_f32(cursor.next()),
            }
        }
    }

    #[inline(always)]
    unsafe fn store<const ROWS: usize>(
        self,
        cursors: &mut [Cursor; ROWS],
        mut sums: [S::V; ROWS],
        clip: Option<Clip>,
    ) {
        if let Some(clip) = clip {
            clip.apply_to_all(self.simd, &mut sums);
        }
        for row in 0..ROWS {
            // SAFETY: the caller's promise.
            unsafe {
                match PARTIAL {
                    true => self.simd.store_f32_partial(cursors[row].next(), self.lanes, sums[row]),
                    false => self.simd.store_f32(cursors[row].next(), sums[row]),
                }
            }
        }
    }
}

/// A place that moves along a row. One that stands for a row outside the image stays where it is.
#[derive(Clone, Copy)]
struct Cursor {
    at: *mut f32,
    step: usize,
}

impl Cursor {
    #[inline(always)]
    fn next(&mut self) -> *mut f32 {
        let at = self.at;
        self.at = at.wrapping_add(self.step);
        at
    }
}

impl Plane {
    /// At the start of `N` rows from `first` on, which may have wrapped below zero. Those outside the
    /// plane are at `outside`.
    #[inline(always)]
    fn cursors<const N: usize>(&self, first: usize, outside: *mut f32) -> [Cursor; N] {
        std::array::from_fn(|index| match first.wrapping_add(index) {
            row if row < self.height => {
                Cursor { at: self.start.wrapping_add(row * self.row_pitch), step: self.pitch }
            }
            _ => Cursor { at: outside, step: 0 },
        })
    }
}

impl RollingRows<'_> {
    #[inline(always)]
    fn load_taps<S: Simd>(&self, simd: S) -> [[S::V; 3]; 3] {
        let mut taps = [[simd.zero(); 3]; 3];
        for row in 0..3 {
            for column in 0..3 {
                let tap = &self.weights[(1 + self.taps[row][column]) * LINE..][..S::LANES];
                // SAFETY: it was cut to a vector.
                taps[row][column] = unsafe { simd.load_f32(tap.as_ptr()) };
            }
        }
        taps
    }

    /// The output, without the rows after the last of these.
    #[inline(always)]
    fn own_output(&self) -> Plane {
        Plane { height: self.rows.end, ..self.output }
    }
}

#[inline(always)]
fn prefetch_rows<const N: usize>(cursors: [Cursor; N], distance: usize) {
    if distance > 0 {
        for cursor in cursors {
            prefetch(cursor.at.wrapping_add(distance));
        }
    }
}

/// Two rows of outputs go together. A column of the input finishes the outputs to its left, adds to its own,
/// and starts those to its right.
#[inline(always)]
unsafe fn same<S: Simd, const PARTIAL: bool>(simd: S, job: &mut RollingRows<'_>) {
    let pixels = Pixels::<S, PARTIAL> { simd, lanes: job.lanes };
    let RollingRows { input, clip, prefetch_distance, .. } = *job;
    let taps = job.load_taps(simd);
    let bias = job.weights[..S::LANES].as_ptr();
    let [zeros, unused] = &mut [[0.0; LINE]; 2];
    for top in job.rows.clone().step_by(2) {
        let mut inputs = input.cursors(top.wrapping_sub(1), zeros.as_mut_ptr());
        let mut outputs = job.own_output().cursors(top, unused.as_mut_ptr());
        // SAFETY: the bias was cut to a vector. The cursors go through the pixels of rows that the caller
        // grants, or stay on a line of the stack.
        unsafe {
            // For each row, the sums to the left of the column, at it, and to its right.
            let mut sums = [[simd.load_f32(bias); 3]; 2];
            add_to_two_rows::<S, PARTIAL, 2>(pixels, &mut inputs, &taps, &mut sums);
            for _ in 1..input.width {
                prefetch_rows([inputs[2], inputs[3], outputs[0], outputs[1]], prefetch_distance);
                for sums in &mut sums {
                    *sums = [sums[1], sums[2], simd.load_f32(bias)];
                }
                add_to_two_rows::<S, PARTIAL, 3>(pixels, &mut inputs, &taps, &mut sums);
                pixels.store(&mut outputs, [sums[0][0], sums[1][0]], clip);
            }
            pixels.store(&mut outputs, [sums[0][1], sums[1][1]], clip);
        }
    }
}

/// Adds the next input column to the last `TAPS` sums of both rows.
#[inline(always)]
unsafe fn add_to_two_rows<S: Simd, const PARTIAL: bool, const TAPS: usize>(
    pixels: Pixels<S, PARTIAL>,
    inputs: &mut [Cursor; 4],
    taps: &[[S::V; 3]; 3],
    sums: &mut [[S::V; 3]; 2],
) {
    for input_row in 0..4 {
        // SAFETY: the caller grants the cursors' vectors.
        let value = unsafe { pixels.load(&mut inputs[input_row]) };
        for row in 0..2 {
            if let Some(taps) = taps.get(input_row.wrapping_sub(row)) {
                for tap in 0..TAPS {
                    sums[row][2 - tap] = value.mul_add(taps[tap], sums[row][2 - tap]);
                }
            }
        }
        keep_order();
    }
}

/// An even column of the input is the middle of a window. An odd one finishes that, and starts the next.
#[inline(always)]
unsafe fn halve<S: Simd, const PARTIAL: bool>(simd: S, job: &mut RollingRows<'_>) {
    let pixels = Pixels::<S, PARTIAL> { simd, lanes: job.lanes };
    let RollingRows { input, output, clip, prefetch_distance, .. } = *job;
    let taps = job.load_taps(simd);
    let bias = job.weights[..S::LANES].as_ptr();
    let zeros = &mut [0.0; LINE];
    for row in job.rows.clone() {
        let mut inputs: [Cursor; 3] = input.cursors((2 * row).wrapping_sub(1), zeros.as_mut_ptr());
        let mut outputs: [Cursor; 1] = output.cursors(row, std::ptr::null_mut());
        // SAFETY: as in `same`. The output has the row, with a pixel for each even column.
        unsafe {
            let mut next = simd.load_f32(bias);
            for _ in 0..input.width / 2 {
                prefetch_rows([inputs[1], inputs[2], outputs[0]], prefetch_distance);
                let mut sum = std::mem::replace(&mut next, simd.load_f32(bias));
                for row in 0..3 {
                    sum = pixels.load(&mut inputs[row]).mul_add(taps[row][1], sum);
                    let odd = pixels.load(&mut inputs[row]);
                    sum = odd.mul_add(taps[row][2], sum);
                    next = odd.mul_add(taps[row][0], next);
                }
                pixels.store(&mut outputs, [sum], clip);
            }
            if input.width % 2 == 1 {
                for row in 0..3 {
                    next = pixels.load(&mut inputs[row]).mul_add(taps[row][1], next);
                }
                pixels.store(&mut outputs, [next], clip);
            }
        }
    }
}

/// Two rows of outputs go together. An even row or column has one input under the middle taps, and an odd
/// one lies between two inputs.
#[inline(always)]
unsafe fn double<S: Simd, const PARTIAL: bool>(simd: S, job: &mut RollingRows<'_>) {
    let pixels = Pixels::<S, PARTIAL> { simd, lanes: job.lanes };
    let RollingRows { input, output, clip, prefetch_distance, .. } = *job;
    let taps = job.load_taps(simd);
    let bias = job.weights[..S::LANES].as_ptr();
    let [zeros, unused] = &mut [[0.0; LINE]; 2];
    for top in job.rows.clone().step_by(2) {
        let mut inputs: [Cursor; 2] = input.cursors(top / 2, zeros.as_mut_ptr());
        let mut outputs = job.own_output().cursors(top, unused.as_mut_ptr());
        // SAFETY: as in `same`. The input has a pixel for each even column of the output.
        unsafe {
            let start = [simd.load_f32(bias); 2];
            let mut values = [pixels.load(&mut inputs[0]), pixels.load(&mut inputs[1])];
            for _ in 1..input.width {
                prefetch_rows([inputs[1], outputs[0], outputs[1]], prefetch_distance);
                pixels.store(&mut outputs, spread::<S>(values, &taps, 1, start), clip);
                let between = spread::<S>(values, &taps, 2, start);
                values = [pixels.load(&mut inputs[0]), pixels.load(&mut inputs[1])];
                pixels.store(&mut outputs, spread::<S>(values, &taps, 0, between), clip);
            }
            pixels.store(&mut outputs, spread::<S>(values, &taps, 1, start), clip);
            if output.width.is_multiple_of(2) {
                pixels.store(&mut outputs, spread::<S>(values, &taps, 2, start), clip);
            }
        }
    }
}

/// Adds an input and the one below it, under a `column` of the taps, to an even and an odd row's `sums`.
#[inline(always)]
fn spread<S: Simd>(
    [upper, lower]: [S::V; 2],
    taps: &[[S::V; 3]; 3],
    column: usize,
    sums: [S::V; 2],
) -> [S::V; 2] {
    let odd = upper.mul_add(taps[2][column], sums[1]);
    [upper.mul_add(taps[1][column], sums[0]), lower.mul_add(taps[0][column], odd)]
}

/// A column of the input meets up to three outputs, one under each column of the taps.
#[inline(always)]
unsafe fn gradient<S: Simd, const PARTIAL: bool, const STRIDE: usize>(
    simd: S,
    job: &mut RollingRows<'_>,
) {
    let pixels = Pixels::<S, PARTIAL> { simd, lanes: job.lanes };
    let RollingRows { input, output, prefetch_distance, .. } = *job;
    let mut sums = Gradients { pixels, bias: simd.zero(), taps: [[simd.zero(); 3]; 3] };
    let zeros = &mut [0.0; LINE];
    for row in job.rows.clone() {
        let inputs = &mut input.cursors((STRIDE * row).wrapping_sub(1), zeros.as_mut_ptr());
        let [mut outputs] = output.cursors(row, std::ptr::null_mut());
        // SAFETY: the output has the row. The cursors go through the pixels of rows that the caller grants,
        // or stay on a line of the stack.
        unsafe {
            let mut own = pixels.load(&mut outputs);
            if STRIDE == 2 {
                sums.add(inputs, [None, Some(own), None]);
                for _ in 1..output.width {
                    prefetch_rows([inputs[1], inputs[2], outputs], prefetch_distance);
                    let left = std::mem::replace(&mut own, pixels.load(&mut outputs));
                    sums.add(inputs, [Some(own), None, Some(left)]);
                    sums.add(inputs, [None, Some(own), None]);
                }
                if input.width.is_multiple_of(2) {
                    sums.add(inputs, [None, None, Some(own)]);
                }
            } else if output.width == 1 {
                sums.add(inputs, [None, Some(own), None]);
            } else {
                let mut right = pixels.load(&mut outputs);
                sums.add(inputs, [Some(right), Some(own), None]);
                for _ in 2..output.width {
                    prefetch_rows([inputs[2], outputs], prefetch_distance);
                    let left = own;
                    (own, right) = (right, pixels.load(&mut outputs));
                    sums.add(inputs, [Some(right), Some(own), Some(left)]);
                }
                sums.add(inputs, [None, Some(right), Some(own)]);
            }
        }
    }
    add_to(simd, job.weights, sums.bias);
    for row in 0..3 {
        for column in 0..3 {
            let tap = &mut job.weights[(1 + job.taps[row][column]) * LINE..];
            add_to(simd, tap, sums.taps[row][column]);
        }
    }
}

struct Gradients<S: Simd, const PARTIAL: bool> {
    pixels: Pixels<S, PARTIAL>,
    bias: S::V,
    taps: [[S::V; 3]; 3],
}

impl<S: Simd, const PARTIAL: bool> Gradients<S, PARTIAL> {
    /// Multiplies the next column of the input with the output, if any, that each column of the taps gives it to.
    #[inline(always)]
    unsafe fn add(&mut self, inputs: &mut [Cursor; 3], outputs: [Option<S::V>; 3]) {
        if let Some(middle) = outputs[1] {
            self.bias = self.bias + middle;
        }
        for row in 0..3 {
            // SAFETY: the caller grants the cursors' vectors.
            let value = unsafe { self.pixels.load(&mut inputs[row]) };
            for column in 0..3 {
                if let Some(output) = outputs[column] {
                    self.taps[row][column] = value.mul_add(output, self.taps[row][column]);
                }
            }
        }
    }
}

#[inline(always)]
fn add_to<S: Simd>(simd: S, sums: &mut [f32], value: S::V) {
    let sums = sums[..S::LANES].as_mut_ptr();
    // SAFETY: they were cut to a vector.
    unsafe { simd.store_f32(sums, simd.load_f32(sums) + value) };
}
