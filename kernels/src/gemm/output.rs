//! Where the sums of a product go: straight to the output if the tiles can do the whole epilogue, and
//! else to partial sums in scratch, from which the [`Sink`] takes them.

use std::ops::Range;

use crate::copy::convert;
use crate::cpu::tuning;
use crate::epilogue::{Broadcast, Epilogue, InRegisters, Operand, PostOp, Sink};
use crate::format::{ColumnBlocks, ColumnStrides, OutputRow};
use crate::micro::Clip;
use crate::micro::gemm::{Addend, Bias, RowPointers, RowTable, STRIP, Target, Traffic};
use crate::ranges::{blocks, shifted};
use crate::{Cpu, DataType, LINE, Scratch, Slice, SliceMut};

/// A strip of an output.
#[derive(Clone, Copy)]
pub(crate) struct StripRows<'a> {
    /// The row that the table counts from.
    pub first: OutputRow,
    pub table: &'a RowTable,
    pub pitch: usize,
}

/// Where a block of K is in its sum.
#[derive(Clone, Copy)]
pub(crate) struct KBlock {
    pub is_first: bool,
    pub is_last: bool,
}

impl KBlock {
    pub const WHOLE: KBlock = KBlock { is_first: true, is_last: true };
}

/// An addend that tiles can read: f32 rows.
#[derive(Clone, Copy)]
struct PlainAddend<'a> {
    /// From the output's first row on.
    data: &'a [f32],
    pitch: usize,
    /// Adjacent ones, or the same line for every panel.
    columns: ColumnStrides,
    scale: f32,
}

/// The post-ops of an output that tiles write themselves.
#[derive(Clone, Copy, Default)]
struct Direct {
    /// The factor of what the output held before.
    beta: f32,
    clip: Option<Clip>,
}

/// An output, with its epilogue divided between the registers and the [`Sink`].
pub(crate) struct Output<'a> {
    /// Has what the registers leave.
    sink: Sink<'a>,
    scale: f32,
    bias: Option<PlainAddend<'a>>,
    addend: Option<PlainAddend<'a>>,
    direct: Option<Direct>,
    bytes: usize,
}

impl<'a> Output<'a> {
    /// Takes room for `columns` f32 values from `scratch` if the bias has another type.
    #[inline]
    pub fn new(
        cpu: Cpu,
        output: SliceMut<'a>,
        mut epilogue: Epilogue<'a>,
        columns: usize,
        scratch: &mut Scratch<'a>,
    ) -> Self {
        let scale = std::mem::replace(&mut epilogue.scale, 1.0);
        if let Some((Operand { data, broadcast: Broadcast { rows: [], column: 1 } }, _)) =
            &mut epilogue.addend
            && data.dtype() != DataType::F32
        {
            let wide = scratch.take::<f32>(columns);
            convert(cpu, data.head(columns), SliceMut::F32(wide));
            *data = Slice::F32(wide);
        }
        let bytes = output.len() * size_of::<f32>();
        let first_row = epilogue.first_row;
        let plain = |(operand, scale): (Operand<'a>, f32)| {
            let pitch = match operand.broadcast {
                Broadcast { rows: [], column: 1 } => 0,
                // A lone digit that is the whole row index is a constant stride.
                Broadcast { rows: &[(_, pitch)], column: 1 } => pitch,
                _ => return None,
            };
            let data = operand.data.as_f32()?.get(first_row * pitch..)?;
            Some(PlainAddend { data, pitch, columns: ColumnStrides::ADJACENT, scale })
        };
        let (mut bias, mut addend) = (None, epilogue.addend.and_then(plain));
        if addend.is_some() {
            epilogue.addend = None;
            bias = addend.take_if(|addend| addend.pitch == 0);
        }
        if let (None, None, [PostOp::Add, ops @ ..], [operand, operands @ ..]) =
            (epilogue.addend, addend, epilogue.ops, epilogue.operands)
            && let Some(residual) = plain((*operand, 1.0))
        {
            addend = Some(residual);
            (epilogue.ops, epilogue.operands) = (ops, operands);
        }
        Output::with_addends(Sink::new(cpu, output, epilogue), bytes, scale, bias, addend)
    }

