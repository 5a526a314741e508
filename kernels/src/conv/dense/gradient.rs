//! The weight gradient. The sum runs over the pixels: A is the transposed windows, and B is the
//! gradient of the output.
//!
//! ```text
//! for each split of the pixels, each group, and each block of its matrix:     a task
//!     for each KC pixels:
//!         pack their gradients into panels                                    in the first-level cache
//!         for each tap, or each 48 values of the windows, which are copied:
//!             for each strip of 12 values: tiles of MR values by NR channels
//! ```

use std::ops::Range;

use super::pixels::pack_pixels;
use super::windows::Windows;
use crate::conv::blocks::{GradientBlock, GradientBlocks, MatrixSize, split_shape};
use crate::conv::geometry::Shapes;
use crate::conv::gradient::{BiasSource, GradientKernel, SplitKernel, Splits, add_short_rows};
use crate::conv::matrix::GroupMatrix;
use crate::conv::problem::{Offer, Problem};
use crate::cpu::tuning::{self, GRADIENT_KC, WINDOW_CHUNK};
use crate::format::{ColumnBlocks, WeightFormat};
use crate::gemm::{AStrip, BPanels, Prefetch, Product, Segments, k_group};
use crate::micro::gemm::{GemmKernel, RowTable, STRIP, Segment, Target, strips};
use crate::ranges::{blocks, overlap, shifted};
use crate::{ChannelLayout, DataType, LINE, Resources, ScratchSize, Slice, SliceMut};

#[derive(Debug)]
pub(in crate::conv) struct DenseGradient {
    problem: Problem,
    matrix: GroupMatrix,
    /// That of the copies of both operands. With a K group, neighbouring pixels share a lane.
    format: WeightFormat,
}

/// The products of some pixels, for one block of the gradient.
struct PixelProducts<'a> {
    plan: &'a DenseGradient,
    splits: &'a Splits<'a>,
    block: &'a GradientBlock,
    windows: Windows<'a>,
    pixels: Range<usize>,
    /// Whether the products start the block, and are not added to it.
    is_first: bool,
    /// The pixels' gradients.
    b: BPanels<'a>,
    /// What each strip prefetches, and where the next strip's share is.
    prefetch: Prefetch,
    ahead: *const u8,
}

/// Where the rows of the matrix have their values for the first pixel.
struct RowValues<'a> {
    data: Slice<'a>,
    /// The column of `data` that the first row has. The next rows have the next ones.
    first: usize,
    blocks: ColumnBlocks,
}

impl DenseGradient {
    pub fn offer(problem: &Problem) -> Offer<GradientKernel> {
        let matrix = GroupMatrix::of_gradient(problem);
        let format = match k_group(problem.cpu, problem.dtype, GRADIENT_KC) {
            k_group if k_group > 1 && !matrix.is_narrow() => {
                WeightFormat { dtype: problem.dtype, k_group }
            }
            _ => WeightFormat::ungrouped(DataType::F32),
        };
        let kernel = DenseGradient { problem: *problem, matrix, format };
        if problem.src_layout == ChannelLayout::First && !kernel.reads_in_place() {
            return Err("channels-first windows would be copied a value at a time");
        }
        if problem.src_layout.block().is_some_and(|block| block > 1)
            && matrix.src_channels < LINE / 2
        {
            return Err("a block has so few channels that each tap would be a short copy");
        }
        let shape = split_shape(problem, &matrix, matrix.rows, kernel.scratch());
        Ok(GradientKernel::new(problem, shape, Box::new(kernel)))
    }

