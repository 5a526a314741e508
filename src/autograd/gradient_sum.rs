//! Adding up the terms of a gradient, each at the cost of its own size.

use super::graph::{Gradient, Part, Tensor};
use super::mode::is_recording;
use super::ops::parts::{add_part, assemble};
use crate::Result;
use crate::memory::MemoryDesc;
use crate::primitive::add_in_place;

/// The gradient so far of one tensor, whose descriptor the methods are given.
///
/// Parts wait in a list, as long as that takes less memory than the whole gradient would. If the
/// tensor is a view they can then pass through it as they are, and else they are written in one go.
/// Once there is a whole gradient, they are added to it in place.
///
/// Nothing may change in place while the pass is recorded, so then parts wait until the end.
#[derive(Default)]
pub(super) struct GradientSum {
    whole: Option<Tensor>,
    parts: Vec<Part>,
    /// The number of elements that `parts` keep in memory.
    held: usize,
}

impl GradientSum {
    pub fn add(&mut self, term: Gradient, desc: &MemoryDesc) -> Result<()> {
        match term {
            Gradient::Whole(term) => self.add_whole(term)?,
            Gradient::Parts(parts) => {
                for part in parts {
                    if part.values.dims() == desc.dims() {
                        self.add_whole(part.values)?;
                    } else {
                        self.push_part(part, desc)?;
                    }
                }
            }
        }
        let may_wait = self.whole.is_none() && self.held <= desc.element_count();
        if self.parts.is_empty() || may_wait || is_recording() {
            return Ok(());
        }
        self.merge_parts(desc)
    }

    /// The terms so far, if there are any and all are parts.
    pub fn only_parts(&self) -> Option<&[Part]> {
        (self.whole.is_none() && !self.parts.is_empty()).then_some(&self.parts)
    }

    /// The sum of the terms so far, if there are any.
    pub fn total(&mut self, desc: &MemoryDesc) -> Result<Option<Tensor>> {
        if !self.parts.is_empty() {
            self.merge_parts(desc)?;
        }
        Ok(self.whole.clone())
    }

    fn add_whole(&mut self, term: Tensor) -> Result<()> {
        self.whole = Some(match self.whole.take() {
            Some(earlier) => add_reusing_memory(earlier, term)?,
            None => term,
        });
        Ok(())
    }

    fn push_part(&mut self, mut part: Part, desc: &MemoryDesc) -> Result<()> {
        let storage = part.values.storage();
        let is_counted =
            self.parts.last().is_some_and(|last| last.values.storage().id == storage.id);
        if self.whole.is_none() && !is_counted && !is_recording() {
            // A part may be a small view of a large gradient, such as that of a concatenation.
            // Rather than keep too much of those alive, copy it.
            let mut held = storage.elements()?.len();
            let own = part.values.desc().element_count();
            if held > own && self.held + held > desc.element_count() {
                part.values = part.values.copied(&part.values.desc().densified()?)?;
                held = own;
            }
            self.held += held;
        }
        self.parts.push(part);
        Ok(())
    }

    fn merge_parts(&mut self, desc: &MemoryDesc) -> Result<()> {
        let parts = std::mem::take(&mut self.parts);
        self.held = 0;
        match &mut self.whole {
            Some(whole) if !is_recording() => {
                whole.view()?;
                // A box that cuts through a block has no descriptor.
                let is_addressable = !whole.desc().is_blocked() && !whole.desc().overlaps();
                if !is_addressable || whole.exclusive().is_none() {
                    *whole = whole.copied(&layout_for_parts(desc)?)?;
                }
                let mut whole = whole.exclusive().expect("it was copied if it was shared");
                parts
                    .iter()
                    .try_for_each(|part| add_part(whole.view_mut(), &part.start, &part.values))
            }
            _ => self.add_whole(assemble(parts, &layout_for_parts(desc)?)?),
        }
    }
}

/// A dense layout without blocks, whose axes are in the order of `desc`'s.
fn layout_for_parts(desc: &MemoryDesc) -> Result<MemoryDesc> {
    MemoryDesc::ordered(desc.dims(), desc.dtype(), desc.densified()?.order(), &[])
}

/// `a + b`, in the memory of either if no one else can see it.
pub(super) fn add_reusing_memory(mut a: Tensor, mut b: Tensor) -> Result<Tensor> {
    if !is_recording() && a.desc() == b.desc() && a.desc().is_dense() && a.desc().offset() == 0 {
        // Either may have been deferred.
        a.view()?;
        b.view()?;
        if let Some(total) = a.exclusive() {
            add_in_place(total, b.view()?)?;
            return Ok(a);
        }
        if let Some(total) = b.exclusive() {
            add_in_place(total, a.view()?)?;
            return Ok(b);
        }
    }
    a.add(&b)
}