    /// An output whose epilogue has no addend of its own, but gets a value for each row: `lines` has
    /// each 16 times, or is empty.
    pub fn with_row_bias(
        cpu: Cpu,
        output: SliceMut<'a>,
        epilogue: Epilogue<'a>,
        lines: &'a [f32],
    ) -> Self {
        assert!(epilogue.addend.is_none() && epilogue.scale == 1.0);
        let columns = ColumnStrides::panels(0);
        let addend = PlainAddend { data: lines, pitch: LINE, columns, scale: 1.0 };
        let bytes = output.len() * size_of::<f32>();
        let sink = Sink::new(cpu, output, epilogue);
        Output::with_addends(sink, bytes, 1.0, None, (!lines.is_empty()).then_some(addend))
    }

    #[inline]
    fn with_addends(
        sink: Sink<'a>,
        bytes: usize,
        scale: f32,
        bias: Option<PlainAddend<'a>>,
        addend: Option<PlainAddend<'a>>,
    ) -> Self {
        let (beta, ops) = match *sink.epilogue.ops {
            [PostOp::Sum(beta), ref rest @ ..] if addend.is_none() => (beta, rest),
            ref ops => (0.0, ops),
        };
        let direct = InRegisters::of(ops)
            .filter(|_| sink.epilogue.addend.is_none() && sink.output.dtype() == DataType::F32)
            .map(|InRegisters { clip }| Direct { beta, clip });
        Output { sink, scale, bias, addend, direct, bytes }
    }

    /// The same, with its columns in `blocks`. `is_aligned` promises that all columns that are
    /// multiplied together start a block.
    #[inline]
    pub fn in_blocks(self, blocks: ColumnBlocks, is_aligned: bool) -> Self {
        let holds_vectors = is_aligned && blocks.size() >= self.sink.cpu.lanes();
        let direct = self.direct.filter(|_| holds_vectors);
        Output { sink: self.sink.in_blocks(blocks), direct, ..self }
    }

    /// Whether sums need no room of their own between blocks of K.
    #[inline]
    pub fn is_direct(&self) -> bool {
        self.direct.is_some()
    }

    /// The most rows of `columns` that a strip may have, which keeps its sums in the first-level cache
    /// if they wait there for the sink. They then need room for [`STAGED_SUMS`](tuning::STAGED_SUMS), or one strip.
    #[inline]
    pub fn long_strip_rows(&self, columns: usize) -> usize {
        match self.is_direct() {
            true => tuning::LONG_STRIP_ROWS,
            false => (tuning::STAGED_SUMS / columns.next_multiple_of(LINE) / STRIP).max(1) * STRIP,
        }
    }

    /// Whether `k_block` leaves partial sums for a later one, or takes them from an earlier one.
    #[inline]
    pub fn keeps_partial_sums(&self, k_block: KBlock) -> bool {
        !(self.is_direct() || k_block.is_first && k_block.is_last)
    }

