//! Extensions of the instruction set.

/// A set of extensions. Each constant includes those that its instructions need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Features(u32);

impl Features {
    /// What every processor of the target has.
    pub const NONE: Features = Features(0);
    /// Everything, for a limit that excludes nothing.
    pub const ALL: Features = Features(u32::MAX);
    /// AVX2 with FMA.
    pub const AVX2: Features = Features(1);
    /// AVX-512 F, BW, DQ and VL.
    pub const AVX512: Features = Features(1 << 1).union(Features::AVX2);
    /// AVX-512's BF16 extension.
    pub const AVX512_BF16: Features = Features(1 << 2).union(Features::AVX512);

    /// Those in either set.
    pub const fn union(self, other: Features) -> Features {
        Features(self.0 | other.0)
    }

    /// Those in both sets.
    pub const fn intersection(self, other: Features) -> Features {
        Features(self.0 & other.0)
    }

    /// Whether it has all of `other`.
    pub const fn contains(self, other: Features) -> bool {
        self.0 & other.0 == other.0
    }

    /// Those that this processor has, and that the operating system has turned on.
    #[cfg(target_arch = "x86_64")]
    pub(crate) fn detect() -> Features {
        use std::arch::is_x86_feature_detected as has;
        let avx2 = has!("avx2") && has!("fma");
        let avx512 =
            avx2 && has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
        let candidates = [
            (Features::AVX2, avx2),
            (Features::AVX512, avx512),
            (Features::AVX512_BF16, avx512 && has!("avx512bf16")),
        ];
        let present = candidates.into_iter().filter(|&(_, is_present)| is_present);
        present.fold(Features::NONE, |all, (features, _)| all.union(features))
    }

    #[cfg(not(target_arch = "x86_64"))]
    pub(crate) fn detect() -> Features {
        Features::NONE
    }
}
