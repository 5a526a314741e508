//! The passes: as types for the API, and as values for the plans.

/// One of [`Forward`], [`BackwardData`] and [`BackwardWeights`]. Builders and plans take it as a
/// type parameter, so that each has only the methods of its pass.
pub trait Pass: Sealed + Copy + std::fmt::Debug + Send + Sync + 'static {}

#[doc(hidden)]
pub trait Sealed {
    const KIND: PassKind;
}

/// What a plan computes. A layer with weights has the first three, and an
/// [`Operation`](crate::primitive::Operation) has the first and the last two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PassKind {
    Forward,
    BackwardData,
    BackwardWeights,
    Backward,
    Statistics,
}

impl PassKind {
    /// Its name in the log, which is oneDNN's where that has one.
    pub(crate) fn name(self) -> &'static str {
        match self {
            PassKind::Forward => "forward_training",
            PassKind::BackwardData => "backward_data",
            PassKind::BackwardWeights => "backward_weights",
            PassKind::Backward => "backward",
            PassKind::Statistics => "statistics",
        }
    }
}

macro_rules! pass {
    ($($(#[$doc:meta])* $name:ident)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub enum $name {}

        impl Pass for $name {}

        impl Sealed for $name {
            const KIND: PassKind = PassKind::$name;
        }
    )*};
}

pass! {
    /// The pass that computes the destination.
    Forward
    /// The pass that computes the gradient of the source.
    BackwardData
    /// The pass that computes the gradients of the weights and the bias.
    BackwardWeights
}

/// The pass of an [`Operation`](crate::primitive::Operation) that computes its gradients.
#[derive(Clone, Copy, Debug)]
pub enum Backward {}

/// The pass of a [`Norm`](crate::primitive::Norm) that computes its means and variances.
#[derive(Clone, Copy, Debug)]
pub enum Statistics {}
