//! What happens to sums on their way to the output: scale, addend, post-ops, one rounding.
//!
//! Every kernel sees its output as rows (pixels, or matrix rows) of adjacent columns (channels).
//! Microkernels apply the commonest epilogues in registers. For the others they leave a tile of
//! f32 sums in the first-level cache, and `Sink::finish` takes it from there.

mod activation;

use std::ops::Range;

use crate::data::{Shared, typed};
use crate::simd::{Backend, Element, Simd, Vector, dispatch};
use crate::{Cpu, Kind, LINE, Slice, SliceMut};
pub use activation::Activation;
pub(crate) use activation::Bounds;
pub(crate) use activation::specialized;

/// Where an operand keeps the value for each element of the output.
#[derive(Clone, Copy, Debug, Default)]
pub struct Broadcast<'a> {
    /// The size and stride of each digit of a row's index, least significant first. The
    /// sizes' product is the number of rows.
    pub rows: &'a [(usize, usize)],
    /// The stride between columns.
    pub column: usize,
}

impl Broadcast<'_> {
    /// One value for each column.
    pub const PER_COLUMN: Broadcast<'static> = Broadcast { rows: &[], column: 1 };

    #[inline(always)]
    pub(crate) fn row_offset(self, mut row: usize) -> usize {
        let mut offset = 0;
        for &(size, stride) in self.rows {
            if row < size {
                return offset + row * stride;
            }
            offset += row % size * stride;
            row /= size;
        }
        offset
    }
}

/// A tensor that is combined with the output.
#[derive(Clone, Copy, Debug)]
pub struct Operand<'a> {
    /// Its elements.
    pub data: Slice<'a>,
    /// How they line up with the output.
    pub broadcast: Broadcast<'a>,
}

impl<'a> Operand<'a> {
    /// One value for each column.
    pub fn bias(data: Slice<'a>) -> Self {
        Operand { data, broadcast: Broadcast::PER_COLUMN }
    }

    /// Its values, if it has one f32 for each column.
    fn per_column(self) -> Option<&'a [f32]> {
        match (self.data, self.broadcast) {
            (Slice::F32(data), Broadcast { rows: [] | [(_, 0)], column: 1 }) => Some(data),
            _ => None,
        }
    }
}

/// `sums * scale + shift`, with a factor and an addend for each column.
#[derive(Clone, Copy)]
pub(crate) struct ColumnAffine<'a> {
    pub scale: &'a [f32],
    pub shift: &'a [f32],
}

/// One step of an epilogue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PostOp {
    /// Applies a function.
    Activation(Activation),
    /// Adds this multiple of what the output held before.
    Sum(f32),
    /// Adds the next operand.
    Add,
    /// Multiplies by the next operand.
    Mul,
}

/// `ops(scale * sums + addend_scale * addend)`.
#[derive(Clone, Copy, Debug)]
pub struct Epilogue<'a> {
    /// The factor of the sums.
    pub scale: f32,
    /// A bias or other tensor to add, with its factor.
    pub addend: Option<(Operand<'a>, f32)>,
    /// The steps that follow.
    pub ops: &'a [PostOp],
    /// One for each [`PostOp::Add`] and [`PostOp::Mul`].
    pub operands: &'a [Operand<'a>],
    /// The index, among the operands' rows, of the output's first row.
    pub first_row: usize,
}

impl Epilogue<'_> {
    /// Stores the sums as they are.
    pub const NONE: Epilogue<'static> =
        Epilogue { scale: 1.0, addend: None, ops: &[], operands: &[], first_row: 0 };
}

impl<'a> Epilogue<'a> {
    /// If the addend is a plain bias and the sums are not scaled, the bias and the rest.
    pub(crate) fn split_bias(self) -> (Option<Slice<'a>>, Epilogue<'a>) {
        match self.addend {
            Some((Operand { data, broadcast: Broadcast { rows: [], column: 1 } }, 1.0))
                if self.scale == 1.0 =>
            {
                (Some(data), Epilogue { addend: None, ..self })
            }
            _ => (None, self),
        }
    }

    /// If it starts by scaling and shifting each column, as a normalization does, that and the rest.
    pub(crate) fn split_affine(self) -> Option<(ColumnAffine<'a>, Epilogue<'a>)> {
        let ([PostOp::Mul, PostOp::Add, ops @ ..], [scale, shift, operands @ ..]) =
            (self.ops, self.operands)
        else {
            return None;
        };
        let affine = ColumnAffine { scale: scale.per_column()?, shift: shift.per_column()? };
        (self.scale == 1.0 && self.addend.is_none())
            .then_some((affine, Epilogue { ops, operands, ..self }))
    }

