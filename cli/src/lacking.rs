//! Problems that are well-formed, but that we do not run. A batch file skips them.

use std::fmt;

use anydnn::ErrorKind;
use anydnn::memory::DType;
use anyhow::Result;

/// What a problem needs that we lack, or why benchdnn would skip it as invalid.
#[derive(Debug)]
pub struct Lacking(pub String);

impl fmt::Display for Lacking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Lacking {}

/// Like `ensure!`, with a [`Lacking`] for the error.
macro_rules! need {
    ($condition:expr, $($message:tt)*) => {
        let is_met: bool = $condition;
        if !is_met {
            return Err($crate::lacking::Lacking(format!($($message)*)).into());
        }
    };
}
pub(crate) use need;

/// Whether `error` says that a problem is beyond us, and not that it is malformed.
pub fn is_lacking(error: &anyhow::Error) -> bool {
    let of_library = |error: &anydnn::Error| {
        matches!(
            error.kind(),
            ErrorKind::Unsupported | ErrorKind::TypeMismatch | ErrorKind::TooLarge
        )
    };
    error.chain().any(|cause| cause.is::<Lacking>() || cause.downcast_ref().is_some_and(of_library))
}

/// One of oneDNN's types.
pub fn dtype(name: &str) -> Result<DType> {
    const LACKING: [&str; 12] = [
        "f64", "f8_e5m2", "f8_e4m3", "f4_e2m1", "f4_e3m0", "e8m0", "s4", "u4", "u2", "s64", "i64",
        "bool",
    ];
    let name = name.to_ascii_lowercase();
    need!(!LACKING.contains(&name.as_str()), "the type {name} is not supported");
    Ok(name.parse()?)
}
