//! The tensors that a plan takes, and the check of a call against them.

use anydnn_kernels::{Resources, Slice, SliceMut};

use super::staging::{StagedOutput, Staging};
use crate::error::{Result, ensure, error};
use crate::memory::{MemoryDesc, View, ViewMut};

/// What a plan accepts in one place of a call.
#[derive(Debug)]
pub struct Argument {
    pub name: &'static str,
    /// `None` if the plan was made without this tensor, so that a call must leave it out.
    desc: Option<MemoryDesc>,
    is_optional: bool,
    has_any_offset: bool,
    alias: Option<Box<MemoryDesc>>,
    staging: Staging,
}

impl Argument {
    /// One that needs no reorder, or that the kernel stages by itself.
    pub fn new(name: &'static str, desc: Option<MemoryDesc>) -> Argument {
        let staging = Staging::in_place(desc.as_ref().map_or(0, MemoryDesc::offset));
        Argument { name, desc, is_optional: false, has_any_offset: false, alias: None, staging }
    }

    pub(super) fn staged(name: &'static str, desc: &MemoryDesc, staging: Staging) -> Argument {
        Argument { staging, ..Argument::new(name, Some(desc.clone())) }
    }

    /// Lets a call leave it out.
    pub fn optional(&mut self) {
        self.optional_if(true);
    }

    pub fn optional_if(&mut self, is_optional: bool) {
        self.is_optional = is_optional;
    }

    /// Lets it start anywhere in its slice. The kernel must then read the offset from the view.
    pub fn at_any_offset(self) -> Argument {
        Argument { has_any_offset: true, ..self }
    }

    /// Also accepts `alias`, which must describe the same memory.
    pub fn with_alias(self, alias: Option<MemoryDesc>) -> Argument {
        Argument { alias: alias.map(Box::new), ..self }
    }

    /// The descriptor, unless the plan was made without this tensor.
    #[inline]
    pub fn desc_if_planned(&self) -> Option<&MemoryDesc> {
        self.desc.as_ref()
    }

    /// The descriptor of a tensor that every plan of its kind has.
    #[inline]
    pub fn desc(&self) -> &MemoryDesc {
        self.desc_if_planned().expect("the plan was made with this tensor")
    }

    #[inline]
    fn check(&self, given: Option<&MemoryDesc>) -> Result<()> {
        if given == self.desc.as_ref() { Ok(()) } else { self.check_unequal(given) }
    }

    fn check_unequal(&self, given: Option<&MemoryDesc>) -> Result<()> {
        match (&self.desc, given) {
            (Some(planned), Some(given)) => {
                let is_moved = self.has_any_offset
                    && given.dtype() == planned.dtype()
                    && given.has_layout_of(planned);
                if is_moved || self.alias.as_deref() == Some(given) {
                    return Ok(());
                }
                given.check_is(planned, self.name)
            }
            (Some(planned), None) if !self.is_optional => {
                Err(error!(InvalidArgument, self.name, "{planned}", "none"))
            }
            (None, Some(given)) => Err(error!(
                InvalidArgument,
                self.name, "none, as the plan was made without one", "{given}"
            )),
            (_, None) => Ok(()),
        }
    }

    /// Just the elements of a checked input, in the kernel's layout. An absent one has none.
    pub(super) fn read<'a>(
        &self,
        view: Option<View<'a>>,
        resources: &mut Resources<'a>,
    ) -> Slice<'a> {
        let Some(View { desc, data }) = view else { return Slice::F32(&[]) };
        self.staging.read(data.head(desc.required_len()), resources)
    }

    /// Like [`read`](Self::read), for an output.
    pub(super) fn open<'a>(
        &'a self,
        view: Option<ViewMut<'a>>,
        resources: &mut Resources<'a>,
    ) -> StagedOutput<'a> {
        let Some(ViewMut { desc, data }) = view else {
            return StagedOutput::in_place(SliceMut::F32(&mut []));
        };
        self.staging.open(data.head(desc.required_len()), resources)
    }
}

/// All that a plan takes, each list in the order of a call's.
#[derive(Debug, Default)]
pub struct Arguments {
    pub inputs: Vec<Argument>,
    /// The inputs that come in [`Extras::operands`](super::Extras::operands).
    pub operands: Vec<Argument>,
    /// What follows the number of operands in the error for a call that has another number.
    pub operands_note: &'static str,
    pub outputs: Vec<Argument>,
}

impl Arguments {
    /// Fails unless the views are those that the plan was made for.
    #[inline]
    pub(super) fn check(
        &self,
        inputs: &[Option<View<'_>>],
        operands: &[View<'_>],
        outputs: &[Option<ViewMut<'_>>],
    ) -> Result<()> {
        debug_assert!(inputs.len() == self.inputs.len() && outputs.len() == self.outputs.len());
        for (argument, view) in self.inputs.iter().zip(inputs) {
            argument.check(view.map(|view| view.desc))?;
        }
        for (argument, view) in self.outputs.iter().zip(outputs) {
            argument.check(view.as_ref().map(|view| view.desc))?;
        }
        let needed = self.operands.len();
        let given = operands.len();
        let note = self.operands_note;
        ensure!(needed == given, InvalidArgument, "operands", "{needed}{note}", "{given}");
        for (argument, view) in self.operands.iter().zip(operands) {
            argument.check(Some(view.desc))?;
        }
        Ok(())
    }
}
