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
    /// AVX2 with FMA.
    Avx2,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
    /// AVX-512 with the BF16 extension.
    Avx512Bf16,
}

/// In the order of [`Isa`]'s variants: each with the features that it allows as a cap, and its name.
const TABLE: [(Isa, Features, &str); 4] = [
    (Isa::Portable, Features::NONE, "portable"),
    (Isa::Avx2, Features::AVX2, "avx2"),
    (Isa::Avx512, Features::AVX512, "avx512"),
    (Isa::Avx512Bf16, Features::AVX512_BF16, "avx512_bf16"),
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

    fn features(self) -> Features {
        TABLE[self as usize].1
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
    CAP.store(isa as usize, Relaxed);
}

/// The best instruction set under the process's cap and `limit`.
#[inline]
pub(crate) fn cpu(limit: Option<Isa>) -> Result<Cpu> {
    static FROM_ENVIRONMENT: OnceLock<Result<Features>> = OnceLock::new();
    let cap = match TABLE.get(CAP.load(Relaxed)) {
        Some(row) => row.1,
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
        f.pad(TABLE[*self as usize].2)
    }
}

impl FromStr for Isa {
    type Err = Error;

    /// Reads `portable`, `avx2`, `avx512` or `avx512_bf16`, in any case.
    fn from_str(name: &str) -> Result<Isa> {
        let row = TABLE.iter().find(|row| row.2.eq_ignore_ascii_case(name.trim()));
        row.map(|row| row.0).ok_or_else(|| {
            let names = TABLE.map(|row| row.2).join(", ");
            error!(InvalidArgument, "instruction set", "one of {names}", "{name:?}")
        })
    }
}
