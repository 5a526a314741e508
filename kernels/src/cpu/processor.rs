//! What a processor says of its design and its caches. Only the tuning looks at this.

/// The designs whose tuning differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Microarchitecture {
    /// AMD's family 1Ah.
    Zen5,
    /// Any other of AMD's.
    OtherAmd,
    /// Everything else.
    Other,
}

/// A processor's design and caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Processor {
    /// Its design.
    pub microarchitecture: Microarchitecture,
    /// The size of one core's second-level cache, if it tells.
    pub l2_kib: Option<usize>,
}

/// Gives the registers `eax` to `edx` for a leaf and a subleaf, if the processor has the leaf.
type Cpuid<'a> = &'a dyn Fn(u32, u32) -> Option<[u32; 4]>;

impl Processor {
    pub(crate) fn detect() -> Processor {
        Processor::from_cpuid(&cpuid)
    }

    /// The processor that answers x86's `cpuid` instruction so.
    pub fn from_cpuid(cpuid: Cpuid<'_>) -> Processor {
        let microarchitecture = match amd_family(cpuid) {
            Some(0x1a) => Microarchitecture::Zen5,
            Some(_) => Microarchitecture::OtherAmd,
            None => Microarchitecture::Other,
        };
        Processor { microarchitecture, l2_kib: l2_kib(cpuid) }
    }
}

/// Intel's list of caches comes first: in AMD's leaf, a Skylake server reports a quarter of its size.
fn l2_kib(cpuid: Cpuid<'_>) -> Option<usize> {
    let caches = (0..8).map_while(|index| cpuid(4, index).filter(|[kind, ..]| kind & 0x1f != 0));
    let listed = caches.filter(|[kind, ..]| kind >> 5 & 7 == 2).map(|[_, set, sets, _]| {
        let ways = set >> 22;
        let partitions = set >> 12 & 0x3ff;
        let line = set & 0xfff;
        let counts = [ways, partitions, line, sets].map(|less_one| u128::from(less_one) + 1);
        counts.iter().product::<u128>() / 1024
    });
    let extended = cpuid(0x8000_0006, 0).map(|[_, _, cache, _]| u128::from(cache >> 16));
    listed.chain(extended).find(|&kib| kib > 0)?.try_into().ok()
}

fn amd_family(cpuid: Cpuid<'_>) -> Option<u32> {
    let [_, vendor, ..] = cpuid(0, 0)?;
    let [signature, ..] = cpuid(1, 0)?;
    // The vendor's name starts so: "AuthenticAMD".
    (vendor.to_le_bytes() == *b"Auth").then_some((signature >> 8 & 0xf) + (signature >> 20 & 0xff))
}

#[cfg(target_arch = "x86_64")]
#[allow(unused_unsafe, reason = "`__cpuid_count` is safe only in newer Rust")]
fn cpuid(leaf: u32, index: u32) -> Option<[u32; 4]> {
    // SAFETY: every x86-64 processor has the instruction, and it accepts any leaf.
    let ask = |leaf| unsafe { std::arch::x86_64::__cpuid_count(leaf, index) };
    let highest_leaf = ask(leaf & 0x8000_0000).eax;
    let answer = ask(leaf);
    (highest_leaf >= leaf).then_some([answer.eax, answer.ebx, answer.ecx, answer.edx])
}

#[cfg(not(target_arch = "x86_64"))]
fn cpuid(_leaf: u32, _index: u32) -> Option<[u32; 4]> {
    None
}
