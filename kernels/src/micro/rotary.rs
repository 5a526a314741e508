//! Turns pairs of features. The compiler vectorizes these loops.

use crate::simd::{Backend, entry};

/// Dense rows, of which the first features are pairs, and tables with a row of angles for some of them.
#[derive(Clone, Copy, Debug)]
pub struct Rotation {
    /// The features of a row.
    pub len: usize,
    /// The angles in a row of the tables: from 1 to half of `len`.
    pub pairs: usize,
    /// The adjacent rows that share their angles. After the tables' last row, they start again.
    pub repeats: usize,
    /// Whether a pair is two neighbours, and not features that are `pairs` apart.
    pub is_interleaved: bool,
    /// What the angles are multiplied by: 1 or -1.
    pub sign: f32,
}

/// Computes the rows from `first_row` on that `to` has room for, given the cosines and the sines.
pub(crate) type RotateFn =
    fn(Rotation, first_row: usize, tables: [&[f32]; 2], from: &[f32], to: &mut [f32]);

pub(super) const fn kernel<S: Backend>() -> RotateFn {
    entry!(S, rotate::<S>, rotation, first_row, tables, from, to)
}

#[inline(always)]
fn rotate<S: Backend>(
    _: S,
    rotation: Rotation,
    first_row: usize,
    tables: [&[f32]; 2],
    from: &[f32],
    to: &mut [f32],
) {
    let Rotation { len, pairs, repeats, is_interleaved, sign } = rotation;
    let (mut start, mut shared) =
        (first_row / repeats * pairs % tables[0].len(), first_row % repeats);
    for (from, to) in from.chunks_exact(len).zip(to.chunks_exact_mut(len)) {
        let (cos, sin) = (&tables[0][start..][..pairs], &tables[1][start..][..pairs]);
        let ((from, rest), (to, kept)) = (from.split_at(2 * pairs), to.split_at_mut(2 * pairs));
        if is_interleaved {
            let (from, to) = (&from.as_chunks().0[..pairs], &mut to.as_chunks_mut().0[..pairs]);
            for at in 0..pairs {
                to[at] = turned(from[at], cos[at], sign * sin[at]);
            }
        } else {
            let ((x, y), (first, second)) = (from.split_at(pairs), to.split_at_mut(pairs));
            for at in 0..pairs {
                [first[at], second[at]] = turned([x[at], y[at]], cos[at], sign * sin[at]);
            }
        }
        if !rest.is_empty() {
            kept.copy_from_slice(rest);
        }
        shared += 1;
        if shared == repeats {
            (start, shared) = (if start + pairs == tables[0].len() { 0 } else { start + pairs }, 0);
        }
    }
}

#[inline(always)]
fn turned([x, y]: [f32; 2], cos: f32, sin: f32) -> [f32; 2] {
    [x * cos - y * sin, y * cos + x * sin]
}
