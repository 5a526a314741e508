//! What happens to sums on their way to the output: scale, addend, post-ops, one rounding.
//!
//! Tiles apply the commonest epilogues in their registers. For the others they leave a block of
//! f32 sums in the first-level cache, and `Sink::finish` takes it from there.

use std::ops::Range;

use crate::copy::convert;
use crate::cpu::tuning;
pub use crate::format::{Broadcast, Operand};
use crate::format::{ColumnBlocks, OutputRow};
pub use crate::micro::activation::Activation;
use crate::micro::activation::Clip;
use crate::micro::epilogue::{Combine, SumBlock};
use crate::micro::map::Function;
use crate::ranges::{blocks, shifted};
use crate::runtime::SharedOutput;
use crate::{Cpu, DataType, LINE, Slice, SliceMut};

/// The values of an operand that are copied to the stack at a time.
const OPERAND_RUN: usize = 8 * LINE;

/// Takes a run of the sums, and the operands' values there.
type VisitRun<'a, const N: usize> = dyn FnMut(&mut [f32], [&mut [f32]; N]) + 'a;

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
    /// Applies any other function of one input.
    Unary(Function),
    /// Applies a function whose `y` is the next operand.
    Binary(Function),
    /// Keeps the result where the next operand is not zero, and else takes the operand after that.
    Select,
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
    /// Those of the steps, in their order.
    pub operands: &'a [Operand<'a>],
    /// The index, among the operands' rows, of the output's first row.
    pub first_row: usize,
}

/// `sums * scale + shift`, with a factor and an addend for each column.
#[derive(Clone, Copy)]
pub(crate) struct ColumnAffine<'a> {
    pub scale: &'a [f32],
    pub shift: &'a [f32],
}

/// Post-ops that a tile can apply in its registers.
#[derive(Clone, Copy)]
pub(crate) struct InRegisters {
    pub clip: Option<Clip>,
}

impl InRegisters {
    /// What does the same as `ops`, if registers are enough.
    #[inline]
    pub fn of(ops: &[PostOp]) -> Option<InRegisters> {
        match *ops {
            [] => Some(InRegisters { clip: None }),
            [PostOp::Activation(Activation::Clip(low, high))] => {
                Some(InRegisters { clip: Some(Clip { low, high }) })
            }
            _ => None,
        }
    }
}

impl<'a> Epilogue<'a> {
    /// Stores the sums as they are.
    pub const NONE: Epilogue<'static> =
        Epilogue { scale: 1.0, addend: None, ops: &[], operands: &[], first_row: 0 };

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
        let [PostOp::Mul, PostOp::Add, ops @ ..] = self.ops else { return None };
        let [scale, shift, operands @ ..] = self.operands else { return None };
        let affine = ColumnAffine { scale: scale.per_column()?, shift: shift.per_column()? };
        self.has_only_ops().then_some((affine, Epilogue { ops, operands, ..self }))
    }

    /// What a tile must do in its registers, if that is all of the epilogue.
    pub(crate) fn in_registers(&self) -> Option<InRegisters> {
        InRegisters::of(self.ops).filter(|_| self.has_only_ops())
    }

    /// Its activation, if that is all of it.
    pub(crate) fn lone_activation(&self) -> Option<Activation> {
        match *self.ops {
            [PostOp::Activation(activation)] if self.has_only_ops() => Some(activation),
            _ => None,
        }
    }

    /// Whether it leaves the sums as they are.
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.has_only_ops() && self.ops.is_empty()
    }

    /// Whether it treats all rows and columns alike, so that adjacent rows can pass for one.
    #[inline]
    pub(crate) fn ignores_places(&self) -> bool {
        self.addend.is_none() && self.operands.is_empty()
    }

    #[inline]
    fn has_only_ops(&self) -> bool {
        self.scale == 1.0 && self.addend.is_none()
    }
}

/// An output with its epilogue.
pub(crate) struct Sink<'a> {
    pub cpu: Cpu,
    pub output: SharedOutput<'a>,
    /// Those of the output.
    pub blocks: ColumnBlocks,
    pub epilogue: Epilogue<'a>,
}

impl<'a> Sink<'a> {
    #[inline]
    pub fn new(cpu: Cpu, output: SliceMut<'a>, epilogue: Epilogue<'a>) -> Self {
        Sink { cpu, output: SharedOutput::new(output), blocks: ColumnBlocks::ADJACENT, epilogue }
    }

    /// The same, for an output whose columns are in `blocks`.
    #[inline]
    pub fn in_blocks(self, blocks: ColumnBlocks) -> Self {
        Sink { blocks, ..self }
    }

