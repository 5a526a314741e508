//! Cuts a change of layout into loop nests with constant strides.

use anydnn_kernels::copy::{Loop, StridedCopy};

use crate::memory::{Digit, MemoryDesc};

/// Indices along one axis, or along several, that loops with constant strides reach.
#[derive(Clone, Default)]
struct Piece {
    from: usize,
    to: usize,
    loops: Vec<Loop>,
}

/// The digits of a source that is one element.
const CONSTANT: [Digit; 1] = [Digit { radix: usize::MAX, stride: 0 }];

fn digits(desc: &MemoryDesc, axis: usize) -> Vec<Digit> {
    let digits: Vec<Digit> = desc.digits(axis).collect();
    if digits.is_empty() { CONSTANT.into() } else { digits }
}

fn offset(digits: &[Digit], index: usize) -> usize {
    Digit::offset(digits.iter().copied(), index)
}

/// The digits of `index / unit`, where `unit` divides the first radix.
fn in_units(digits: &[Digit], unit: usize) -> Vec<Digit> {
    let (Digit { radix, stride }, rest) = (digits[0], &digits[1..]);
    let radix = if rest.is_empty() { radix } else { radix / unit };
    let first = (radix > 1).then_some(Digit { radix, stride: stride.saturating_mul(unit) });
    first.into_iter().chain(rest.iter().copied()).collect()
}

/// The indices `start..end`, in runs that cross no block boundary on either side.
fn runs(from: &[Digit], to: &[Digit], mut start: usize, end: usize) -> Vec<Piece> {
    let mut pieces = Vec::new();
    while start < end {
        let count = [from[0], to[0]]
            .iter()
            .fold(end - start, |count, digit| count.min(digit.radix - start % digit.radix));
        let loops = vec![Loop { count, from: from[0].stride, to: to[0].stride }];
        pieces.push(Piece { from: offset(from, start), to: offset(to, start), loops });
        start += count;
    }
    pieces
}

/// The indices `0..len` of one axis.
fn axis_pieces(from: &[Digit], to: &[Digit], len: usize) -> Vec<Piece> {
    let unit = from[0].radix.min(to[0].radix);
    if len <= unit {
        return runs(from, to, 0, len);
    }
    let nests = |digits: &[Digit]| digits.len() == 1 || digits[0].radix.is_multiple_of(unit);
    let (mut pieces, repeated, period) = if nests(from) && nests(to) {
        let pieces = axis_pieces(&in_units(from, unit), &in_units(to, unit), len / unit);
        (pieces, Loop { count: unit, from: from[0].stride, to: to[0].stride }, unit)
    } else {
        // Blocks such as 3 and 16 meet again only after their product.
        let inner = from[..from.len() - 1].iter().chain(&to[..to.len() - 1]);
        let period =
            inner.fold(1usize, |period, digit| period.saturating_mul(digit.radix)).min(len);
        let periods =
            Loop { count: len / period, from: offset(from, period), to: offset(to, period) };
        (runs(from, to, 0, period), periods, period)
    };
    pieces.iter_mut().for_each(|piece| piece.loops.push(repeated));
    pieces.extend(runs(from, to, len / period * period, len));
    pieces
}

/// A copy for each choice of one piece from every axis.
fn copies(
    axes: impl Iterator<Item = Vec<Piece>>,
    from: usize,
    to: usize,
) -> impl Iterator<Item = Option<StridedCopy>> {
    let boxes = axes.fold(vec![Piece { from, to, loops: Vec::new() }], |boxes, pieces| {
        let join = |a: &Piece, b: &Piece| Piece {
            from: a.from + b.from,
            to: a.to + b.to,
            loops: [&a.loops[..], &b.loops].concat(),
        };
        boxes.iter().flat_map(|outer| pieces.iter().map(move |piece| join(outer, piece))).collect()
    });
    boxes.into_iter().map(|Piece { from, to, loops }| StridedCopy::new(loops, from, to))
}

/// The copies that move every element. `None` if `dst`'s elements overlap.
pub(super) fn elements(src: &MemoryDesc, dst: &MemoryDesc) -> Option<Vec<StridedCopy>> {
    let axes = (0..dst.rank())
        .map(|axis| axis_pieces(&digits(src, axis), &digits(dst, axis), dst.dims()[axis]));
    copies(axes, src.offset(), dst.offset()).collect()
}

/// The copies that fill `dst`'s padding from one element.
pub(super) fn padding(dst: &MemoryDesc) -> Option<Vec<StridedCopy>> {
    let (dims, padded) = (dst.dims(), dst.padded_dims());
    let padded_axes =
        (0..dst.rank()).filter(|&axis| dims[axis] < padded[axis] && dst.required_len() > 0);
    let fill = |padded_axis: usize| {
        let axes = (0..dst.rank()).map(move |axis| match axis == padded_axis {
            true => runs(&CONSTANT, &digits(dst, axis), dims[axis], padded[axis]),
            false => axis_pieces(&CONSTANT, &digits(dst, axis), padded[axis]),
        });
        copies(axes, 0, dst.offset())
    };
    padded_axes.flat_map(fill).collect()
}
