//! Choosing the instruction set.

use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anydnn_kernels::{self as kernels, Cpu};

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

/// In the order of [`Isa`]'s variants.
const TABLE: [(Isa, kernels::Isa, &str); 4] = [
    (Isa::Portable, kernels::Isa::Portable, "portable"),
    (Isa::Avx2, kernels::Isa::Avx2, "avx2"),
    (Isa::Avx512, kernels::Isa::Avx512, "avx512"),
    (Isa::Avx512Bf16, kernels::Isa::Avx512Bf16, "avx512_bf16"),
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
        Isa::of(Cpu::best(TABLE[self as usize].1)) == self
    }

    /// The instruction set that new plans use. Fails if `ANYDNN_MAX_ISA` names none.
    pub fn current() -> Result<Isa> {
        cpu(None).map(Isa::of)
    }

    pub(crate) fn of(cpu: Cpu) -> Isa {
        TABLE[cpu.isa() as usize].0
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
    static FROM_ENVIRONMENT: OnceLock<Result<Isa>> = OnceLock::new();
    let cap = match TABLE.get(CAP.load(Relaxed)) {
        Some(row) => row.0,
        None => FROM_ENVIRONMENT.get_or_init(cap_from_environment).clone()?,
    };
    Ok(Cpu::best(TABLE[cap as usize].1).at_most(TABLE[limit.unwrap_or(cap) as usize].1))
}

fn cap_from_environment() -> Result<Isa> {
    match std::env::var_os("ANYDNN_MAX_ISA").filter(|name| !name.is_empty()) {
        Some(name) => name.to_string_lossy().parse().map_err(|e: Error| e.about("ANYDNN_MAX_ISA")),
        None => Ok(TABLE[TABLE.len() - 1].0),
    }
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