    /// What a microkernel must do in registers, if the epilogue is at most a clip.
    pub(crate) fn as_clip(&self) -> Option<Clip> {
        Clip::of(self.ops).filter(|_| self.scale == 1.0 && self.addend.is_none())
    }
}

/// Optional bounds, which microkernels apply in registers.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Clip(Option<Bounds>);

impl Clip {
    /// The clip that does the same as `ops`, if there is one.
    #[inline]
    pub fn of(ops: &[PostOp]) -> Option<Clip> {
        match *ops {
            [] => Some(Clip(None)),
            [PostOp::Activation(Activation::Clip(low, high))] => {
                Some(Clip(Some(Bounds(low, high))))
            }
            _ => None,
        }
    }

    #[inline(always)]
    pub fn apply_to_one(self, value: f32) -> f32 {
        let Some(Bounds(low, high)) = self.0 else { return value };
        let value = if value < low { low } else { value };
        if value > high { high } else { value }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    pub fn apply<S: Simd>(self, simd: S, values: &mut [S::V]) {
        if let Some(bounds) = self.0 {
            for i in 0..values.len() {
                values[i] = bounds.apply(simd, values[i]);
            }
        }
    }
}

/// A row of the output.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Row {
    /// Its number, by which operands are found.
    pub index: usize,
    /// Where its column 0 is.
    pub offset: usize,
}

// SAFETY: two integers.
unsafe impl crate::scratch::Plain for Row {}

/// An output with its epilogue.
pub(crate) struct Sink<'a> {
    pub cpu: Cpu,
    pub output: Shared<'a>,
    pub epilogue: Epilogue<'a>,
}

/// Sums for `columns` of `rows`. Each row of `sums` is padded to whole lines.
struct Tile<'a> {
    sums: &'a mut [f32],
    pitch: usize,
    rows: &'a [Row],
    columns: Range<usize>,
}

impl<'a> Sink<'a> {
    #[inline]
    pub fn new(cpu: Cpu, output: SliceMut<'a>, epilogue: Epilogue<'a>) -> Self {
        Sink { cpu, output: Shared::new(output), epilogue }
    }

    /// Whether `len` f32 values, in rows of `pitch`, are aligned and too many to stay in cache.
    #[inline]
    pub fn can_stream(&self, pitch: usize, len: usize) -> bool {
        self.output.address(0).addr().is_multiple_of(64)
            && pitch.is_multiple_of(LINE)
            && len >= crate::STREAMING_BYTES / 4
    }

    /// Runs the epilogue on `sums` and stores the result in `columns` of `rows`. The rows of `sums`
    /// are as long as `columns` rounded up to whole lines.
    ///
    /// # Safety
    /// Nothing else may access those elements of the output meanwhile.
    pub unsafe fn finish(&self, sums: &mut [f32], rows: &[Row], columns: Range<usize>) {
        let pitch = columns.len().next_multiple_of(LINE);
        let mut tile = Tile { sums: &mut sums[..rows.len() * pitch], pitch, rows, columns };
        let Epilogue { scale, addend, ops, .. } = self.epilogue;
        if scale != 1.0 || addend.is_some() || !ops.is_empty() {
            // SAFETY: the caller's promise.
            dispatch!(self.cpu, simd => unsafe { self.transform(simd, &mut tile) });
        }
        // SAFETY: the caller's promise.
        unsafe {
            match self.output.kind() {
                Kind::F32 => dispatch!(self.cpu, simd => self.store::<_, f32>(simd, &tile)),
                Kind::Bf16 => {
                    dispatch!(bf16: self.cpu, simd => self.store::<_, u16>(simd, &tile))
                }
            }
        }
    }

