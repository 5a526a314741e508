//! Rows of fewer channels than a line go through the microkernels several side by side, as one wide
//! row whose coefficients repeat.

use std::ops::Range;

use crate::LINE;
use crate::micro::norm::channels::{ChannelSums, Coefficients};

/// The longest wide row: the least common multiple of a line and of one channel less.
const MAX_LEN: usize = (LINE - 1) * LINE;

/// How many rows of `channels` make a wide row of whole lines. Rows of a line or more stay alone.
pub(super) fn rows_abreast(channels: usize) -> usize {
    if channels < LINE { LINE >> channels.trailing_zeros() } else { 1 }
}

/// Room for the coefficients of a wide row.
pub(super) struct WideRows([[f32; MAX_LEN]; 5]);

impl WideRows {
    pub fn new() -> WideRows {
        WideRows([[0.0; MAX_LEN]; 5])
    }

    /// Calls `visit` with parts of `elements`, which are whole rows, and with the coefficients for each.
    pub fn apply(
        &mut self,
        narrow: &Coefficients<'_>,
        elements: Range<usize>,
        mut visit: impl FnMut(&Coefficients<'_>, Range<usize>),
    ) {
        let channels = narrow.centre.len();
        let abreast = rows_abreast(channels);
        if abreast == 1 {
            return visit(narrow, elements);
        }
        let len = abreast * channels;
        let Coefficients { centre, scale, shift, slope, offset, activation } = *narrow;
        for (wide, narrow) in self.0.iter_mut().zip([centre, scale, shift, slope, offset]) {
            wide[..len].iter_mut().zip(narrow.iter().cycle()).for_each(|(to, from)| *to = *from);
        }
        // What is left over is one shorter row.
        let whole_end = elements.end - elements.len() % len;
        for part in [elements.start..whole_end, whole_end..elements.end] {
            if !part.is_empty() {
                let len = len.min(part.len());
                let [centre, scale, shift, slope, offset] =
                    self.0.each_ref().map(|all| &all[..len]);
                visit(&Coefficients { centre, scale, shift, slope, offset, activation }, part);
            }
        }
    }

    /// The same for a pass that adds to `sums`.
    pub fn sum(
        &mut self,
        narrow: &Coefficients<'_>,
        elements: Range<usize>,
        sums: &mut ChannelSums<'_>,
        visit: impl Fn(&Coefficients<'_>, Range<usize>, ChannelSums<'_>),
    ) {
        let channels = narrow.centre.len();
        let abreast = rows_abreast(channels);
        if abreast == 1 {
            return visit(
                narrow,
                elements,
                ChannelSums { terms: sums.terms, products: sums.products },
            );
        }
        let [terms, products] = &mut [[0.0; MAX_LEN]; 2];
        self.apply(narrow, elements, |wide, part| {
            let len = wide.centre.len();
            visit(
                wide,
                part,
                ChannelSums { terms: &mut terms[..len], products: &mut products[..len] },
            )
        });
        for (narrow, wide) in [(&mut *sums.terms, terms), (&mut *sums.products, products)] {
            for row in wide[..abreast * channels].chunks_exact(channels) {
                narrow.iter_mut().zip(row).for_each(|(sum, part)| *sum += part);
            }
        }
    }
}
