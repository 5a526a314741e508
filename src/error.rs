//! The error type.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::io;
use std::sync::Arc;

/// A result whose error is anydnn's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What was wrong with a call: the argument, what was expected, and what came.
///
/// A call that returns an error has written nothing to its outputs.
///
/// ```
/// use anydnn::{ErrorKind, primitive::Conv};
///
/// let error = Conv::new([1, 8, 5, 5], [8, 8, 3, 3]).stride([0, 1]).dst_dims().unwrap_err();
/// assert_eq!((error.kind(), error.argument()), (ErrorKind::InvalidArgument, "stride"));
/// assert_eq!(error.to_string(), "convolution: stride: expected 1 to 1048576, got 0");
/// ```
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    operation: Option<&'static str>,
    argument: Cow<'static, str>,
    expected: String,
    found: String,
    source: Option<Arc<io::Error>>,
}

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A format tag is malformed, or is for another rank.
    InvalidTag,
    /// An option or an index is out of range.
    InvalidArgument,
    /// Dimensions do not fit together.
    ShapeMismatch,
    /// Elements are not of the type that is needed.
    TypeMismatch,
    /// Data is not in the layout that is needed, or a layout does not allow the operation.
    LayoutMismatch,
    /// A slice is too short for its descriptor, or scratch is too short for its plan.
    BufferTooSmall,
    /// The request is valid, but no kernel does it.
    Unsupported,
    /// A size is past a limit.
    TooLarge,
    /// Memory could not be allocated.
    OutOfMemory,
    /// A gradient was asked for that the graph cannot give.
    NoGradient,
    /// A file could not be read or written. The error's `source` is the [`io::Error`].
    Io,
    /// A file is damaged, or does not hold what is needed.
    InvalidFile,
}

impl Error {
    /// An error for an operation or a layer of your own to return.
    #[cold]
    pub fn new(
        kind: ErrorKind,
        argument: impl Into<Cow<'static, str>>,
        expected: impl Display,
        found: impl Display,
    ) -> Self {
        let expected = expected.to_string();
        let found = found.to_string();
        Error(Box::new(Details {
            kind,
            operation: None,
            argument: argument.into(),
            expected,
            found,
            source: None,
        }))
    }

    #[cold]
    pub(crate) fn out_of_memory(what: &'static str, bytes: usize) -> Self {
        Error::new(ErrorKind::OutOfMemory, what, format_args!("{bytes} bytes of memory"), "none")
    }

    #[cfg(any(feature = "safetensors", feature = "onnx"))]
    pub(crate) fn caused_by(mut self, source: io::Error) -> Self {
        self.0.source = Some(Arc::new(source));
        self
    }

    /// Names the operation that failed, in place of any inner one.
    pub(crate) fn during(mut self, operation: &'static str) -> Self {
        self.0.operation = Some(operation);
        self
    }

    /// Says which of the operation's arguments the fault is in.
    pub(crate) fn about(mut self, argument: &'static str) -> Self {
        self.0.argument = format!("{argument} {}", self.0.argument).into();
        self
    }

    /// Puts the dotted name of a model's part, which ends in a dot unless it is empty, before the argument's.
    #[cfg(feature = "autograd")]
    pub(crate) fn about_part(mut self, prefix: &str) -> Self {
        self.0.argument = format!("{}{}", prefix.escape_debug(), self.0.argument).into();
        self
    }

    /// Says where in a model or a file the fault is, in front of all else.
    #[cfg(feature = "onnx")]
    pub(crate) fn within(mut self, place: String) -> Self {
        let operation = self.0.operation.take().map(|name| format!("{name}: ")).unwrap_or_default();
        if !self.0.argument.starts_with(&place) {
            self.0.argument = format!("{place}: {operation}{}", self.0.argument).into();
        }
        self
    }

    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The name of the argument that is at fault.
    pub fn argument(&self) -> &str {
        &self.0.argument
    }
}

/// Collects `items` into a list that may be as long as a tensor.
#[cfg(feature = "autograd")]
pub(crate) fn try_collect<T>(
    what: &'static str,
    items: impl ExactSizeIterator<Item = T>,
) -> Result<Vec<T>> {
    let mut list = Vec::new();
    let bytes = items.len().saturating_mul(size_of::<T>());
    list.try_reserve_exact(items.len()).map_err(|_| Error::out_of_memory(what, bytes))?;
    list.extend(items);
    Ok(list)
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { operation, argument, expected, found, .. } = &*self.0;
        if let Some(operation) = operation {
            write!(f, "{operation}: ")?;
        }
        write!(f, "{argument}: expected {expected}, got {found}")
    }
}

/// Reads well when `main` returns it, or `unwrap` prints it.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|error| error as _)
    }
}

/// Returns an error of the given kind unless the condition holds. The two messages are format
/// strings that capture their arguments.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $argument:expr, $expected:literal, $found:literal) => {
        if !$condition {
            return Err($crate::error::error!($kind, $argument, $expected, $found));
        }
    };
}
pub(crate) use ensure;

macro_rules! error {
    ($kind:ident, $argument:expr, $expected:literal, $found:literal) => {
        $crate::Error::new(
            $crate::ErrorKind::$kind,
            $argument,
            format_args!($expected),
            format_args!($found),
        )
    };
}
pub(crate) use error;
