//! Extensions of the instruction set.

/// A set of extensions. Each constant includes those that its instructions need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Features(u32);

impl Features {
    /// What every processor of the target has.
    pub const NONE: Features = Features(0);
    /// Everything, for a limit that excludes nothing.
    pub const ALL: Features = Features(u32::MAX);
    /// AVX2 with FMA and F16C.
    pub const AVX2: Features = Features(1);
    /// VNNI on 256 bits, without AVX-512.
    pub const AVX2_VNNI: Features = Features(1 << 1).union(Features::AVX2);
    /// AVX-512 F, BW, DQ and VL.
    pub const AVX512: Features = Features(1 << 2).union(Features::AVX2);
    /// AVX-512's VNNI.
    pub const AVX512_VNNI: Features = Features(1 << 3).union(Features::AVX512);
    /// AVX-512's BF16 extension. Every processor that has it has VNNI.
    pub const AVX512_BF16: Features = Features(1 << 4).union(Features::AVX512_VNNI);
    /// AMX's tiles and their products of bytes. Every processor that has those has BF16.
    pub const AMX: Features = Features(1 << 7).union(Features::AVX512_BF16);
    /// AArch64's Advanced SIMD.
    pub const NEON: Features = Features(1 << 5);
    /// Its dot products of bytes.
    pub const NEON_DOT: Features = Features(1 << 6).union(Features::NEON);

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
        let avx2 = has!("avx2") && has!("fma") && has!("f16c");
        let avx512 =
            avx2 && has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
        let vnni = avx512 && has!("avx512vnni");
        let bf16 = vnni && has!("avx512bf16");
        let candidates = [
            (Features::AVX2, avx2),
            (Features::AVX2_VNNI, avx2 && has!("avxvnni")),
            (Features::AVX512, avx512),
            (Features::AVX512_VNNI, vnni),
            (Features::AVX512_BF16, bf16),
            (Features::AMX, bf16 && cfg!(target_os = "linux") && has_amx()),
        ];
        let present = candidates.into_iter().filter(|&(_, is_present)| is_present);
        present.fold(Features::NONE, |all, (features, _)| all.union(features))
    }

    #[cfg(target_arch = "aarch64")]
    pub(crate) fn detect() -> Features {
        use std::arch::is_aarch64_feature_detected as has;
        match (has!("neon"), has!("dotprod")) {
            (true, true) => Features::NEON_DOT,
            (true, false) => Features::NEON,
            (false, _) => Features::NONE,
        }
    }

    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    pub(crate) fn detect() -> Features {
        Features::NONE
    }
}

/// Only for a processor with AVX-512. The standard library cannot detect it on stable Rust.
#[cfg(target_arch = "x86_64")]
fn has_amx() -> bool {
    use std::arch::x86_64::{__cpuid_count, _xgetbv};
    const TILES_AND_BYTES: u32 = 0b11 << 24;
    const SAVED_STATES: u64 = 0b11 << 17;
    // SAFETY: AVX-512 is detected through these same two, so they exist.
    let (features, states) = unsafe { (__cpuid_count(7, 0).edx, _xgetbv(0)) };
    features & TILES_AND_BYTES == TILES_AND_BYTES && states & SAVED_STATES == SAVED_STATES
}