    fn kernel(&self) -> &'static GemmKernel {
        self.problem.cpu.gemm(self.format)
    }

    fn panels_len(&self) -> usize {
        GRADIENT_KC * self.matrix.columns.next_multiple_of(LINE).min(tuning::GRADIENT_NC)
    }

    fn scratch(&self) -> ScratchSize {
        ScratchSize::default()
            .and_each::<f32>(GRADIENT_KC * WINDOW_CHUNK)
            .and_each::<f32>(self.panels_len())
    }

    /// Whether the windows are best not copied. Long steps between them crowd a few sets of the cache,
    /// short rows make short segments, and a tap of few channels makes a low tile.
    fn reads_in_place(&self) -> bool {
        let Problem { dtype, geometry, .. } = self.problem;
        let src = self.problem.shapes().src;
        let step = geometry.axes[2].stride * src.pitch;
        let has_long_runs = geometry.axes[2].output >= STRIP || geometry.taps() == 1;
        if self.matrix.is_narrow() {
            // The input is B then, which is read in whole lines.
            return dtype == DataType::F32
                && src.is_channels_last()
                && has_long_runs
                && self.matrix.src_channels.is_multiple_of(LINE)
                && self.matrix.src_channels >= tuning::NARROW_GRADIENT_MIN_CHANNELS;
        }
        let pixels = self.problem.shapes().dst.pixels();
        let min_columns = match geometry.taps() == 1 && pixels <= tuning::GRADIENT_FEW_PIXELS {
            true => tuning::GRADIENT_FEW_PIXELS_COPY_MIN_TILES * self.kernel().nr(),
            false => tuning::GRADIENT_COPY_MIN_COLUMNS,
        };
        let copy_pays =
            self.matrix.columns >= min_columns && pixels >= tuning::GRADIENT_COPY_MIN_PIXELS;
        let suits_place = has_long_runs && step <= tuning::GRADIENT_IN_PLACE_MAX_STEP;
        let min_channels = if geometry.has_stride() { STRIP } else { STRIP / 2 };
        dtype == DataType::F32
            && self.matrix.src_channels >= min_channels
            && (suits_place || !copy_pays)
    }

    /// Packs a block's columns of the gradients of `pixels`, and adds them to `bias`.
    fn pack_gradients<'a>(
        &self,
        splits: &Splits<'_>,
        block: &GradientBlock,
        pixels: &Range<usize>,
        bias: Option<&mut [f32]>,
        panels: &'a mut [f32],
    ) -> BPanels<'a> {
        let panel_len = pixels.len() * LINE;
        if !pixels.is_empty() {
            let channels = shifted(&block.columns, block.group * self.matrix.columns);
            let used = &mut panels[..channels.len().div_ceil(LINE) * panel_len];
            pack_pixels(
                splits.cpu,
                splits.output,
                &splits.shapes.dst,
                pixels.clone(),
                channels,
                used,
            );
            for (bias, panel) in
                bias.unwrap_or_default().chunks_mut(LINE).zip(used.chunks(panel_len))
            {
                let mut line = [0.0; LINE];
                add_short_rows(splits.cpu, Slice::F32(panel), pixels.len(), &mut line);
                bias.iter_mut().zip(line).for_each(|(sum, part)| *sum += part);
            }
            if let Some(interleave) = self.kernel().interleave {
                for panel in used.chunks_mut(panel_len) {
                    (interleave.regroup)(panel, LINE);
                }
            }
        }
        let WeightFormat { dtype, k_group } = self.format;
        let data = SliceMut::reinterpret(panels, dtype).into_slice();
        BPanels { data, panel_stride: panel_len * k_group, k_group }
    }

    /// The strips share out the fetching of an operand that is far: of the input's next chunk if a 1x1
    /// layer copies more of that, and else of the next pixels' gradients if those are adjacent.
    fn prefetch(&self, splits: &Splits<'_>, block: &GradientBlock, pixels: usize) -> Prefetch {
        let Shapes { src, dst } = splits.shapes;
        let size = splits.output.dtype().bytes();
        let l2_bytes = splits.cpu.tuning().l2_bytes;
        let is_pointwise = self.problem.geometry.taps() == 1 && src.size == dst.size;
        if is_pointwise
            && src.is_channels_last()
            && src.len() * size >= l2_bytes
            && block.rows.len() >= block.columns.len()
            && self.format.k_group == 1
            && !self.matrix.is_narrow()
            && !self.reads_in_place()
        {
            return Prefetch::LinePairs { pitch: src.pitch * size };
        }
        let is_adjacent = dst.is_channels_last() && block.columns.len() == dst.channels;
        if !is_adjacent || dst.len() * size < l2_bytes {
            return Prefetch::Nothing;
        }
        Prefetch::Bytes((pixels * dst.channels * size).div_ceil(block.rows.len().div_ceil(STRIP)))
    }
}