    /// Whether `len` f32 values, in rows of `pitch`, are aligned and too many to stay in cache.
    #[inline]
    pub fn can_stream(&self, pitch: usize, len: usize) -> bool {
        self.output.address(0).addr().is_multiple_of(64)
            && pitch.is_multiple_of(LINE)
            && len >= tuning::STREAMING_BYTES / size_of::<f32>()
    }

    /// Runs the epilogue on `sums` and stores the result in `columns` of `rows`. The rows of `sums`
    /// are as long as `columns` rounded up to whole lines.
    ///
    /// # Safety
    /// Nothing else may access those elements of the output meanwhile.
    pub unsafe fn finish(&self, sums: &mut [f32], rows: &[OutputRow], columns: Range<usize>) {
        let sums = &mut sums[..rows.len() * columns.len().next_multiple_of(LINE)];
        let mut block = SumBlock { sums, rows, first_column: columns.start, width: columns.len() };
        // SAFETY: the caller's promise.
        unsafe {
            if let [ops @ .., PostOp::Activation(last)] = self.epilogue.ops
                && self.output.dtype() == DataType::F32
                && self.blocks.are_adjacent()
                && columns.len().is_multiple_of(LINE)
                && columns.len() >= tuning::ACTIVATION_MIN_RUN
                && self.epilogue.split_affine().is_none()
            {
                // Its arithmetic hides the wait for the output's lines.
                self.transform(&mut block, Epilogue { ops, ..self.epilogue });
                let map = self.cpu.f32_passes().map;
                for (sums, row) in block.sums.chunks_exact(columns.len()).zip(rows) {
                    let to = self.output.pointer(shifted(&columns, row.offset));
                    map(&Function::Activation(*last), sums.as_ptr(), sums.as_ptr(), to, sums.len());
                }
                return;
            }
            if !self.epilogue.is_empty() {
                self.transform(&mut block, self.epilogue);
            }
            (self.cpu.typed_passes(self.output.dtype()).store)(&block, &self.output, self.blocks);
        }
    }

    /// Applies `activation` to these `elements` of an f32 output, which are at least a line.
    ///
    /// # Safety
    /// Nothing else may access them meanwhile.
    pub unsafe fn activate(&self, activation: Activation, elements: Range<usize>) {
        let map = self.cpu.f32_passes().map;
        let function = &Function::Activation(activation);
        // SAFETY: the caller's promise.
        let values = unsafe { self.output.typed_part::<f32>(elements) };
        let len = values.len();
        assert!(len >= LINE);
        let whole = len / LINE * LINE;
        let start = values.as_mut_ptr();
        // SAFETY: each call is on whole lines of `values`, or on `last`.
        unsafe {
            if whole == len {
                return map(function, start, start, start, whole);
            }
            // The last line overlaps the others, so it is read first and written last.
            let last = &mut [0.0; LINE];
            let last_start = start.add(len - LINE);
            map(function, last_start, last_start, last.as_mut_ptr(), LINE);
            map(function, start, start, start, whole);
            last_start.copy_from_nonoverlapping(last.as_ptr(), LINE);
        }
    }

    /// Runs `epilogue` on the sums, and leaves them where they are.
    ///
    /// # Safety
    /// As for [`finish`](Self::finish).
    pub unsafe fn transform(&self, block: &mut SumBlock<'_>, mut epilogue: Epilogue<'_>) {
        let passes = self.cpu.f32_passes();
        let columns = block.first_column..block.first_column + block.width;
        if let Some((ColumnAffine { scale, shift }, rest)) = epilogue.split_affine() {
            let fused = InRegisters::of(rest.ops);
            let clip = fused.and_then(|fused| fused.clip);
            (passes.scale_and_shift)(block, &scale[columns.clone()], &shift[columns.clone()], clip);
            if fused.is_some() {
                return;
            }
            epilogue = rest;
        }
        let Epilogue { scale, addend, ops, operands, first_row } = epilogue;
        let combine = |block: &mut SumBlock<'_>, operand: &Operand<'_>, how: Combine| {
            (self.cpu.typed_passes(operand.data.dtype()).combine)(block, operand, how, first_row)
        };
        if scale != 1.0 {
            let factor = Operand { data: Slice::F32(&[scale]), broadcast: Broadcast::default() };
            combine(block, &factor, Combine::Multiply);
        }
        if let Some((operand, factor)) = &addend {
            combine(block, operand, Combine::Add(*factor));
        }
        let mut operands = operands.iter();
        let mut next_operand = || operands.next().expect("an operand for each binary post-op");
        for &op in ops {
            match op {
                PostOp::Activation(activation) => {
                    self.map(Function::Activation(activation), block.sums, None)
                }
                PostOp::Unary(function) => self.map(function, block.sums, None),
                PostOp::Binary(function) => {
                    self.for_each_run(block, [next_operand()], first_row, &mut |sums, [y]| {
                        self.map(function, sums, Some(y))
                    })
                }
                PostOp::Select => {
                    let operands = [next_operand(), next_operand()];
                    self.for_each_run(
                        block,
                        operands,
                        first_row,
                        &mut |sums, [condition, other]| {
                            self.map(Function::FillUnless(-0.0), sums, Some(condition));
                            self.map(Function::FillIf(-0.0), other, Some(condition));
                            self.map(Function::Add, sums, Some(other));
                        },
                    )
                }
                PostOp::Add => combine(block, next_operand(), Combine::Add(1.0)),
                PostOp::Mul => combine(block, next_operand(), Combine::Multiply),
                // SAFETY: the caller's promise.
                PostOp::Sum(factor) => unsafe { self.add_output(block, factor) },
            }
        }
    }

