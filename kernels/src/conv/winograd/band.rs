//! Takes runs of tiles to the points and back, in two sweeps. Between them is the *band*: the run's
//! columns of pixels, transformed along the height only. Neighbouring tiles share its columns, and it
//! stays in the first-level cache.

use std::ops::Range;

use super::tiles::{Plane, Spacing, TileRun, Tiling};
use crate::cpu::tuning::{WINOGRAD_BAND, WINOGRAD_NC};
use crate::epilogue::Sink;
use crate::format::{Image, OutputRow};
use crate::micro::copy::Loop;
use crate::micro::winograd::{
    Finish, MAX_POINTS, PerScheme, Pitches, Scheme, Sweep, SweepKernel, ToPoints,
};
use crate::ranges::{blocks, inside};
use crate::{Cpu, DataType, LINE, Slice};

/// The room for a band, whose rows each have a line of padding.
pub(super) const BAND_LEN: usize = WINOGRAD_BAND + MAX_POINTS * LINE;

/// The most columns in a band.
const MAX_COLUMNS: usize = 128;

/// What a tile has of a tensor.
#[derive(Clone, Copy)]
pub(super) enum TileValues {
    Inputs(Plane),
    OutputGradients,
}

/// Some channels of a tensor whose tiles go to the points.
pub(super) struct TileSource<'a> {
    /// The instruction set that reads it.
    pub cpu: Cpu,
    pub data: Slice<'a>,
    pub shape: Image,
    pub channels: Range<usize>,
    pub values: TileValues,
}

/// Some channels, at most [`WINOGRAD_NC`], of a tensor whose tiles come from the points.
pub(super) struct TileTarget<'a> {
    /// The instruction set that writes it.
    pub cpu: Cpu,
    pub sink: &'a Sink<'a>,
    pub shape: Image,
    pub channels: Range<usize>,
    /// Whole lines.
    pub bias: &'a [f32],
}

impl TileValues {
    /// How many a tile has along an axis.
    fn span(self, scheme: Scheme) -> usize {
        match self {
            TileValues::Inputs(_) => scheme.points(),
            TileValues::OutputGradients => scheme.outputs,
        }
    }

    fn kernels(self, all: &ToPoints) -> &PerScheme<SweepKernel> {
        match self {
            TileValues::Inputs(_) => &all.inputs,
            TileValues::OutputGradients => &all.output_gradients,
        }
    }
}

/// A sweep that reads `read` values and writes `written`, of `channels` at each turn of one loop.
pub(super) fn sweep(
    inner: Loop,
    channels: usize,
    pitches: Pitches,
    read: usize,
    written: usize,
) -> Sweep<'static> {
    Sweep {
        outer: Loop::ONCE,
        inner,
        channels,
        line: LINE,
        pitches,
        read: 0..read,
        written,
        finish: Finish::Store,
        prefetch_distance: None,
    }
}

/// The loop from the blocks of some `channels` of an image to a band, and the channels at each turn.
/// The last block is taken whole, with its padding.
fn over_blocks(shape: &Image, channels: usize) -> (Loop, usize) {
    match shape.is_channels_last() {
        true => (Loop::ONCE, channels),
        false => {
            let count = channels.div_ceil(shape.pitch);
            (Loop { count, from: shape.blocks.pitch, to: shape.pitch }, shape.pitch)
        }
    }
}

/// The distance between a band's rows: an odd number of lines, which keeps them in different sets.
fn row_pitch(columns: usize, pitch: usize) -> usize {
    (columns * pitch) | LINE
}

impl Tiling {
    /// The most tiles in a run, if each has `span` columns of `pitch` elements.
    fn max_run(&self, span: usize, pitch: usize) -> usize {
        let columns = (WINOGRAD_BAND / (self.height().points() * pitch)).clamp(span, MAX_COLUMNS);
        (columns - span) / self.width().outputs + 1
    }

