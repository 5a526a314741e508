use anydnn_kernels::format::ColumnStrides;
use anydnn_kernels::micro::Clip;
use anydnn_kernels::micro::gemm::{
    Addend, Addressing, Bias, DotOperands, DotTotals, GemmKernel, GemmTile, PrefetchPace, Repeats,
    RowPointers, RowTable, STRIP, Segment, Target, TileRow, Traffic,
};
use anydnn_kernels::{DataType, LINE};

use super::{Guarded, cpus_and_types, integers};

/// Two runs of K with a gap between them: one long enough to unroll, with a rest, and a short one.
const RUNS: [std::ops::Range<usize>; 2] = [0..22, 24..26];
const K: usize = 26;

fn check_gemm_tile(kernel: &GemmKernel, tile: &GemmTile, columns: usize, has_epilogue: bool) {
    // The tiles that divide a strip go through a long one when they have an epilogue.
    let is_long = has_epilogue && STRIP.is_multiple_of(tile.mr);
    let rows = if is_long { 2 * STRIP } else { tile.mr };
    let group = kernel.b.k_group;
    let (a_pitch, a_step) = match tile.addressing {
        Addressing::Unit | Addressing::UnitPrefetching => (K + 2, 1),
        Addressing::AdjacentRows => (group, 13),
        Addressing::PackedB => (3 * K, 3),
        Addressing::Strided => (3 * K, 3),
    };
    let b_step = if tile.addressing == Addressing::Strided { 2 * LINE } else { LINE };
    let panel_stride = K * b_step;
    let a_at = |i: usize, k: usize| i * a_pitch + k / group * group * a_step + k % group;
    let b_at = |k: usize, j: usize| {
        j / LINE * panel_stride + k / group * group * b_step + j % LINE * group + k % group
    };
    let a = integers(1, a_at(rows - 1, K - 1) + 1);
    let b = integers(2, b_at(K - 1, columns.next_multiple_of(kernel.lanes) - 1) + 1);
    let c_pitch = columns + 3;
    let before = integers(3, (rows - 1) * c_pitch + columns);

    let bias = integers(4, columns);

    let mut expected = before.clone();
    for i in 0..rows {
        for j in 0..columns {
            let sum: f32 = RUNS.into_iter().flatten().map(|k| a[a_at(i, k)] * b[b_at(k, j)]).sum();
            let c = &mut expected[i * c_pitch + j];
            *c = if has_epilogue {
                (2.0 * sum + 3.0 * bias[j] + 0.5 * *c).clamp(-20.0, 30.0)
            } else {
                sum
            };
        }
    }

    let mut a = Guarded::new(kernel.a, &a);
    let mut b = Guarded::new(kernel.b.dtype, &b);
    let mut bias = Guarded::new(DataType::F32, &bias);
    let mut c = Guarded::new(DataType::F32, &before);
    let table = &RowTable::even(0, 1, rows);
    let c_distance = tile.mr * c_pitch;
    let repeats = Repeats {
        count: rows / tile.mr,
        a: tile.mr * a_pitch * kernel.a.bytes(),
        c: c_distance,
        addend: c_distance,
        ..Repeats::default()
    };
    let rows = RowPointers { start: c.start().cast(), table, pitch: c_pitch };
    let row = TileRow {
        a: RowPointers { start: a.start(), table, pitch: a_pitch * kernel.a.bytes() },
        a_step,
        b: b.start(),
        b_step,
        panel_stride,
        segments: &RUNS.map(|k| Segment { a: k.start * a_step, b: k.start * b_step, len: k.len() }),
        first_row: 0,
        repeats,
        first_column: 0,
        end_column: columns,
        prefetch: PrefetchPace {
            follows_segments: true,
            start: std::ptr::null(),
            per_tile: 64,
            per_row: 128,
            per_step: 8,
            output_lead: 256,
            tiles: 1,
        },
        target: &Target {
            rows,
            columns: ColumnStrides::ADJACENT,
            scale: if has_epilogue { 2.0 } else { 1.0 },
            bias: has_epilogue.then_some(Bias { start: bias.start().cast(), scale: 3.0 }),
            addend: has_epilogue.then_some(Addend {
                rows,
                columns: ColumnStrides::ADJACENT,
                scale: 0.5,
            }),
            clip: has_epilogue.then_some(Clip { low: -20.0, high: 30.0 }),
            traffic: Traffic::Prefetched,
        },
    };
    // SAFETY: each operand reaches its last element that the contract names.
    unsafe { (tile.run)(&row) };
    let shape = (kernel.lanes, kernel.b, tile.addressing, tile.mr, tile.vectors, columns);
    assert_eq!(c.values(), expected, "{shape:?}");
}

#[test]
fn every_gemm_tile_keeps_its_contract() {
    for (cpu, dtype) in cpus_and_types() {
        for kernel in cpu.typed(dtype).gemm {
            for tile in kernel.tiles {
                let nr = tile.vectors * kernel.lanes;
                for missing in [0, 1, kernel.lanes - 1] {
                    check_gemm_tile(kernel, tile, nr - missing, missing != 1);
                    if nr % LINE == 0 {
                        check_gemm_tile(kernel, tile, 2 * nr - missing, missing == 1);
                    }
                }
            }
        }
    }
}

#[test]
fn every_dot_tile_keeps_its_contract() {
    const PITCH: usize = 50;
    let segments = [Segment { a: 0, b: 3, len: 37 }, Segment { a: 41, b: 41, len: 9 }];
    for (cpu, dtype) in cpus_and_types() {
        for tile in cpu.typed(dtype).dot.tiles {
            let a = integers(1, (tile.mr + 1) * PITCH);
            let b = integers(2, tile.nr * PITCH);
            let mut expected = DotTotals::default();
            for (i, row) in expected.iter_mut().enumerate().skip(1).take(tile.mr) {
                for (j, total) in row.iter_mut().enumerate().take(tile.nr) {
                    for segment in segments {
                        let a = &a[i * PITCH + segment.a..][..segment.len];
                        let b = &b[j * PITCH + segment.b..];
                        *total += a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
                    }
                }
            }
            let mut a = Guarded::new(dtype, &a);
            let mut b = Guarded::new(dtype, &b);
            let table = RowTable::counting(tile.mr + 1);
            let operands = DotOperands {
                a: RowPointers { start: a.start(), table, pitch: PITCH * dtype.bytes() },
                first_row: 1,
                b: b.start(),
                b_pitch: PITCH,
                segments: &segments,
                ahead: std::ptr::null(),
                prefetches: true,
                ahead_pitch: 64,
            };
            let mut totals = DotTotals::default();
            // SAFETY: the segments end with the last row of each operand.
            unsafe { (tile.run)(&operands, &mut totals) };
            assert_eq!(totals, expected, "{cpu:?} {dtype:?} {} x {}", tile.mr, tile.nr);
        }
    }
}