    /// Lets `multiply` add one block of K to `columns` of a strip; the target's column 0 is the first
    /// of them. Unless the output is direct, the sums go to `partial_sums`, in rows that are padded to
    /// whole lines.
    ///
    /// # Safety
    /// Nothing else may access those elements of the output. `multiply` gets a target that is valid
    /// for those rows and columns. The task must end with a [`Fence`](crate::cpu::hints::Fence).
    #[inline]
    pub unsafe fn add_k_block(
        &self,
        strip: StripRows<'_>,
        columns: Range<usize>,
        k_block: KBlock,
        partial_sums: &mut [f32],
        multiply: impl FnOnce(&Target<'_>),
    ) {
        let StripRows { first, table, pitch } = strip;
        let width = columns.len();
        let sum_rows;
        let blocks = self.sink.blocks;
        let mut strides = ColumnStrides::ADJACENT;
        let rows = if self.is_direct() {
            let mut own = columns.clone();
            if !blocks.are_adjacent() {
                strides = blocks.strides();
                own = shifted(&(0..strides.reach(width)), blocks.offset(columns.start));
            }
            let own = first.offset + own.start..table.reach(pitch, first.offset + own.end);
            let start = self.sink.output.pointer(own);
            RowPointers { start, table, pitch }
        } else {
            let pitch = width.next_multiple_of(LINE);
            let start = partial_sums[..table.len() * pitch].as_mut_ptr();
            sum_rows = RowTable::counting_long(table.len());
            RowPointers { start, table: &sum_rows, pitch }
        };
        let Direct { beta, clip } = self.direct.unwrap_or_default();
        let addend = match self.addend {
            _ if !k_block.is_first => Some(Addend { rows, columns: strides, scale: 1.0 }),
            Some(PlainAddend { data, pitch, columns: own, scale }) => {
                let data = &data[first.index * pitch + own.offset(columns.start)..];
                let start = data[..table.reach(pitch, own.reach(width))].as_ptr().cast_mut();
                Some(Addend { rows: RowPointers { start, table, pitch }, columns: own, scale })
            }
            None => (beta != 0.0).then_some(Addend { rows, columns: strides, scale: beta }),
        };
        let bias = self.bias.filter(|_| k_block.is_first);
        let bias =
            bias.map(|bias| Bias { start: bias.data[columns.clone()].as_ptr(), scale: bias.scale });
        let is_whole_lines = rows.start.addr() % 64 == 0 && (pitch | width).is_multiple_of(LINE);
        let can_stream = k_block.is_last
            && beta == 0.0
            && is_whole_lines
            && pitch <= tuning::STREAMED_MAX_PITCH
            && blocks.are_adjacent();
        let traffic = match self.bytes {
            _ if !k_block.is_first => Traffic::Prefetched,
            bytes if bytes < self.sink.cpu.tuning().l2_bytes || !self.is_direct() => {
                Traffic::Cached
            }
            bytes if bytes >= tuning::STREAMING_BYTES && can_stream => Traffic::Streamed,
            _ => Traffic::Prefetched,
        };
        let clip = clip.filter(|_| k_block.is_last);
        multiply(&Target {
            rows,
            columns: strides,
            scale: self.scale,
            bias,
            addend,
            clip,
            traffic,
        });
        if k_block.is_last && !self.is_direct() {
            // SAFETY: the caller's promise.
            unsafe { strip.finish(&self.sink, partial_sums, columns) };
        }
    }
}

impl StripRows<'_> {
    /// # Safety
    /// As for [`Sink::finish`].
    pub unsafe fn finish(self, sink: &Sink<'_>, sums: &mut [f32], columns: Range<usize>) {
        let StripRows { first, table, pitch } = self;
        let is_dense = pitch == columns.len() && pitch.is_multiple_of(LINE) && table.is_adjacent();
        if is_dense && sink.blocks.are_adjacent() && sink.epilogue.ignores_places() {
            let row = first.after(table.number(0), pitch);
            // SAFETY: the strip's elements are those of this one long row.
            return unsafe {
                sink.finish(sums, &[row], columns.start..columns.start + table.len() * pitch)
            };
        }
        let sums_pitch = columns.len().next_multiple_of(LINE);
        for strip in blocks(0..table.len(), STRIP) {
            let mut rows = [first; STRIP];
            for (row, index) in rows.iter_mut().zip(strip.clone()) {
                *row = first.after(table.number(index), pitch);
            }
            // SAFETY: the same contract.
            unsafe {
                sink.finish(
                    &mut sums[strip.start * sums_pitch..],
                    &rows[..strip.len()],
                    columns.clone(),
                )
            };
        }
    }
}