    /// Evaluates `tiles` at the points. `to` gets whole vectors, with zeros after the last channel.
    pub fn to_points(
        self,
        cpu: Cpu,
        source: &TileSource<'_>,
        tiles: Range<usize>,
        spacing: Spacing,
        band: &mut [f32],
        to: &mut [f32],
    ) {
        let (height, width) = (self.height(), self.width());
        let kernel = source.values.kernels(&cpu.typed_passes(DataType::F32).winograd)[width];
        let span = source.values.span(width);
        let chunk = source.channels.len().next_multiple_of(LINE).min(WINOGRAD_NC);
        for run in self.runs(tiles, self.max_run(span, chunk)) {
            let columns = (run.tiles.len() - 1) * width.outputs + span;
            let row_pitch = row_pitch(columns, chunk);
            for channels in blocks(source.channels.clone(), chunk) {
                self.fill_band(
                    source,
                    &run,
                    channels.clone(),
                    BandShape { columns, pitch: chunk },
                    band,
                );
                let tiles =
                    Loop { count: run.tiles.len(), from: width.outputs * chunk, to: spacing.tile };
                let pitches = Pitches { from: chunk, to: spacing.point };
                let sweep = Sweep {
                    outer: Loop {
                        count: height.points(),
                        from: row_pitch,
                        to: width.points() * spacing.point,
                    },
                    line: spacing.line,
                    ..sweep(tiles, kernel.padded(channels.len()), pitches, span, width.points())
                };
                let lines = (channels.start - source.channels.start) / LINE;
                kernel.run(
                    &sweep,
                    Slice::F32(band),
                    &mut to[run.tiles.start * spacing.tile + lines * spacing.line..],
                );
            }
        }
    }

    /// Transforms a run's columns along the height. What is outside the image counts as zero.
    fn fill_band(
        &self,
        source: &TileSource<'_>,
        run: &TileRun,
        channels: Range<usize>,
        BandShape { columns, pitch }: BandShape,
        band: &mut [f32],
    ) {
        let TileSource { cpu, data, shape, values, .. } = *source;
        let [_, height, width] = &self.axes;
        let offsets = if let TileValues::Inputs(plane) = values { plane.offsets } else { [0; 3] };
        let [depth, top, left] =
            std::array::from_fn(|axis| run.corner[axis] as isize + offsets[axis]);
        let rows = inside(top, height.step, values.span(height.scheme), shape.height());
        let is_inside = !rows.is_empty() && (depth as usize) < shape.size[0];
        let own = if is_inside { inside(left, width.step, columns, shape.width()) } else { 0..0 };
        let row_pitch = row_pitch(columns, pitch);
        if own.len() < columns {
            for row in band.chunks_mut(row_pitch).take(height.scheme.points()) {
                row[..own.start * pitch].fill(0.0);
                row[own.end * pitch..columns * pitch].fill(0.0);
            }
        }
        if own.is_empty() {
            return;
        }
        let first_row = (rows.start * height.step).wrapping_add_signed(top);
        let first_column = (own.start * width.step).wrapping_add_signed(left);
        let first = shape.pixel(run.image, [depth as usize, first_row, first_column]);
        let pixels = Loop { count: own.len(), from: width.step * shape.pitch, to: pitch };
        let pitches = Pitches { from: height.step * shape.row_len(), to: row_pitch };
        // The same channels of the next run.
        let ahead = (run.tiles.len() * width.scheme.outputs).wrapping_mul(pixels.from);

        let (outer, block) = over_blocks(&shape, channels.len());
        let sweep = Sweep {
            outer,
            read: rows,
            prefetch_distance: Some(ahead.wrapping_mul(data.dtype().bytes())),
            ..sweep(pixels, block, pitches, 0, height.scheme.points())
        };
        let kernel = values.kernels(&cpu.typed_passes(data.dtype()).winograd)[height.scheme];
        kernel.run(
            &sweep,
            data.skip(first * shape.pitch + shape.blocks.offset(channels.start)),
            &mut band[own.start * pitch..],
        );
    }

