//! Requests for a layout.

use std::hash::{Hash, Hasher};
use std::ops::Deref;

use super::{DType, MemoryDesc, tag};
use crate::error::{Result, ensure};

/// What a primitive is told about one tensor's layout: a tag, a whole descriptor, or *any*.
///
/// *Any* lets the primitive choose; ask the plan what it chose, and reorder once. It is a request
/// and not a descriptor, so no buffer can have it.
///
/// Builders take `impl Into<Layout>`, so a tag, `"any"` or a `&MemoryDesc` will do. A descriptor
/// also fixes the tensor's type. A malformed tag is reported when the plan is made.
///
/// ```
/// use anydnn::memory::Layout;
///
/// assert!(Layout::from("any").is_any());
/// assert!(!Layout::from("nhwc").is_any());
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Layout(Choice);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
enum Choice {
    #[default]
    Any,
    Tag(String),
    Desc(Box<AsWritten>),
}

/// Compares descriptors by how they were written, so that a cached plan is the one that its caller
/// would have made, with the same tags and order of axes.
#[derive(Clone, Debug, Eq)]
pub(crate) struct AsWritten(MemoryDesc);

impl From<&MemoryDesc> for AsWritten {
    fn from(desc: &MemoryDesc) -> AsWritten {
        AsWritten(desc.clone())
    }
}

impl Deref for AsWritten {
    type Target = MemoryDesc;

    fn deref(&self) -> &MemoryDesc {
        &self.0
    }
}

impl PartialEq for AsWritten {
    fn eq(&self, other: &Self) -> bool {
        self.0.parts == other.0.parts
    }
}

impl Hash for AsWritten {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
        self.0.strides().hash(state);
    }
}

impl Layout {
    /// Lets the primitive choose.
    pub const ANY: Layout = Layout(Choice::Any);

    /// Whether the primitive may choose.
    pub fn is_any(&self) -> bool {
        self.0 == Choice::Any
    }

    /// The type, if the request is a descriptor.
    pub(crate) fn dtype(&self) -> Option<DType> {
        if let Choice::Desc(desc) = &self.0 { Some(desc.0.dtype()) } else { None }
    }

    /// The rank, if the request fixes it.
    pub(crate) fn rank(&self) -> Option<usize> {
        match &self.0 {
            Choice::Any => None,
            Choice::Tag(name) => tag::rank(name),
            Choice::Desc(desc) => Some(desc.0.rank()),
        }
    }

    /// The descriptor that is asked for, or `None` for *any*.
    pub(crate) fn fixed(
        &self,
        name: &'static str,
        dims: &[usize],
        dtype: DType,
    ) -> Result<Option<MemoryDesc>> {
        match &self.0 {
            Choice::Any => Ok(None),
            Choice::Tag(tag) => {
                MemoryDesc::new(dims, dtype, tag).map(Some).map_err(|error| error.about(name))
            }
            Choice::Desc(desc) => {
                let AsWritten(desc) = &**desc;
                ensure!(desc.dims() == dims, ShapeMismatch, name, "dims {dims:?}", "{desc}");
                ensure!(desc.dtype() == dtype, TypeMismatch, name, "{dtype}", "{desc}");
                Ok(Some(desc.clone()))
            }
        }
    }
}

impl From<&str> for Layout {
    fn from(tag: &str) -> Layout {
        Layout(if tag == "any" { Choice::Any } else { Choice::Tag(tag.into()) })
    }
}

impl From<&MemoryDesc> for Layout {
    fn from(desc: &MemoryDesc) -> Layout {
        Layout::from(desc.clone())
    }
}

impl From<MemoryDesc> for Layout {
    fn from(desc: MemoryDesc) -> Layout {
        Layout(Choice::Desc(Box::new(AsWritten(desc))))
    }
}
