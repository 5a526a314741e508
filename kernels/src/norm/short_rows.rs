//! Rows of up to half a line go through the microkernels several side by side, as one wide
//! row whose coefficients repeat.

use std::ops::Range;

use crate::LINE;
use crate::micro::norm::channels::{ChannelSums, Coefficients};

/// The longest wide row: the least common multiple of a line and of seven channels.
const MAX_LEN: usize = (LINE / 2 - 1) * LINE;

/// How many rows of `channels` make a wide row of whole lines. Longer rows stay alone.
pub(super) fn rows_abreast(channels: usize) -> usize {
    if channels <= LINE / 2 { LINE >> channels.trailing_zeros() } else { 1 }
}

/// Calls `visit` with parts of `elements`, which are whole rows, and with the coefficients for each.
pub(super) fn in_wide_rows(
    narrow: &Coefficients<'_>,
    elements: Range<usize>,
    mut visit: impl FnMut(&Coefficients<'_>, Range<usize>),
) {
    match wide_len(narrow) {
        None => visit(narrow, elements),
        Some(LINE) => repeat(narrow, elements, LINE, &mut [[0.0; LINE]; 5], &mut visit),
        Some(len) => repeat(narrow, elements, len, &mut [[0.0; MAX_LEN]; 5], &mut visit),
    }
}

/// The same for a pass that adds to `sums`.
pub(super) fn sum_in_wide_rows(
    narrow: &Coefficients<'_>,
    elements: Range<usize>,
    sums: &mut ChannelSums<'_>,
    visit: impl Fn(&Coefficients<'_>, Range<usize>, ChannelSums<'_>),
) {
    let Some(len) = wide_len(narrow) else {
        return visit(narrow, elements, ChannelSums { terms: sums.terms, products: sums.products });
    };
    let (terms, products) = match len {
        LINE => (&mut [0.0; LINE][..], &mut [0.0; LINE][..]),
        _ => (&mut [0.0; MAX_LEN][..len], &mut [0.0; MAX_LEN][..len]),
    };
    in_wide_rows(narrow, elements, |wide, part| {
        let len = wide.centre.len();
        visit(wide, part, ChannelSums { terms: &mut terms[..len], products: &mut products[..len] })
    });
    let channels = narrow.centre.len();
    for (narrow, wide) in [(&mut *sums.terms, terms), (&mut *sums.products, products)] {
        for (channel, sum) in narrow.iter_mut().enumerate() {
            *sum += wide[channel..].iter().step_by(channels).sum::<f32>();
        }
    }
}

/// The length of a wide row, unless rows stay alone.
fn wide_len(narrow: &Coefficients<'_>) -> Option<usize> {
    let channels = narrow.centre.len();
    (channels <= LINE / 2 && narrow.run.is_none()).then(|| rows_abreast(channels) * channels)
}

/// Goes through `elements` in wide rows of `len`, whose coefficients it makes in `room`.
fn repeat<const ROOM: usize>(
    narrow: &Coefficients<'_>,
    elements: Range<usize>,
    len: usize,
    room: &mut [[f32; ROOM]; 5],
    visit: &mut impl FnMut(&Coefficients<'_>, Range<usize>),
) {
    let Coefficients { centre, scale, shift, slope, offset, .. } = *narrow;
    for (wide, narrow) in room.iter_mut().zip([centre, scale, shift, slope, offset]) {
        match *narrow {
            [] => {}
            [only] => wide.fill(only),
            _ => {
                wide[..narrow.len()].copy_from_slice(narrow);
                let mut filled = narrow.len();
                while filled < len {
                    wide.copy_within(..filled, filled);
                    filled *= 2;
                }
            }
        }
    }
    // What is left over is one shorter row.
    let whole_end = elements.end - elements.len() % len;
    for part in [elements.start..whole_end, whole_end..elements.end] {
        if !part.is_empty() {
            let len = len.min(part.len());
            let [centre, scale, shift, slope, offset] = room.each_ref().map(|all| &all[..len]);
            visit(&Coefficients { centre, scale, shift, slope, offset, ..*narrow }, part);
        }
    }
}