    /// Replaces `x`, which is whole lines, with a function of it and perhaps of `y`.
    fn map(&self, function: Function, x: &mut [f32], y: Option<&[f32]>) {
        let len = x.len();
        assert!(len.is_multiple_of(LINE));
        let x = x.as_mut_ptr();
        let y = y.map_or(x.cast_const(), |y| y[..len].as_ptr());
        // SAFETY: both have that many values.
        unsafe { (self.cpu.f32_passes().map)(&function, x, y, x, len) }
    }

    /// Calls `visit` for runs of the sums, with copies of the values that `operands` have there.
    fn for_each_run<const N: usize>(
        &self,
        block: &mut SumBlock<'_>,
        operands: [&Operand<'_>; N],
        first_row: usize,
        visit: &mut VisitRun<'_, N>,
    ) {
        let pitch = block.pitch();
        for (sums, row) in block.sums.chunks_exact_mut(pitch).zip(block.rows) {
            for (run, sums) in blocks(0..block.width, OPERAND_RUN).zip(sums.chunks_mut(OPERAND_RUN))
            {
                // Adding to -0 changes nothing.
                let mut copies = [[-0.0; OPERAND_RUN]; N];
                let mut copies = copies.each_mut().map(|copy| &mut copy[..sums.len()]);
                for (copy, operand) in copies.iter_mut().zip(operands) {
                    let first_column = block.first_column + run.start;
                    let copy =
                        &mut SumBlock { sums: copy, rows: &[*row], first_column, width: run.len() };
                    (self.cpu.typed_passes(operand.data.dtype()).combine)(
                        copy,
                        operand,
                        Combine::Add(1.0),
                        first_row,
                    );
                }
                visit(sums, copies);
            }
        }
    }

    /// Adds `factor` times what the output holds to the sums.
    ///
    /// # Safety
    /// As for [`finish`](Self::finish).
    unsafe fn add_output(&self, block: &mut SumBlock<'_>, factor: f32) {
        let dtype = self.output.dtype();
        let combine =
            self.cpu.typed_passes(if dtype.is_float() { dtype } else { DataType::F32 }).combine;
        let pitch = block.pitch();
        let first = block.first_column;
        for (sums, row) in block.sums.chunks_exact_mut(pitch).zip(block.rows) {
            let add = |sums: &mut [f32], run: &Range<usize>| {
                let own = shifted(&(0..run.len()), row.offset + self.blocks.offset(run.start));
                // SAFETY: the caller owns these elements.
                let before = unsafe { self.output.part(own) };
                let rows = &[OutputRow::default()];
                let add = |sums: &mut [f32], before: Slice<'_>| {
                    let mut row = SumBlock { sums, rows, first_column: 0, width: before.len() };
                    combine(&mut row, &Operand::bias(before), Combine::Add(factor), 0);
                };
                if dtype.is_float() {
                    return add(sums, before.as_slice());
                }
                for part in blocks(0..run.len(), OPERAND_RUN) {
                    let wide = &mut [0.0; OPERAND_RUN][..part.len()];
                    convert(
                        self.cpu,
                        before.as_slice().skip(part.start).head(part.len()),
                        SliceMut::F32(wide),
                    );
                    add(&mut sums[part.start..], Slice::F32(wide));
                }
            };
            if self.blocks.are_adjacent() {
                add(sums, &(first..first + block.width));
                continue;
            }
            for run in self.blocks.runs(first..first + block.width) {
                // The kernel works on whole lines.
                let own = &mut sums[run.start - first..run.end - first];
                let mut line = [0.0; LINE];
                line[..own.len()].copy_from_slice(own);
                add(&mut line, &run);
                own.copy_from_slice(&line[..own.len()]);
            }
        }
    }
}
