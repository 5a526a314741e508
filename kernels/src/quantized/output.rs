//! From sums to the destination: `post_ops(sums * scales + bias) / dst_scale + dst_zero_point`, rounded once.

use std::ops::Range;

use super::problem::Call;
use crate::copy::convert;
use crate::cpu::hints::prefetch_far;
use crate::cpu::tuning::BYTE_MAX_BLOCK_COLUMNS;
use crate::epilogue::{Epilogue, InRegisters, Sink};
use crate::format::OutputRow;
use crate::micro::Clip;
use crate::micro::epilogue::SumBlock;
use crate::micro::gemm::STRIP;
use crate::micro::integer::ResultRows;
use crate::micro::integer::finish::{Finish, FinishFn, TileFinish};
use crate::ranges::{blocks, overlap, shifted};
use crate::{Cpu, DataType, LINE, Scratch, ScratchSize, Slice, SliceMut};

/// A destination with all that happens on the way to it.
pub(super) struct Output<'a> {
    /// Has only the post-ops.
    sink: Sink<'a>,
    src_scale: f32,
    bias: Option<Slice<'a>>,
    scales: &'a [f32],
    zero_points: &'a [i32],
    /// The post-ops in the destination's units, if one pass can do everything.
    fused: Option<InRegisters>,
}

