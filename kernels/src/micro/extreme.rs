//! The places of the largest values. The compiler vectorizes these loops.

use crate::format::LINE;
use crate::ranges::blocks;
use crate::simd::{Backend, entry};

/// A number of the same order as `value`. Both zeros are equal, and so are all NaNs, which are the largest.
#[inline(always)]
pub(crate) fn ordered(value: f32) -> u32 {
    let (magnitude, sign) = (value.abs().to_bits() as i32, value.to_bits() as i32 >> 31);
    let is_nan = (f32::INFINITY.to_bits() as i32 - magnitude) >> 31;
    ((magnitude ^ sign).wrapping_sub(sign) ^ i32::MIN | is_nan) as u32
}

/// Adjacent matrices of `rows`, which is from 1 to `u32::MAX`, and of which the first `columns` count.
#[derive(Clone, Copy)]
pub(crate) struct Columns {
    pub rows: usize,
    pub columns: usize,
    pub pitch: usize,
}

/// Stores for each column of each matrix the first row with its largest value.
pub(crate) type LargestFn = fn(Columns, data: &[f32], places: &mut [i64]);

pub(super) const fn kernel<S: Backend>() -> LargestFn {
    entry!(S, find_largest::<S>, shape, data, places)
}

/// The columns whose largest values so far are kept side by side.
pub(crate) const BAND: usize = 256;

/// The largest so far of each column of a band, and its row.
struct Leaders {
    orders: [u32; BAND],
    rows: [u32; BAND],
}

impl Leaders {
    #[inline(always)]
    fn challenge(&mut self, row: usize, values: &[f32]) {
        for ((&value, leader), found) in values.iter().zip(&mut self.orders).zip(&mut self.rows) {
            let order = ordered(value);
            let wins = u32::from(order > *leader).wrapping_neg();
            *found = *found & !wins | row as u32 & wins;
            *leader = order.max(*leader);
        }
    }
}

/// Of two such keys, the larger has the larger value, or else the earlier row.
#[inline(always)]
fn key(order: u32, row: usize) -> u64 {
    u64::from(order) << 32 | u64::from(!(row as u32))
}

#[inline(always)]
fn find_largest<S: Backend>(_: S, shape: Columns, data: &[f32], places: &mut [i64]) {
    let Columns { rows, columns, pitch } = shape;
    let mut leaders = Leaders { orders: [0; BAND], rows: [0; BAND] };
    for (matrix, places) in places.chunks_exact_mut(columns).enumerate() {
        let data = &data[matrix * rows * pitch..];
        if pitch == 1 {
            places[0] = find_in_row(&data[..rows]).into();
        } else if pitch < LINE / 2 && columns == pitch {
            // Several narrow rows make one wide row.
            let abreast = (4 * LINE / pitch).min(rows.isqrt());
            leaders.orders[..4 * LINE].fill(0);
            for (row, values) in data[..rows * pitch].chunks(abreast * pitch).enumerate() {
                leaders.challenge(row, values);
            }
            for (column, place) in places.iter_mut().enumerate() {
                let mut best = 0;
                for part in 0..abreast {
                    let at = part * pitch + column;
                    best = best
                        .max(key(leaders.orders[at], leaders.rows[at] as usize * abreast + part));
                }
                *place = (!(best as u32)).into();
            }
        } else {
            for band in blocks(0..columns, BAND) {
                leaders.orders[..band.len()].fill(0);
                for row in 0..rows {
                    leaders.challenge(row, &data[row * pitch..][band.clone()]);
                }
                for (place, &row) in places[band].iter_mut().zip(&leaders.rows) {
                    *place = row.into();
                }
            }
        }
    }
}

#[inline(always)]
fn find_in_row(values: &[f32]) -> u32 {
    let mut best = 0;
    for (at, &value) in values.iter().enumerate() {
        best = best.max(key(ordered(value), at));
    }
    !(best as u32)
}
