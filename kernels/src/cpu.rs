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
        *DETECTED.get_or_init(|| l2_kib(cpuid).unwrap_or(512).clamp(256, 2048) * 1024)
    }

    /// Whether it is of AMD's family 1Ah, whose caches like another order of work.
    pub(crate) fn is_zen5(self) -> bool {
        amd_family() == Some(0x1a)
    }

    /// Whether it has a `vdpbf16ps` that beats widening. Intel's does half the work of its f32 FMA.
    pub(crate) fn has_fast_pairs(self) -> bool {
        self.0 == Isa::Avx512Bf16 && (cfg!(feature = "always-pairs") || amd_family().is_some())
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

/// Intel's list of caches comes first: in AMD's leaf, a Skylake server reports a quarter of its size.
fn l2_kib(cpuid: impl Fn(u32, u32) -> Option<[u32; 4]>) -> Option<usize> {
    let caches = (0..8).map_while(|index| cpuid(4, index).filter(|[kind, ..]| kind & 0x1f != 0));
    let listed = caches.filter(|[kind, ..]| kind >> 5 & 7 == 2).map(|[_, set, sets, _]| {
        let [ways, partitions, line] = [set >> 22, set >> 12 & 0x3ff, set & 0xfff];
        let counts = [ways, partitions, line, sets].map(|less_one| u128::from(less_one) + 1);
        counts.iter().product::<u128>() / 1024
    });
    let extended = cpuid(0x8000_0006, 0).map(|[_, _, cache, _]| u128::from(cache >> 16));
    listed.chain(extended).find(|&kib| kib > 0)?.try_into().ok()
}

fn amd_family() -> Option<u32> {
    static DETECTED: std::sync::OnceLock<Option<u32>> = std::sync::OnceLock::new();
    *DETECTED.get_or_init(detect_amd_family)
}

fn detect_amd_family() -> Option<u32> {
    let ([_, vendor, ..], [signature, ..]) = (cpuid(0, 0)?, cpuid(1, 0)?);
    // The vendor's name starts so: "AuthenticAMD".
    (vendor.to_le_bytes() == *b"Auth").then_some((signature >> 8 & 0xf) + (signature >> 20 & 0xff))
}

/// The registers `eax` to `edx` of a leaf, if the processor has it.
#[cfg(target_arch = "x86_64")]
#[allow(unused_unsafe, reason = "`__cpuid_count` is safe only in newer Rust")]
fn cpuid(leaf: u32, index: u32) -> Option<[u32; 4]> {
    // SAFETY: every x86-64 processor has the instruction, and it accepts any leaf.
    let [highest, found] = [leaf & 0x8000_0000, leaf]
        .map(|leaf| unsafe { std::arch::x86_64::__cpuid_count(leaf, index) });
    (highest.eax >= leaf).then_some([found.eax, found.ebx, found.ecx, found.edx])
}

#[cfg(not(target_arch = "x86_64"))]
fn cpuid(_leaf: u32, _index: u32) -> Option<[u32; 4]> {
    None
}

#[cfg(test)]
mod tests {
    use super::l2_kib;

    #[test]
    fn the_list_of_caches_overrules_the_extended_leaf() {
        let skylake = |leaf, index| match (leaf, index) {
            (4, 0) => Some([0x121, 0x01c0_003f, 0x3f, 0]),
            (4, 1) => Some([0x122, 0x01c0_003f, 0x3f, 0]),
            (4, 2) => Some([0x143, 0x03c0_003f, 0x3ff, 0]),
            (0x8000_0006, _) => Some([0, 0, 0x0100_6040, 0]),
            _ => Some([0; 4]),
        };
        assert_eq!(l2_kib(skylake), Some(1024));
    }

    #[test]
    fn without_a_list_the_extended_leaf_counts() {
        let zen3 = |leaf, _| Some([0, 0, if leaf == 4 { 0 } else { 0x0200_6140 }, 0]);
        assert_eq!(l2_kib(zen3), Some(512));
        assert_eq!(l2_kib(|_, _| Some([0; 4])), None);
        assert_eq!(l2_kib(|_, _| None), None);
    }
}