/// The factors and addends of some adjacent channels.
pub(super) struct Columns<'a> {
    channels: Range<usize>,
    /// Those of the sums, and then those that follow the post-ops if they are not fused.
    scales: [&'a mut [f32]; 2],
    shifts: [&'a mut [f32]; 2],
    /// Whether integer sums are the result as they are.
    is_exact: bool,
}

impl<'a> Columns<'a> {
    pub fn scratch(size: ScratchSize) -> ScratchSize {
        size.and_each::<f32>(4 * BYTE_MAX_BLOCK_COLUMNS)
    }

    pub fn new(scratch: &mut Scratch<'a>) -> Self {
        let mut take = || scratch.take::<f32>(BYTE_MAX_BLOCK_COLUMNS);
        Columns {
            channels: 0..0,
            scales: [take(), take()],
            shifts: [take(), take()],
            is_exact: false,
        }
    }
}

/// Sums for the channels of some [`Columns`].
pub(super) struct Sums<'a> {
    /// A row for each of `rows`, padded to whole lines.
    pub values: &'a mut [f32],
    /// Whether their bits are those of i32.
    pub are_integers: bool,
    /// At least one. They rise, and do not overlap.
    pub rows: &'a [OutputRow],
    /// If some rows of the values are not wanted: a rising number for each of `rows`, and the number of the first values.
    pub slots: Option<(&'a [u8], usize)>,
    /// A further factor for each row.
    pub row_scales: Option<&'a [f32]>,
}

/// The one value of `list`, or that of `channel`.
#[inline]
pub(super) fn of_channel<T: Copy>(list: &[T], channel: usize) -> T {
    if let [only] = *list { only } else { list[channel] }
}

impl<'a> Output<'a> {
    pub fn new(cpu: Cpu, call: Call<'a>) -> Self {
        let Call {
            src_scale, epilogue, dst, dst_scales: scales, dst_zero_points: zero_points, ..
        } = call;
        let (low, high) = match dst.dtype() {
            DataType::U8 => (0.0, 255.0),
            DataType::I8 => (-128.0, 127.0),
            _ => (f32::NEG_INFINITY, f32::INFINITY),
        };
        let fused = InRegisters::of(epilogue.ops).and_then(|fused| {
            match (fused.clip, scales, zero_points) {
                (None, ..) => Some(fused),
                (Some(clip), &[scale], &[zero_point]) if scale > 0.0 => {
                    let bound = |bound: f32| bound / scale + zero_point as f32;
                    let clip = Clip { low: bound(clip.low), high: bound(clip.high) };
                    // Saturation may do it all, as for a ReLU into u8.
                    Some(InRegisters { clip: (clip.low > low || clip.high < high).then_some(clip) })
                }
                _ => None,
            }
        });
        let bias = epilogue.addend.map(|(operand, _)| operand.data);
        Output {
            sink: Sink::new(cpu, dst, Epilogue { addend: None, ..epilogue }),
            src_scale,
            bias,
            scales,
            zero_points,
            fused,
        }
    }

    /// Turns `columns` to these `channels`, whose sums have yet to be multiplied by `weight_scales` if there are any.
    pub fn select(
        &self,
        columns: &mut Columns<'_>,
        channels: Range<usize>,
        weight_scales: Option<&[f32]>,
    ) {
        let width = channels.len();
        // Whole vectors are multiplied, and stray subnormal numbers would be slow.
        for list in columns
            .scales
            .iter_mut()
            .chain(&mut columns.shifts)
            .filter(|_| !width.is_multiple_of(LINE))
        {
            list[width / LINE * LINE..][..LINE].fill(0.0);
        }
        let [scales, late_scales] = columns.scales.each_mut().map(|list| &mut list[..width]);
        let [shifts, late_shifts] = columns.shifts.each_mut().map(|list| &mut list[..width]);
        match weight_scales {
            Some(own) => scales
                .iter_mut()
                .zip(&own[..width])
                .for_each(|(to, own)| *to = own * self.src_scale),
            None => scales.fill(self.src_scale),
        }
        match self.bias {
            Some(bias) => {
                convert(self.sink.cpu, bias.skip(channels.start).head(width), SliceMut::F32(shifts))
            }
            None => shifts.fill(0.0),
        }
        if let ([scale], [zero_point]) = (self.scales, self.zero_points) {
            late_scales.fill(scale.recip());
            late_shifts.fill(*zero_point as f32);
        } else {
            for (index, channel) in channels.clone().enumerate() {
                late_scales[index] = of_channel(self.scales, channel).recip();
                late_shifts[index] = of_channel(self.zero_points, channel) as f32;
            }
        }
        if self.fused.is_some() {
            for index in 0..width {
                scales[index] *= late_scales[index];
                shifts[index] = shifts[index] * late_scales[index] + late_shifts[index];
            }
        }
        columns.is_exact = self.sink.output.dtype() == DataType::I32
            && self.sink.epilogue.ops.is_empty()
            && scales.iter().all(|&scale| scale == 1.0)
            && shifts.iter().all(|&shift| shift == 0.0);
        columns.channels = channels;
    }

    /// Where `rows` have `width` channels from `channel` on, if they are spaced like the first two.
    #[inline]
    pub fn result_rows(&self, rows: &[OutputRow], channel: usize, width: usize) -> ResultRows {
        let output = &self.sink.output;
        let bytes = output.dtype().bytes();
        let pitch = rows.get(1).map_or(0, |next| next.offset - rows[0].offset);
        ResultRows {
            first: output.address(rows[0].offset + channel),
            pitch: pitch * bytes,
            bytes: width * bytes,
        }
    }

    /// Prefetches those.
    #[inline]
    pub fn prefetch(&self, rows: &[OutputRow], channel: usize, width: usize) {
        let ResultRows { first, pitch, bytes } = self.result_rows(rows, channel, width);
        for line in (0..bytes).step_by(64) {
            (0..rows.len()).for_each(|row| prefetch_far(first.wrapping_add(row * pitch + line)));
        }
    }

    /// Whether tiles can store the results themselves.
    #[inline]
    pub fn suits_tiles(&self) -> bool {
        self.fused.is_some() && TileFinish::TYPES.contains(&self.sink.output.dtype())
    }

    /// What lets the tiles of a `part` of the columns, which may go on to the end of a vector, store their results in `rows`.
    /// Those rise.
    #[inline]
    pub fn in_tiles<'s>(
        &self,
        columns: &Columns<'_>,
        part: Range<usize>,
        rows: &'s [OutputRow],
        row_scales: Option<&'s [f32]>,
    ) -> TileFinish<'s> {
        let Sink { cpu, output, .. } = &self.sink;
        let channels = overlap(&columns.channels, shifted(&part, columns.channels.start));
        assert!(self.suits_tiles() && channels.len() + cpu.lanes() > part.len());
        output.checked_address(rows[0].offset..rows[rows.len() - 1].offset + channels.end);
        TileFinish {
            rows,
            row_scales: row_scales.map(|scales| &scales[..rows.len()]),
            scales: columns.scales[0][part.clone()].as_ptr(),
            shifts: columns.shifts[0][part].as_ptr(),
            clip: self.fused.and_then(|fused| fused.clip),
            width: channels.len(),
            dtype: output.dtype(),
            to: output.address(channels.start),
        }
    }

    /// Stores the results of `sums`.
    ///
    /// # Safety
    /// Nothing else may access those elements of the destination.
    #[inline]
    pub unsafe fn finish(&self, columns: &Columns<'_>, sums: Sums<'_>) {
        let mut unfinished = self.start(columns, 0..columns.channels.len(), sums);
        // SAFETY: the same contract.
        unsafe { unfinished.finish(usize::MAX) };
    }

    /// Checks `sums`, which are those of a `part` of the columns. That may go on to the end of their last line.
    #[inline]
    pub fn start<'s>(
        &'s self,
        columns: &'s Columns<'s>,
        part: Range<usize>,
        sums: Sums<'s>,
    ) -> Unfinished<'s> {
        let Sums { values, are_integers, rows, slots, row_scales } = sums;
        let Sink { cpu, output, .. } = &self.sink;
        let channels = overlap(&columns.channels, shifted(&part, columns.channels.start));
        let pitch = channels.len().next_multiple_of(LINE);
        let last = rows.len() - 1;
        output.checked_address(rows[0].offset..rows[last].offset + channels.end);
        let (first_slot, last_slot) =
            slots.map_or((0, last), |(slots, first)| (first, slots[last].into()));
        assert!(slots.is_none_or(|(slots, _)| usize::from(slots[0]) >= first_slot));
        let values = values[..(last_slot + 1 - first_slot) * pitch].as_mut_ptr();
        let block = Finish {
            sums: values.wrapping_sub(first_slot * pitch),
            are_integers,
            pitch,
            rows,
            slots: slots.map(|(slots, _)| slots.as_ptr()),
            row_scales: row_scales.map(|scales| scales[..rows.len()].as_ptr()),
            scales: columns.scales[0][part.start..][..pitch].as_ptr(),
            shifts: columns.shifts[0][part.start..][..pitch].as_ptr(),
            clip: self.fused.and_then(|fused| fused.clip),
            width: channels.len(),
            to: output.address(channels.start),
        };
        let kernel = cpu.kernels().quantized.finish[output.dtype() as usize];
        let is_exact = columns.is_exact && are_integers && row_scales.is_none();
        Unfinished {
            output: self,
            columns,
            first_column: part.start,
            block,
            kernel,
            is_exact,
            values,
        }
    }
}