    unsafe fn transform<S: Backend>(&self, simd: S, tile: &mut Tile<'_>) {
        let mut epilogue = self.epilogue;
        if let Some((affine, rest)) = epilogue.split_affine() {
            let clip = Clip::of(rest.ops);
            tile.scale_and_shift(simd, affine, clip.unwrap_or_default());
            if clip.is_some() {
                return;
            }
            epilogue = rest;
        }
        let Epilogue { scale, addend, ops, operands, first_row } = epilogue;
        if scale != 1.0 {
            let factor = Operand { data: Slice::F32(&[scale]), broadcast: Broadcast::default() };
            tile.combine::<S, true>(simd, factor, 1.0, 0);
        }
        if let Some((operand, factor)) = addend {
            tile.combine::<S, false>(simd, operand, factor, first_row);
        }
        let mut operands = operands.iter().copied();
        let mut operand = || operands.next().expect("an operand for each binary post-op");
        for &op in ops {
            match op {
                PostOp::Activation(function) => simd.enter(
                    #[inline(always)]
                    || function.apply_to_all(simd, tile.sums),
                ),
                PostOp::Add => tile.combine::<S, false>(simd, operand(), 1.0, first_row),
                PostOp::Mul => tile.combine::<S, true>(simd, operand(), 1.0, first_row),
                PostOp::Sum(factor) => {
                    for (sums, row) in tile.sums.chunks_exact_mut(tile.pitch).zip(tile.rows) {
                        let Range { start, end } = tile.columns;
                        // SAFETY: the caller of `finish` owns these elements.
                        let before =
                            unsafe { self.output.part(row.offset + start..row.offset + end) };
                        let (rows, columns) = (&[Row::default()], 0..end - start);
                        let mut row = Tile { sums, pitch: tile.pitch, rows, columns };
                        row.combine::<S, false>(simd, Operand::bias(before.as_slice()), factor, 0);
                    }
                }
            }
        }
    }

    unsafe fn store<S: Backend, T: Element>(&self, simd: S, tile: &Tile<'_>) {
        let (line, start, width) = (simd.line(), tile.columns.start, tile.columns.len());
        simd.enter(
            #[inline(always)]
            move || {
                for (sums, row) in tile.sums.chunks_exact(tile.pitch).zip(tile.rows) {
                    let to =
                        self.output.pointer::<T>(row.offset + start..row.offset + start + width);
                    // SAFETY: `pointer` checked the range, and the caller of `finish` owns it.
                    let to = unsafe { std::slice::from_raw_parts_mut(to, width) };
                    for (to, sums) in to.chunks_mut(LINE).zip(sums.chunks_exact(LINE)) {
                        line.write(to, line.read(sums));
                    }
                }
            },
        );
    }
}

impl Tile<'_> {
    fn scale_and_shift<S: Backend>(&mut self, simd: S, affine: ColumnAffine<'_>, clip: Clip) {
        let line = simd.line();
        let [scale, shift] = [affine.scale, affine.shift].map(|all| &all[self.columns.clone()]);
        let (lines, pitch) = (self.sums.as_chunks_mut::<LINE>().0, self.pitch / LINE);
        simd.enter(
            #[inline(always)]
            move || {
                for column in 0..pitch {
                    let scale = line.read(&scale[column * LINE..]);
                    let shift = line.read(&shift[column * LINE..]);
                    let mut at = column;
                    while let Some(sums) = lines.get_mut(at) {
                        let mut value = [line.read(sums).mul_add(scale, shift)];
                        clip.apply(line, &mut value);
                        line.write(sums, value[0]);
                        at += pitch;
                    }
                }
            },
        );
    }

    /// Multiplies by `operand`, or adds `factor` times it.
    fn combine<S: Backend, const MULTIPLY: bool>(
        &mut self,
        simd: S,
        operand: Operand<'_>,
        factor: f32,
        first_row: usize,
    ) {
        let (stride, width) = (operand.broadcast.column, self.columns.len());
        typed!(operand.data, data => simd.enter(
            #[inline(always)]
            move || {
                for (sums, row) in self.sums.chunks_exact_mut(self.pitch).zip(self.rows) {
                    let start = operand.broadcast.row_offset(first_row + row.index);
                    let data =
                        &data[start + self.columns.start * stride..][..(width - 1) * stride + 1];
                    if stride > 1 {
                        for (sum, value) in sums.iter_mut().zip(data.iter().step_by(stride)) {
                            *sum = if MULTIPLY {
                                *sum * value.to_f32()
                            } else {
                                value.to_f32() * factor + *sum
                            };
                        }
                        continue;
                    }
                    for at in (0..width).step_by(S::LANES) {
                        let value = if stride == 0 {
                            simd.splat(data[0].to_f32())
                        } else {
                            simd.read(&data[at..])
                        };
                        let sums = &mut sums[at..at + S::LANES];
                        let sum = simd.read(sums);
                        simd.write(
                            sums,
                            if MULTIPLY {
                                sum * value
                            } else {
                                value.mul_add(simd.splat(factor), sum)
                            },
                        );
                    }
                }
            }
        ));
    }
}
