//! Which instruction sets this processor can run.

/// An instruction set that has kernels, from the least to the most capable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Isa {
    /// Plain Rust, vectorized by the compiler.
    Portable,
    /// AVX2 with FMA.
    Avx2,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
    /// AVX-512 with its BF16 extension.
    Avx512Bf16,
}

/// Proof that this processor runs an instruction set, and every one below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cpu(Isa);

impl Cpu {
    /// The best instruction set of this processor that is not above `limit`.
    pub fn best(limit: Isa) -> Cpu {
        static DETECTED: std::sync::OnceLock<Isa> = std::sync::OnceLock::new();
        Cpu(limit.min(*DETECTED.get_or_init(detect)))
    }

    /// The instruction set that kernels will use.
    pub fn isa(self) -> Isa {
        self.0
    }

    /// The size of one core's second-level cache. It sizes blocks.
    pub(crate) fn l2_bytes(self) -> usize {
        static DETECTED: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
        *DETECTED.get_or_init(|| detect_l2_kib().unwrap_or(512).clamp(256, 2048) * 1024)
    }

    /// The same processor, held to `limit`.
    pub fn at_most(self, limit: Isa) -> Cpu {
        Cpu(self.0.min(limit))
    }
}

#[cfg(target_arch = "x86_64")]
fn detect() -> Isa {
    use std::arch::is_x86_feature_detected as has;
    if !(has!("avx2") && has!("fma")) {
        Isa::Portable
    } else if !(has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl")) {
        Isa::Avx2
    } else if !has!("avx512bf16") {
        Isa::Avx512
    } else {
        Isa::Avx512Bf16
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn detect() -> Isa {
    Isa::Portable
}

#[cfg(target_arch = "x86_64")]
#[allow(unused_unsafe, reason = "`__cpuid` is safe only in newer Rust")]
fn detect_l2_kib() -> Option<usize> {
    const L2_LEAF: u32 = 0x8000_0006;
    // SAFETY: every x86-64 processor has the instruction, and it accepts any leaf.
    let [highest, l2] =
        [0x8000_0000, L2_LEAF].map(|leaf| unsafe { std::arch::x86_64::__cpuid(leaf) });
    (highest.eax >= L2_LEAF && l2.ecx >> 16 > 0).then_some((l2.ecx >> 16) as usize)
}

#[cfg(not(target_arch = "x86_64"))]
fn detect_l2_kib() -> Option<usize> {
    None
}
