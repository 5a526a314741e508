use anydnn_kernels::micro::Clip;
use anydnn_kernels::micro::depthwise::{
    CorrelationRows, CorrelationTarget, LinePrefetch, PatchPrefetch, Places, SlidingRun,
    SlidingTile, Store, SumRow, Window, padded_columns,
};
use anydnn_kernels::{Cpu, DataType, LINE};

use super::{Guarded, cpus_and_types, integers};

const CLIP: Clip = Clip { low: -9.0, high: 12.0 };

/// Two tiles side by side along the channels, under a window of two rows, or with padding of two planes of one. `store` is `None` for a
/// gradient.
fn check_sliding_tile(tile: &SlidingTile, dtype: DataType, store: Option<Store>, is_padded: bool) {
    const CHANNELS: usize = 2 * LINE;
    const ROWS: usize = 2;
    let Window { taps, stride } = tile.window.unwrap_or(Window { taps: 5, stride: 1 });
    let width = (tile.pixels - 1) * stride + taps;
    let padding = if is_padded { padded_columns(taps).min((width - 1) / 2) } else { 0 };
    let columns = padding..width - padding;
    let per_line = (1 + ROWS * taps) * LINE;

    // The input has only the columns that are not padding, so reading the last ones would fault.
    let input = integers(1, ROWS * columns.len() * CHANNELS);
    let weights = integers(2, 2 * per_line);
    let output = integers(3, tile.pixels * CHANNELS);
    let mut expected_weights = weights.clone();
    let mut expected_output = output.clone();
    for (at, result) in expected_output.iter_mut().enumerate() {
        let channel = at % CHANNELS;
        let bias = channel / LINE * per_line + channel % LINE;
        let mut sum = weights[bias];
        expected_weights[bias] += output[at];
        for row in 0..ROWS {
            for tap in 0..taps {
                let column = at / CHANNELS * stride + tap;
                if columns.contains(&column) {
                    let value =
                        input[(row * columns.len() + column - padding) * CHANNELS + channel];
                    let weight = bias + (1 + row * taps + tap) * LINE;
                    sum += weights[weight] * value;
                    expected_weights[weight] += output[at] * value;
                }
            }
        }
        *result = sum.clamp(CLIP.low, CLIP.high);
    }

    let output_dtype =
        if matches!(store, None | Some(Store::Lines)) { dtype } else { DataType::F32 };
    let mut guarded_input = Guarded::new(dtype, &input);
    let mut guarded_weights = Guarded::new(DataType::F32, &weights);
    let mut guarded_output = Guarded::new(output_dtype, &output);
    let column_pitch = CHANNELS * dtype.bytes();
    let prefetch =
        is_padded.then_some(LinePrefetch { distance: 4096, drift: 64, pitch: 64, half: 0 });
    let run = SlidingRun {
        start: Places {
            input: guarded_input.start().wrapping_sub(padding * column_pitch),
            weights: guarded_weights.start(),
            output: guarded_output.start(),
        },
        step: Places {
            input: LINE * dtype.bytes(),
            weights: per_line * 4,
            output: LINE * output_dtype.bytes(),
        },
        input_half: LINE / 2 * dtype.bytes(),
        output_half: LINE / 2 * output_dtype.bytes(),
        count: 2,
        rows: if is_padded { 1 } else { ROWS },
        planes: if is_padded { ROWS } else { 1 },
        plane_gap: 0,
        tap_plane_gap: 0,
        row_pitch: columns.len() * column_pitch,
        first_tap: LINE * 4,
        tap_row_pitch: (taps * LINE * 4) as isize,
        columns: columns.map(|column| 1 << column).sum(),
        column_pitch,
        output_pitch: CHANNELS * output_dtype.bytes(),
        input_prefetch: prefetch,
        output_prefetch: prefetch,
        store: store.unwrap_or(Store::F32),
        clip: Some(CLIP),
    };
    // SAFETY: each operand has all that the run describes.
    unsafe { (tile.run)(&run) };
    let expected =
        if store.is_some() { (weights, expected_output) } else { (expected_weights, output) };
    assert_eq!(
        (guarded_weights.values(), guarded_output.values()),
        expected,
        "{tile:?} {dtype:?} {store:?}"
    );
}

#[test]
fn every_sliding_tile_keeps_its_contract() {
    for (cpu, dtype) in cpus_and_types() {
        for is_padded in [false, true] {
            for tile in cpu.typed(dtype).sliding {
                check_sliding_tile(tile, dtype, Some(Store::F32), is_padded);
                // An output that ends at a page is aligned, as streaming needs.
                check_sliding_tile(tile, dtype, Some(Store::Lines), is_padded);
            }
            for tile in cpu.typed(dtype).sliding_gradient {
                check_sliding_tile(tile, dtype, None, is_padded);
            }
        }
    }
}

#[test]
fn every_correlation_tile_keeps_its_contract() {
    const PITCH: usize = LINE + 1;
    let offsets = [0, 3 * LINE, LINE, 5 * LINE];
    let factors = integers(1, offsets.len() * LINE);
    let bias: [f32; LINE] = integers(2, LINE).try_into().unwrap();
    for cpu in Cpu::available() {
        for (tile, bias) in
            cpu.kernels().correlation.iter().flat_map(|tile| [(tile, None), (tile, Some(&bias))])
        {
            let width = 2 * tile.sums;
            let rows = [
                SumRow { patch: 0, first_term: 0, end_term: 3, output: 0 },
                SumRow { patch: LINE, first_term: 1, end_term: 4, output: width * PITCH },
            ];
            let patch = integers(3, (6 + width) * LINE);
            let before = integers(4, 2 * width * PITCH - 1);
            let mut expected = before.clone();
            for row in rows {
                for (j, lane) in (0..width * LINE).map(|at| (at / LINE, at % LINE)) {
                    let product = |term: usize| {
                        factors[term * LINE + lane]
                            * patch[row.patch + offsets[term] + j * LINE + lane]
                    };
                    let sum: f32 = (row.first_term..row.end_term).map(product).sum();
                    let result = &mut expected[row.output + j * PITCH + lane];
                    *result =
                        (sum + bias.map_or(*result, |bias| bias[lane])).clamp(CLIP.low, CLIP.high);
                }
            }

            let mut patch = Guarded::new(DataType::F32, &patch);
            let mut output = Guarded::new(DataType::F32, &before);
            let start = output.start().cast();
            let work = CorrelationRows {
                rows: &rows,
                tiles: 2,
                offsets: &offsets,
                patch: patch.start().cast(),
                factors: factors.as_ptr(),
                target: CorrelationTarget {
                    start,
                    pitch: PITCH,
                    bias,
                    clip: Some(CLIP),
                    streams: false,
                },
            };
            let next = std::ptr::null();
            let mut prefetch = PatchPrefetch {
                next,
                pitch: 64,
                row_lines: 3,
                lines_left: 3,
                row_gap: 0,
                count: 2,
            };
            // SAFETY: each operand has all that the rows describe.
            unsafe { (tile.run)(&work, &mut prefetch) };
            assert_eq!(output.values(), expected, "{cpu:?} {}", tile.sums);
        }
    }
}
