//! Passes over a block of f32 sums that is still in the first-level cache.

use super::activation::Clip;
use crate::format::{ColumnBlocks, LINE, Operand, OutputRow, Scalar};
use crate::runtime::SharedOutput;
use crate::simd::{Access, Backend, Stored, Vector, entry};

/// The sums for some adjacent columns of some rows of an output.
pub(crate) struct SumBlock<'a> {
    /// A row for each of `rows`, padded to whole lines.
    pub sums: &'a mut [f32],
    pub rows: &'a [OutputRow],
    pub first_column: usize,
    /// At least 1.
    pub width: usize,
}

impl SumBlock<'_> {
    #[inline(always)]
    pub fn pitch(&self) -> usize {
        self.width.next_multiple_of(LINE)
    }
}

/// How an operand meets the sums.
#[derive(Clone, Copy)]
pub(crate) enum Combine {
    /// This multiple of it is added.
    Add(f32),
    Multiply,
}

/// Sets `sums = clip(sums * scale + shift)`, with a factor and an addend for each of the block's columns.
pub(crate) type ScaleAndShiftFn = fn(&mut SumBlock<'_>, scale: &[f32], shift: &[f32], Option<Clip>);

/// Combines the sums with an operand of the kernel's type, whose row `first_row` goes with the output's
/// row 0.
pub(crate) type CombineFn = fn(&mut SumBlock<'_>, &Operand<'_>, Combine, first_row: usize);

/// Rounds the sums into an output of the kernel's type. Nothing else may access those elements.
pub(crate) type StoreFn = unsafe fn(&SumBlock<'_>, &SharedOutput<'_>, ColumnBlocks);

pub(super) const fn scale_and_shift_kernel<S: Backend>() -> ScaleAndShiftFn {
    entry!(S, scale_and_shift::<S>, block, scale, shift, clip)
}

pub(super) const fn combine_kernel<S: Backend, T: Stored<S>>() -> CombineFn {
    entry!(S, combine::<S, T>, block, operand, how, first_row)
}

pub(crate) const fn store_kernel<S: Backend, T: Stored<S>>() -> StoreFn {
    entry!(unsafe S, store::<S, T>, block, output, blocks)
}

#[inline(always)]
fn scale_and_shift<S: Backend>(
    simd: S,
    block: &mut SumBlock<'_>,
    scale: &[f32],
    shift: &[f32],
    clip: Option<Clip>,
) {
    let line = simd.line();
    let lines_per_row = block.pitch() / LINE;
    let (lines, _) = block.sums.as_chunks_mut::<LINE>();
    for column in 0..lines_per_row {
        let scale = f32::read(line, &scale[column * LINE..]);
        let shift = f32::read(line, &shift[column * LINE..]);
        let mut at = column;
        while let Some(sums) = lines.get_mut(at) {
            let mut value = f32::read(line, sums).mul_add(scale, shift);
            if let Some(clip) = clip {
                value = clip.apply(line, value);
            }
            f32::write(line, sums, value);
            at += lines_per_row;
        }
    }
}

#[inline(always)]
fn combine<S: Backend, T: Stored<S>>(
    simd: S,
    block: &mut SumBlock<'_>,
    operand: &Operand<'_>,
    how: Combine,
    first_row: usize,
) {
    let SumBlock { rows, first_column, width, .. } = *block;
    let pitch = block.pitch();
    let broadcast = operand.broadcast;
    let stride = broadcast.column;
    let data = T::of(operand.data);
    for (index, row) in rows.iter().enumerate() {
        let sums = &mut block.sums[index * pitch..][..pitch];
        let start = broadcast.row_offset(first_row + row.index) + first_column * stride;
        let data = &data[start..][..(width - 1) * stride + 1];
        if stride > 1 {
            combine_singly(sums, data, stride, how);
            continue;
        }
        let mut at = 0;
        while at < width {
            let value =
                if stride == 0 { simd.splat(data[0].to_f32()) } else { T::read(simd, &data[at..]) };
            let sums = &mut sums[at..at + S::LANES];
            let sum = f32::read(simd, sums);
            let result = match how {
                Combine::Add(factor) => value.mul_add(simd.splat(factor), sum),
                Combine::Multiply => sum * value,
            };
            f32::write(simd, sums, result);
            at += S::LANES;
        }
    }
}

#[inline(never)]
fn combine_singly<T: Scalar>(sums: &mut [f32], data: &[T], stride: usize, how: Combine) {
    for (sum, value) in sums.iter_mut().zip(data.iter().step_by(stride)) {
        match how {
            Combine::Add(factor) => *sum += value.to_f32() * factor,
            Combine::Multiply => *sum *= value.to_f32(),
        }
    }
}

#[inline(always)]
unsafe fn store<S: Backend, T: Stored<S>>(
    simd: S,
    block: &SumBlock<'_>,
    output: &SharedOutput<'_>,
    blocks: ColumnBlocks,
) {
    let SumBlock { rows, first_column, width, .. } = *block;
    let line = simd.line();
    let pitch = block.pitch();
    for run in blocks.runs(first_column..first_column + width) {
        let len = run.len();
        let offset = blocks.offset(run.start);
        for (index, row) in rows.iter().enumerate() {
            let sums = block.sums[index * pitch + run.start - first_column..][..len].as_ptr();
            let to = output.pointer::<T>(row.offset + offset..row.offset + offset + len);
            let mut at = 0;
            // SAFETY: both rows were checked to hold `len` values, and the caller owns the output's.
            unsafe {
                while at + LINE <= len {
                    T::store(line, to.add(at), f32::load(line, sums.add(at)));
                    at += LINE;
                }
                while at < len {
                    let value = f32::load_up_to(simd, sums.add(at), len - at);
                    T::store_up_to(simd, to.add(at), len - at, value);
                    at += S::LANES;
                }
            }
        }
    }
}