/// Rows of sums that have been checked, and have yet to be stored.
pub(super) struct Unfinished<'a> {
    output: &'a Output<'a>,
    columns: &'a Columns<'a>,
    /// Among those.
    first_column: usize,
    /// Its sums are borrowed exclusively, and start at `values`.
    block: Finish<'a>,
    values: *mut f32,
    kernel: FinishFn,
    is_exact: bool,
}

impl Unfinished<'_> {
    /// Stores the results of `count` more rows if it has them, or of all if that takes several passes.
    ///
    /// # Safety
    /// As for each method below: nothing else may access those elements of the destination.
    #[inline]
    pub unsafe fn finish(&mut self, count: usize) {
        let block = &mut self.block;
        if block.rows.is_empty() {
            return;
        }
        // SAFETY: the sums and the destination were checked to hold the rows, and the caller owns those.
        unsafe {
            if self.is_exact || self.output.fused.is_none() {
                if self.is_exact {
                    self.copy()
                } else {
                    self.transform()
                }
                self.block.rows = &[];
                return;
            }
            let (now, later) = block.rows.split_at(count.min(block.rows.len()));
            block.rows = now;
            (self.kernel)(block);
            block.rows = later;
            block.skip(now.len());
        }
    }

    #[inline(never)]
    unsafe fn copy(&self) {
        let Finish { sums, pitch, rows, slots, width, to, .. } = self.block;
        for (index, row) in rows.iter().enumerate() {
            // SAFETY: the same contract.
            unsafe {
                let sums = sums
                    .wrapping_add(slots.map_or(index, |slots| (*slots.add(index)).into()) * pitch);
                to.cast::<f32>().add(row.offset).copy_from_nonoverlapping(sums, width);
            }
        }
    }

    /// With post-ops that are passes of their own.
    #[inline(never)]
    unsafe fn transform(&self) {
        let Unfinished {
            output: Output { sink, .. }, columns, first_column, block, values, ..
        } = *self;
        let Finish { pitch, rows, width, .. } = block;
        let own_rows: [OutputRow; STRIP] = std::array::from_fn(|row| OutputRow::at(row, pitch));
        let [scales, shifts] = [&columns.scales[1], &columns.shifts[1]]
            .map(|list| list[first_column..][..pitch].as_ptr());
        // SAFETY: the same contract. Scaling in place closes the gaps, so no row is overwritten before it is read.
        unsafe {
            let mut scaling = block;
            for strip in blocks(0..rows.len(), STRIP) {
                let to = values.add(strip.start * pitch).cast();
                (sink.cpu.kernels().quantized.finish[DataType::F32 as usize])(&Finish {
                    rows: &own_rows[..strip.len()],
                    to,
                    ..scaling
                });
                scaling.skip(strip.len());
            }
            let sums = std::slice::from_raw_parts_mut(values, rows.len() * pitch);
            let first_column = columns.channels.start + first_column;
            sink.transform(&mut SumBlock { sums, rows, first_column, width }, sink.epilogue);
            (self.kernel)(&Finish {
                sums: values,
                are_integers: false,
                slots: None,
                row_scales: None,
                scales,
                shifts,
                ..block
            });
        }
    }
}