impl PixelProducts<'_> {
    /// Where the block's first column starts among all the splits' copies.
    fn block_start(&self) -> usize {
        let GradientBlock { split, group, columns, .. } = self.block;
        split * self.splits.weights_len + self.plan.matrix.start(*group, columns.start)
    }

    /// # Safety
    /// As for each method below: nothing else may access the block.
    unsafe fn add_in_place(&mut self) {
        let rows = &self.block.rows;
        let per_tap = self.plan.matrix.src_channels;
        let mut list = [Segment::default(); GRADIENT_KC];
        for tap in rows.start / per_tap..rows.end.div_ceil(per_tap) {
            let rows = overlap(rows, tap * per_tap..(tap + 1) * per_tap);
            let list = self.windows.segments(self.pixels.clone(), tap, &mut list);
            let segments = Segments::new(list, self.windows.step(), LINE);
            let values = RowValues {
                data: self.splits.input,
                first: self.block.group * per_tap + rows.start % per_tap,
                blocks: self.windows.shape.blocks,
            };
            // SAFETY: these rows are the block's.
            unsafe { self.add_rows(values, segments, rows) };
        }
    }

    /// Reads a few pixels side by side, from their first channel to their last, and prefetches the next.
    unsafe fn add_narrow_in_place(&self) {
        let rows = &self.block.rows;
        let per_tap = self.plan.matrix.src_channels;
        let step = self.windows.step();
        let kc = tuning::NARROW_GRADIENT_KC;
        let prefetch = Prefetch::B(kc.wrapping_mul(step).wrapping_mul(size_of::<f32>()));
        let mut list = [Segment::default(); tuning::NARROW_GRADIENT_KC];
        let runs = blocks(self.pixels.clone(), kc);
        for pixels in runs.chain(self.pixels.is_empty().then(|| self.pixels.clone())) {
            let done = pixels.start - self.pixels.start;
            for tap in rows.start / per_tap..rows.end.div_ceil(per_tap) {
                let rows = overlap(rows, tap * per_tap..(tap + 1) * per_tap);
                let list = self.windows.segments(pixels.clone(), tap, &mut list);
                for segment in &mut *list {
                    *segment = Segment { a: segment.b + done * LINE, b: segment.a, ..*segment };
                }
                let values =
                    self.splits.input.skip(self.block.group * per_tap + rows.start % per_tap);
                let segments = Segments::new(list, LINE, step);
                let accumulates = !self.is_first || done > 0;
                // SAFETY: these rows are the block's.
                unsafe { self.add_narrow_rows(values, segments, prefetch, rows, accumulates) };
            }
        }
    }

    /// `values` has room for a chunk of each pixel's window.
    unsafe fn add_copied(&mut self, values: &mut [f32]) {
        let kernel = self.plan.kernel();
        let count = self.pixels.len();
        let segment = Segment { a: 0, b: 0, len: count.next_multiple_of(kernel.b.k_group) };
        let tiles_fetch_next = matches!(self.prefetch, Prefetch::LinePairs { .. });
        let prefetch_distance = if tiles_fetch_next { 0 } else { WINDOW_CHUNK };
        for rows in blocks(self.block.rows.clone(), WINDOW_CHUNK) {
            self.windows.copy(self.pixels.clone(), rows.clone(), prefetch_distance, values);
            if tiles_fetch_next {
                let (pixel, row) = match rows.end < self.block.rows.end {
                    true => (self.pixels.start, rows.end),
                    false => (self.pixels.end, self.block.rows.start),
                };
                let channel = self.block.group * self.plan.matrix.src_channels + row;
                self.ahead = self.splits.input.address(pixel * self.windows.shape.pitch + channel);
            }
            if let Some(interleave) = kernel.interleave {
                (interleave.regroup)(&mut values[..count * WINDOW_CHUNK], WINDOW_CHUNK);
            }
            let values = SliceMut::reinterpret(values, kernel.a).into_slice();
            // SAFETY: these rows are the block's.
            unsafe {
                match self.plan.matrix.is_narrow() {
                    true => {
                        let segments = Segments::new(segment.as_list(), LINE, WINDOW_CHUNK);
                        self.add_narrow_rows(
                            values,
                            segments,
                            Prefetch::Nothing,
                            rows,
                            !self.is_first,
                        )
                    }
                    false => self.add_rows(
                        RowValues { data: values, first: 0, blocks: ColumnBlocks::ADJACENT },
                        Segments::new(segment.as_list(), WINDOW_CHUNK, LINE),
                        rows,
                    ),
                }
            }
        }
    }

    /// Adds to `rows` of the matrix.
    unsafe fn add_rows(&mut self, a: RowValues<'_>, segments: Segments<'_>, rows: Range<usize>) {
        let weights = &self.splits.weights;
        let columns = self.block.columns.len();
        let mut product = Product::new(self.splits.cpu, self.b, segments, columns, self.prefetch);
        if !a.blocks.are_adjacent() {
            product = product.for_any_rows();
        }
        let is_even = a.blocks.are_adjacent() || a.blocks.size() == 1;
        let max_rows = match self.prefetch {
            // Each half of a chunk fetches two lines of the next.
            Prefetch::LinePairs { .. } => WINDOW_CHUNK / 2,
            _ if is_even => product.long_strip_rows(),
            _ => STRIP,
        };
        let panel_stride = self.plan.matrix.rows * LINE;
        let first_panel = self.block_start();
        let last_panel = first_panel + (columns - 1) / LINE * panel_stride;
        let k_group = self.b.k_group;
        for strip in strips(rows.clone(), max_rows) {
            let first = a.first + strip.start - rows.start;
            let table = &RowTable::even(0, 1, strip.len());
            let mut offsets = RowTable::default();
            let a = if is_even {
                let pitch = a.blocks.offset(1) * k_group;
                AStrip { data: a.data.skip(first * pitch), table, pitch }
            } else {
                for run in a.blocks.runs(first..first + strip.len()) {
                    offsets.extend(a.blocks.offset(run.start), 1, run.len());
                }
                AStrip { data: a.data, table: &offsets, pitch: 1 }
            };
            let lines = strip.start * LINE..strip.end * LINE;
            let to = weights.pointer(first_panel + lines.start..last_panel + lines.end);
            // SAFETY: `pointer` checked the range, and the elements that are written are the block's.
            unsafe {
                if self.is_first && !columns.is_multiple_of(LINE) {
                    weights.typed_part::<f32>(shifted(&lines, last_panel)).fill(0.0);
                }
                let target = Target::plain(to, table, LINE, panel_stride, !self.is_first);
                product.multiply(a, self.ahead, &target);
            }
            self.ahead = self.ahead.wrapping_add(match self.prefetch {
                Prefetch::Bytes(share) => share * strip.len().div_ceil(STRIP),
                Prefetch::LinePairs { .. } => 2 * LINE * size_of::<f32>(),
                _ => 0,
            });
        }
    }

    /// The operands change places: the output's few channels are the rows of the tiles, and vectors run
    /// along the windows' `values`.
    unsafe fn add_narrow_rows(
        &self,
        values: Slice<'_>,
        segments: Segments<'_>,
        prefetch: Prefetch,
        rows: Range<usize>,
        accumulates: bool,
    ) {
        let channels = self.block.columns.len();
        let pitch = self.plan.matrix.rows;
        let b = BPanels::ungrouped(values, LINE);
        let product = Product::new(self.splits.cpu, b, segments, rows.len(), prefetch);
        let start = self.block_start();
        let to = self
            .splits
            .weights
            .pointer(start + rows.start..start + (channels - 1) * pitch + rows.end);
        let target = Target::plain(to, RowTable::counting(channels), pitch, LINE, accumulates);
        // SAFETY: `pointer` checked the range, and the elements that are written are the block's.
        unsafe {
            product.multiply(AStrip::even(self.b.data, channels, 1), std::ptr::null(), &target)
        };
    }
}