    /// Makes the outputs of `tiles` from their `products`, and finishes them. `bands` has room for two.
    ///
    /// # Safety
    /// Nothing else may access those elements of the target.
    pub unsafe fn finish(
        &self,
        products: &[f32],
        spacing: Spacing,
        tiles: Range<usize>,
        bands: &mut [f32],
        target: &TileTarget<'_>,
    ) {
        let TileTarget { cpu, sink, shape, ref channels, bias } = *target;
        let [_, height, width] = &self.axes;
        let across = sink.cpu.f32_passes().winograd.outputs[width.scheme];
        let down = cpu.f32_passes().winograd.outputs[height.scheme];
        let padded = across.padded(channels.len());
        let pitch = channels.len().next_multiple_of(LINE);
        let (to_band, block) = over_blocks(&shape, channels.len());
        let is_plain = sink.output.dtype() == DataType::F32 && down.padded(block) == block;
        let fused = sink.epilogue.in_registers().filter(|_| is_plain);
        let (band, staged) = bands.split_at_mut(BAND_LEN);
        let Scheme { outputs: tile_width, .. } = width.scheme;
        for run in self.runs(tiles, self.max_run(tile_width, pitch)) {
            let [depth, top, left] = run.corner;
            let rows =
                inside(top as isize, height.step, height.scheme.outputs, shape.height()).len();
            let columns =
                inside(left as isize, width.step, run.tiles.len() * tile_width, shape.width())
                    .len();
            if rows == 0 || columns == 0 {
                continue;
            }
            let row_pitch = row_pitch(run.tiles.len() * tile_width, pitch);
            let points = height.scheme.points();
            let tiles = Loop { count: run.tiles.len(), from: spacing.tile, to: tile_width * pitch };
            let pitches = Pitches { from: spacing.point, to: pitch };
            let first_sweep = Sweep {
                outer: Loop {
                    count: points,
                    from: width.scheme.points() * spacing.point,
                    to: row_pitch,
                },
                ..sweep(tiles, padded, pitches, width.scheme.points(), tile_width)
            };
            across.run(&first_sweep, Slice::F32(&products[run.tiles.start * spacing.tile..]), band);

            let second_sweep = |column_step, row_step, clip| {
                let pixels = Loop { count: columns, from: pitch, to: column_step };
                let pitches = Pitches { from: row_pitch, to: row_step };
                Sweep {
                    finish: Finish::AddBias(bias, clip),
                    ..sweep(pixels, padded, pitches, points, rows)
                }
            };
            let first = shape.pixel(run.image, [depth, top, left]);
            if let Some(fused) = fused {
                let sweep = Sweep {
                    outer: Loop { from: to_band.to, to: to_band.from, ..to_band },
                    channels: block,
                    ..second_sweep(
                        width.step * shape.pitch,
                        height.step * shape.row_len(),
                        fused.clip,
                    )
                };
                let start = first * shape.pitch + shape.blocks.offset(channels.start);
                // SAFETY: these pixels and channels are the caller's.
                unsafe {
                    down.run_into(&sweep, Slice::F32(band), |len| {
                        sink.output.pointer(start..start + len)
                    })
                };
                continue;
            }
            down.run(&second_sweep(pitch, columns * pitch, None), Slice::F32(band), staged);
            for (row, sums) in staged.chunks_mut(columns * pitch).take(rows).enumerate() {
                let first = first + row * height.step * shape.width();
                for part in blocks(0..columns, LINE) {
                    let pixels: [_; LINE] = std::array::from_fn(|index| {
                        let column = (part.start + index).min(columns - 1);
                        OutputRow::at(first + column * width.step, shape.pitch)
                    });
                    // SAFETY: as above.
                    unsafe {
                        sink.finish(
                            &mut sums[part.start * pitch..],
                            &pixels[..part.len()],
                            channels.clone(),
                        )
                    };
                }
            }
        }
    }
}

/// The columns of a band, and the distance between them.
#[derive(Clone, Copy)]
struct BandShape {
    columns: usize,
    pitch: usize,
}
