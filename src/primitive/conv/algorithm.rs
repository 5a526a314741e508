//! How a convolution multiplies, and the switch that decides it for a whole program.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use crate::error::{Result, error};

/// How a [`Conv`](super::Conv) multiplies. [`set_direct_only`] overrules it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// Winograd where it is faster, and else direct.
    #[default]
    Auto,
    /// Every product of the definition. NaN reaches only the windows that hold it.
    Direct,
    /// Winograd's, for windows with stride 1 that are 3, 5 or 7 high or wide. It errs by less than 1e-5
    /// of the largest output, and NaN or infinity may spread through the tiles that read it, which are up
    /// to 6 pixels on a side.
    Winograd,
}

/// What [`set_direct_only`] was last given, as 0 or 1.
static DIRECT_ONLY: AtomicU8 = AtomicU8::new(NOT_SET);
const NOT_SET: u8 = 2;

/// Makes every convolution that is planned from now on use [`Algorithm::Direct`], whichever it asks
/// for, or ends that. It takes the place of the variable `ANYDNN_DIRECT_ONLY`, which is `0` or `1`.
///
/// Winograd's rounding errors follow the largest values nearby, so an output that should be exactly
/// zero may be a small number of either sign. Use this if you take roots or logarithms of such
/// outputs, compare them with zero, or mask weights so that an output cannot see some inputs.
///
/// ```
/// use anydnn::primitive::{Algorithm, Conv, set_direct_only};
///
/// set_direct_only(true);
/// let plan = Conv::new([8, 64, 56, 56], [64, 64, 3, 3]).forward().plan()?;
/// assert_eq!(plan.algorithm(), Algorithm::Direct);
/// # Ok::<(), anydnn::Error>(())
/// ```
pub fn set_direct_only(direct_only: bool) {
    DIRECT_ONLY.store(direct_only.into(), Relaxed);
}

impl Algorithm {
    /// What a request for this one gets.
    pub(crate) fn allowed(self) -> Result<Algorithm> {
        static FROM_ENVIRONMENT: OnceLock<Result<bool>> = OnceLock::new();
        let direct_only = match DIRECT_ONLY.load(Relaxed) {
            NOT_SET => FROM_ENVIRONMENT.get_or_init(direct_only_from_environment).clone()?,
            setting => setting == 1,
        };
        Ok(if direct_only { Algorithm::Direct } else { self })
    }
}

fn direct_only_from_environment() -> Result<bool> {
    const NAME: &str = "ANYDNN_DIRECT_ONLY";
    let setting = std::env::var_os(NAME).unwrap_or_default();
    match setting.to_string_lossy().trim().to_ascii_lowercase().as_str() {
        "" | "0" | "false" => Ok(false),
        "1" | "true" => Ok(true),
        _ => Err(error!(InvalidArgument, NAME, "0 or 1", "{setting:?}")),
    }
}
