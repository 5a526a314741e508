//! The sizes of tile and filter that have transforms.

use std::ops::Index;

/// The most points along an axis. With more, f32 is not exact enough.
pub(crate) const MAX_POINTS: usize = 8;

/// Winograd's F(outputs, taps) along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Scheme {
    pub outputs: usize,
    pub taps: usize,
    index: usize,
}

/// Something for each of [`Scheme::ALL`].
pub(crate) struct PerScheme<T>(pub(super) [T; 5]);

/// A [`PerScheme`] of `$value`, which may use constants for the outputs, the taps and the points.
macro_rules! per_scheme {
    (|$m:ident, $r:ident, $n:ident| $value:expr) => {
        per_scheme!(@ $m $r $n, $value, (1, 1) (4, 3) (6, 3) (4, 5) (2, 7))
    };
    (@ $m:ident $r:ident $n:ident, $value:expr, $(($outputs:literal, $taps:literal))*) => {
        $crate::micro::winograd::PerScheme([$({
            const $m: usize = $outputs;
            const $r: usize = $taps;
            const $n: usize = $m + $r - 1;
            $value
        }),*])
    };
}
pub(super) use per_scheme;

impl Scheme {
    pub const ALL: [Scheme; 5] = {
        let mut all = per_scheme!(|M, R, _N| Scheme { outputs: M, taps: R, index: 0 }).0;
        let mut index = 0;
        while index < all.len() {
            all[index].index = index;
            index += 1;
        }
        all
    };

    /// F(1, 1), which changes nothing.
    pub const DIRECT: Scheme = Scheme::ALL[0];

    /// They are as many as the inputs that a tile reads.
    #[inline]
    pub fn points(self) -> usize {
        self.outputs + self.taps - 1
    }

    /// How much it magnifies the rounding errors of the products, in its worst output. It follows from
    /// the norms of the three transforms' rows.
    pub fn error_gain(self) -> f64 {
        match (self.outputs, self.taps) {
            (1, 1) => 1.0,
            (4, 3) => 2.9,
            (2, 7) => 5.0,
            (4, 5) => 5.5,
            _ => 6.8,
        }
    }
}

impl<T> Index<Scheme> for PerScheme<T> {
    type Output = T;

    #[inline]
    fn index(&self, scheme: Scheme) -> &T {
        &self.0[scheme.index]
    }
}
