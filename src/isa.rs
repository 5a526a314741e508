//! Choosing the instruction set.

use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anydnn_kernels::{Cpu, Features};

use crate::error::{Error, Result, error};

/// An instruction set that anydnn has kernels for.
///
/// The best one that the processor has is chosen at run time. [`set_max_isa`], the variable
/// `ANYDNN_MAX_ISA` and each builder's `max_isa` cap it.
///
/// ```
/// use anydnn::Isa;
///
/// assert_eq!("avx512_bf16".parse::<Isa>()?, Isa::Avx512Bf16);
/// assert!(Isa::Portable.is_available());
/// println!("running on {}", Isa::current()?);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// Plain Rust that the compiler vectorizes, for any processor.
    Portable,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
    /// AVX-512 with VNNI and the BF16 extension.
    Avx512Bf16,
    /// AVX2 with AVX-VNNI, which multiplies bytes.
    Avx2Vnni,
    /// AVX-512 with VNNI.
    Avx512Vnni,
    /// NEON, on AArch64.
    Neon,
    /// NEON with the dot products of bytes.
    NeonDot,
    /// AVX-512 BF16 with AMX, which multiplies matrices of bytes. It is used on Linux only.
    Avx512Amx,
}

/// Each with the features that it needs, and its name. The better come later.
const TABLE: [(Isa, Features, &str); 9] = [
    (Isa::Portable, Features::NONE, "portable"),
    (Isa::Neon, Features::NEON, "neon"),
    (Isa::NeonDot, Features::NEON_DOT, "neon_dot"),
    (Isa::Avx2, Features::AVX2, "avx2"),
    (Isa::Avx2Vnni, Features::AVX2_VNNI, "avx2_vnni"),
    (Isa::Avx512, Features::AVX512, "avx512"),
    (Isa::Avx512Vnni, Features::AVX512_VNNI, "avx512_vnni"),
    (Isa::Avx512Bf16, Features::AVX512_BF16, "avx512_bf16"),
    (Isa::Avx512Amx, Features::AMX, "avx512_amx"),
];

/// The row of [`TABLE`] that [`set_max_isa`] chose, or none.
static CAP: AtomicUsize = AtomicUsize::new(usize::MAX);

impl Isa {
    /// The instruction sets that this processor can run, whatever the cap, the best last.
    pub fn available() -> impl Iterator<Item = Isa> {
        TABLE.into_iter().map(|row| row.0).filter(|isa| isa.is_available())
    }

    /// Whether this processor can run it.
    pub fn is_available(self) -> bool {
        Isa::of(Cpu::best(self.features())) == self
    }

    /// The instruction set that new plans use. Fails if `ANYDNN_MAX_ISA` names none.
    pub fn current() -> Result<Isa> {
        cpu(None).map(Isa::of)
    }

    fn row(self) -> usize {
        TABLE.iter().position(|row| row.0 == self).expect("every variant has a row")
    }

    /// What it allows as a cap. VNNI on wide vectors allows it on narrow ones.
    fn features(self) -> Features {
        let own = TABLE[self.row()].1;
        if own.contains(Features::AVX512_VNNI) { own.union(Features::AVX2_VNNI) } else { own }
    }

    pub(crate) fn of(cpu: Cpu) -> Isa {
        let row = TABLE.iter().find(|row| row.1 == cpu.features());
        row.expect("every table of kernels has a row").0
    }
}

/// Caps the instruction set of plans made from now on, in place of `ANYDNN_MAX_ISA`.
///
/// ```
/// use anydnn::{Isa, set_max_isa};
///
/// set_max_isa(Isa::Portable);
/// assert_eq!(Isa::current()?, Isa::Portable);
/// # Ok::<(), anydnn::Error>(())
/// ```
pub fn set_max_isa(isa: Isa) {
    CAP.store(isa.row(), Relaxed);
}

/// The best instruction set under the process's cap and `limit`.
#[inline]
pub(crate) fn cpu(limit: Option<Isa>) -> Result<Cpu> {
    static FROM_ENVIRONMENT: OnceLock<Result<Features>> = OnceLock::new();
    let cap = match TABLE.get(CAP.load(Relaxed)) {
        Some(row) => row.0.features(),
        None => FROM_ENVIRONMENT.get_or_init(cap_from_environment).clone()?,
    };
    Ok(Cpu::best(cap.intersection(limit.map_or(Features::ALL, Isa::features))))
}

fn cap_from_environment() -> Result<Features> {
    let Some(name) = std::env::var_os("ANYDNN_MAX_ISA").filter(|name| !name.is_empty()) else {
        return Ok(Features::ALL);
    };
    let isa =
        name.to_string_lossy().parse().map_err(|error: Error| error.about("ANYDNN_MAX_ISA"))?;
    Ok(Isa::features(isa))
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(TABLE[self.row()].2)
    }
}

impl FromStr for Isa {
    type Err = Error;

    /// Reads `portable`, `neon`, `neon_dot`, `avx2`, `avx2_vnni`, `avx512`, `avx512_vnni`, `avx512_bf16` or `avx512_amx`, in any case.
    fn from_str(name: &str) -> Result<Isa> {
        let row = TABLE.iter().find(|row| row.2.eq_ignore_ascii_case(name.trim()));
        row.map(|row| row.0).ok_or_else(|| {
            let names = TABLE.map(|row| row.2).join(", ");
            error!(InvalidArgument, "instruction set", "one of {names}", "{name:?}")
        })
    }
}
