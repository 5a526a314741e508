//! Cuts a change of layout into loop nests with constant strides.

use anydnn_kernels::copy::{Loop, StridedCopy};

use crate::error::{Result, ensure, error};
use crate::memory::{Digit, MemoryDesc};

/// Blocks that do not nest, or that padding cuts, need a loop nest for each. Real layouts need a few.
const MAX_PIECES: usize = 1 << 18;

fn check_count(pieces: usize) -> Result<()> {
    let fits = pieces <= MAX_PIECES;
    ensure!(fits, TooLarge, "blocks", "ones that {MAX_PIECES} strided copies can move", "others");
    Ok(())
}

/// Indices along one axis, or along several, that loops with constant strides reach.
#[derive(Clone, Default)]
struct Piece {
    /// The offset of the first of them in the source.
    from: usize,
    /// Its offset in the destination.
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
    let Digit { radix, stride } = digits[0];
    let rest = &digits[1..];
    let radix = if rest.is_empty() { radix } else { radix / unit };
    let first = (radix > 1).then_some(Digit { radix, stride: stride.saturating_mul(unit) });
    first.into_iter().chain(rest.iter().copied()).collect()
}

/// The indices `start..end`, in runs that cross no block boundary on either side.
fn runs(from: &[Digit], to: &[Digit], mut start: usize, end: usize) -> Result<Vec<Piece>> {
    let mut pieces = Vec::new();
    while start < end {
        let count = [from[0], to[0]]
            .iter()
            .fold(end - start, |count, digit| count.min(digit.radix - start % digit.radix));
        let loops = vec![Loop { count, from: from[0].stride, to: to[0].stride }];
        pieces.push(Piece { from: offset(from, start), to: offset(to, start), loops });
        check_count(pieces.len())?;
        start += count;
    }
    Ok(pieces)
}

/// The indices `0..len` of one axis. Both layouts repeat after some period, so one period is cut into
/// pieces, each piece gets a loop over the periods, and the indices that are left over become runs.
fn axis_pieces(from: &[Digit], to: &[Digit], len: usize) -> Result<Vec<Piece>> {
    let unit = from[0].radix.min(to[0].radix);
    if len <= unit {
        return runs(from, to, 0, len);
    }
    let nests = |digits: &[Digit]| digits.len() == 1 || digits[0].radix.is_multiple_of(unit);
    let (mut pieces, repeated, period) = if nests(from) && nests(to) {
        let pieces = axis_pieces(&in_units(from, unit), &in_units(to, unit), len / unit)?;
        (pieces, Loop { count: unit, from: from[0].stride, to: to[0].stride }, unit)
    } else {
        // Blocks such as 3 and 16 meet again only after their product.
        let inner = from[..from.len() - 1].iter().chain(&to[..to.len() - 1]);
        let period =
            inner.fold(1usize, |period, digit| period.saturating_mul(digit.radix)).min(len);
        let periods =
            Loop { count: len / period, from: offset(from, period), to: offset(to, period) };
        (runs(from, to, 0, period)?, periods, period)
    };
    pieces.iter_mut().for_each(|piece| piece.loops.push(repeated));
    pieces.extend(runs(from, to, len / period * period, len)?);
    Ok(pieces)
}

/// A copy into `dst` for each choice of one piece from every axis.
fn copies(
    axes: impl Iterator<Item = Result<Vec<Piece>>>,
    from: usize,
    dst: &MemoryDesc,
    new: &dyn Fn(Vec<Loop>, usize, usize) -> Option<StridedCopy>,
) -> Result<Vec<StridedCopy>> {
    let join = |a: &Piece, b: &Piece| Piece {
        from: a.from + b.from,
        to: a.to + b.to,
        loops: [&a.loops[..], &b.loops].concat(),
    };
    let mut boxes = vec![Piece { from, to: dst.offset(), loops: Vec::new() }];
    for pieces in axes {
        let pieces = pieces?;
        check_count(boxes.len().saturating_mul(pieces.len()))?;
        boxes = boxes.iter().flat_map(|a| pieces.iter().map(move |b| join(a, b))).collect();
    }
    let copies = boxes.into_iter().map(|Piece { from, to, loops }| new(loops, from, to));
    copies.collect::<Option<_>>().ok_or_else(|| {
        error!(LayoutMismatch, "dst", "an output whose elements do not overlap", "{dst}")
    })
}

/// The copies that move every element.
pub(super) fn elements(src: &MemoryDesc, dst: &MemoryDesc) -> Result<Vec<StridedCopy>> {
    let axes = (0..dst.rank())
        .map(|axis| axis_pieces(&digits(src, axis), &digits(dst, axis), dst.dims()[axis]));
    copies(axes, src.offset(), dst, &StridedCopy::new)
}

/// The copies that move every element and write the padding with them, if that ends one kind of block,
/// whose last is one run of the source.
pub(super) fn with_padding(src: &MemoryDesc, dst: &MemoryDesc) -> Result<Option<Vec<StridedCopy>>> {
    let [(blocked, block)] = Vec::from_iter(dst.inner_blocks())[..] else { return Ok(None) };
    let len = dst.dims()[blocked];
    let whole = len / block * block;
    let is_padded = whole < len && dst.padded_dims()[blocked] == whole + block;
    if !is_padded || !StridedCopy::pads(block) || dst.required_len() == 0 {
        return Ok(None);
    }
    let [last] = &runs(&digits(src, blocked), &digits(dst, blocked), whole, len)?[..] else {
        return Ok(None);
    };
    let axes = |of_blocked: Vec<Piece>| {
        (0..dst.rank()).map(move |axis| match axis == blocked {
            true => Ok(of_blocked.clone()),
            false => axis_pieces(&digits(src, axis), &digits(dst, axis), dst.dims()[axis]),
        })
    };
    let earlier = axis_pieces(&digits(src, blocked), &digits(dst, blocked), whole)?;
    let mut all = copies(axes(earlier), src.offset(), dst, &StridedCopy::new)?;
    let padded = |loops, from, to| StridedCopy::padded(loops, last.loops[0], block, from, to);
    let start = Piece { loops: Vec::new(), ..*last };
    all.extend(copies(axes(vec![start]), src.offset(), dst, &padded)?);
    Ok(Some(all))
}

/// The copies that fill `dst`'s padding from one element.
pub(super) fn padding(dst: &MemoryDesc) -> Result<Vec<StridedCopy>> {
    let dims = dst.dims();
    let padded = dst.padded_dims();
    let mut all = Vec::new();
    let padded_axes =
        (0..dst.rank()).filter(|&axis| dims[axis] < padded[axis] && dst.required_len() > 0);
    for padded_axis in padded_axes {
        let axes = (0..dst.rank()).map(|axis| match axis == padded_axis {
            true => runs(&CONSTANT, &digits(dst, axis), dims[axis], padded[axis]),
            false => axis_pieces(&CONSTANT, &digits(dst, axis), padded[axis]),
        });
        all.extend(copies(axes, 0, dst, &StridedCopy::new)?);
        check_count(all.len())?;
    }
    Ok(all)
}