impl SplitKernel for DenseGradient {
    fn run(&self, splits: &Splits<'_>, resources: &mut Resources<'_>) {
        let geometry = &self.problem.geometry;
        let dst = splits.shapes.dst;
        let workers = resources.workers_for(self.problem.with_batch(dst.batch).cycles());
        let whole = MatrixSize { rows: self.matrix.rows, columns: self.matrix.columns };
        let max = MatrixSize { rows: tuning::GRADIENT_MC, columns: tuning::GRADIENT_NC };
        let cut =
            GradientBlocks::new(geometry.groups, whole, max, WINDOW_CHUNK, splits.count, workers);
        let reads_in_place = self.reads_in_place();
        let bytes = self.scratch().per_worker();
        resources.share(workers, splits.count * cut.len(), bytes, &|tasks, mut scratch| {
            let values = scratch.take(GRADIENT_KC * WINDOW_CHUNK);
            let panels = scratch.take(self.panels_len());
            for task in tasks {
                let block = &cut.get(task);
                // The top blocks sum the output's gradients from their panels.
                let channels = shifted(&block.columns, block.group * self.matrix.columns);
                let mut bias = None;
                if block.rows.start == 0 {
                    // SAFETY: a split has one such block for each channel.
                    bias = unsafe { splits.output_bias(block.split, channels) };
                    bias.iter_mut().for_each(|bias| bias.fill(0.0));
                }
                block.for_each_run(splits, dst.pixels(), GRADIENT_KC, &mut |pixels, is_first| {
                    let Splits { cpu, input, output, shapes, .. } = *splits;
                    let mut run = PixelProducts {
                        plan: self,
                        splits,
                        block,
                        windows: Windows {
                            cpu,
                            geometry,
                            input,
                            shape: shapes.src,
                            group: block.group,
                        },
                        is_first,
                        b: self.pack_gradients(splits, block, &pixels, bias.as_deref_mut(), panels),
                        prefetch: self.prefetch(splits, block, pixels.len()),
                        ahead: output.address(pixels.end * dst.channels),
                        pixels,
                    };
                    // SAFETY: each task has a block of its own.
                    unsafe {
                        match reads_in_place {
                            true if self.matrix.is_narrow() => run.add_narrow_in_place(),
                            true => run.add_in_place(),
                            false => run.add_copied(values),
                        }
                        if splits.bias_source == Some(BiasSource::Input) {
                            block.sum_bias(splits, run.pixels, dst.pixels(), is_first);
                        }
                    }
                });
            }
        });
    }
}
